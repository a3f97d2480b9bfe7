"""One round at a time: enter it in the books, then hold the result against the guarantees."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.audit.checker import (
    constraints,
    devices,
    gangs,
    grants,
    holds,
    room,
    time_limits,
    topology,
    unstopped,
    victims,
)
from fairtide.audit.checker.books import ACTIVE, Pod
from fairtide.audit.checker.keeper import Keeper
from fairtide.audit.checker.reasons import Reasons
from fairtide.model.arrays import expanded
from fairtide.model.changes import Change, Decision, Figure, Hold, Kind, Ready
from fairtide.model.events import Event, Mode, SyncEvent
from fairtide.model.reasons import Cause, Ending
from fairtide.model.rows import PodState, Report, Row
from fairtide.model.state import StateRecord

_CAUSES = frozenset(cause.value for cause in Cause)
_FOR_A_CLAIMANT = frozenset(
    {Cause.PRIORITY, Cause.FAIR_SHARE, Cause.RESERVATION, Cause.YIELDED, Cause.GUEST}
)

_Finding = tuple[int, str]
_Decided = list[tuple[Decision, Pod]]


class Violation(NamedTuple):
    """A guarantee, by its number in the architecture's list, that a round breaks."""

    round: int
    guarantee: int
    message: str

    def __str__(self) -> str:
        return f"{self.message} (guarantee {self.guarantee})"


