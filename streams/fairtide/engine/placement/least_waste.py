"""The order of the nodes that have accelerators free: first the one whose waste would rise least.

Before that come the soft taints that the pod doesn't tolerate. Ties go to the least free
accelerators, the tightest device, and the least free CPU and memory.
"""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from fairtide.engine.devices.rules import DeviceRules
from fairtide.engine.devices.usage import UNUSED, Usage
from fairtide.engine.placement.eligibility import Items
from fairtide.engine.placement.waste import NO_WASTE, Spare
from fairtide.engine.placement.workload import NodeKind, Workload
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node
from fairtide.ledger.state.profiles import Profile, packing_size
from fairtide.model.flavors import accelerators_of
from fairtide.model.matching import count_untolerated
from fairtide.model.quantity import CPU, MEMORY, WHOLE_DEVICE
from fairtide.model.shape import Toleration

_NO_NAMED_DEVICES = ("", UNUSED, False)


class State(NamedTuple):
    """All that a node's place in the order depends on, but for its id."""

    size: tuple[int, int, int]  # free accelerators, CPU and memory
    whole: int
    partly_free: tuple[int, ...]
    kind: NodeKind
    named: tuple[str, Usage, bool]  # its layout, what is in use of it, and whether that has `kind`


Rank = tuple[int, int, int, int, State]


class LeastWaste:
    """It judges one node at a time."""

    def __init__(self, ledger: Ledger, *, remembers: bool) -> None:
        self.mix = ledger.pods.mix
        self.workload = Workload(ledger)
        self.devices = DeviceRules(ledger, self._best_device, remembers=remembers)
        self._accelerators = accelerators_of(ledger.policy.nodes.accelerators)

    def has_accelerators_free(self, node: Node) -> bool:
        """Whether a pod can waste anything there."""
        return packing_size(node.free, self._accelerators)[0] > 0

    def first_of(self, node: Node) -> str:
        """The accelerator by which a node is judged, if it has any."""
        kind = self.workload.kinds.get(node)
        return kind.resource if kind else ""

    def state_of(self, node: Node) -> State | None:
        """None if it has no accelerator free. Sync the workload first."""
        kind = self.workload.kinds.get(node)
        if kind is None or not (size := packing_size(node.free, self._accelerators))[0]:
            return None
        free, devices, named = node.free[kind.resource], node.devices, _NO_NAMED_DEVICES
        if devices is not None and devices.layout.devices:
            usage = self.devices.named.usage(node, False)
            named = (devices.layout.key, usage, kind.resource in devices.resources)
        if devices is None or kind.resource in devices.resources:
            whole, rest = divmod(free, WHOLE_DEVICE) if free > 0 else (0, 0)
            return State(size, whole, (rest,) if rest else (), kind, named)
        sharing = self.devices.sharing(node, kind.resource, False)
        return State(size, max(0, sharing.whole(free)), sharing.partly_free, kind, named)

    def waste_of(self, state: State) -> int:
        """As it is."""
        (_, cpu, memory), whole, partly_free, kind, _ = state
        waste = self.workload.wastes.get(kind.resource, NO_WASTE)
        return waste.of(kind.groups, whole, partly_free, cpu, memory)

    def rank(
        self, state: State, waste: int, request: dict[str, int], tolerations: Iterable[Toleration]
    ) -> Rank | None:
        """Of a node in a state, with that waste. None if it is plain that the request won't fit."""
        (devices, cpu, memory), whole, partly_free, (resource, groups, soft_taints), _ = state
        after = self.workload.wastes.get(resource, NO_WASTE).after(
            Spare(groups, whole, partly_free, cpu, memory),
            request.get(resource, 0),
            request.get(CPU, 0),
            request.get(MEMORY, 0),
        )
        if after is None:
            return None
        shunned = count_untolerated(tolerations, soft_taints) if soft_taints else 0
        return shunned, after[0] - waste, devices, after[1], state

    def ranks_from_one_back(
        self, state: State, request: dict[str, int], tolerations: Iterable[Toleration]
    ) -> Iterator[Rank]:
        """As a node takes request after request, from the state before this one. Whole devices."""
        gpu, cpu, memory = packing_size(request, self._accelerators)
        if gpu % WHOLE_DEVICE or not 0 < gpu == request.get(state.kind.resource):
            return
        for taken in count(-1):
            size = (
                state.size[0] - taken * gpu,
                state.size[1] - taken * cpu,
                state.size[2] - taken * memory,
            )
            then = state._replace(size=size, whole=state.whole - taken * gpu // WHOLE_DEVICE)
            if then.whole <= 0 or not (
                rank := self.rank(then, self.waste_of(then), request, tolerations)
            ):
                return
            yield rank

    def in_order(
        self, nodes: Iterable[Node], items: Items, tolerations: Iterable[Toleration]
    ) -> list[Node]:
        """Those of some nodes with room that have accelerators free."""
        self.workload.sync()
        request, ranks, ranked = dict(items), dict[State, Rank | None](), []
        for node in nodes:
            if state := self.state_of(node):
                if state not in ranks:
                    ranks[state] = self.rank(state, self.waste_of(state), request, tolerations)
                if rank := ranks[state]:
                    ranked.append((rank, node.id, node))
        return [node for _, _, node in sorted(ranked)]

    def _best_device(self, profile: Profile, node: Node) -> int:
        self.workload.sync()
        state = self.state_of(node)
        if state is None or state.kind.resource != profile.numbered:
            return 0
        rank = self.rank(state, 0, profile.request, ())
        return rank[3] if rank else 0
