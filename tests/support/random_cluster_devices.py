"""Devices and volumes for a random cluster. They have their own dice, as flavors do."""

from random import Random

from msgspec.structs import replace

from fairtide.model.devices import Device, Grant
from fairtide.model.events import Phase, PodEvent
from fairtide.model.quantity import GPU
from fairtide.model.shape import (
    Attachment,
    Claimed,
    DeviceClaim,
    DeviceConstraint,
    DeviceOption,
    DeviceRequest,
    NodeAffinity,
    NodeTerm,
    Requirement,
    Shape,
)

CHANCE = 0.3
FEATURES = {
    "fractions": 0.45,
    "named": 0.45,
    "partitions": 0.15,
    "roaming": 0.25,
    "shared": 0.3,
    "attachments": 0.25,
    "exclusive": 0.2,
    "observed": 0.4,
}
PARTITIONS = {"both": "2", "left": "1", "right": "1"}  # the slices that each takes
_CARDS, _PARTS, _DISKS = "gpu.nvidia.com", "part.example.com", "disk.example.com"
_OTHER_GPU = "amd.com/gpu"
_IN_ZONE_1 = (NodeAffinity((NodeTerm(labels=(Requirement("zone", "In", ("1",)),)),)),)
_ROAMING = (
    Device("disk0", {"disk": {}}, {_DISKS: ""}, roaming=True),
    Device("disk1", {"disk": {}}, {_DISKS: ""}, roaming=True),
    Device("link", {"link": {"lanes": "1"}}, shareable=True, capacity={"lanes": "2"}, roaming=True),
)


def _request(*options):
    return DeviceRequest(tuple(DeviceOption(*each) for each in options))


def _numa(*options, distinct=False):
    return (DeviceConstraint("numa", options, distinct),)


# Each is a claim's requests and constraints, its class, and the least and most that it takes.
_MENUS = {
    "named": [
        *[([_request(("a", "card"))], (), _CARDS, 1000, 1000)] * 3,
        *[([_request(("a", "big"))], (), _CARDS, 1000, 1000)] * 2,
        *[([_request(("a", "half"))], (), _CARDS, 500, 500)] * 2,
        ([_request(("a", "quarter"))], (), _CARDS, 250, 250),
        ([_request(("a", "card", 2))], _numa("a"), _CARDS, 2000, 2000),
        ([_request(("a", "card", 2))], _numa("a", distinct=True), _CARDS, 2000, 2000),
        ([_request(("a", "card")), _request(("b", "big"))], _numa("a", "b"), _CARDS, 2000, 2000),
        ([_request(("a", "big"), ("b", "card", 2))], (), _CARDS, 1000, 2000),
        ([_request(("a", "big", 1, True))], (), _CARDS, 1000, 4000),
        ([_request(("a", "card", 1, False, _IN_ZONE_1), ("b", "big"))], (), _CARDS, 1000, 1000),
    ],
    "partitions": [
        *[([_request(("a", "small-part"))], (), _PARTS, 1000, 1000)] * 2,
        ([_request(("a", "large-part"))], (), _PARTS, 1000, 1000),
    ],
    "roaming": [
        ([_request(("a", "disk"))], (), _DISKS, 0, 1000),
        ([_request(("a", "disk"))], (), "", 0, 0),
        ([_request(("a", "disk"), ("new", "", 0, False, _IN_ZONE_1))], (), "", 0, 0),
        ([_request(("a", "link"))], (), "", 0, 0),
    ],
}


