"""Random clusters of racks and zones, crowded with jobs that have the selectors operators write."""

from random import Random

from msgspec.structs import replace

from fairtide.engine.gangs import domains as gang_domains
from fairtide.engine.placement import finder, fit, search
from fairtide.ledger.index import topology
from fairtide.model.events import GangSpec, NamespaceEvent, NodeEvent, Phase, PodEvent, PolicyEvent
from fairtide.model.policy import parse_policy
from fairtide.model.shape import HostPort, PodTerm, Requirement, Shape, Spread, Taint
from support.random_cluster import BRIDGED, HOST, Case, Conduct, Delete, Edit, Finish, Step

_RULES = (
    "none", "exclusive", "exclusive-alone", "tenants", "one-a-node", "app-apart", "together",
    "follower", "job-spread", "app-spread", "port",
)  # fmt: skip


def jobs_case(seed, nodes):
    return _Maker(seed, nodes).case()


def take_shortcuts_early(monkeypatch, seed):
    """Cut down what counts as few, so that a small cluster reaches every shortcut."""
    few = seed % 3
    monkeypatch.setattr(finder, "FEW_NODES", 2 * few)
    monkeypatch.setattr(search, "FEW_NODES", 2 * few)
    monkeypatch.setattr(fit, "FEW_NODES", 2 * few)
    monkeypatch.setattr(search, "_FEW", few)
    monkeypatch.setattr(gang_domains, "_NODES_THAT_RANK_DOMAINS", 2 + seed % 7)
    monkeypatch.setattr(topology, "_FEWEST_MOVES_KEPT", seed % 5)


def _is(key, *values):
    return Requirement(key, "In", values)


