"""Preferences for any random case. They have their own dice, so they change nothing else in it."""

from random import Random

from msgspec.structs import replace

from fairtide.engine.preferences import census, costs, ladder, search
from fairtide.model.events import PodEvent
from fairtide.model.shape import (
    NodeTerm,
    PodTerm,
    PreferredNodes,
    PreferredPods,
    Requirement,
    Spread,
)
from support.random_cluster import HOST


def with_preferences(case):
    """Pods that were alike stay so."""
    for step in case.steps:
        step.actions = [
            _amended(each, case.seed) if isinstance(each, PodEvent) and each.shape else each
            for each in step.actions
        ]
    return case


def take_preference_shortcuts_early(monkeypatch, seed):
    """Cut down what counts as few, so that a small cluster reaches every shortcut."""
    random = Random(f"shortcuts {seed}")
    for module, name, options in (
        (search, "FEW_NODES", [0, 0, 2]),
        (costs, "FEW_NODES", [0, 2, 4]),
        (costs, "_FEW_DOMAINS", [0, 3, 6]),
        (costs, "_MOST_CELLS", [2, 64]),
        (ladder, "_FREE_STEPS", [-1, 0]),
        (ladder, "_STEPS_A_NODE", [-1, 0, 0, 1]),
        (ladder, "_MOST_LADDERS", [2, 32]),
        (census, "_FEWEST_KEPT", [0, 1_024]),
        (census, "_FEWEST_MOVES_KEPT", [0, 64]),
    ):
        monkeypatch.setattr(module, name, random.choice(options))


def _is(key, *values):
    return Requirement(key, "In", values)


def _amended(pod, seed):
    random = Random(f"preferences {seed} {pod.shape.key} {pod.labels.get('job')}")
    labels = {"app": random.choice("xy")} | pod.labels
    # Within a case, few kinds of term recur, as they do among replicas.
    dice = _Dice(Random(f"terms {seed} {random.randrange(4)}"), labels)
    fields = {
        "preferred_nodes": dice.some(dice.nodes),
        "preferred_pods": dice.some(dice.pods),
        "preferred_spread": dice.some(dice.spread),
    }
    return replace(pod, labels=labels, shape=replace(pod.shape, **fields))


class _Dice:
    def __init__(self, random, labels):
        self.pick, self.labels = random.choice, labels

    def some(self, make):
        return tuple(make() for _ in range(self.pick([0, 0, 0, 1, 1, 2])))

    def nodes(self):
        names = [f"n{self.pick(range(12))}" for _ in range(2)]
        term = self.pick(
            [
                NodeTerm((_is("zone", *self.pick([("1", "z1"), ("2", "z2")])),)),
                NodeTerm((_is("kind", self.pick(["fast", "slow"])),)),
                NodeTerm((_is(HOST, *names), Requirement("zone", "Exists"))),
                NodeTerm((Requirement("rack", "NotIn", ("r0", "r1")),)),
                NodeTerm(fields=(_is("metadata.name", *names, "n01"),)),
                NodeTerm((Requirement("zone", "Near"),)),
            ]
        )
        return PreferredNodes(self.pick([1, 1, 50, 100]), term)

    def selector(self):
        app, job = _is("app", self.labels["app"]), _is("job", self.labels.get("job", ""))
        others = (Requirement("job", "Exists"), Requirement("job", "NotIn", job.values))
        odd = self.pick([None, (), (Requirement("app", "Like"),), others[1:]])
        return self.pick([(app,), (app,), (_is("app", "x", "y"),), (app, job), others, odd])

    def key(self):
        return self.pick([HOST, HOST, "zone", "rack"])

    def pods(self):
        scope = self.pick([None, None, (), (_is("team", "blue"),)])
        term = PodTerm(self.key(), self.selector(), self.pick([(), (), (), ("other",)]), scope)
        return PreferredPods(self.pick([-100, -100, -1, 1, 30]), term)

    def spread(self):
        honors = {
            name: self.pick([True, False]) for name in ("honor_node_affinity", "honor_taints")
        }
        return Spread(self.key(), selector=self.selector(), **honors)
