"""Moves that give a pod room: other nodes, more nodes, a smaller pod, or the end of others."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

from fairtide.engine.advice import steps as do
from fairtide.engine.advice.following import ADDED_NODE_PREFIX, WITHOUT, waiting_with
from fairtide.engine.advice.rule_moves import passed_limit
from fairtide.engine.advice.sizes import smaller_request, starting_count
from fairtide.engine.advice.steps import Constraint, Move, Step
from fairtide.engine.holds.backfill import free_by_ms
from fairtide.engine.placement.eligibility import copies_in, relieve, static_exclusion
from fairtide.engine.recorder import reference
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import STUCK, Node, Pod
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.events import DEFAULT_CLUSTER
from fairtide.model.matching import CORDON, SOFT_EFFECT, matches_all, tolerates
from fairtide.model.policy import HOUR_MS, MINUTE_MS, SECOND_MS
from fairtide.model.quantity import PODS, format_amounts, in_whole_devices
from fairtide.model.reasons import Exclusion, Wait

_FOR_ROOM = {
    Wait.NO_NODE_FITS,
    Wait.NEVER_FITS,
    Wait.AWAITING_ROOM,
    Wait.DISRUPTION_BUDGET,
    Wait.EVICTION_RATE,
    Wait.SEARCH_GAVE_UP,
    Wait.STATIC_RESERVATION,
}
_FOR_A_SHARE = {Wait.QUEUE_LIMIT, Wait.CLASS_CAP, Wait.SLACK_LIMIT}
_PASSING = {Wait.BACKING_OFF, Wait.ROUND_LIMIT, Wait.GANG_INCOMPLETE}
_ON_PLACES = (
    Constraint.POD_AFFINITY,
    Constraint.POD_ANTI_AFFINITY,
    Constraint.SPREAD,
    Constraint.HOST_PORTS,
    Constraint.TOPOLOGY,
    Constraint.NEVER_PREEMPTS,
)
# They mark a node that is sick, going away, or not meant for work.
_TAINTS_TO_HEED = ("node.", "node-role.", "ToBeDeleted", "karpenter.sh/")
_KINDS_OF_NODE_TRIED = 3
_MOST_NODES = 512
_MOST_AWAITED = 32
_LONGEST_WAIT_MS = 48 * HOUR_MS
_LONGEST_WAIT_WITH_RECLAIM_MS = 5 * MINUTE_MS  # what nodes will measure later is anyone's guess

_Barriers = tuple[tuple[Step, ...], bool]  # what the owner must do, and whether it is cordoned


def awaits_room(verdict: Blocked) -> bool:
    """Whether the end of other pods could help."""
    return verdict.reason is not Wait.NEVER_FITS and verdict.reason in _FOR_ROOM | _FOR_A_SHARE


class RoomMoves:
    """For one waiting pod."""

    def __init__(self, ledger: Ledger, pod: Pod, verdict: Blocked) -> None:
        self._ledger, self._pod, self._verdict = ledger, pod, verdict
        self._count, self._members = starting_count(pod), waiting_with(pod)
        self._by_barriers: defaultdict[_Barriers, list[Node]] = defaultdict(list)
        for id_ in sorted(ledger.nodes.by_id):
            if barriers := self._barriers(node := ledger.nodes.by_id[id_]):
                self._by_barriers[barriers].append(node)
        self._open = self._by_barriers.pop(((), False), [])

    def __iter__(self) -> Iterator[Move]:
        if self._verdict.reason in _FOR_ROOM:
            yield from self._other_nodes()
            yield from ([[step]] for step in (*self._backfill(), *self._fewer_constraints()))
            yield from self._smaller()
            yield from self._more_nodes()

    def waits(self, running: Collection[str]) -> Iterator[Move]:
        """For time to pass, or for some of the `running` pods to end."""
        ledger, reason = self._ledger, self._verdict.reason
        if not (awaits_room(self._verdict) or reason in _PASSING):
            return
        reclaims = ledger.policy.reclaim.enabled
        longest_ms = _LONGEST_WAIT_WITH_RECLAIM_MS if reclaims else _LONGEST_WAIT_MS
        yield [[do.WaitUntil(ledger.now_ms + longest_ms)]]
        pods = self._in_its_way(running) if reason not in _PASSING else ()
        if awaited := tuple(map(reference, islice(dict.fromkeys(pods), _MOST_AWAITED))):
            yield [[do.WaitForPods(awaited)]]

    def _barriers(self, node: Node) -> _Barriers | None:
        """None if no step opens the node to the pod."""
        shape, event = self._pod.profile.shape, node.pool_event
        closed = static_exclusion(shape, self._pod.event.cluster, node)
        if event is None or closed in {Exclusion.OTHER_CLUSTER, Exclusion.CLUSTER_NOT_READY}:
            return None
        if closed is None:
            return (), False
        taints = [
            taint
            for taint in event.taints
            if taint.effect != SOFT_EFFECT and not tolerates(shape.tolerations, taint)
            if not (event.cordoned and taint.key == CORDON.key)
        ]
        if any(taint.key.startswith(_TAINTS_TO_HEED) for taint in taints):
            return None
        unmet = sorted(shape.node_selector.items() - event.labels.items())
        steps: list[Step] = [*map(do.Tolerate, taints), *(do.DropSelector(k) for k, _ in unmet)]
        if not matches_all(shape.node_affinity, event):
            steps.append(do.DropConstraint(Constraint.NODE_AFFINITY))
        if shape.topology and node.lacks_level:
            steps.append(do.DropConstraint(Constraint.TOPOLOGY))
        return tuple(steps), closed is Exclusion.CORDONED

    def _seats(self, nodes: Iterable[Node]) -> tuple[int, int]:
        """Now, and when they are empty."""
        items = self._pod.profile.items
        seats = [(copies_in(n.soon, items), copies_in(n.empty_room, items)) for n in nodes]
        return sum(now for now, _ in seats), sum(empty for _, empty in seats)

    def _opening(self, barriers: Sequence[_Barriers]) -> Move:
        edits = dict.fromkeys(step for steps, _ in barriers for step in steps)
        cordoned = [node for each in barriers if each[1] for node in self._by_barriers[each]]
        cordoned.sort(key=lambda node: self._seats([node]), reverse=True)
        ids = tuple(node.id for node in cordoned[:_MOST_NODES])
        uncordon: list[Step] = [do.Uncordon(ids[:count]) for count in range(1, len(ids) + 1)]
        return [*([step] for step in edits), *[uncordon] * bool(ids)]

    def _other_nodes(self) -> Iterator[Move]:
        seats = {each: self._seats(nodes) for each, nodes in self._by_barriers.items()}
        useful = [each for each in seats if seats[each][1]]
        useful.sort(key=lambda each: (not seats[each][0], len(each[0]) + each[1]))
        useful = useful[:_KINDS_OF_NODE_TRIED]
        yield from (self._opening([each]) for each in useful)
        if self._count > 1 and len(useful) > 1:
            yield self._opening(useful)

    def _backfill(self) -> Iterator[Step]:
        ledger = self._ledger
        held_for = sorted({node.held_for for node in self._open} - {""})
        ends_ms = [free_by_ms(ledger, ledger.pods.holds[unit]) or 0 for unit in held_for]
        for end_ms in sorted(ends_ms, reverse=True):
            # With a tenth to spare, so that there is time to submit it.
            if (minutes := (end_ms - ledger.now_ms) * 9 // 10 // MINUTE_MS) > 0:
                yield do.SetTimeLimit(minutes * MINUTE_MS // SECOND_MS, end_ms)

    def _fewer_constraints(self) -> Iterator[Step]:
        shapes = {pod.profile: pod.profile.shape for pod in self._members}.values()
        for constraint in _ON_PLACES:
            if any(getattr(shape, field) for shape in shapes for field in WITHOUT[constraint]):
                yield do.DropConstraint(constraint)
        if self._pod.gang and self._pod.gang.uniform_label:
            yield do.DropConstraint(Constraint.UNIFORM_LABEL)

    def _smaller(self) -> Iterator[Move]:
        pod, count, never = self._pod, self._count, self._verdict.reason is Wait.NEVER_FITS
        barred = list(self._by_barriers)[:_KINDS_OF_NODE_TRIED] if never else []
        for barriers in (None, *barred):
            nodes = self._open + (self._by_barriers[barriers] if barriers else [])
            free = [node.soon for node in nodes if not node.held_for]
            # A pod that can never start is told the most that a node could give it, first.
            for rooms in ([node.empty_room for node in nodes], free)[not never :]:
                if less := smaller_request(pod, count, rooms, however_small=rooms is not free):
                    yield [*self._opening([barriers] if barriers else []), [less]]

    def _more_nodes(self) -> Iterator[Move]:
        profile = self._pod.profile
        if profile.revocable:  # its room comes from what pods leave unused
            return
        waiting = sum(len(line.entries) for line in self._ledger.pods.waiting.lines.values())
        counts = range(1, min(waiting, _MOST_NODES) + 1)
        needed = in_whole_devices({r: a for r, a in profile.request.items() if r != PODS})
        models = [*self._open, *self._by_barriers.get(((), True), ())]
        models = [node for node in models if not node.name.startswith(ADDED_NODE_PREFIX)]
        models.sort(key=lambda node: self._seats([node])[1], reverse=True)
        for node in models[:1]:
            assert node.event is not None
            more = {r: amount for r, amount in needed.items() if node.stated.get(r, 0) < amount}
            room = node.event.allocatable | format_amounts(more)
            yield [[do.AddNodes(count, node.cluster, room, like=node.id) for count in counts]]
        if not models:
            cluster, room = self._pod.event.cluster or DEFAULT_CLUSTER, format_amounts(needed)
            labels = profile.shape.node_selector
            yield [[do.AddNodes(count, cluster, room, labels=labels) for count in counts]]

    def _in_its_way(self, running: Collection[str]) -> Iterator[Pod]:
        """Under its limit, then on the nodes where the fewest must end, and then all others."""
        pod, items = self._pod, self._pod.profile.items
        assert pod.queue is not None

        def may_end(other: Pod) -> bool:
            is_mate = pod.gang is not None and other.gang is pod.gang
            is_work = other.queue is not None and not other.profile.shape.placeholder
            return other.id in running and not is_mate and (is_work or other.presence is STUCK)

        def largest_first(pods: Iterable[Pod]) -> list[Pod]:
            by_age = sorted(filter(may_end, pods), key=lambda each: each.seniority)
            return sorted(by_age, key=lambda each: each.profile.size, reverse=True)

        def needed_on(node: Node) -> list[Pod]:
            lack = {r: amount - node.soon[r] for r, amount in items if amount > node.soon[r]}
            needed: list[Pod] = []
            for other in largest_first(node.pods):
                if any(lack.get(name, 0) > 0 for name in other.profile.request):
                    needed.append(other)
                    if relieve(lack, other):
                        return needed
            return []

        nodes = [node for node in self._open if copies_in(node.empty_room, items)]
        on_nodes = sorted(map(needed_on, nodes), key=len)
        others = largest_first(other for node in nodes for other in node.pods)
        if self._verdict.reason in _FOR_A_SHARE:
            queue, _ = passed_limit(pod.queue, self._verdict) or (pod.queue, "")
            everyone = self._ledger.pods.by_id.values()
            yield from largest_first(p for p in everyone if p.queue and queue in p.queue.path)
        yield from chain(*on_nodes, others)
