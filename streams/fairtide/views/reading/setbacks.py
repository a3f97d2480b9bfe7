"""Pods' preemptions and withdrawn placements, from a log's decisions."""

from contextlib import closing

from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.rounds import RoundReader, WholeRound
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision, Kind
from fairtide.views.pods import setbacks_in
from fairtide.views.reading.rounds import end_in, whole_round
from fairtide.views.records.pods import Setback


def preemptions_before(log: Log, end: int) -> dict[str, Setback]:
    """Each pod's latest before a position, by its id."""
    with closing(RoundReader(log, parts=[Topic.DECISIONS])) as reader:
        return {
            pod_id: setback
            for whole in reader.read(end)
            if whole.record.report.pods_preempted
            for pod_id, setback in setbacks_in(whole.record, whole.changes())
            if setback.kind == Kind.PREEMPTED
        }


def latest_setback(log: Log, last: WholeRound, pod_id: str) -> Setback | None:
    """Finds the pod's decisions by their bytes, and then reads and checks only their rounds."""
    codec, uid = Codec(log), pod_id.partition("/")[2].encode()
    end = end_in(log, Topic.DECISIONS, last.offset + 1)
    with closing(log.read_backwards(Topic.DECISIONS, end)) as messages:
        for value in (message.value for message in messages):
            if uid in value and isinstance(change := codec.decode(value), Decision):
                stopped = change.pod_id == pod_id and change.kind is not Kind.PLACED
                if stopped and (setback := _setbacks_of(log, change.round).get(pod_id)):
                    return setback
    return None


def _setbacks_of(log: Log, number: int) -> dict[str, Setback]:
    whole = whole_round(log, number)
    return dict(setbacks_in(whole.record, whole.changes()))
