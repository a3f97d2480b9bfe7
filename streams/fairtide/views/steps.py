"""A pod's history: the states that its rows have shown, and why it was stopped."""

from collections.abc import Iterable, Sequence
from contextlib import closing

from msgspec import Struct
from msgspec.json import decode, encode

from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.rounds import RoundReader, WholeRound, find_round
from fairtide.log.snapshots import slices_of
from fairtide.log.topics import Topic
from fairtide.model.changes import Change, Decision, Kind
from fairtide.model.events import object_id
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import PodRow, PodState
from fairtide.views.reading.sieve import Sieve
from fairtide.views.records.pods import Step

STEPS_KEPT = 30

_Step = tuple[int, int, PodState, str, str, str]  # the fields of a `Step`


class Trail(Struct, array_like=True):
    """It is stored for every pod, and so without names for its fields."""

    complete: bool = True
    steps: list[_Step] = []

    def take(self, record: RoundRecord, row: PodRow, stops: Sequence[Decision]) -> bool:
        """Add what a round did, given its preemptions and withdrawals of the pod. True if any."""
        steps, known, when = self.steps, len(self.steps), (record.number, record.time_ms)
        for stop in stops:
            node, claimant = object_id(stop.cluster, stop.node), stop.claimant
            state = PodState(stop.kind.value)
            steps.append((*when, state, node, stop.reason, claimant.pod if claimant else ""))
        if not steps or steps[-1][2:4] != (row.state, row.node):
            steps.append((*when, row.state, row.node, "", ""))
        return len(steps) > known

    def shown(self) -> tuple[Step, ...]:
        return tuple([Step(*each) for each in self.steps])


def stops_in(changes: Iterable[Change]) -> dict[str, list[Decision]]:
    """Preemptions and withdrawals, by pod id."""
    stops: dict[str, list[Decision]] = {}
    for change in changes:
        if isinstance(change, Decision) and change.kind is not Kind.PLACED:
            stops.setdefault(change.pod_id, []).append(change)
    return stops


class Trails:
    """The latest steps of all pods, encoded."""

    def __init__(self) -> None:
        self.by_pod: dict[str, bytes] = {}

    def meet(self, pod_ids: Iterable[str]) -> None:
        """These were there before the first round that is taken."""
        self.by_pod |= dict.fromkeys(pod_ids, encode(Trail(complete=False)))

    def take(self, record: RoundRecord, row: PodRow, stops: Sequence[Decision]) -> None:
        stored = self.by_pod.get(row.id)
        trail = decode(stored, type=Trail) if stored else Trail()
        if trail.take(record, row, stops):
            is_complete = trail.complete and len(trail.steps) <= STEPS_KEPT
            self.by_pod[row.id] = encode(Trail(is_complete, trail.steps[-STEPS_KEPT:]))


def read_trail(log: Log, last: WholeRound, rows_end: int, pod_id: str) -> Trail:
    """Finds the pod's rows by their bytes, and then reads and checks only their rounds."""
    sieve, needle, trail = Sieve(Codec(log)), pod_id.encode(), Trail()
    values = [each.value for each in log.read(Topic.LEDGER, None, rows_end) if needle in each.value]
    numbers = sorted({row.round for row in sieve.pod_rows(values) if row.id == pod_id})
    with closing(RoundReader(log)) as reader:
        first = next(whole for whole in reader.read(last.offset + 1) if whole.record.snapshot)
    if first.record.number > 1:
        slices = slices_of(first.codec, first.record.number, first.values[Topic.SNAPSHOTS])
        trail.complete = pod_id.partition("/")[2].encode() not in b"".join(slices)
    for number in numbers:
        with closing(RoundReader(log, find_round(log, number))) as reader:
            whole = next(reader.read(last.offset + 1), None)
        if whole is None or whole.record.number != number:
            continue  # the row was a torn attempt's, or its round has been trimmed
        report = whole.record.report
        stops = stops_in(whole.changes() if report.pods_preempted or report.pods_withdrawn else ())
        for row in sieve.pod_rows(each for each in whole.values[Topic.LEDGER] if needle in each):
            if row.id == pod_id:
                trail.take(whole.record, row, stops.get(pod_id, ()))
    return trail
