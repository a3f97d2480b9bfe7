"""Reclaimable capacity: what a node, and each of its NUMA zones, can lend to revocable pods.

The sums are done in thousandths of a core and of a byte, so that dividing among zones is exact.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import msgspec

from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.events import Measurement, NodeEvent, ReclaimSettings, UsageEvent
from fairtide.model.policy import MINUTE_MS, ReclaimPolicy, exact, to_ms
from fairtide.model.quantity import (
    BATCH_CPU,
    BATCH_MEMORY,
    CPU,
    MAX_QUANTITY,
    MEMORY,
    Amounts,
    Quantities,
    format_ratio,
    parse_amount,
    parse_quantity,
)

NODE_SCOPE = "node"
_CLASS_LABEL = "koordinator.sh/priority-class"
_QOS_LABEL = "koordinator.sh/qosClass"
_LOW_BY_CLASS = {"koord-batch": True, "koord-free": True, "koord-prod": False, "koord-mid": False}
_LOW_BY_THOUSANDS = {3: True, 5: True, 7: False, 9: False}
_PER_UNIT = {CPU: 1, MEMORY: 1000}  # thousandths in one unit of an amount
_NO_SETTINGS = ReclaimSettings()


class Step(msgspec.Struct, frozen=True):
    """One line of the arithmetic."""

    scope: str  # "node", or a zone's name
    label: str
    cpu: str
    memory: str


class Arithmetic(msgspec.Struct, frozen=True):
    """How a node's figure comes about or, if `cause` isn't empty, why it has none."""

    cause: str = ""
    lines: tuple[Step, ...] = ()


class Reclaimable(NamedTuple):
    """Batch resources of a node, and of each zone by name."""

    node: Amounts
    zones: list[tuple[str, Amounts]]


class _Sum(NamedTuple):
    """One resource in one scope, in thousandths, in the order in which it is shown."""

    capacity: int
    margin: int
    system: int
    pods: int
    orphans: int
    left: int
    normalized: int
    third_party: int
    reclaimable: int


_LABELS = (
    "capacity",
    "less the safety margin",
    "less system usage or reserved",
    "less pods that aren't low",
    "less orphan measurements",
    "left, not below 0",
    "normalized and rounded up",
    "less other allocators",
    "reclaimable",
)


def is_low(pod: Pod) -> bool:
    """Whether the pod runs on reclaimed capacity, and so isn't charged against it."""
    labels, shape = pod.event.labels, pod.profile.shape
    low = _LOW_BY_CLASS.get(labels.get(_CLASS_LABEL, ""))
    if low is None:
        low = _LOW_BY_THOUSANDS.get(shape.priority // 1000)
    if low is None:
        best_effort = labels[_QOS_LABEL] == "BE" if _QOS_LABEL in labels else shape.best_effort
        low = pod.profile.revocable or best_effort
    return low


def stale_at_ms(policy: ReclaimPolicy, usage: UsageEvent) -> int:
    """The first time at which a measurement is too old."""
    return usage.time_ms + to_ms(policy.stale_after_minutes, MINUTE_MS) + 1


def withdrawal_cause(ledger: Ledger, node: Node) -> str:
    """Why the node has no figure, or nothing if it has one."""
    usage = ledger.usage.get(node.id)
    if not ledger.policy.reclaim.enabled:
        return "reclaim is off"
    if node.event is None:
        return "the node is unknown"
    if node.event.reclaim and node.event.reclaim.problem:
        return node.event.reclaim.problem
    if usage is None:
        return "no usage has been reported"
    return (
        "its usage is stale" if ledger.now_ms >= stale_at_ms(ledger.policy.reclaim, usage) else ""
    )


def _thousandths(quantities: Quantities, resource: str) -> int:
    return parse_amount(resource, quantities.get(resource, "0")) * _PER_UNIT[resource]


def _share(amount: int, parts: int) -> int:
    return -(-amount // parts)


class _Worksheet:
    """The inputs for one node that has a figure."""

    def __init__(self, ledger: Ledger, node: Node) -> None:
        assert node.event is not None
        self._policy = ledger.policy.reclaim
        self._event: NodeEvent = node.event
        self._settings = node.event.reclaim or _NO_SETTINGS
        self._usage = ledger.usage[node.id]
        topology = ledger.topologies.get(node.id)
        self.zones = topology.zones if topology else ()
        measured = {(each.namespace, each.name): each for each in self._usage.pods}
        self._pods: list[tuple[Pod, Measurement | None]] = []
        matched = set()
        for pod in node.pods - node.promised:
            key = (pod.event.namespace, pod.event.name)
            matched.add(key)
            if not is_low(pod):
                self._pods.append((pod, measured.get(key)))
        self._orphans = [m for key, m in measured.items() if key not in matched and not m.low]

    def _rule(self, resource: str) -> str:
        return self._policy.cpu if resource == CPU else self._policy.memory

    def _charge(self, resource: str, pod: Pod, measurement: Measurement | None) -> int:
        request = pod.profile.request.get(resource, 0) * _PER_UNIT[resource]
        rule = self._rule(resource)
        if measurement is None or rule == "request":
            return request
        usage = _thousandths(measurement.usage, resource)
        if rule == "maxUsageRequest":
            return max(usage, request)
        return request if resource == CPU and pod.event.labels.get(_QOS_LABEL) == "LSE" else usage

    def _margin(self, resource: str, capacity: int) -> int:
        policy, settings = self._policy, self._settings
        ratio = settings.cpu_ratio if resource == CPU else settings.memory_ratio
        percent = (
            policy.cpu_threshold_percent if resource == CPU else policy.memory_threshold_percent
        )
        usable = parse_quantity(ratio) if ratio else exact(percent) / 100
        return math.trunc(capacity // _PER_UNIT[resource] * (1 - usable)) * _PER_UNIT[resource]

    def _system(self, resource: str) -> int:
        event, usage = self._event, self._usage
        capacity = _thousandths({**event.allocatable, **event.capacity}, resource)
        reserved = max(
            capacity - _thousandths(event.allocatable, resource),
            _thousandths(self._settings.reserved, resource),
        )
        if self._rule(resource) == "request":
            return reserved
        hosted = (_thousandths(a.usage, resource) for a in usage.host_applications if not a.low)
        return max(_thousandths(usage.system, resource) + sum(hosted), reserved)

    def sum(self, resource: str, zone: int | None) -> _Sum:
        """The arithmetic for the node, or for the zone at a position."""
        parts = 1 if zone is None else len(self.zones)
        stated = {**self._event.allocatable, **self._event.capacity}
        capacity = _thousandths(stated if zone is None else self.zones[zone].resources, resource)
        margin, system = self._margin(resource, capacity), _share(self._system(resource), parts)
        pods = sum(
            _share(self._charge(resource, pod, measurement), count)
            for pod, measurement in self._pods
            if (count := self._zones_shared(pod, zone))
        )
        orphans = 0
        if self._rule(resource) != "request":
            orphans = sum(_share(_thousandths(m.usage, resource), parts) for m in self._orphans)
        left = max(0, capacity - margin - system - pods - orphans)
        ratio = parse_quantity(self._settings.cpu_normalization or "1") if resource == CPU else 1
        unit = _PER_UNIT[resource]
        normalized = math.ceil(Fraction(left * max(ratio, 1), unit)) * unit
        batch = BATCH_CPU if resource == CPU else BATCH_MEMORY
        others = parse_amount(batch, self._settings.third_party.get(batch, "0")) * unit
        others = others if zone is None else 0
        reclaimable = max(0, normalized - others)
        return _Sum(capacity, margin, system, pods, orphans, left, normalized, others, reclaimable)

    def _zones_shared(self, pod: Pod, zone: int | None) -> int:
        """Among how many zones the pod is divided; 0 if this one isn't among them."""
        if zone is None:
            return 1
        pinned = {each for each in pod.event.numa_zones if 0 <= each < len(self.zones)}
        return (len(pinned) if zone in pinned else 0) if pinned else len(self.zones)

    def batch(self, zone: int | None) -> Amounts:
        """The result, as amounts of the batch resources."""
        return {
            batch: min(self.sum(resource, zone).reclaimable // _PER_UNIT[resource], MAX_QUANTITY)
            for resource, batch in ((CPU, BATCH_CPU), (MEMORY, BATCH_MEMORY))
        }

    def steps(self, scope: str, zone: int | None) -> Iterator[Step]:
        """The arithmetic, line by line."""
        sums = zip(_LABELS, self.sum(CPU, zone), self.sum(MEMORY, zone), strict=True)
        for label, cpu, memory in sums:
            yield Step(scope, label, format_ratio(CPU, cpu, 1), format_ratio(MEMORY, memory, 1000))


def reclaimable(ledger: Ledger, node: Node) -> Reclaimable:
    """The figures of a node for which `withdrawal_cause` gives none."""
    sheet = _Worksheet(ledger, node)
    zones = [(zone.name, sheet.batch(position)) for position, zone in enumerate(sheet.zones)]
    return Reclaimable(sheet.batch(None), zones)


def reclaim_arithmetic(ledger: Ledger, node_id: str) -> Arithmetic:
    """The sums behind a node's figures, as the ledger stands."""
    node = ledger.nodes.by_id[node_id]
    if cause := withdrawal_cause(ledger, node):
        return Arithmetic(cause)
    sheet = _Worksheet(ledger, node)
    scopes = [(NODE_SCOPE, None), *((zone.name, i) for i, zone in enumerate(sheet.zones))]
    return Arithmetic(lines=tuple(step for scope in scopes for step in sheet.steps(*scope)))
