"""Small random clusters with a history, made from a seed.

Each case switches on a few features, so that most are simple and crowded, and some have it all.
"""

from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.model.events import (
    ControlEvent,
    GangSpec,
    GroupEvent,
    Measurement,
    Mode,
    NamespaceEvent,
    NodeEvent,
    Phase,
    PodEvent,
    PolicyEvent,
    UsageEvent,
)
from fairtide.model.policy import parse_policy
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
)
from support.random_cluster_devices import RandomDevices
from support.random_cluster_flavors import RandomFlavors
from support.random_cluster_openings import OPENINGS
from support.random_cluster_topology import RandomTopology

START_MS = 1_800_000_000_000
BRIDGED = "live"
HOST = "kubernetes.io/hostname"
FEATURES = {
    "tree": 0.6,
    "limits": 0.3,
    "classes": 0.3,
    "caps": 0.15,
    "gangs": 0.45,
    "node-rules": 0.3,
    "pod-rules": 0.3,
    "foreign": 0.3,
    "bridge": 0.35,
    "trouble": 0.35,
    "revocable": 0.25,
    "churn": 0.3,
    "operator": 0.2,
    "resources": 0.4,
    "time-limits": 0.3,
    "budgets": 0.2,
    "owners": 0.15,
    "parts": 0.2,
    "gpus": 0.2,
    "holds": 0.25,
    "history": 0.1,
    "workloads": 0.25,
    "impatience": 0.3,  # the policy's hours are minutes
}
LIMITS_S = (20, 120, 600, 600, 3600, 6 * 3600)
WAITS_S = (0, 1, 1, 5, 30, 130, 310, 700, 5 * 3600)


class Finish(NamedTuple):
    """A pod ends, if it runs by then."""

    uid: str
    phase: Phase


class Delete(NamedTuple):
    """A pod is deleted: a cluster's running one terminates for a while first."""

    uid: str
    grace_s: int


class Relist(NamedTuple):
    """The bridge lists its cluster anew, and finds this pod missing."""

    uid: str


class Edit(NamedTuple):
    """A pod's event is sent again with other fields, whatever state the pod is in."""

    uid: str
    fields: dict


class Redeliver(NamedTuple):
    """An event that was sent earlier comes again."""

    index: int


class Budget(NamedTuple):
    """A disruption budget, whose controller keeps its figure up to date from now on."""

    cluster: str
    name: str
    app: str  # the label of the pods that it selects; empty for all of the namespace
    min_available: int | None  # None deletes it


class Conduct(NamedTuple):
    """How the first few decisions about a pod are answered."""

    bind: str = "prompt"  # or slow, fails, silent, elsewhere
    evict: str = "prompt"  # or slow, blocked, stuck
    suspends: bool = False  # on a timeout its workload is suspended, and later resumed


@dataclass
class Step:
    wait_s: int
    actions: list  # events, which get their time and version when sent, and the actions above


@dataclass
class Case:
    seed: int
    steps: list
    conduct: dict = field(default_factory=dict)  # by uid


def random_case(seed):
    return _Maker(seed).case()


def large_case(seed):
    """With enough nodes for the engine to use its shelves and cursors, and many lines."""
    return _Maker(seed).large_case()


def unrelated_pod(case, number):
    """A tiny pod, in the queue of the case's first, that takes no victim."""
    actions = (action for step in case.steps for action in step.actions)
    pods = (each for each in actions if isinstance(each, PodEvent) and not each.shape.foreign)
    where = next(({"cluster": pod.cluster, "queue": pod.queue} for pod in pods), {})
    name, shape = f"tiny{number}", Shape(requests={"cpu": "1m"}, never_preempts=True)
    return PodEvent(time_ms=0, uid=name, name=name, shape=shape, **where)