class Checker:
    """Feed it every round in order, from the first or from a snapshot."""

    def __init__(self, snapshot: Iterable[StateRecord] = ()) -> None:
        self._keeper = Keeper()
        self.books = self._keeper.books
        self.reasons = Reasons()
        self._alarms = time_limits.Alarms()
        for record in snapshot:
            self._keeper.restore(record)
        for pod_id in self.books.waiting:
            self.reasons.excuse(pod_id)

    def check(
        self,
        number: int,
        time_ms: int,
        events: Iterable[Event],
        changes: Sequence[Change],
        rows: Iterable[Row],
        report: Report,
        *,
        refresh: bool = False,
        revision: int | None = None,
    ) -> list[Violation]:
        """`events` are those that the round accepted, in the order in which it folded them.

        A round of an earlier engine `revision` is held only to what that one promised.
        """
        if revision != 1:
            events = (_dated_by_arrival(event, time_ms) for event in expanded(events))
        self._keeper.fold_round(time_ms, events)
        found: list[_Finding] = []
        if revision != 1:
            found += (
                (2, f"job {job} has ended, but is taken again") for job in self._keeper.revived_jobs
            )
        if changes:
            found += _id_problems(number, changes)
            found += self._change_problems(changes, first_release=revision == 1)
        self._alarms.follow(self.books)
        if self.books.mode is Mode.RUNNING and report.ended != Ending.CATCHING_UP:
            found += ((8, text) for text in self._alarms.overruns(self.books))
        found += self._reason_problems(rows, report, refresh)
        return [Violation(number, *finding) for finding in dict.fromkeys(found)]

    def _reason_problems(
        self, rows: Iterable[Row], report: Report, refresh: bool
    ) -> Iterator[_Finding]:
        for text in self.reasons.problems(self.books, rows, refresh=refresh):
            yield 6, text
        self.books.touched.clear()
        if report.pods_waiting != (count := len(self.books.waiting)):
            yield 6, f"{count} pods wait, but the report counts {report.pods_waiting}"

    def _change_problems(
        self, changes: Sequence[Change], *, first_release: bool
    ) -> Iterator[_Finding]:
        books = self.books
        decisions = [change for change in changes if isinstance(change, Decision)]
        placed_on = {f"{d.cluster}/{d.node}" for d in decisions if d.kind is Kind.PLACED}
        records = [change for change in changes if isinstance(change, Hold)]
        held = holds.HeldRoom(books, records, placed_on)
        stops = [(d, books.pods.get(d.pod_id)) for d in decisions if d.kind is not Kind.PLACED]
        # What a pod's run was, its stop forgets.
        due = {pod for _, pod in stops if pod and time_limits.is_due(books, pod)}
        guests = {pod for _, pod in stops if pod and pod.run.guest}
        for decision, pod in stops:
            if pod and decision.reason == Cause.FAIR_SHARE:
                yield from ((4, text) for text in victims.protection_problems(books, pod))
        if not first_release:
            yield from ((4, text) for text in unstopped.problems(books, decisions))
        decided: _Decided = []
        yield from self._apply(changes, decided, counts_losses=not first_release)
        earlier_holds = books.holds
        if records:
            books.set_holds(records)
        heirs = gangs.heirs_of_placeholders(decided)
        yield from self._judge(decided, heirs, first_release=first_release)
        placed = {pod.id: pod for d, pod in decided if d.kind is Kind.PLACED and pod.node}
        if books.policy.topology.levels:
            yield from self._topology_problems(decided, heirs, earlier_holds)
        readied = [books.pods.get(each.pod_id) for each in changes if isinstance(each, Ready)]
        yield from self._device_problems(placed, readied, first_release=first_release)
        if not first_release:
            yield from self._stop_problems(decided, placed, due)
            yield from self._absentee_problems(decided, heirs)
            newly = {pod_id: pod for pod_id, pod in placed.items() if pod not in heirs}
            yield from ((4, text) for text in held.problems(decided, newly, guests))
        held.close(list(placed.values()))

    def _device_problems(
        self, placed: dict[str, Pod], readied: list[Pod | None], *, first_release: bool
    ) -> Iterator[_Finding]:
        """The first release named no devices, and rounded each request up to whole ones."""
        books, newcomers = self.books, set(placed.values())
        for pod in (*placed.values(), *(() if first_release else readied)):
            if pod and pod.state in ACTIVE and pod.node in books.nodes:
                if pod in newcomers:
                    found = list(devices.clashes(books, pod, newcomers))
                    found += () if first_release else grants.objections(books, pod, newcomers)
                else:
                    found = list(devices.clashes_at_start(books, pod))
                yield from ((1, f"{pod.name}, placed on {pod.node}, {text}") for text in found)

    def _topology_problems(
        self, decided: _Decided, heirs: set[Pod], earlier_holds: dict[str, Hold]
    ) -> Iterator[_Finding]:
        books = self.books
        started: dict[str, list[Pod]] = {}
        taken: defaultdict[str, dict[Pod, str]] = defaultdict(dict)  # by unit
        for decision, pod in decided:
            if decision.kind is Kind.PLACED and pod.gang and pod.node in books.nodes:
                started.setdefault(pod.gang, []).append(pod)
            elif decision.claimant:
                taken[pod.unit][pod] = f"{decision.cluster}/{decision.node}"
        for gang_id, members in started.items():
            gang, lost = books.gangs[gang_id], taken[members[0].unit]
            for text in topology.start_problems(books, gang, members, heirs, lost):
                yield 3, f"gang {gang_id.lstrip('/')} {text}"
        for unit, hold in books.holds.items():
            if unit not in earlier_holds or earlier_holds[unit].nodes != hold.nodes:
                for text in topology.hold_problems(books, hold, taken[unit]):
                    yield 3, f"the hold for {hold.name} {text}"

    def _absentee_problems(self, decided: _Decided, heirs: set[Pod]) -> Iterator[_Finding]:
        stopped: dict[str, list[Pod]] = {}
        judged: dict[str, str] = {}
        for decision, pod in decided:
            if decision.kind is not Kind.PLACED:
                stopped.setdefault(pod.gang, []).append(pod)
            if decision.claimant or decision.kind is Kind.PREEMPTED:
                judged[pod.gang] = "is left with"
            elif decision.kind is Kind.PLACED and pod not in heirs:
                judged[pod.gang] = "starts with"
        yield from ((3, text) for text in gangs.handover_problems(self.books, decided))
        judged.pop("", None)
        placed = {pod.id for decision, pod in decided if decision.kind is Kind.PLACED}
        for gang_id, verb in judged.items():
            lost = stopped.get(gang_id, ()) if verb == "is left with" else ()
            gang = self.books.gangs[gang_id]
            starts = placed.issuperset(gang.active)
            for text in gangs.absentees(self.books, gang, lost, starts=starts):
                yield 3, f"gang {gang_id.lstrip('/')} {verb} {text}"

    def _stop_problems(
        self, decided: _Decided, placed: dict[str, Pod], due: set[Pod]
    ) -> Iterator[_Finding]:
        books = self.books
        timed_out = [pod for decision, pod in decided if decision.reason == Cause.TIMED_OUT]
        claimed = [(d, pod) for d, pod in decided if d.claimant or d.despite_budget]
        yield from ((8, text) for text in time_limits.stop_problems(books, timed_out, due))
        yield from ((4, text) for text in victims.budget_problems(books, claimed))
        for owner in (*timed_out, *(pod for _, pod in claimed)):
            yield from ((4, text) for text in victims.orphan_problems(books, owner, placed))

    def _apply(
        self, changes: Sequence[Change], decided: _Decided, *, counts_losses: bool
    ) -> Iterator[_Finding]:
        for change in changes:
            if isinstance(change, Decision):
                pod = self.books.pods.get(change.pod_id)
                if pod is None:
                    yield 2, f"{change.pod} is {change.kind}, but no such pod is known"
                elif finding := _out_of_turn(change, pod):
                    yield finding
                else:
                    self._keeper.apply_decision(pod, change, counts_losses=counts_losses)
                    decided.append((change, pod))
            elif isinstance(change, Ready):
                yield from self._apply_ready(change)
            elif isinstance(change, Figure):
                self._keeper.apply_figure(change)

    def _apply_ready(self, ready: Ready) -> Iterator[_Finding]:
        pod = self.books.pods.get(ready.pod_id)
        if pod is None or pod.state is not PodState.CLAIMING or pod.placement != ready.decision:
            yield 2, f"placement {ready.decision} is called ready, but waited for nothing"
        else:
            yield from self._early(pod, self.books.awaited(pod))
            self._keeper.apply_ready(pod)

    def _early(self, pod: Pod, awaited: Iterable[str]) -> Iterator[_Finding]:
        for victim in map(self.books.pods.get, sorted(awaited)):
            if victim and victim.node:
                yield 1, f"{pod.name} is ready before {victim.name} is gone"

    def _judge(
        self, decided: _Decided, heirs: set[Pod], *, first_release: bool
    ) -> Iterator[_Finding]:
        """By the round's end: its changes take effect together."""
        placed = {pod.id: pod for decision, pod in decided if decision.kind is Kind.PLACED}
        started: dict[str, list[Pod]] = {}
        cut: dict[str, None] = {}
        for decision, pod in decided:
            if decision.kind is Kind.PLACED:
                yield from self._placement_problems(decision, pod)
                if pod not in heirs and pod.node in self.books.nodes:
                    yield from self._new_room_problems(pod, placed, exact=not first_release)
                started.setdefault(pod.gang, []).append(pod)
            elif decision.reason not in _CAUSES:
                yield 6, f"{pod.name} is {decision.kind} without a named cause"
            elif decision.kind is Kind.PREEMPTED or decision.claimant:
                cut[pod.gang] = None
                for text in self._preemption_problems(decision, pod, placed):
                    yield 4, f"{pod.name} is preempted, but {text}"
        for gang_id, members in started.items():
            if gang_id:
                for text in gangs.start_problems(self.books, self.books.gangs[gang_id], members):
                    yield 3, f"gang {gang_id.lstrip('/')} {text}"
        for gang_id in filter(None, cut):
            for text in gangs.remainder_problems(self.books, self.books.gangs[gang_id]):
                yield 3, f"gang {gang_id.lstrip('/')} {text}"

    def _new_room_problems(
        self, pod: Pod, placed: dict[str, Pod], *, exact: bool
    ) -> Iterator[_Finding]:
        """Of a pod that takes room which no placeholder had for it."""
        books = self.books
        for text in (
            *room.passes_limits(books, pod, exact=exact),
            *room.takes_nominated_room(books, pod, placed),
        ):
            yield 1, f"{pod.name}, placed on {pod.node}, {text}"

    def _placement_problems(self, decision: Decision, pod: Pod) -> Iterator[_Finding]:
        books = self.books
        if pod.state not in ACTIVE:
            yield 2, f"{pod.name} is placed and displaced in one round"
            return
        node = books.nodes.get(pod.node)
        if node is None:
            yield 1, f"{pod.name} is placed on {pod.node}, but no such node is known"
            return
        for text in (
            *constraints.node_objections(books, pod, node),
            *constraints.neighbour_objections(books, pod, node),
            *room.overfills(books, pod),
        ):
            yield 1, f"{pod.name}, placed on {pod.node}, {text}"
        if decision.ready:
            yield from self._early(pod, pod.after)
        for victim in map(books.pods.get, sorted(pod.after)):
            if victim and victim.state in ACTIVE:
                yield 1, f"{pod.name} counts on the room of {victim.name}, which isn't leaving"
        if books.mode is Mode.PAUSED:
            yield 1, f"{pod.name} is placed while scheduling is paused"
        if pod.shape.blockers:
            yield 7, f"{pod.name} is placed in spite of {pod.shape.blockers[0].reason}"
        for level in topology.unknown_levels(books, pod)[:1]:
            yield 7, f"{pod.name} is placed, but the policy has no level {level}"
        for level in topology.missing_labels(books, pod.node)[:1] if pod.shape.topology else ():
            yield 1, f"{pod.name} asks for topology, but {pod.node} lacks the label {level}"
        for text in time_limits.placement_problems(books, pod):
            yield 8, f"{pod.name} {text}"

    def _preemption_problems(
        self, decision: Decision, victim: Pod, placed: dict[str, Pod]
    ) -> Iterator[str]:
        if decision.claimant is None and decision.reason not in _FOR_A_CLAIMANT:
            return
        claimant = placed.get(decision.claimant.id) if decision.claimant else None
        if claimant is None:
            yield "no claimant of it is placed in this round"
            return
        if self.books.mode is not Mode.RUNNING:
            yield "evictions are paused"
        if decision.reason == Cause.GUEST:
            return
        if claimant.shape.never_preempts:
            yield f"its claimant {claimant.name} never preempts"
        if victim.revocable and not claimant.revocable:
            return
        policy = self.books.policy
        priority_class = policy.priority_classes.get(victim.shape.priority_class)
        if priority_class and not priority_class.preemptible:
            yield f"its class {victim.shape.priority_class} isn't preemptible"
        if claimant.revocable and not victim.revocable:
            yield f"its claimant {claimant.name} is only revocable"
        mode, apart = policy.preemption.mode, victim.queues[-1] != claimant.queues[-1]
        if mode == "none" or (mode == "within-queue" and apart):
            yield f"the policy's preemption mode is {mode}"


