"""Flavors for a random cluster. They have their own dice, so they change nothing else in it."""

from random import Random

from fairtide.model.quantity import GPU

CHANCE = 0.3
_KINDS = ("fast", "slow", "odd")


class RandomFlavors:
    def __init__(self, seed):
        self.random = Random(f"flavors {seed}")
        self.pick, self.between = self.random.choice, self.random.randint
        self.on = self.random.random() < CHANCE

    def chance(self, probability):
        return self.on and self.random.random() < probability

    def node_labels(self):
        return {"kind": self.pick(_KINDS[:2] * 3 + _KINDS[2:])} if self.on else {}

    def selector(self):
        return {"kind": self.pick(_KINDS[:2])} if self.chance(0.25) else {}

    def amend(self, policy, queues, has_gpus):
        if not self.chance(0.95):
            return
        flavors = [
            ("fast", {"node_labels": {"kind": ["fast"]}}),
            ("slow", {"node_labels": self.pick([{"kind": ["slow"]}, {"zone": ["1"]}, {}])}),
        ]
        policy["flavors"] = dict(flavors[:: self.pick([1, 1, 1, -1])])
        resources = ["cpu", *[GPU] * 2 * has_gpus]

        def resource():
            return f"{self.pick(resources)}@{self.pick(_KINDS[:2])}"

        paths = [queue.split(".") for queue in queues]
        names = {".".join(path[: end + 1]) for path in paths for end in range(len(path))}
        for queue in policy.setdefault("queues", {name: {} for name in sorted(names)}).values():
            self._amend_queue(queue, resource)
        if self.chance(0.15):
            policy.setdefault("scarcity", {})[resource()] = self.pick([1, 3])
        if self.chance(0.1):
            policy["round"].setdefault("max_fraction_per_round", {})[resource()] = 0.6
        if self.chance(0.1):
            policy.setdefault("nodes", {}).setdefault("min_held_by_others", {})["cpu@fast"] = 1
        if "priority_classes" in policy and self.chance(0.4):
            policy["priority_classes"]["urgent"]["max_fraction_per_queue"][resource()] = 0.5

    def _amend_queue(self, queue, resource):
        if self.chance(0.4):
            name = resource()
            most = int(queue.get("limit", {}).get(name.partition("@")[0], 3))
            queue.setdefault("reservation", {})[name] = min(most, self.between(1, 3))
            queue["static"] = queue.get("static") or self.chance(0.1)
        for _ in range(2):
            if self.chance(0.25):
                least = queue.get("reservation", {}).get(name := resource(), 0)
                queue.setdefault("limit", {})[name] = least + self.between(0, 3)
        if self.chance(0.1):
            queue.setdefault("resource_weights", {})[resource()] = self.pick([0, 3])