class _Maker:
    def __init__(self, seed):
        self.seed = seed
        self.random = Random(seed)
        self.pick, self.between = self.random.choice, self.random.randint
        self.on = {name for name, chance in FEATURES.items() if self.chance(chance)}
        self.queues = self.pick(
            [["a"], ["a", "b"], ["a", "b"], ["a", "b", "c"], ["p.x", "p.y", "b"]]
            + [["p.x", "p.y", "q.x", "q.r.z"]] * ("tree" in self.on)
        )
        self.priorities = self.pick([[0], [0], [0, 1], [0, 1, 2]])
        self.clusters = ["east", "west"][: self.pick([1, 1, 1, 2])]
        if self.chance(0.7, "workloads"):
            self.on.add("bridge")
        if "bridge" in self.on:
            self.clusters = self.pick([[BRIDGED], [BRIDGED], [BRIDGED, "east"]])
        self.nodes, self.pods, self.conduct = [], [], {}
        if "gpus" in self.on:
            self.on.add("tree")
        self.opening = None
        self.flavors = RandomFlavors(seed)
        self.devices = RandomDevices(seed)
        self.topology = RandomTopology(seed)

    def chance(self, probability, feature=None):
        return (feature is None or feature in self.on) and self.random.random() < probability

    def case(self):
        if self.chance(0.25):
            self.opening = self.pick(OPENINGS)(self)
            self.on = {name for name in sorted(self.on) if self.chance(0.5)}
            self.on.update(self.opening.features)
            self.queues, self.clusters = ["a", "b"], self.clusters[:1]
        count = self.between(1, 4) + self.topology.more_nodes()
        first = [self.policy(), *(self.new_node() for _ in range(count))]
        if "pod-rules" in self.on:
            first += [
                NamespaceEvent(time_ms=0, cluster=cluster, name="other", labels={"team": "blue"})
                for cluster in ("", BRIDGED)
            ]
        if "revocable" in self.on:
            first += [self.usage(node) for node in self.nodes]
        if self.opening:
            steps = [Step(*step) for step in self.opening.steps(self.nodes)]
        else:
            early = self.early_birds() if self.chance(0.6) else self.arrivals(self.between(2, 7))
            steps = [Step(0, early)]
        steps[0].actions = first + steps[0].actions + self.budgets()
        steps += self.episodes()
        for _ in range(self.between(1, 5)):
            actions = self.arrivals(self.between(0, 3))
            for _ in range(self.between(0, 2)):
                actions += self.happening()
            steps.append(Step(self.pick(WAITS_S), actions))
        if self.chance(0.3):
            for step in steps[1:]:
                step.actions += [self.oddity() for _ in range(self.between(0, 2))]
        return Case(self.seed, steps, self.conduct)

    def large_case(self):
        # Soft taints and mixed GPUs put nodes in several groups of the free-room index.
        self.on |= {name for name in ("node-rules", "resources") if self.chance(0.6)}
        self.topology.frequency = 0.2  # the reference mode tries each one's domains every round
        first = [self.policy(), *(self.new_node() for _ in range(self.between(70, 100)))]
        if "revocable" in self.on:
            first += [self.usage(node) for node in self.nodes]
        steps = [Step(0, first + self.early_birds() + self.budgets())]
        for _ in range(4):
            actions = self.arrivals(self.between(0, 50))
            for _ in range(self.between(0, 40)):
                actions += self.happening()
            steps.append(Step(self.pick(WAITS_S), actions))
        return Case(self.seed, steps, self.conduct)

    def episodes(self):
        steps = self.contest() if self.devices.chance(0.5) else []
        if "holds" in self.on or self.topology.chance(0.2):
            steps += self.starvation()
        if self.topology.chance(0.5):
            steps += self.gang_contest()
        if self.topology.chance(0.5):
            steps += self.repairs()
        return steps

    def starvation(self):
        """A large unit waits until it is due a hold, and then small pods come for its room."""
        pod, size = self.template(), self.pick([1, 1, 2, 3])
        most = max(int(node.allocatable["cpu"]) for node in self.nodes)
        requests = {"cpu": str(self.between(2, most) if size > 1 else most)}
        if self.devices.chance(0.5):
            requests = pod.shape.requests
        shape = replace(pod.shape, requests=requests, never_preempts=self.chance(0.4))
        gang = GangSpec(f"g{len(self.pods)}", size) if size > 1 else None
        early = list(self.pods)
        members = self.topology.ask([replace(pod, shape=shape, gang=gang)] * size)
        large = [*map(self.named, members)]
        steps = [Step(self.pick([1, 30]), [*large, Finish(self.pick(early).uid, Phase.SUCCEEDED)])]
        for wait_s in (self.pick([700, 700, 5 * 3600]), self.pick([5, 130])):
            small = [self.template(small=True) for _ in range(self.between(1, 2))]
            steps.append(Step(wait_s, [*map(self.named, small)]))
        return [*steps, Step(self.pick([5, 130, 700]), self.ends(early))]

    def contest(self):
        """Waves of rising priority come for devices, while the last wave's victims still leave."""
        steps, priorities = [], self.priorities
        for wave in range(self.between(2, 4)):
            self.priorities, first = [0, wave, wave + 1], len(self.pods)
            actions = self.arrivals(self.between(1, 4))
            for pod in self.pods[first:]:
                self.conduct[pod.uid] = Conduct(*self.devices.slowness())
            steps.append(Step(self.pick([1, 5, 45]), actions + self.happening()))
        self.priorities = priorities
        return steps

    def gang_contest(self):
        """Large pods take what room is left, and gangs of higher priority come for it."""
        queue, priorities = self.pick(self.queues), self.priorities
        fillers = [self.plain_pod(queue, {"cpu": self.pick("233")}) for _ in self.nodes]
        self.priorities = [1, 2, 3]
        gangs = [event for _ in range(self.between(1, 2)) for event in self.gang()]
        self.priorities = priorities
        return [Step(1, fillers), Step(self.pick([1, 30]), gangs)]

    def repairs(self):
        """Gangs lose members and get others, while nodes move between domains."""
        steps = []
        for _ in range(self.between(1, 3)):
            members = [pod for pod in self.pods if pod.gang and not pod.shape.placeholder]
            actions = [self.topology.relabel(self.pick(self.nodes))] * self.chance(0.4)
            for pod in [self.pick(members) for _ in range(self.between(1, 2))] if members else ():
                actions += [Delete(pod.uid, 0)] * self.chance(0.8) + [self.named(pod)]
            steps.append(Step(self.pick([1, 5, 30]), actions))
        return steps

    def ends(self, pods):
        return [Finish(pod.uid, Phase.SUCCEEDED) for pod in pods if self.chance(0.85)]

    def plain_pod(self, queue, requests, **shape):
        shape = Shape(requests=requests, **shape)
        shape = self.devices.ask(shape) if self.devices.chance(0.5) else shape
        return self.named(replace(self.template(), queue=queue, shape=shape))

    def budgets(self):
        return [self.budget() for _ in range(self.between(1, 2))] if "budgets" in self.on else []

    def budget(self):
        home = BRIDGED if self.pick(self.clusters) == BRIDGED else ""
        app = self.pick(["x", "y", ""])
        return Budget(home, f"keep-{app or 'all'}", app, self.pick([None, 0, 1, 1, 2, 9]))

    def oddity(self):
        pod = self.pick(self.pods)
        return self.pick(
            [
                Redeliver(self.between(0, 99)),
                Redeliver(self.between(0, 99)),
                Edit(pod.uid, {"queue": self.pick(self.queues)}),
                Edit(pod.uid, {"labels": {"app": self.pick("xy")}}),
                Edit(pod.uid, {"shape": replace(pod.shape, requests=self.requests())}),
                Edit(pod.uid, {"shape": replace(pod.shape, blockers=(), priority=3)}),
                Edit(pod.uid, {"terminating_ms": START_MS}),
                Edit(pod.uid, {"gang_run": ""} if pod.shape.placeholder else {"gang": None}),
                Edit(pod.uid, {"gang_run": ""}),
                Edit(pod.uid, {"shape": replace(pod.shape, time_limit_seconds=5)}),
            ]
        )

    def happening(self):
        node, pod = self.pick(self.nodes), self.pick(self.pods)
        options = [
            lambda: [Finish(pod.uid, self.pick([Phase.SUCCEEDED, Phase.SUCCEEDED, Phase.FAILED]))],
            lambda: [Delete(pod.uid, self.pick([0, 20, 400]))],
        ]
        if "churn" in self.on:
            options += [
                lambda: [self.new_node()],
                lambda: [replace(node, deleted=True)],
                lambda: [self.node(node.cluster, node.name)],
                lambda: [replace(node, cordoned=self.chance(0.7))],
            ]
        if "operator" in self.on:
            options += [
                lambda: [self.policy()],
                lambda: [ControlEvent(time_ms=0, mode=self.pick([*Mode, Mode.RUNNING]))],
            ]
        if "revocable" in self.on:
            options += [lambda: [self.usage(node)]] * 3
        if "budgets" in self.on:
            options.append(lambda: [self.budget()])
        if "bridge" in self.on:
            options.append(lambda: [Relist(pod.uid)])
        if self.topology.chance(0.2):
            return [self.topology.relabel(node)]
        if self.devices.chance(0.3, "observed"):
            return [self.named(self.devices.outsider(node))]
        if self.devices.chance(0.1, "named"):
            return [self.devices.equip(replace(node, devices=(), counters={}))]
        return self.pick(options)()

    # Policy

    def policy(self):
        data = {
            "preemption": {"mode": self.pick(["all"] * 8 + ["within-queue", "none"])},
            "round": {"protected_fraction_of_fair_share": self.pick([1, 1, 1, 0, 0.5, 1.5])},
            "holds": {"wait_minutes": self.pick([10, 10, 1]), "max_holds": self.pick([4, 4, 1, 0])},
            "gangs": {"max_search_steps": self.pick([10_000, 1])},
            "events": {"cluster_silent_after_seconds": self.pick([1e7, 1e7, 1e7, 120])},
        }
        self.set_times(data)
        if self.chance(0.5, "budgets"):
            data["preemption"]["reservations_override_budgets"] = True
        if self.on & {"tree", "limits"} or self.chance(0.5, "time-limits"):
            paths = [queue.split(".") for queue in self.queues]
            names = {".".join(path[: end + 1]) for path in paths for end in range(len(path))}
            data["queues"] = {name: self.queue_policy(name) for name in sorted(names)}
        if "classes" in self.on:
            data["priority_classes"] = {
                "firm": {"preemptible": False},
                "urgent": {"priority": 5, "max_fraction_per_queue": {"cpu": self.pick([0.5, 1])}},
            }
        if self.chance(0.4, "caps"):
            data["round"]["max_jobs_per_round"] = self.between(1, 3)
        if self.chance(0.3, "caps"):
            data["round"]["max_fraction_per_round"] = {"cpu": self.pick([0.3, 0.6])}
        if self.chance(0.5, "caps"):
            data["round"]["max_nodes_searched"] = self.pick([1, 12])
        if self.chance(0.5, "caps"):
            data["preemption"]["max_evictions_per_minute"] = self.between(1, 2)
        if self.chance(0.3, "foreign"):
            data["nodes"] = {"min_held_by_others": {"cpu": 1}}
        if self.chance(0.3, "resources"):
            data["scarcity"] = {self.pick(["memory", GPU]): self.pick([0, 2])}
        if self.chance(0.7, "revocable"):
            data["reclaim"] = {"enabled": True, "cpu_threshold_percent": 90}
        if self.opening:
            self.opening.amend(data)
        self.flavors.amend(data, self.queues, has_gpus=bool(self.on & {"gpus", "resources"}))
        self.devices.amend(data)
        self.topology.amend(data)
        return PolicyEvent(time_ms=0, document=parse_policy(data).document())

    def set_times(self, data):
        if self.chance(0.15):
            data["holds"]["guests"] = False
        if "impatience" in self.on:
            data["holds"] |= {
                "overdue_hours": self.pick([0, 0.1]),
                "max_protection_hours": self.pick([0.05, 24]),
                "timeout_hours": self.pick([0.5, 24]),
            }
            data["preemption"] |= {
                "long_run_hours": 0.01,
                "long_run_protected_fraction": self.pick([1.25, 3]),
                "newcomer_wait_hours": self.pick([0.02, 1]),
                "newcomer_fraction_of_fair_share": self.pick([0.8, 1]),
                "lost_run_protection_factor": self.pick([2, 0, 1.5]),
            }
        if self.chance(0.3, "time-limits"):
            data["order"] = {
                "max_counted_hours": 0.1,
                "no_limit_counts_as_hours": self.pick([0, 1]),
            }
        if "history" in self.on:
            # Use that halves several times a step converges within a few rounds.
            step_minutes = self.pick([2, 10, 60])
            data["fair_share"] = {
                "history_weight": self.pick([0, 0.5, 1, 4]),
                "step_minutes": step_minutes,
                "half_life_hours": round(step_minutes / self.pick([120, 300]), 4),
            }

    def queue_policy(self, name):
        queue = {}
        if "tree" in self.on:
            queue["weight"] = self.pick([1, 1, 1, 2, 3, 0.5, 0])
            if self.chance(0.35):
                queue["reservation"] = {"cpu": self.between(1, 4)}
                queue["static"] = self.chance(0.2)
                if self.chance(0.5, "revocable"):
                    queue["reservation"]["memory"] = "4Gi"
                    queue["slack_limit_percent"] = 50
            if self.chance(0.6, "gpus"):
                queue.setdefault("reservation", {})[GPU] = self.between(1, 2)
            if name not in self.queues and self.chance(0.5):
                queue.pop("reservation", None)  # it has the sum of its children's
            if self.chance(0.1):
                queue["resource_weights"] = {"cpu": self.pick([0, 3])}
        if self.chance(0.5, "limits"):
            queue["limit"] = {
                "cpu": queue.get("reservation", {}).get("cpu", 1) + self.between(0, 5)
            }
        if self.chance(0.3, "time-limits"):
            queue["default_time_limit_hours"] = self.pick([0.05, 0.5])
        if self.chance(0.3, "time-limits"):
            queue["max_time_limit_hours"] = self.pick([0.5, 2])
        if name in self.queues and self.chance(0.1, "classes"):
            queue["priority_classes"] = ["firm"]
        return queue

    # Nodes

    def new_node(self):
        self.nodes.append(self.node(self.pick(self.clusters), f"n{len(self.nodes)}"))
        return self.nodes[-1]

    def node(self, cluster, name):
        room = {"cpu": str(self.between(2, 6))}
        if "resources" in self.on or "revocable" in self.on:
            room["memory"] = f"{self.pick([4, 8, 8])}Gi"
        if self.chance(0.5, "resources") or self.chance(0.8, "gpus"):
            room[GPU] = str(self.between(1, 3 if "gpus" in self.on else 2))
        if self.chance(0.2, "resources"):
            room["pods"] = str(self.between(2, 4))
        if self.chance(0.6, "revocable"):
            room |= {BATCH_CPU: "3000", BATCH_MEMORY: "4Gi"}
        labels = {HOST: name} | self.flavors.node_labels() | self.topology.node_labels()
        if self.chance(0.9):
            labels["zone"] = self.pick("12")
        taints = ()
        if self.chance(0.3, "node-rules"):
            taints = (Taint("special", "yes", self.pick(["NoSchedule", "PreferNoSchedule"])),)
        if "parts" in self.on:
            labels["model"] = ("new", "old")[int(name[1:]) % 2]
            taints += (Taint("old"),) * (labels["model"] == "old" and self.chance(0.5))
        node = NodeEvent(
            time_ms=0,
            cluster=cluster,
            name=name,
            allocatable=room,
            labels=labels,
            taints=taints,
            cordoned=self.chance(0.1, "node-rules"),
            bridged=cluster == BRIDGED,
        )
        return self.devices.equip(node)

    def usage(self, node):
        pods = tuple(
            Measurement(namespace=pod.namespace, name=pod.name, usage={"cpu": "100m"})
            for pod in self.pods
            if self.chance(0.6)
        )
        system = {
            "cpu": self.pick(["0", "0", "1", "4"]),
            "memory": self.pick(["0", "1Gi", "7800Mi"]),
        }
        return UsageEvent(
            time_ms=0, cluster=node.cluster, name=node.name, total=system, system=system, pods=pods
        )

    # Pods

    def early_birds(self):
        """One queue fills the pool at the lowest priority, so that later pods have to preempt."""
        queues, priorities = self.queues, self.priorities
        self.queues, self.priorities = [self.pick(queues)], [0]
        events = self.arrivals(2 * len(self.nodes) + 1)
        self.queues, self.priorities = queues, priorities
        return events

    def arrivals(self, count):
        events = []
        for _ in range(count):
            if self.chance(0.3, "workloads"):
                events += self.pick([self.workload, self.workload, self.runs, self.nominee])()
            elif self.chance(0.35, "gangs") or self.topology.adds_a_gang():
                events += self.gang()
            elif self.chance(0.35, "owners"):
                events += self.family()
            elif self.chance(0.25, "foreign") or self.devices.chance(0.1, "observed"):
                events.append(self.bound_pod())
            elif self.pods and not self.pods[-1].node and self.chance(0.3):
                events.append(self.named(self.pods[-1]))  # a twin, or one more for its gang
            else:
                events.append(self.named(self.template()))
        return events

    def named(self, template):
        uid = f"p{len(self.pods)}"
        self.pods.append(replace(template, uid=uid, name=uid))
        if self.chance(0.5, "trouble"):
            self.conduct[uid] = Conduct(
                self.pick(["prompt", "prompt", "slow", "fails", "silent", "elsewhere"]),
                self.pick(["prompt", "slow", "slow", "blocked", "stuck"]),
            )
        if self.chance(0.3, "time-limits"):
            self.conduct[uid] = self.conduct.get(uid, Conduct())._replace(suspends=True)
        if self.devices.chance(0.4, "observed"):
            self.conduct[uid] = Conduct(*self.devices.slowness())
        return self.pods[-1]

    def template(self, small=False):
        self.job = self.pick("jkl")
        home = BRIDGED if self.pick(self.clusters) == BRIDGED else ""
        return PodEvent(
            time_ms=0,
            cluster=home,
            uid="?",
            name="?",
            namespace="other" if self.chance(0.15, "pod-rules") else "default",
            queue="stray" if self.chance(0.02) else self.pick(self.queues),
            shape=self.shape(small),
            labels=self.labels() if self.on & {"pod-rules", "budgets"} else {},
            owner=f"owner{len(self.pods)}" if home and self.chance(0.7) else "",
        )

    def labels(self):
        return {"app": self.pick("xy")} | ({"job": self.job} if self.chance(0.8) else {})

    def bound_pod(self):
        node, pod = self.pick(self.nodes), self.template()
        shape = replace(pod.shape, foreign=self.chance(0.8))
        if node.bridged:
            where = {"cluster": node.cluster}
        elif shape.foreign:
            where = {"cluster": node.cluster, "owner": ""}
        else:
            where = {"cluster": "", "node_cluster": node.cluster, "owner": ""}
        pod = replace(pod, shape=shape, node=node.name, phase=Phase.RUNNING, **where)
        return self.named(self.devices.observed(pod, node))

    def family(self):
        """A driver and its executors. Some are of another queue or class, or own pods in turn."""
        pods = [self.named(self.template(small=True))]
        for _ in range(self.between(1, 3)):
            like = self.template(small=True) if self.chance(0.2) else pods[0]
            owner = self.pick(pods) if self.chance(0.2) else pods[0]
            pods.append(self.named(replace(like, cluster=owner.cluster, owner=owner.uid)))
        return pods

    def gang(self):
        pod, size = self.template(small=self.topology.chance(0.7)), self.between(2, 4)
        size += 2 * self.topology.chance(0.15)
        name, minimum = f"g{len(self.pods)}", self.pick([0, 0, self.between(1, size)])
        label = self.pick(["", "", "zone"])
        pod = replace(pod, gang=GangSpec(name, size, minimum, label))
        events = []
        if self.chance(0.2):
            pod = replace(pod, gang=GangSpec(name, uniform_label=label))
            if self.chance(0.9):
                where = {"cluster": pod.cluster, "namespace": pod.namespace}
                events.append(GroupEvent(time_ms=0, name=name, minimum=minimum or size, **where))
        mixed, members = self.chance(0.3), []
        for _ in range(size - self.chance(0.1)):
            member = pod
            if mixed:
                member = replace(pod, shape=replace(pod.shape, requests=self.requests(small=True)))
            if self.chance(0.02):
                member = replace(member, queue=self.pick(self.queues))
            members.append(member)
        return [*events, *map(self.named, self.topology.ask(members))]

    def workload(self):
        """A leader and workers. Those that come only once it runs have placeholders."""
        pod, workers, name = self.template(small=True), self.between(1, 3), f"g{len(self.pods)}"
        staged, least = bool(pod.cluster) and self.chance(0.7), self.between(1, workers)
        pod = replace(pod, gang=GangSpec(name, uniform_label=self.pick(["", "", "zone"])))
        roles = {"leader": 1, "worker": least} if self.chance(0.7) else {}
        where = {"cluster": pod.cluster, "namespace": pod.namespace}
        group = GroupEvent(time_ms=0, name=name, minimum=1 + least, roles=roles, **where)
        leader = replace(pod.shape, role="leader", requests=self.requests(small=True))
        worker = replace(pod.shape, role="worker", placeholder=staged)
        members = [replace(pod, shape=worker, owner="" if staged else pod.owner)] * workers
        members.insert(self.between(0, workers), replace(pod, shape=leader))
        return [group, *map(self.named, self.topology.ask(members))]

    def runs(self):
        """Two owners' pods of one gang name."""
        pod = replace(self.template(small=True), gang=GangSpec(f"g{len(self.pods)}", 2))
        owners = [f"owner{len(self.pods)}{each}" for each in "aabb"]
        return [self.named(replace(pod, owner=owner, gang_run=owner)) for owner in owners]

    def nominee(self):
        node, pod = self.pick(self.nodes), self.template()
        where = {"cluster": node.cluster, "nominated_node": node.name, "owner": ""}
        return [self.named(replace(pod, shape=replace(pod.shape, foreign=True), **where))]

    def requests(self, small=False):
        if self.chance(0.4, "revocable"):
            ordinary = {"memory": "2Gi"} if self.chance(0.5) else {BATCH_MEMORY: "1Gi"}
            return {BATCH_CPU: self.pick(["500", "1000", "2000"]), **ordinary}
        requests = {"cpu": self.pick(["1", "1", "2", "500m"] + ["2", "3", "5"] * (not small))}
        if self.chance(0.6, "resources") or self.chance(0.6, "revocable"):
            requests["memory"] = f"{self.pick([1, 2, 4])}Gi"
        if self.chance(0.25, "resources") or self.chance(0.6, "gpus"):
            requests[GPU] = "1"
        return requests

    def shape(self, small):
        parts = {
            "requests": self.requests(small),
            "priority": self.pick(self.priorities),
            "never_preempts": self.chance(0.05),
        }
        if self.chance(0.4, "classes"):
            parts["priority_class"] = self.pick(["firm", "urgent"])
        if self.chance(0.02):
            parts["blockers"] = (Blocker("scheduling-gated"),)
        if "node-rules" in self.on:
            parts |= self.node_rules()
        if self.chance(0.5, "parts"):
            parts["node_selector"] = {"model": self.pick(["new", "new", "old"])}
        if self.chance(0.4, "parts"):
            parts["tolerations"] = (*parts.get("tolerations", ()), Toleration("old", "Exists"))
        if self.chance(0.7, "time-limits"):
            parts["time_limit_seconds"] = self.pick(LIMITS_S[:4] if small else LIMITS_S)
        if self.chance(0.2, "time-limits"):
            parts["deadline_seconds"] = self.pick(LIMITS_S)
        if self.chance(0.6, "pod-rules"):
            parts |= self.pod_rule()
        if selector := self.flavors.selector():
            parts["node_selector"] = parts.get("node_selector", {}) | selector
        return self.devices.ask(Shape(**parts))

    def node_rules(self):
        rules = {}
        if self.chance(0.2):
            rules["node_selector"] = {"zone": self.pick("12")}
        if self.chance(0.2):
            test = Requirement("zone", self.pick(["In", "NotIn", "Gt"]), ("1",))
            by_name = NodeTerm(fields=(Requirement("metadata.name", "In", ("n0",)),))
            terms = (NodeTerm(labels=(test,)), by_name)[: self.between(1, 2)]
            rules["node_affinity"] = (NodeAffinity(terms),)
        if self.chance(0.4):
            toleration = self.pick([Toleration("special", value="yes"), Toleration("", "Exists")])
            rules["tolerations"] = (toleration,)
        return rules

    def pod_rule(self):
        key = self.pick([HOST, "zone"])
        selector = (Requirement("app", "In", (self.pick("xy"),)),)
        scope = self.pick([None, None, None, (), (Requirement("team", "Exists"),)])
        term = PodTerm(key, selector, namespace_selector=scope)
        mine = (Requirement("job", "In", (self.job,)),)
        others = (Requirement("job", "Exists"), Requirement("job", "NotIn", (self.job,)))
        apart = PodTerm(key, others, namespace_selector=scope)
        return self.pick(
            [
                # As operators write them: JobSet's exclusive placement, and one pod to a node.
                {"pod_affinity": (PodTerm(key, mine),), "pod_anti_affinity": (apart,)},
                {"pod_anti_affinity": (PodTerm(HOST, (*selector, *mine)),)},
                {"spread": (Spread("zone", selector=mine), Spread(HOST, selector=selector))},
                {"host_ports": (HostPort(80, address=self.pick(["", "10.0.0.1", "10.0.0.2"])),)},
                {"pod_anti_affinity": (term,)},
                {"pod_anti_affinity": (term,)},
                {"pod_affinity": (term,)},
                {"spread": (Spread(key, selector=selector),)},
            ]
        )