def _dated_by_arrival(event: Event, now_ms: int) -> Event:
    if isinstance(event, SyncEvent) and event.time_ms > now_ms:
        return replace(event, time_ms=now_ms)
    return event


def _id_problems(number: int, changes: Sequence[Change]) -> Iterator[_Finding]:
    """An id starts with its round's number, so to be unique in its round is to be unique."""
    seen = set()
    for change in changes:
        if change.round != number:
            yield 2, f"it holds a change of round {change.round}"
        if isinstance(change, Decision):
            if change.id in seen or not change.id.startswith(f"{number}-"):
                yield 2, f"decision id {change.id} is used twice, or belongs to another round"
            seen.add(change.id)


def _out_of_turn(decision: Decision, pod: Pod) -> _Finding | None:
    if pod.shape.foreign:
        guarantee = 4 if decision.kind is Kind.PREEMPTED else 2
        return guarantee, f"{pod.name} is {decision.kind}, but is another scheduler's"
    if decision.kind is Kind.PLACED:
        if pod.state is not PodState.WAITING:
            return 2, f"{pod.name} is placed again while {pod.state} on {pod.node}"
    elif not pod.node or pod.ending:
        return 2, f"{pod.name} is {decision.kind} while {pod.state}"
    elif pod.node != f"{decision.cluster}/{decision.node}":
        return 2, f"{pod.name} is {decision.kind} on {decision.node}, but is on {pod.node}"
    return None