class _Maker:
    def __init__(self, seed, nodes):
        self.seed, self.size = seed, nodes
        self.random = Random(seed)
        self.pick, self.between = self.random.choice, self.random.randint
        self.rules = self.random.sample(_RULES, self.between(1, 3)) + ["exclusive"] * (seed % 2)
        self.keys = self.pick([[HOST], ["rack"], ["rack"], [HOST, "rack", "zone"]])
        self.clusters = self.pick([[BRIDGED], [BRIDGED], ["east"], ["east", "west"]])
        self.home = BRIDGED if BRIDGED in self.clusters else ""
        self.rack_size, self.gang_chance = self.between(2, 4), self.pick([0, 0.5, 1])
        self.cpus = self.pick([["1"], ["2"], ["1", "2", "4"]])
        self.scopes = self.pick([[None], [()], [(_is("team", "blue"),)], [None, ()]])
        self.priorities = self.pick([[0], [0, 0, 1], [0, 1, 2]])
        self.pods, self.jobs, self.conduct = [], [], {}

    def chance(self, probability):
        return self.random.random() < probability

    def case(self):
        policy = {"holds": {"wait_minutes": 1, "max_holds": self.pick([0, 1, 4, 4])}}
        policy["events"] = {"cluster_silent_after_seconds": 1e7}
        first = [PolicyEvent(time_ms=0, document=parse_policy(policy).document())]
        first += [*map(self.node, range(self.size)), self.namespace(), self.namespace()]
        steps = [Step(0, first + self.arrivals(self.between(self.size // 4, self.size // 2), [0]))]
        for _ in range(4):
            actions = self.arrivals(self.between(0, 1 + self.size // 5), self.priorities)
            for _ in range(self.between(0, 4)):
                actions += self.happening()
            steps.append(Step(self.pick([0, 1, 5, 30, 130]), actions))
        return Case(self.seed, steps, self.conduct)

    def node(self, number, moved=False):
        place = self.random.randrange(self.size) if moved else number
        labels = {HOST: f"n{number}", "rack": f"r{place // self.rack_size}"}
        labels["zone"] = f"z{place * 3 // self.size}"
        if self.chance(0.05):
            del labels[self.pick(["rack", "zone"])]
        cluster = self.clusters[number % len(self.clusters)]
        return NodeEvent(
            time_ms=0,
            cluster=cluster,
            name=f"n{number:02}",
            allocatable={"cpu": self.pick(["4", "4", "4", "2", "6"])},
            labels=labels,
            taints=(Taint("spot", "", self.pick(["PreferNoSchedule", "NoSchedule"])),)
            * self.chance(0.1),
            bridged=cluster == BRIDGED,
        )

    def namespace(self):
        name, labels = self.pick(["default", "other"]), {"team": self.pick(["blue", "blue", "red"])}
        return NamespaceEvent(time_ms=0, cluster=self.home, name=name, labels=labels)

    def happening(self):
        pod, job = self.pick(self.pods), self.pick(self.jobs)
        other = self.pick(self.pods).labels
        options = [
            lambda: [Finish(each.uid, Phase.SUCCEEDED) for each in job],
            lambda: [Delete(each.uid, 0) for each in job],
            lambda: [Delete(each.uid, 100) for each in job],
            lambda: [Delete(pod.uid, self.pick([0, 20, 400]))],
            lambda: [Edit(pod.uid, {"labels": self.pick([other, other, {"app": "x"}, {}])})],
            lambda: [self.namespace()],
            lambda: [self.node(self.random.randrange(self.size), moved=True)],
        ]
        return self.pick(options)()

    def arrivals(self, count, priorities):
        return [pod for _ in range(count) for pod in self.job(self.pick(priorities))]

    def job(self, priority):
        name, size = f"j{len(self.jobs)}", self.pick([1, 2, 2, 3, 4, 6])
        labels = {"app": self.pick("xxy"), "job": name, "tenant": self.pick("abc")}
        rules = self.rule(labels) | (self.rule(labels) if self.chance(0.2) else {})
        if self.chance(0.1):
            rules["node_selector"] = {"zone": self.pick(["z0", "z1"])}
        shape = Shape(requests={"cpu": self.pick(self.cpus)}, priority=priority, **rules)
        gang = GangSpec(
            name, size, self.pick([0, 0, 0, 1]), self.pick(["", "", "", "rack", "zone"])
        )
        template = PodEvent(
            time_ms=0,
            cluster=self.home,
            uid="?",
            name="?",
            namespace="other" if self.chance(0.2) else "default",
            queue=self.pick("ab"),
            shape=shape,
            labels=labels,
            gang=gang if self.chance(self.gang_chance) else None,
        )
        pods = [replace(template, uid=f"{name}-{n}", name=f"{name}-{n}") for n in range(size)]
        if self.chance(0.15):
            pods[0] = replace(pods[0], shape=replace(shape, requests={"cpu": "500m"}))
        for pod in pods if self.chance(0.3) else ():
            self.conduct[pod.uid] = Conduct(evict="slow")
        self.jobs.append(pods)
        self.pods += pods
        return pods

    def rule(self, labels):
        key, scope = self.pick(self.keys), self.pick(self.scopes)
        app, job = _is("app", labels["app"]), _is("job", labels["job"])

        def terms(*selector, key=key):
            return (PodTerm(key, selector, namespace_selector=scope),)

        exclusive = terms(Requirement("job", "Exists"), Requirement("job", "NotIn", job.values))
        friends = Requirement("tenant", "NotIn", (labels["tenant"], self.pick("abc")))
        spread = {"max_skew": self.pick([1, 1, 2]), "honor_taints": self.chance(0.3)}
        spread_key = self.pick(["zone", "zone", key])
        too = (Spread("rack", max_skew=3, selector=(job,)),) * self.chance(0.3)
        return {
            "none": {},
            "exclusive": {"pod_affinity": terms(job), "pod_anti_affinity": exclusive},
            "exclusive-alone": {"pod_anti_affinity": exclusive},
            "tenants": {"pod_anti_affinity": terms(*[app] * self.chance(0.5), friends)},
            "one-a-node": {"pod_anti_affinity": terms(app, job, key=HOST)},
            "app-apart": {"pod_anti_affinity": terms(app)},
            "together": {"pod_affinity": terms(job)},
            "follower": {"pod_affinity": terms(_is("tenant", self.pick("abc")))},
            "job-spread": {"spread": (Spread(spread_key, selector=(app, job), **spread),)},
            "app-spread": {"spread": (Spread(spread_key, selector=(app,), **spread), *too)},
            "port": {"host_ports": (HostPort(80),)},
        }[self.pick(self.rules)]
