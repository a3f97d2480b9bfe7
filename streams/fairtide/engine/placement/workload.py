"""The mix, weighed against the nodes: a shape that few nodes can take weighs more on those."""

from collections import Counter, defaultdict
from typing import NamedTuple

from fairtide.engine.placement.waste import Waste, Weighed
from fairtide.ledger import Ledger
from fairtide.ledger.state.mix import MixShape, mix_shape
from fairtide.ledger.state.objects import Node
from fairtide.model.flavors import accelerators_of
from fairtide.model.matching import repelling_taint, soft_taints, wants_node
from fairtide.model.shape import Shape, Taint

_MOST_SHAPES = 64  # of one resource
_MOST_GROUPS = 32  # of shapes with the same node constraints
_LEAST_PART = 32  # a shape is taken to reach at least one part in so many of the accelerators


class NodeKind(NamedTuple):
    """What packing knows of a node with accelerators, whatever runs on it."""

    resource: str  # its first
    groups: int  # a bit for each that may use it
    soft_taints: tuple[Taint, ...]


class Workload:
    """Kept current from the mix, and from the journal of reshaped nodes."""

    def __init__(self, ledger: Ledger) -> None:
        self.kinds: dict[Node, NodeKind] = {}  # replaced if the groups are others
        self.wastes: dict[str, Waste] = {}  # by resource; replaced if any is another
        self._mix, self._table = ledger.pods.mix, ledger.nodes
        self._accelerators = accelerators_of(ledger.policy.nodes.accelerators)
        self._counts: dict[str, int] | None = None
        self._shapes: list[tuple[MixShape, int]] = []
        self._groups: dict[str, Shape] = {}
        self._counted: dict[Node, int] = {}
        self._totals: Counter[NodeKind] = Counter()  # of accelerators that take work
        self._position = -1

    def sync(self) -> None:
        """Nothing changes within a round's search, but a reclaimable figure."""
        journal = self._table.reshaped
        if self._counts is self._mix.refreshed and self._position == journal.end:
            return
        reshaped = journal.since(self._position)
        if self._counts is not self._mix.refreshed and self._regroup():
            reshaped = None
        if reshaped is None:
            self.kinds, self._counted, self._totals = {}, {}, Counter()
        for node in self._table.by_id.values() if reshaped is None else dict.fromkeys(reshaped):
            self._judge(node)
        self._position = journal.end
        wastes = self._weigh()
        if [(r, w.basis) for r, w in wastes.items()] != [
            (r, w.basis) for r, w in self.wastes.items()
        ]:
            self.wastes = wastes

    def _regroup(self) -> bool:
        """Returns whether the groups are others now."""
        self._counts = counts = self._mix.refreshed
        shapes = [(mix_shape(key), counts[key]) for key in sorted(counts)]
        weights: Counter[str] = Counter()
        for shape, count in shapes:
            weights[shape.constraints] += count * shape.bulk
        kept = {constraints for constraints, _ in weights.most_common(_MOST_GROUPS)}
        self._shapes = [(shape, count) for shape, count in shapes if shape.constraints in kept]
        samples = {shape.constraints: shape.shape for shape, _ in self._shapes}
        before, self._groups = self._groups, {each: samples[each] for each in sorted(kept)}
        return list(before) != list(self._groups)

    def _judge(self, node: Node) -> None:
        if kind := self.kinds.pop(node, None):
            self._totals[kind] -= self._counted.pop(node)
        resources = [r for r, each in node.allocatable.items() if each and self._accelerators[r]]
        if (event := node.event) is None or not resources:
            return
        groups = sum(
            1 << index
            for index, shape in enumerate(self._groups.values())
            if wants_node(shape, event) and not repelling_taint(shape, event)
        )
        kind = self.kinds[node] = NodeKind(min(resources), groups, soft_taints(event))
        self._counted[node] = node.allocatable[kind.resource] if node.schedulable else 0
        self._totals[kind] += self._counted[node]

    def _weigh(self) -> dict[str, Waste]:
        by_resource: defaultdict[str, list[tuple[MixShape, int]]] = defaultdict(list)
        for shape, count in self._shapes:
            by_resource[shape.resource].append((shape, count))
        return {name: self._waste_of(name, by_resource[name]) for name in sorted(by_resource)}

    def _waste_of(self, resource: str, shapes: list[tuple[MixShape, int]]) -> Waste:
        totals = [(k.groups, each) for k, each in self._totals.items() if k.resource == resource]
        total = sum(amount for _, amount in totals)
        bits = {constraints: 1 << index for index, constraints in enumerate(self._groups)}
        reach = {bit: sum(each for groups, each in totals if groups & bit) for bit in bits.values()}
        weighed = []
        for shape, count in shapes:
            if reached := reach[bit := bits[shape.constraints]]:
                weight = count * shape.bulk * total**2 // max(reached, total // _LEAST_PART) ** 2
                weighed.append(Weighed(shape.gpu, shape.cpu, shape.memory, bit, weight))
        weighed.sort(key=lambda each: (-each.weight, each))
        fed_by = (
            sum(count * shape.gpu for shape, count in shapes),
            sum(count * shape.cpu for shape, count in shapes),
            sum(count * shape.memory for shape, count in shapes),
        )
        return Waste(weighed[:_MOST_SHAPES], fed_by)