class RandomDevices:
    def __init__(self, seed):
        self.random = Random(f"devices {seed}")
        self.pick, self.between = self.random.choice, self.random.randint
        self.on = set()
        if self.random.random() < CHANCE:
            self.on = {name for name, odds in FEATURES.items() if self.random.random() < odds}
            if self.on <= {"shared", "observed"}:
                self.on.add(self.pick(["fractions", "named"]))
        menus = (_MENUS[name] for name in _MENUS if name in self.on)
        self._menu = [each for menu in menus for each in self.random.sample(menu, 3)]
        self._shared = [self.pick(self._menu) for _ in range(2)] if self._menu else []
        self._extended = self.pick(["", "", GPU])  # of the cards' class
        self._mapped = self.pick(["", GPU, "example.com/card"])  # what a policy may charge it as

    def chance(self, probability, feature=None):
        is_on = feature in self.on if feature else bool(self.on)
        return is_on and self.random.random() < probability

    def amend(self, policy):
        if self._mapped and self.chance(0.8, "named"):
            policy.setdefault("nodes", {})["device_classes"] = {_CARDS: self._mapped}
        mapped = policy.get("nodes", {}).get("device_classes", {}).get(_CARDS, _CARDS)
        names = {"fractions": GPU, "named": self._extended or mapped, "roaming": _DISKS}
        names = [name for feature, name in names.items() if feature in self.on]
        if names and self.chance(0.3):
            queues = policy.get("queues", {})
            for queue in queues.values():
                name = self.pick(names)
                reserved = any(r.startswith(name) for r in queue.get("reservation", {}))
                if not reserved and self.chance(0.6):
                    queue.setdefault("limit", {})[name] = self.pick([2, 2.5, 3, 4])

    def equip(self, node):
        if not self.on:
            return node
        room, devices, counters = dict(node.allocatable), [], {}
        if self.chance(0.85, "fractions"):
            room[GPU] = str(self.between(1, 3))
            if self.chance(0.1):
                room[_OTHER_GPU] = "2"
        if self.chance(0.6 if "fractions" in self.on else 0.95, "named"):
            is_shareable = self.chance(0.4)
            devices += [
                self._card(index, is_shareable) for index in range(self.pick([1, 2, 3, 3, 4]))
            ]
            # A device plugin's GPUs beside named ones are counted together, and so can't be split.
            if GPU in (self._extended, self._mapped) and (
                "fractions" in self.on or self.chance(0.8)
            ):
                room.pop(GPU, None)
        if self.chance(0.8, "partitions"):
            counters = {"slices": "2"}
            for name, slices in PARTITIONS.items():
                matches = {"large-part" if slices == "2" else "small-part": {}}
                devices.append(Device(name, matches, {_PARTS: ""}, counters={"slices": slices}))
        devices += [each for each in _ROAMING if self.chance(0.7, "roaming")]
        limits = {"csi": self.between(1, 3)} if self.chance(0.85, "attachments") else {}
        more = {"devices": tuple(devices), "counters": counters, "attach_limits": limits}
        return replace(node, allocatable=room, **more)

    def _card(self, index, is_shareable):
        selectors = ["card", *["big"] * self.chance(0.5), *filter(None, [self._extended])]
        matches = {name: {} for name in selectors}
        attributes = {"numa": self.pick("001")} if self.chance(0.9) else {}
        card = Device(f"card{index}", matches, {_CARDS: self._extended}, attributes)
        if not is_shareable:
            return card
        parts = {"half": {"memory": "2Gi"}, "quarter": {"memory": "1Gi"}}
        return replace(card, matches=matches | parts, shareable=True, capacity={"memory": "4Gi"})

    def ask(self, shape):
        """Most that want devices want little else, so that it is devices that they wait for."""
        if not self.chance(0.85):
            return shape
        requests, parts = dict(shape.requests), {}
        if "cpu" in requests and self.chance(0.7):
            requests["cpu"] = self.pick(["100m", "500m"])
        if self.chance(0.4 if self._menu else 0.9, "fractions"):
            resource = _OTHER_GPU if self.chance(0.05) else GPU
            requests[resource] = self.pick(["300m", "500m", "500m", "700m", "1", "1", "1500m"])
        elif self._extended and self.chance(0.2, "named"):
            requests[GPU] = "1"
        if self._menu and self.chance(0.3 if GPU in requests else 0.9):
            claims = [self._claim(name) for name in "cd"[: self.pick([1, 1, 1, 1, 2])]]
            if len({claim.shared_as for claim, _ in claims}) < len(claims):
                claims = claims[: 1 + (not claims[0][0].shared_as)]
            parts["claims"] = tuple(claim for claim, _ in claims)
            parts["claimed"] = tuple(claimed for _, claimed in claims if claimed)
        if self.chance(0.7, "attachments"):
            names = self.pick([[""], [""], ["", ""], ["v0"], ["v0"], ["v1"], ["v0", ""]])
            parts["attachments"] = tuple(Attachment("csi", name) for name in names)
        if self.chance(0.4, "exclusive"):
            parts["exclusive_volumes"] = (self.pick(["x0", "x1"]),)
        return replace(shape, requests=requests, **parts)

    def _claim(self, name):
        index = self.between(0, 1) if self.chance(0.5, "shared") else None
        entry = self.pick(self._menu) if index is None else self._shared[index]
        requests, constraints, device_class, least, most = entry
        claim = DeviceClaim(
            name, tuple(requests), constraints, "" if index is None else f"s{index}"
        )
        extended = self._extended if device_class == _CARDS else ""
        least = 0 if claim.shared_as else least
        return claim, device_class and Claimed(device_class, extended, least, most)

    def observed(self, pod, node):
        """The bound pod with devices that someone chose with no regard for others."""
        if not self.chance(0.8):
            return pod
        grants = []
        for claim in pod.shape.claims:
            for option in (request.options[0] for request in claim.requests):
                matching = [each for each in node.devices if option.selector in each.matches]
                for each in self.random.sample(matching, min(option.count, len(matching))):
                    terms = (each.matches[option.selector], claim.shared_as, each.roaming)
                    grants.append(Grant(each.name, claim.name, option.name, *terms))
        if GPU in node.allocatable and pod.shape.requests.get(GPU) in ("300m", "500m", "700m", "1"):
            grants.append(Grant(str(self.between(0, int(node.allocatable[GPU]) - 1))))
        return replace(pod, devices=tuple(grants))

    def outsider(self, node):
        """Another scheduler's pod, or the placeholder for a claim that it has allocated."""
        shape = self.ask(Shape(requests={"cpu": "100m"}, foreign=True))
        where = {"cluster": node.cluster, "node": node.name, "phase": Phase.RUNNING}
        pod = self.observed(PodEvent(time_ms=0, uid="?", name="?", shape=shape, **where), node)
        if not (shape.claims and self.chance(0.6)):
            return pod
        grants = tuple(each for each in pod.devices if each.claim)
        shape = Shape(foreign=True, placeholder=True, claimed=shape.claimed)
        return replace(pod, shape=shape, devices=grants)

    def slowness(self):
        """To bind and to stop, which gives others the time to take a placement's devices."""
        return self.pick(["prompt", "slow", "silent"]), self.pick(["slow", "slow", "stuck"])
