"""Nodes by their state, so that the order of least waste costs one score for each new state."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Set
from itertools import takewhile
from operator import itemgetter
from weakref import WeakValueDictionary

from fairtide.engine.placement.eligibility import Eligibility, Items
from fairtide.engine.placement.least_waste import LeastWaste, Rank, State
from fairtide.ledger.containers.journal import Journal
from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import Node
from fairtide.model.shape import Toleration

_SPARE_STATES = 256  # kept though no node is in them, since a node that fills passes the same ones
_MOST_RANKINGS = 512
_MOST_INDEXES = 64
_RANK = itemgetter(0)


class Peers:
    """The nodes in one state, by id."""

    __slots__ = ("nodes", "state", "waste", "weighed_by")

    def __init__(self, state: State) -> None:
        self.state = state
        self.nodes: list[tuple[str, Node]] = []
        self.waste = 0
        self.weighed_by: object = None


class StateIndex:
    """Of the eligible nodes that have accelerators free."""

    def __init__(self, table: NodeTable, order: LeastWaste, eligibility: Eligibility) -> None:
        self.order, self.eligibility = order, eligibility
        self.by_state: dict[State, Peers] = {}  # replaced when empty ones are dropped
        self.filled: Journal[Peers] = Journal()  # each that gets its first node
        self._journal = table.changed
        self._peers_of: dict[Node, Peers] = {}
        self._empty = 0
        self._kinds: object = None
        self._position = -1

    def sync(self) -> None:
        """Place again each node that changed."""
        journal, workload = self._journal, self.order.workload
        workload.sync()
        if self._position == journal.end and self._kinds is workload.kinds:
            return
        eligible, changed = self.eligibility.nodes, journal.since(self._position)
        if changed is None or self._kinds is not workload.kinds:
            self.by_state, self._peers_of, self._empty = {}, {}, 0
            changed, self._kinds = sorted(eligible, key=lambda node: node.id), workload.kinds
        self._position = journal.end
        # In journal order: a deleted node must leave before a new one with its id comes.
        for node in dict.fromkeys(changed) if len(changed) > 1 else changed:
            self._place(node, self.order.state_of(node) if node in eligible else None)
        if self._empty > _SPARE_STATES + 3 * len(self.by_state) // 4:
            self.by_state = {state: each for state, each in self.by_state.items() if each.nodes}
            self._empty = 0
        self.filled.trim(len(self.by_state) + _SPARE_STATES)

    def _place(self, node: Node, state: State | None) -> None:
        if (old := self._peers_of.pop(node, None)) is not None:
            del old.nodes[bisect_left(old.nodes, (node.id,))]
            self._empty += not old.nodes
        if state is None:
            return
        if (peers := self.by_state.get(state)) is None:
            peers = self.by_state[state] = Peers(state)
            self._empty += 1
        if not peers.nodes:
            self._empty -= 1
            self.filled.note(peers)
        insort(peers.nodes, (node.id, node))
        self._peers_of[node] = peers


class Ranking:
    """An index's states in one request's order. Those that have emptied drop out when met."""

    def __init__(
        self, index: StateIndex, items: Items, tolerations: tuple[Toleration, ...]
    ) -> None:
        self._index, self._request, self._tolerations = index, dict(items), tolerations
        self._ranks: dict[Peers, Rank | None] = {}
        self._runs: dict[State, int] = {}
        self._entries: list[tuple[Rank, Peers]] = []
        self._listed: set[Peers] = set()
        self._by_state: object = None
        self._wastes: object = None
        self._position = -1

    def nodes(self, takes: Callable[[Node], bool | None]) -> Iterator[Node]:
        """`takes` gives None for a node whose peers are no better. Assume nothing meanwhile."""
        self._sync()
        entries, at = self._entries, 0
        while at < len(entries):
            peers = entries[at][1]
            if not peers.nodes:
                del entries[at]
                self._listed.remove(peers)
                continue
            for _, node in peers.nodes:
                if (verdict := takes(node)) is None:
                    break
                if verdict:
                    yield node
            at += 1

    def run_length(self, node: Node) -> int:
        """For how many more such pods the node stays first, now that it has taken one as first."""
        order = self._index.order
        is_current = self._wastes is order.workload.wastes
        if node.devices is not None or not is_current or (state := order.state_of(node)) is None:
            return 0
        if state not in self._runs:
            ranks = order.ranks_from_one_back(state, self._request, self._tolerations)
            first = next(ranks, None)
            self._runs[state] = sum(1 for _ in takewhile(first.__gt__, ranks)) if first else 0
        return self._runs[state]

    def _sync(self) -> None:
        index = self._index
        index.sync()
        wastes, filled = index.order.workload.wastes, index.filled.since(self._position)
        self._position = index.filled.end
        if filled is None or self._wastes is not wastes or self._by_state is not index.by_state:
            self._wastes, self._by_state, self._ranks = wastes, index.by_state, {}
            self._runs = {}
            ranked = ((self._rank(each), each) for each in index.by_state.values() if each.nodes)
            self._entries = sorted([(rank, each) for rank, each in ranked if rank], key=_RANK)
            self._listed = {each for _, each in self._entries}
            return
        for peers in filled:
            if peers.nodes and peers not in self._listed:
                rank = self._ranks[peers] if peers in self._ranks else self._rank(peers)
                if rank is not None:
                    insort(self._entries, (rank, peers), key=_RANK)
                    self._listed.add(peers)

    def _rank(self, peers: Peers) -> Rank | None:
        order = self._index.order
        if peers.weighed_by is not self._wastes:
            peers.waste, peers.weighed_by = order.waste_of(peers.state), self._wastes
        rank = order.rank(peers.state, peers.waste, self._request, self._tolerations)
        self._ranks[peers] = rank
        return rank


class Rankings:
    """Those that were used last, with their indexes."""

    def __init__(self, table: NodeTable, order: LeastWaste) -> None:
        self._table, self._order = table, order
        self._rankings: dict[object, Ranking] = {}
        self._indexes: WeakValueDictionary[Eligibility, StateIndex] = WeakValueDictionary()
        # Within one set of nodes, as while a gang is tried in a domain.
        self._within: tuple[Set[Node] | None, int] = (None, -1)
        self._narrowed: dict[Eligibility, Eligibility] = {}

    def _among(self, eligibility: Eligibility, within: Set[Node]) -> Eligibility:
        known, reshaped_at = self._within
        if known is not within or reshaped_at != self._table.reshaped.end:
            self._within, self._narrowed = (within, self._table.reshaped.end), {}
        if eligibility not in self._narrowed:
            narrowed = eligibility.among(within)
            is_all = len(narrowed.nodes) == len(eligibility.nodes)
            self._narrowed[eligibility] = eligibility if is_all else narrowed
        return self._narrowed[eligibility]

    def known(self, eligibility: Eligibility, items: Items) -> Ranking | None:
        """Without making one."""
        return self._rankings.get((eligibility, items))

    def find(
        self,
        eligibility: Eligibility,
        within: Set[Node] | None,
        items: Items,
        tolerations: tuple[Toleration, ...],
        is_worth_making: Callable[[], object],
    ) -> Ranking | None:
        """For a request on the eligible nodes, or on those among some."""
        if within is not None:
            eligibility = self._among(eligibility, within)
        ranking = self._rankings.pop(key := (eligibility, items), None)
        if ranking is None:
            if not is_worth_making():
                return None
            if (index := self._indexes.get(eligibility)) is None:
                index = StateIndex(self._table, self._order, eligibility)
                self._indexes[eligibility] = index
            ranking = Ranking(index, items, tolerations)
            while self._rankings and (
                len(self._rankings) >= _MOST_RANKINGS or len(self._indexes) > _MOST_INDEXES
            ):
                del self._rankings[next(iter(self._rankings))]
        self._rankings[key] = ranking
        return ranking
