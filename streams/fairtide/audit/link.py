"""The ledger that a restored pool starts with, as it follows from an export's last.

The export is behind the world: pods were bound, stopped and ended after it. So the pool is paused
until it has been told again, and no timer but a run's limit counts the time in between.
"""

from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import replace

from fairtide.core import Core, LedgerView
from fairtide.log.contract import Log
from fairtide.log.rounds import find_round
from fairtide.model.changes import Hold, Overload, SearchMark
from fairtide.model.errors import InputError
from fairtide.model.events import NO_CLUSTER, ControlEvent, Event, Mode, ObjectKind, SyncEvent
from fairtide.model.restores import RESTORE_SOURCE, UNTIL_LISTED_SOURCE
from fairtide.model.rows import PodState
from fairtide.model.state import Arrival, Legacy, PodRecord, StateRecord, Tombstone
from fairtide.processors.replica import Replica
from fairtide.processors.step import State

_VOUCHED = (ObjectKind.NODE, ObjectKind.POD)
_UNTIL_LISTED = "restored from an export; it resumes once every bridge has listed its cluster"
_UNTIL_RESUMED = (
    "restored from an export; resume once submitters have sent what happened since, "
    "and the jobs that started since are adopted"
)


def state_after(log: Log, number: int) -> State:
    end = find_round(log, number + 1)
    with closing(Replica(log, before=end)) as replica:
        for _ in replica.follow(end):
            pass
        return replica.state


def linked_ledger(last: LedgerView, number: int, time_ms: int) -> LedgerView:
    """After the link, which has this number and time."""
    core = Core(_carried(last, time_ms))
    core.apply_round(number, time_ms, _pause(last, time_ms), _never_rejected)
    return core.ledger


def bridged_clusters(ledger: LedgerView) -> list[str]:
    return sorted({node.cluster for node in ledger.nodes.values() if node.bridged})


def _never_rejected(event: Event | None, error: InputError) -> None:
    raise error


def _pause(last: LedgerView, time_ms: int) -> list[ControlEvent]:
    """A bridge says when it has told all. Of submitters, only an operator can know that."""
    control = last.control
    is_operators = control is not None and control.source != UNTIL_LISTED_SOURCE
    mode = last.mode if is_operators else Mode.RUNNING
    has_jobs = any(not node.bridged for node in last.nodes.values()) or any(
        pod.event.cluster == NO_CLUSTER for pod in last.pods.values()
    )
    if (has_jobs or not last.nodes) and mode is not Mode.PAUSED:
        source, note = RESTORE_SOURCE, _UNTIL_RESUMED
        if mode is Mode.EVICTIONS_PAUSED:
            note += ", with `pause --evictions-only` to keep evictions paused as they were"
    elif mode is Mode.RUNNING:
        source, note = UNTIL_LISTED_SOURCE, _UNTIL_LISTED
    else:
        return []
    version = control.version if control else 0
    return [
        ControlEvent(source=source, time_ms=time_ms, version=version, mode=Mode.PAUSED, note=note)
    ]


def _carried(last: LedgerView, time_ms: int) -> Iterator[StateRecord]:
    outage_ms, markers = time_ms - last.now_ms, _closing_markers(last, time_ms)
    for record in last.dump():
        if isinstance(record, PodRecord):
            yield _carried_pod(record, time_ms)
        elif isinstance(record, Tombstone | Legacy | Hold):
            yield replace(record, since_ms=record.since_ms + outage_ms)
        elif isinstance(record, SyncEvent | Arrival):
            if (record.cluster, record.kind) not in markers:
                yield record
        elif not isinstance(record, Overload | SearchMark):
            yield record
    yield from markers.values()


def _closing_markers(last: LedgerView, time_ms: int) -> dict[tuple[str, ObjectKind], SyncEvent]:
    """Long silent, and of an epoch that makes stale whatever a bridge of the lost pool sends."""
    markers = {}
    for cluster in bridged_clusters(last):
        known = {kind: sync for (at, kind), sync in last.syncs.items() if at == cluster}
        known.pop(ObjectKind.USAGE, None)  # others than the bridge send that
        epoch = max(time_ms, 1 + max((sync.epoch for sync in known.values()), default=0))
        for kind in sorted({*known, *_VOUCHED}):
            markers[cluster, kind] = SyncEvent(
                source=RESTORE_SOURCE, time_ms=0, cluster=cluster, kind=kind, epoch=epoch, version=1
            )
    return markers


def _carried_pod(record: PodRecord, time_ms: int) -> PodRecord:
    if record.state in (PodState.WAITING, PodState.RUNNING):
        return record
    if record.state is not PodState.CLAIMING:
        return replace(record, since_ms=time_ms)  # its deadline to be bound or to go starts anew
    # Its `Ready` would name a placement that the new log lacks. And with no claimant left, a
    # bridge calls off the evictions, so that they are judged again on what is true now.
    return PodRecord(
        event=record.event,
        state=PodState.WAITING,
        since_ms=time_ms,
        age_ms=record.age_ms,
        failures=record.failures,
        hold_lapsed_round=record.hold_lapsed_round,
        memory=record.memory,
    )
