"""A ledger as a list of records, and back."""

from collections.abc import Iterable, Iterator

from fairtide.ledger.state.objects import CLAIMING
from fairtide.ledger.tables import Tables
from fairtide.model.changes import Figure, Hold, Overload, SearchMark
from fairtide.model.events import (
    KIND_OF_EVENT,
    BudgetEvent,
    ControlEvent,
    GroupEvent,
    NamedEvent,
    PolicyEvent,
    SyncEvent,
    gang_id,
    object_id,
)
from fairtide.model.policy import parse_policy_document
from fairtide.model.state import (
    Arrival,
    ClockState,
    GangRecord,
    Legacy,
    MixRecord,
    PodRecord,
    RecentUse,
    StateRecord,
    Tombstone,
)

_Setting = ClockState | PolicyEvent | ControlEvent | SyncEvent | Arrival


def id_of(event: NamedEvent) -> str:
    """The id of the object that an event describes."""
    if isinstance(event, GroupEvent | BudgetEvent):
        return gang_id(event.cluster, event.namespace, event.name)
    return object_id(event.cluster, event.name)


def dump(ledger: Tables) -> Iterator[StateRecord]:
    """Each record comes after those that it refers to, apart from a claimant's victims."""
    yield from before_pods(ledger)
    yield from (pod.record() for _, pod in sorted(ledger.pods.by_id.items()))
    yield from after_pods(ledger)


def bulk_records(ledger: Tables) -> list[StateRecord]:
    """Most of what comes before the pods, quickly and in no order."""
    objects = (record for table in ledger.objects.values() for record in table.values())
    return [*ledger.versions.tombstones.values(), *objects, *ledger.nodes.figures.values()]


def before_pods(ledger: Tables) -> Iterator[StateRecord]:
    """The start of a dump."""
    yield ledger.clock.record()
    yield ledger.policy_event
    if ledger.control is not None:
        yield ledger.control
    yield from ledger.versions.dump()
    nodes = ledger.nodes
    for table in (*ledger.objects.values(), nodes.figures):
        yield from (table[id_] for id_ in sorted(table))
    for id_, since_ms in sorted(nodes.overloaded_since_ms.items()):
        node = nodes.by_id[id_]
        yield Overload(round=ledger.round, cluster=node.cluster, node=node.name, since_ms=since_ms)


def after_pods(ledger: Tables) -> Iterator[StateRecord]:
    """The end of a dump."""
    pods = ledger.pods
    yield from pods.replacements.dump()
    yield from pods.gangs.dump()
    yield from (pods.holds[unit] for unit in sorted(pods.holds))
    yield from pods.queues.recent_uses.dump()
    yield from pods.mix.dump()
    if ledger.search_mark is not None:
        yield ledger.search_mark


def restore(ledger: Tables, records: Iterable[StateRecord]) -> None:
    """Replace the ledger's state with a dump's. Everything in it is left touched."""
    claimants: list[PodRecord] = []
    for record in records:
        if isinstance(record, PodRecord):
            _restore_pod(ledger, record)
            if record.state is CLAIMING:
                claimants.append(record)
        elif isinstance(record, _Setting):
            _restore_setting(ledger, record)
        elif isinstance(record, Tombstone):
            ledger.versions.restore(record)
        elif isinstance(record, Legacy):
            ledger.pods.replacements.restore(record)
        elif isinstance(record, GangRecord):
            _restore_gang(ledger, record)
        elif isinstance(record, Hold | Figure | Overload | SearchMark):
            ledger.apply(record)
        elif isinstance(record, RecentUse):
            ledger.pods.queues.recent_uses.by_queue[record.queue] = record
        elif isinstance(record, MixRecord):
            ledger.pods.mix.restore(record)
        else:
            ledger.put(KIND_OF_EVENT[type(record)], id_of(record), record)
    ledger.pods.queues.weigh()
    by_id = ledger.pods.by_id
    for record in claimants:
        claimant = by_id[object_id(record.event.cluster, record.event.uid)]
        ledger.lifecycle.await_victims(claimant, [by_id[id_] for id_ in record.after])


def _restore_setting(ledger: Tables, record: _Setting) -> None:
    if isinstance(record, ClockState):
        ledger.clock.restore(record)
    elif isinstance(record, PolicyEvent):
        ledger.policy_event = record
        ledger.clear(parse_policy_document(record.document))
    elif isinstance(record, ControlEvent):
        ledger.control = record
    elif isinstance(record, Arrival):
        ledger.versions.heard_ms[record.cluster, record.kind] = record.time_ms
        ledger.review_clusters()
    else:
        ledger.versions.sync(record, ledger.now_ms)
        ledger.review_clusters()


def _restore_pod(ledger: Tables, record: PodRecord) -> None:
    event = ledger.dated_by_arrival(record.event) if record.event.terminating_ms else record.event
    pod = ledger.pods.add(object_id(event.cluster, event.uid), event, may_inherit=False)
    pod.restore(record)
    if record.node:
        ledger.pods.move(pod, ledger.nodes.get(record.node), record.devices)


def _restore_gang(ledger: Tables, record: GangRecord) -> None:
    gangs = ledger.pods.gangs
    gang = gangs.get(record.id)
    gang.broken_since_ms = record.broken_since_ms
    for success in record.succeeded:
        gangs.restore_success(gang, success)
