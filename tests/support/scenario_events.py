"""A scenario's options, as events. Each function uses up the options that it knows."""

import re

from fairtide.model.events import (
    DEFAULT_CLUSTER,
    GangSpec,
    Measurement,
    NodeEvent,
    Phase,
    PodEvent,
    ReclaimSettings,
    UsageEvent,
)
from fairtide.model.quantity import BATCH_CPU, BATCH_MEMORY, GPU
from fairtide.model.shape import (
    Blocker,
    HostPort,
    NodeAffinity,
    NodeTerm,
    PodTerm,
    Requirement,
    Shape,
    Spread,
    Taint,
    Toleration,
    TopologyRule,
)
from support.scenario_preferences import preferred_nodes, preferred_pods

RESOURCES = {
    "cpu": "cpu",
    "memory": "memory",
    "pods": "pods",
    "gpu": GPU,
    "batch-cpu": BATCH_CPU,
    "batch-memory": BATCH_MEMORY,
}
UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000}


def duration_ms(text):
    assert re.fullmatch(r"(\d+[dhms])+", text), f"{text!r} is not a duration, such as 1h30m"
    return sum(int(count) * UNITS_MS[unit] for count, unit in re.findall(r"(\d+)(\w)", text))


def pairs(text):
    """`a:1,b:2` as a dictionary."""
    return dict(pair.split(":") for pair in text.split(",") if pair)


def flag(options, name):
    return options.pop(name, None) is not None


def each_of(options, name):
    return [each for each in options.pop(name, "").split(",") if each]


def _resources(options):
    names = [name for name in options if name in RESOURCES or "/" in name]
    return {RESOURCES.get(name, name): options.pop(name) for name in names}


def versions(options):
    return {name: int(options.pop(name, 0)) for name in ("epoch", "version")}


def node_event(name, options, now_ms):
    problem = "a malformed annotation" if flag(options, "malformed") else ""
    return NodeEvent(
        time_ms=now_ms,
        name=name,
        cluster=options.pop("cluster", DEFAULT_CLUSTER),
        allocatable=_resources(options),
        labels={"host": name, **pairs(options.pop("labels", ""))},
        taints=tuple(Taint(k, effect=e) for k, e in pairs(options.pop("taint", "")).items()),
        cordoned=flag(options, "cordoned"),
        bridged=flag(options, "bridged"),
        counters=pairs(options.pop("counters", "")),
        attach_limits={k: int(most) for k, most in pairs(options.pop("attach", "")).items()},
        reclaim=ReclaimSettings(problem=problem) if problem else None,
        **versions(options),
    )


def _terms(options, name, kind):
    """`app:db@zone` selects the pods labelled app=db, over the node label `zone`."""
    found = (re.split("[:@]", each) for each in each_of(options, name))
    return tuple(kind(over, selector=(Requirement(k, "In", (v,)),)) for k, v, over in found)


def _node_affinity(options):
    found = (each.split(":") for each in each_of(options, "require"))
    tests = tuple(Requirement(key, operator, tuple(values)) for key, operator, *values in found)
    return (NodeAffinity((NodeTerm(labels=tests),)),) if tests else ()


def _topology(options):
    """`within=rack`, `prefer-within=rack` and `slices=rack:4,host:2`. `scope` names members."""
    members = options.pop("scope", "")
    return (
        *(TopologyRule(level, False, members) for level in each_of(options, "within")),
        *(TopologyRule(level, True, members) for level in each_of(options, "prefer-within")),
        *(TopologyRule(k, slice_size=int(n)) for k, n in pairs(options.pop("slices", "")).items()),
    )


def _shape(options):
    return Shape(
        requests=_resources(options),
        foreign=flag(options, "foreign"),
        priority=int(options.pop("priority", 0)),
        priority_class=options.pop("class", ""),
        never_preempts=flag(options, "never-preempts"),
        node_selector=pairs(options.pop("select", "")),
        node_affinity=_node_affinity(options),
        tolerations=tuple(Toleration(key, "Exists") for key in each_of(options, "tolerate")),
        host_ports=tuple(HostPort(int(port)) for port in each_of(options, "port")),
        pod_affinity=_terms(options, "near", PodTerm),
        pod_anti_affinity=_terms(options, "apart", PodTerm),
        spread=_terms(options, "spread", Spread),
        topology=_topology(options),
        preferred_nodes=preferred_nodes(options),
        preferred_pods=preferred_pods(options),
        preferred_spread=_terms(options, "prefer-spread", Spread),
        blockers=tuple(map(Blocker, each_of(options, "blocked"))),
        time_limit_seconds=duration_ms(options.pop("limit", "0s")) // 1_000,
        deadline_seconds=duration_ms(options.pop("deadline", "0s")) // 1_000,
        role=options.pop("role", ""),
        placeholder=flag(options, "placeholder"),
        awaits_volumes=flag(options, "awaits-volumes"),
    )


def _gang(options):
    if "gang" not in options:
        return None
    size, minimum = int(options.pop("size", 0)), int(options.pop("min", 0))
    return GangSpec(options.pop("gang"), size, minimum, options.pop("uniform", ""))


def pod_event(uid, options, now_ms, created_ms):
    node, ran = options.pop("on", ""), options.pop("ran", "")
    return PodEvent(
        time_ms=now_ms,
        uid=uid,
        name=options.pop("name", uid),
        namespace=options.pop("namespace", "default"),
        cluster=options.pop("cluster", ""),
        queue=options.pop("queue", "default"),
        queue_alias=options.pop("alias", ""),
        phase=Phase.RUNNING if node else Phase.PENDING,
        node=node,
        created_ms=created_ms - duration_ms(options.pop("age", "0s")),
        started_ms=now_ms - duration_ms(ran) if ran else 0,
        terminating_ms=now_ms if flag(options, "terminating") else 0,
        labels=pairs(options.pop("labels", "")),
        owner=options.pop("owner", ""),
        numa_zones=tuple(map(int, each_of(options, "numa"))),
        gang=_gang(options),
        gang_run=options.pop("run", ""),
        nominated_node=options.pop("nominated", ""),
        **versions(options),
        shape=_shape(options),
    )


def usage_event(name, options, now_ms):
    return UsageEvent(
        time_ms=now_ms,
        name=name,
        total=pairs(options.pop("total", "")),
        system=pairs(options.pop("system", "")),
        pods=tuple(
            Measurement(namespace="default", name=pod, usage=pairs(options.pop(pod)))
            for pod in list(options)
            if pod != "ahead"
        ),
    )
