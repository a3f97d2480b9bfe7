"""When a node's reclaimable figure is published again, and since when it has been too small."""

from msgspec.structs import replace

from fairtide.engine.reclaim.capacity import Reclaimable, reclaimable, stale_at_ms, withdrawal_cause
from fairtide.engine.recorder import Recorder
from fairtide.ledger import Ledger
from fairtide.ledger.containers.agenda import Agenda
from fairtide.ledger.state.objects import STAYING, Node
from fairtide.model.changes import Figure, Overload
from fairtide.model.events import Zone
from fairtide.model.policy import SECOND_MS, exact, to_ms
from fairtide.model.quantity import BATCH_RESOURCES, format_amounts, parse_amounts


def overloaded_resources(node: Node) -> list[str]:
    """The batch resources of which the node's staying pods hold more than it has.

    A withdrawn figure is no allocatable at all, and so overloads nothing.
    """
    return [r for r in BATCH_RESOURCES if r in node.allocatable and node.soon[r] < 0]


def _can_be_relieved(node: Node) -> bool:
    return any(
        pod.queue is not None and pod.presence is STAYING and name in pod.profile.request
        for name in overloaded_resources(node)
        for pod in node.pods
    )


def _as_published(figure: Figure) -> Reclaimable:
    zones = [(zone.name, parse_amounts(zone.resources)) for zone in figure.zones]
    return Reclaimable(parse_amounts(figure.reclaimable or {}), zones)


class Publisher:
    """Looks only at nodes that changed or came due. A new one looks at all, to the same effect."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._policy = ledger.policy.reclaim
        self._position = -1
        self._due_ms: dict[str, int] = {}
        self._agenda: Agenda[str] = Agenda()

    @property
    def next_deadline_ms(self) -> int | None:
        """When a figure next goes stale, or is old enough to follow a small change."""
        return self._agenda.next_ms

    def review(self, recorder: Recorder) -> None:
        """Publish or withdraw figures, and note which nodes are overloaded."""
        ledger, table = self._ledger, self._ledger.nodes
        position, self._position = self._position, table.changed.end
        if not (
            self._policy.enabled or table.lenders or table.figures or table.overloaded_since_ms
        ):
            return
        changed = table.changed.since(position)
        ids = {*table.by_id, *self._due_ms} if changed is None else {node.id for node in changed}
        for id_ in self._agenda.take(ledger.now_ms):
            del self._due_ms[id_]
            ids.add(id_)
        for id_ in sorted(ids):
            node = table.by_id.get(id_)
            self._schedule(id_, self._publish(node, recorder) if node else None)
            if node is not None and _can_be_relieved(node) != (id_ in table.overloaded_since_ms):
                since_ms = None if id_ in table.overloaded_since_ms else ledger.now_ms
                recorder.record(
                    Overload(
                        round=ledger.round, cluster=node.cluster, node=node.name, since_ms=since_ms
                    )
                )
        self._position = table.changed.end

    def _schedule(self, node_id: str, due_ms: int | None) -> None:
        self._agenda.move(node_id, self._due_ms.pop(node_id, None), due_ms)
        if due_ms is not None:
            self._due_ms[node_id] = due_ms

    def _publish(self, node: Node, recorder: Recorder) -> int | None:
        """Returns when time alone next changes the node's figure."""
        ledger = self._ledger
        published = ledger.nodes.figures.get(node.id)
        figure = Figure(
            round=ledger.round, time_ms=ledger.now_ms, cluster=node.cluster, node=node.name
        )
        if cause := withdrawal_cause(ledger, node):
            if published is not None:
                recorder.record(replace(figure, cause=cause))
            return None
        current = reclaimable(ledger, node)
        due_ms = stale_at_ms(self._policy, ledger.usage[node.id])
        if published is not None:
            before = _as_published(published)
            if before == current:
                return due_ms
            aged_ms = published.time_ms + to_ms(self._policy.publish_after_seconds, SECOND_MS)
            if ledger.now_ms < aged_ms and not self._moved_much(before, current):
                return min(due_ms, aged_ms)
        zones = tuple(Zone(name, format_amounts(amounts)) for name, amounts in current.zones)
        recorder.record(replace(figure, reclaimable=format_amounts(current.node), zones=zones))
        return due_ms

    def _moved_much(self, before: Reclaimable, after: Reclaimable) -> bool:
        if [name for name, _ in before.zones] != [name for name, _ in after.zones]:
            return True
        percent = exact(self._policy.publish_change_percent)
        pairs = zip(
            [("", before.node), *before.zones], [("", after.node), *after.zones], strict=True
        )
        return any(
            abs(new[name] - old[name]) * 100 > old[name] * percent
            for (_, old), (_, new) in pairs
            for name in BATCH_RESOURCES
        )
