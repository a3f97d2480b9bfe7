"""The ledger's nodes and pods as rows."""

from collections import Counter
from collections.abc import Iterable, Iterator

from fairtide.ledger import Ledger
from fairtide.ledger.node_types import NodeType
from fairtide.ledger.nodes import Node
from fairtide.ledger.profiles import Profile
from fairtide.model.quantity import Amounts, add_amounts, format_amounts
from fairtide.model.rows import AtPriority, NodeRow, NodeTypeRow, PodRow, QueueUsage

# Pods choose their own priorities, and a row's size must not be theirs to choose.
MOST_PRIORITIES = 32


def at_priorities(totals: dict[int, Amounts]) -> tuple[AtPriority, ...]:
    """From the highest. If there are very many, the last entry includes all below it."""
    priorities = sorted(totals, reverse=True)
    for priority in priorities[MOST_PRIORITIES:]:
        add_amounts(totals[priorities[MOST_PRIORITIES - 1]], totals[priority])
    return tuple(AtPriority(p, format_amounts(totals[p])) for p in priorities[:MOST_PRIORITIES])


def by_priority(counts: Iterable[tuple[Profile, int]]) -> tuple[AtPriority, ...]:
    """What so many pods of each profile request."""
    totals: dict[int, Amounts] = {}
    for profile, count in counts:
        add_amounts(totals.setdefault(profile.priority, {}), profile.request, count)
    return at_priorities(totals)


def node_rows(ledger: Ledger) -> Iterator[NodeRow]:
    """A row for each node that this round touched."""
    for id_ in sorted(ledger.nodes.touched):
        node = ledger.nodes.by_id.get(id_)
        if node is None or node.event is None:
            cluster, _, name = id_.partition("/")
            yield NodeRow(round=ledger.round, deleted=True, cluster=cluster, name=name)
        else:
            yield _node_row(ledger, node)


def _node_row(ledger: Ledger, node: Node) -> NodeRow:
    assert node.share is not None
    node_type = node.share.type
    assert node_type is not None
    own = [pod for pod in node.pods if pod.queue is not None]
    stated, figure = node.share.capacity, ledger.nodes.figures.get(node.id)
    hold = ledger.pods.holds.get(node.held_for)
    others = {
        r: held for r, room in node.own_room.items() if (held := node.allocatable.get(r, 0) - room)
    }
    states = Counter([pod.counted for pod in own])
    return NodeRow(
        round=ledger.round,
        cluster=node.cluster,
        name=node.name,
        node_type=node_type.id,
        schedulable=node.schedulable,
        allocatable=format_amounts(stated),
        available=format_amounts({name: max(node.free[name], 0) for name in stated}),
        allocated=by_priority(Counter([pod.profile for pod in own]).items()),
        held_by_others=format_amounts(others),
        usage=tuple(
            QueueUsage(queue, format_amounts(usage))
            for queue, usage in sorted(node.usage_by_queue.items())
        ),
        pods={state.value: states[state] for state in sorted(filter(None, states))},
        taints=node_type.taints,
        labels=node_type.labels,
        reclaimable=figure.reclaimable if figure else None,
        zones=figure.zones if figure else (),
        held_for=hold.name if hold else "",
    )


def node_type_row(node_type: NodeType) -> NodeTypeRow:
    """A node type, with no round yet."""
    return NodeTypeRow(
        round=0,
        id=node_type.id,
        taints=node_type.taints,
        labels=node_type.labels,
        capacity=format_amounts(node_type.capacity),
        open_capacity=format_amounts(node_type.open_capacity),
        cordoned_usage=format_amounts(node_type.cordoned_usage),
        nodes=node_type.nodes,
        schedulable_nodes=node_type.schedulable_nodes,
    )


def pod_rows(ledger: Ledger) -> Iterator[PodRow]:
    """A row for each of Fairtide's pods that this round touched."""
    touched, number = ledger.pods.touched, ledger.round
    for id_ in sorted(touched):
        pod = touched[id_]
        if pod.queue is not None:
            yield PodRow(
                round=number,
                id=id_,
                pod=pod.title,
                queue=pod.event.queue,
                state=pod.shown_state,
                since_ms=pod.since_ms,
                node=pod.node.id if pod.node else "",
                line=pod.line.id if pod.line else "",
            )
