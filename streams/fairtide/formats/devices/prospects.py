"""What an ask could get on the nodes that a pod selects, and what listing it costs their events."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fairtide.formats.asks import ENTRY_BYTES
from fairtide.formats.devices.matching import Verdicts
from fairtide.formats.devices.slices import EVERY_NODE, Pool
from fairtide.model.events import NodeEvent
from fairtide.model.limits import MAX_DEVICES_OF_A_CLAIM
from fairtide.model.matching import matches_all
from fairtide.model.node_labels import is_outside
from fairtide.model.shape import NodeAffinity


class Scope(NamedTuple):
    """The nodes that a pod selects."""

    labels: tuple[tuple[str, str], ...] = ()
    affinities: tuple[NodeAffinity, ...] = ()

    def has(self, node: NodeEvent) -> bool:
        """Whether it is one of them."""
        is_labelled = all(node.labels.get(key) == value for key, value in self.labels)
        return is_labelled and matches_all(self.affinities, node) and not is_outside(node)


NOWHERE = Scope(affinities=(NodeAffinity(),))


class Prospect(NamedTuple):
    """Amounts are thousandths of a device."""

    error: str
    unknown: str  # a feature that keeps it from every device that it would take
    amounts: tuple[int, int] | None  # the least and most of one device, or of all a node's
    is_too_many: bool = False  # it takes all, and each node has more than a claim can hold


def prospect_of(
    pools: Iterable[tuple[Pool, Verdicts]], selects: Callable[[str], bool | None], *, of_all: bool
) -> Prospect:
    """`selects` gives None for a node that is yet to come: it may be used, but blocks nothing."""
    error = unknown = ""
    parts: dict[str, list[tuple[int, int]]] = {}  # by node
    thwarted: set[str] = set()
    for pool, verdicts in pools:
        error = error or next((text for at, text in verdicts.errors.items() if selects(at)), "")
        unknown = unknown or next(
            (text for at, text in verdicts.unknown.items() if selects(at)), ""
        )
        for device, part in verdicts.parts.items():
            parts.setdefault(pool.devices[device].node, []).append(part)
        if of_all:
            thwarted.update(pool.devices[device].node for device in verdicts.refused)
            thwarted.update(() if pool.is_complete else pool.nodes)
    thwarted.discard(EVERY_NODE)  # those devices may not reach every node
    parts = {
        at: its for at, its in parts.items() if at not in thwarted and selects(at) is not False
    }
    if not parts:
        return Prospect(error, unknown, None)
    if not of_all:
        each = [part for its in parts.values() for part in its]
        return Prospect(error, "", (min(each)[0], max(most for _, most in each)))
    amounts = _of_all(parts)
    return Prospect(error, "", amounts, is_too_many=amounts is None)


def _of_all(parts: dict[str, list[tuple[int, int]]]) -> tuple[int, int] | None:
    """A node that has more than a claim can hold gives none."""
    roaming = sum(most for _, most in parts.get(EVERY_NODE, ()))
    totals = [
        (sum(least for least, _ in its), sum(most for _, most in its))
        for node, its in parts.items()
        if node != EVERY_NODE and len(its) <= MAX_DEVICES_OF_A_CLAIM
    ]
    totals += [(0, 0)] if roaming else []
    return (min(totals)[0], max(most for _, most in totals) + roaming) if totals else None


def selector_bytes(pools: Iterable[tuple[Pool, Verdicts]]) -> int:
    """The most that a selector's matches add to one node's event."""
    sizes: Counter[str] = Counter()
    for pool, verdicts in pools:
        for device, consumed in verdicts.consumed.items():
            amounts = sum(len(name) + len(text) + 3 for name, text in consumed.items())
            sizes[pool.devices[device].node] += ENTRY_BYTES + amounts
    return _on_one_node(sizes)


def attribute_bytes(pools: Iterable[Pool], name: str) -> int:
    """The most that an attribute's values add to one node's event."""
    devices = (device for pool in pools for device in pool.devices.values())
    counts = Counter(each.node for each in devices if name in each.facts.attributes)
    return _on_one_node(counts) * (ENTRY_BYTES + len(name))


def _on_one_node(by_node: Counter[str]) -> int:
    return by_node.pop(EVERY_NODE, 0) + max(by_node.values(), default=0)
