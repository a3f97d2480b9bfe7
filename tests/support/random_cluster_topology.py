"""Topology for a random cluster. It has its own dice, so clusters without it stay as they are."""

from random import Random

from msgspec.structs import replace

from fairtide.model.shape import TopologyRule

CHANCE = 0.2
HOST = "kubernetes.io/hostname"
_LEVELS = (("block", "rack", HOST), ("block", "rack", HOST), ("rack", HOST), ("zone", "rack"))


class RandomTopology:
    def __init__(self, seed):
        self.random = Random(f"topology {seed}")
        self.pick, self.between = self.random.choice, self.random.randint
        self.on = self.random.random() < CHANCE
        self.levels = self.pick(_LEVELS)
        self.frequency = 1  # of gangs that ask for it

    def chance(self, probability):
        return self.on and self.random.random() < probability

    def more_nodes(self):
        return self.between(1, 3) if self.on else 0

    def adds_a_gang(self):
        return self.chance(0.3 * self.frequency)

    def amend(self, policy):
        if self.on:
            levels = self.levels if self.chance(0.85) else self.pick([*_LEVELS, ()])
            policy["topology"] = {"levels": list(levels)}

    def node_labels(self):
        labels = {"block": self.pick("aab"), "rack": self.pick("12")}
        return {key: value for key, value in labels.items() if self.chance(0.93)}

    def relabel(self, node):
        kept = {key: value for key, value in node.labels.items() if key not in ("block", "rack")}
        return replace(node, labels=kept | self.node_labels())

    def ask(self, members):
        """The members with rules: all the same, or each part of the gang with its own or none."""
        if not self.chance(0.85 * self.frequency):
            return members
        parts = {}
        is_by_role = any(pod.shape.role for pod in members)
        first_few = self.between(1, len(members)) if self.chance(0.4) else 0
        for index, pod in enumerate(members):
            parts.setdefault(pod.shape.role if is_by_role else index < first_few, []).append(index)
        common = self._in_one_domain("") if self.chance(0.6) else ()
        rules = {}
        for name, indexes in parts.items():
            own = self._in_one_domain(f"part-{name}") if self.chance(0.3 if common else 0.7) else ()
            shared = () if len(parts) > 1 and self.chance(0.15) else common
            rules |= dict.fromkeys(indexes, (*shared, *own, *self._slices(len(indexes))))
        return [
            replace(pod, shape=replace(pod.shape, topology=rules[index]))
            for index, pod in enumerate(members)
        ]

    def _in_one_domain(self, members):
        level = self.pick([*self.levels, "rack"])
        required = TopologyRule(level, members=members)
        preferred = TopologyRule(self.pick(self.levels), True, members)
        return self.pick([(required,), (required,), (preferred,), (required, preferred)])

    def _slices(self, count):
        if count < 2 or not self.chance(0.45):
            return ()
        sizes = [size for size in range(2, count + 1) if count % size == 0 or self.chance(0.03)]
        levels = self.random.sample(self.levels, self.pick([1, 1, 2]))
        return tuple(TopologyRule(level, slice_size=self.pick(sizes)) for level in levels)
