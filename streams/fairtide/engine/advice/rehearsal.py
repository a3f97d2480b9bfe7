"""Steps are taken on a copy of the pool, and real rounds show whether the pod then starts.

Nothing else happens there but what decisions call for: placements are bound, pods that must leave
do so within a second, controllers replace those that were preempted, and bridges stay alive.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from fairtide.engine.advice.following import anew, follow
from fairtide.engine.advice.steps import Steps, WaitForPods, WaitForTurn, WaitUntil
from fairtide.engine.round import Engine
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import LEAVING, PLACED, PREEMPTED, RUNNING, Pod
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.changes import Decision, Ready
from fairtide.model.events import Event, Outcome, OutcomeEvent, Phase, object_id
from fairtide.model.limits import MAX_TIME_MS
from fairtide.model.policy import SECOND_MS
from fairtide.model.reasons import Wait
from fairtide.model.rows import LineRow
from fairtide.model.state import StateRecord

_ROUNDS_TO_SETTLE = 12
_DEADLINES_AWAITED = 40
_ENDING_TOGETHER = 16  # one in so many, of the pods that run or have ended
_MOST_WORK_FOR_A_TURN = 25_000
# Work is counted in records loaded. A round costs about so many, and so many for each pod tried.
_ROUND_WORK = 20
_TRY_WORK = 3

_T = TypeVar("_T")
Working = Generator[int, None, _T]  # it yields the work done since it last did


class Rehearsal:
    """For one use. Afterwards, its ledger shows what the steps led to."""

    def __init__(self, snapshot: Sequence[StateRecord], pod_id: str) -> None:
        self.ledger = ledger = Ledger.load(snapshot)
        self._size, self._pod_id = len(snapshot), pod_id
        self._engine = Engine(ledger, brief=True)
        _keep_bridges_alive(ledger)
        self._answers = list(self._answer(ledger.pods.by_id))
        self._deadline_ms: int | None = None
        self._verdicts: dict[str, LineRow] = {}
        self._work = 0  # of its rounds

    @property
    def pod(self) -> Pod:
        """The one in question, or that which was created in its place."""
        return self.ledger.pods.by_id[self._pod_id]

    def verdict(self, pod: Pod) -> Blocked:
        """Why it still waits."""
        row = self._verdicts.get(pod.line.id) if pod.line else None
        return Blocked(Wait(row.reason), row.detail) if row else Blocked(Wait.AWAITING_ROOM)

    def run(self, steps: Steps) -> Working[Steps | None]:
        """If the pod starts: the steps, with a wait cut down to what it took."""
        yield self._size
        pod, last = self.pod, steps[-1] if steps else None
        events, uid = follow(self.ledger, pod, steps, self.ledger.now_ms + SECOND_MS)
        self._pod_id = object_id(pod.event.cluster, uid)
        if (yield from self._settle(events)):
            return tuple(step for step in steps if not isinstance(step, WaitForPods | WaitUntil))
        if isinstance(last, WaitForPods):
            for count, each in enumerate(last.pods, 1):
                if (yield from self._settle(self._ending(each.id))):
                    return (*steps[:-1], WaitForPods(last.pods[:count]))
        elif isinstance(last, WaitUntil) and last.until_ms:
            for _ in range(_DEADLINES_AWAITED):
                if self._deadline_ms is None or self._deadline_ms > last.until_ms:
                    break
                if (yield from self._settle([], self._deadline_ms)):
                    return (*steps[:-1], WaitUntil(self.ledger.now_ms))
        return None

    def await_turn(self) -> Working[WaitForTurn | None]:
        """If the pod starts as others end: the step, with how many did."""
        yield self._size
        ends = 0
        while self._work < _MOST_WORK_FOR_A_TURN and (others := self._others_at_work()):
            ending = others[: 1 + (len(others) + ends) // _ENDING_TOGETHER]
            ends += len(ending)
            if (yield from self._settle([e for pod in ending for e in self._ending(pod.id)])):
                return WaitForTurn(ends)
        return None

    def _others_at_work(self) -> list[Pod]:
        """The oldest runs first."""
        gang, pods = self.pod.gang, self.ledger.pods.by_id.values()
        running = (pod for pod in pods if pod.queue and pod.state is RUNNING)
        others = (pod for pod in running if gang is None or pod.gang is not gang)
        return sorted(others, key=lambda pod: (pod.since_ms, pod.id))

    def _ending(self, pod_id: str) -> list[Event]:
        pod = self.ledger.pods.by_id.get(pod_id)
        return [replace(pod.event, version=0, phase=Phase.SUCCEEDED)] if pod else []

    def _settle(self, events: list[Event], at_ms: int = 0) -> Working[bool]:
        """Run a round each second while there is cause. True once the pod has started."""
        for _ in range(_ROUNDS_TO_SETTLE):
            work = self._round(max(at_ms, self.ledger.now_ms + SECOND_MS), events)
            self._work += work
            yield work
            if self.pod.state is RUNNING or self.pod.state is PLACED:
                return True
            events, next_ms = [], self.ledger.now_ms + SECOND_MS
            if not self._answers and (self._deadline_ms is None or self._deadline_ms > next_ms):
                break
        return False

    def _round(self, now_ms: int, events: list[Event]) -> int:
        ledger = self.ledger
        ledger.begin_round(ledger.round + 1, now_ms)
        for event in self._answers:
            ledger.fold(event, accepted=True)
        for event in events:
            ledger.fold(event)
        result = self._engine.decide(refresh=not self._verdicts)
        self._verdicts.update({row.id: row for row in result.rows if isinstance(row, LineRow)})
        decided = (each.pod_id for each in result.changes if isinstance(each, Decision | Ready))
        self._answers = list(self._answer(dict.fromkeys(decided)))
        self._deadline_ms = result.next_deadline_ms
        return _ROUND_WORK + _TRY_WORK * (result.work["considered"] + len(result.changes))

    def _answer(self, pod_ids: Iterable[str]) -> Iterator[Event]:
        now_ms = self.ledger.now_ms + SECOND_MS
        for pod in map(self.ledger.pods.by_id.__getitem__, pod_ids):
            if pod.node is None:
                continue
            if pod.presence is LEAVING:
                yield from _leave(pod, now_ms)
            elif pod.state is PLACED and not pod.profile.shape.placeholder:
                bound = replace(pod.event, node=pod.node.name, phase=Phase.RUNNING)
                yield replace(bound, version=0, started_ms=now_ms)


def _keep_bridges_alive(ledger: Ledger) -> None:
    """Heartbeats would do, but each would take a round."""
    heard_ms = ledger.versions.heard_ms
    for cluster, kind in heard_ms:
        if cluster in ledger.clusters.silent_at_ms:
            heard_ms[cluster, kind] = MAX_TIME_MS
    ledger.review_clusters()


def _leave(pod: Pod, now_ms: int) -> Iterator[Event]:
    event = pod.event
    if not (event.terminating_ms or (event.node and not pod.is_job)):
        yield OutcomeEvent(
            time_ms=now_ms,
            cluster=event.cluster,
            uid=event.uid,
            decision=pod.ending,
            outcome=Outcome.STOPPED,
        )
        return
    yield replace(event, version=0, deleted=True)
    if pod.state is PREEMPTED and event.owner and not event.terminating_ms:
        yield anew(event, f"{event.uid} heir", now_ms)
