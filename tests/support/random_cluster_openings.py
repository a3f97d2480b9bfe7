"""Openings that lead a random cluster toward a rule that chance alone would seldom reach.

Each names the features that it needs, amends the policy, and gives the first steps: how many
seconds to wait, and what happens then. All else about the cluster stays random.
"""

from fairtide.model.quantity import GPU


def _cpus(node):
    return int(node.allocatable["cpu"])


class Opening:
    features = ()

    def __init__(self, maker):
        self.maker, self.pick, self.pod = maker, maker.pick, maker.plain_pod

    def amend(self, policy):
        """By default the policy stays as it was drawn."""

    def fill(self, nodes, **shape):
        return [self.pod("a", {"cpu": "1"}, **shape) for node in nodes for _ in range(_cpus(node))]


class HeldRoom(Opening):
    """Each node has a core to spare, which a hold keeps, and small pods come for it."""

    def steps(self, nodes):
        limit_s = self.pick([0, 3600, 3600])
        sizes = sorted(map(_cpus, nodes))
        early = [self.pod("a", {"cpu": str(n - 1)}, time_limit_seconds=limit_s) for n in sizes]
        yield 0, early
        yield 1, [self.pod("a", {"cpu": str(sizes[-1])})]
        limits_s = [self.pick([0, 120, 120, 6 * 3600]) for _ in nodes]
        yield 700, [self.pod("a", {"cpu": "1"}, time_limit_seconds=each) for each in limits_s]
        yield 30, self.maker.ends(early)


class LentGpus(Opening):
    """One queue has borrowed the GPUs of another, which has borrowed CPU."""

    features = ("gpus", "tree", "budgets")

    def amend(self, policy):
        policy["queues"] |= {"a": {}, "b": {"reservation": {GPU: 2, "cpu": "500m"}}}
        policy["preemption"]["reservations_override_budgets"] = self.pick([True, True, True, False])

    def steps(self, nodes):
        gpus = sum(int(node.allocatable.get(GPU, 0)) for node in nodes)
        yield 0, [self.pod("b", {"cpu": "1"}), *(self.pod("a", {GPU: "1"}) for _ in range(gpus))]
        yield 5, [self.maker.budget()._replace(name="keep-all", app="", min_available=9)]
        yield 30, [self.pod("b", {GPU: "1", "cpu": "100m"}) for _ in range(self.pick([1, 3]))]


class CrowdedPart(Opening):
    """One queue fills the nodes that both want, while the others are idle."""

    features = ("parts",)

    def steps(self, nodes):
        wanted = {"node_selector": {"model": "new"}}
        yield 0, self.fill([node for node in nodes if node.labels["model"] == "new"], **wanted)
        yield 30, [self.pod("b", {"cpu": "1"}, **wanted) for _ in range(self.pick([1, 3]))]


class Newcomer(Opening):
    """Long runs fill the pool. Those that a newcomer takes start again, and are claimed again."""

    def amend(self, policy):
        policy["preemption"] |= {"long_run_hours": 0.01, "long_run_protected_fraction": 3}

    def steps(self, nodes):
        yield 0, self.fill(nodes)
        yield 130, (first := [self.pod("b", {"cpu": "500m"})])
        yield 3700, []
        yield 30, self.maker.ends(first)
        yield 5 * 3600, [self.pod("b", {"cpu": "500m"})]


OPENINGS = (HeldRoom, HeldRoom, LentGpus, CrowdedPart, Newcomer, Newcomer)
