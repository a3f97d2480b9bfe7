"""The search for ways to start a pod: one by waiting, one for its owner, one for an operator."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from fairtide.engine.advice import steps as do
from fairtide.engine.advice.following import waiting_with
from fairtide.engine.advice.rehearsal import Rehearsal, Working
from fairtide.engine.advice.room_moves import RoomMoves, awaits_room
from fairtide.engine.advice.rule_moves import RuleMoves
from fairtide.engine.advice.steps import Actor, Ladder, Move, Step, Steps
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.errors import InputError
from fairtide.model.reasons import Wait
from fairtide.model.state import StateRecord, Tombstone

MOST_WORK = 120_000  # as a rehearsal counts it
MOST_PODS_AND_NODES = 20_000  # with more, that pays for too few rehearsals
_MOST_FRUITLESS = 16  # rehearsals, in the search for one way
_MOST_MOVES = 5
_MOST_SPARED_SINGLY = 6

_Plan = list[Ladder]  # each stands for its last step


class Ways(NamedTuple):
    """Each started the pod in a rehearsal."""

    found: tuple[Steps, ...]
    too_large: bool = False  # the pool is, for the search to be made or finished


def is_too_large(ledger: Ledger) -> bool:
    """For any search to be made."""
    return len(ledger.pods.by_id) + len(ledger.nodes.by_id) > MOST_PODS_AND_NODES


def copy_of(ledger: Ledger) -> list[StateRecord] | None:
    """What rehearsals start from, unless the pool is too large."""
    if is_too_large(ledger):
        return None
    return [record for record in ledger.dump() if not isinstance(record, Tombstone)]


class Search:
    """For one pod. It keeps nothing of the ledger's, so rounds may come between its turns."""

    def __init__(self, snapshot: Sequence[StateRecord] | None, pod_id: str) -> None:
        self._snapshot, self._pod_id = snapshot or (), pod_id
        self._found: list[Steps] = []
        self._running: set[str] = set()  # ids, of the pods that had nodes before any step
        self._work = self._tries_left = 0
        self._turns = self._search()
        self._too_large = snapshot is None

    def advance(self) -> Ways | None:
        """Load one copy or run one round. None until the search is over."""
        self._too_large |= self._work > MOST_WORK
        if not self._too_large and (work := next(self._turns, None)) is not None:
            self._work += work
            return None
        return Ways(tuple(self._found), self._too_large)

    def finish(self) -> Ways:
        """Take all the turns that are left."""
        while (ways := self.advance()) is None:
            pass
        return ways

    def _search(self) -> Working[None]:
        as_it_is = Rehearsal(self._snapshot, self._pod_id)
        if as_it_is.pod.event.terminating_ms:
            return
        self._running = {pod.id for pod in as_it_is.ledger.pods.by_id.values() if pod.node}
        if (yield from as_it_is.run(())) is not None:
            self._found.append((do.WaitUntil(),))
            return
        yield from self._find(as_it_is, {Actor.NOBODY})
        if not self._found and awaits_room(_telling(as_it_is)[1]):
            turn = yield from Rehearsal(self._snapshot, self._pod_id).await_turn()
            self._found += [(turn,)] if turn else []
        # Where waiting alone will do, the other ways must spare the wait.
        waiting = set() if self._found else {Actor.NOBODY}
        yield from self._find(as_it_is, {Actor.OWNER, *waiting})
        yield from self._find(as_it_is, {Actor.OPERATOR, *waiting})
        if not self._found:
            yield from self._find(as_it_is, set(Actor))

    def _find(self, as_it_is: Rehearsal, actors: set[Actor]) -> Working[None]:
        self._tries_left = _MOST_FRUITLESS * (2 if actors == set(Actor) else 1)
        if found := (yield from self._extend([], as_it_is, actors, _MOST_MOVES)):
            steps = yield from self._trim(*found)
            if steps not in self._found:
                self._found.append(steps)

    def _extend(
        self, plan: _Plan, after: Rehearsal, actors: set[Actor], moves_left: int
    ) -> Working[tuple[_Plan, Steps] | None]:
        """Depth first, with each step at its strongest."""
        before = _standing(after)
        for move in self._moves(after, actors, may_wait=bool(plan) or actors == {Actor.NOBODY}):
            if self._tries_left <= 0:
                break
            longer = _joined(plan, move)
            if _strongest(longer) == _strongest(plan):
                continue
            self._tries_left -= 1
            rehearsal, started = yield from self._rehearse(_strongest(longer))
            if started is not None:
                return longer, started
            last = move[-1][-1]
            if rehearsal is None or moves_left <= 1 or last.actor is Actor.NOBODY:
                continue
            # A constraint and a lack of room give one verdict, so dropping it may show no gain.
            is_hidden = actors == set(Actor) and isinstance(last, do.DropConstraint)
            if (is_hidden or _standing(rehearsal) != before) and (
                found := (yield from self._extend(longer, rehearsal, actors, moves_left - 1))
            ):
                return found
        return None

    def _moves(
        self, after: Rehearsal, actors: Collection[Actor], *, may_wait: bool
    ) -> Iterator[Move]:
        pod, verdict = _telling(after)
        room = RoomMoves(after.ledger, pod, verdict)
        if may_wait and Actor.NOBODY in actors:
            yield from room.waits(self._running)
        for moves in (RuleMoves(after.ledger, pod, verdict), room):
            yield from (move for move in moves if all(each[0].actor in actors for each in move))

    def _rehearse(self, steps: Steps) -> Working[tuple[Rehearsal | None, Steps | None]]:
        rehearsal = Rehearsal(self._snapshot, self._pod_id)
        with suppress(InputError):  # the ledger would reject such a policy or pod
            return rehearsal, (yield from rehearsal.run(steps))
        return None, None

    def _trim(self, plan: _Plan, steps: Steps) -> Working[Steps]:
        """Leave out the steps that it starts without, and weaken the others as far as will do."""
        ladders = [each for each in plan if each[0].actor is not Actor.NOBODY]
        for index in reversed(range(len(ladders))):
            rungs: list[Steps] = [(), *((step,) for step in ladders[index][:-1])]
            is_alone = len(steps) == 1
            steps = yield from self._weakest(steps, index, rungs[is_alone:])
        if steps and isinstance(last := steps[-1], do.WaitForPods):
            steps = yield from self._fewest_awaited(steps, last)
        return steps or (do.WaitUntil(),)

    def _weakest(self, steps: Steps, index: int, rungs: list[Steps]) -> Working[Steps]:
        """The weakest is the likeliest, so gallop from there, and then bisect."""
        best, low, high, stride = steps, 0, len(rungs), 1
        while low < high:
            rung = min(low + stride - 1, (low + high) // 2)
            _, started = yield from self._rehearse(
                (*steps[:index], *rungs[rung], *steps[index + 1 :])
            )
            if started is None:
                low, stride = rung + 1, stride * 3
            else:
                best, high = started, rung
        return best

    def _fewest_awaited(self, steps: Steps, wait: do.WaitForPods) -> Working[Steps]:
        """The last to end was needed. Of the others, try to do without the earliest."""
        for pod in wait.pods[:-1][:_MOST_SPARED_SINGLY]:
            if not (steps and isinstance(last := steps[-1], do.WaitForPods)):
                break
            if pod in last.pods:
                fewer = do.WaitForPods(tuple(each for each in last.pods if each != pod))
                _, started = yield from self._rehearse((*steps[:-1], fewer))
                steps = steps if started is None else started
        return steps


def _telling(after: Rehearsal) -> tuple[Pod, Blocked]:
    """The pod and why it waits or, if its gang is incomplete, a member that can't start."""
    pod = after.pod
    if after.verdict(pod).reason is Wait.GANG_INCOMPLETE:
        mates = waiting_with(pod)
        pod = next((p for p in mates if after.verdict(p).reason is not Wait.GANG_INCOMPLETE), pod)
    return pod, after.verdict(pod)


def _standing(after: Rehearsal) -> object:
    pod, verdict = _telling(after)
    return pod.title, verdict


def _strongest(plan: _Plan) -> Steps:
    return tuple(ladder[-1] for ladder in plan)


def _subject(step: Step) -> object:
    """Of two steps with the same, a plan keeps the later."""
    match step:
        case do.RaiseLimit(queue, resource):
            return queue, resource
        case do.SetPolicy(key):
            return key
        case do.AllowDisruptions(budget):
            return budget
        case do.SetTimeLimit() | do.UseQueue():
            return type(step)
    return step


def _joined(plan: _Plan, move: Move) -> _Plan:
    subjects = [_subject(ladder[-1]) for ladder in move]
    return [*(ladder for ladder in plan if _subject(ladder[-1]) not in subjects), *move]
