"""The ledger's nodes and pods as rows."""

from collections.abc import Collection, Iterable, Iterator

from fairtide.ledger import Ledger
from fairtide.ledger.state.node_types import NodeType
from fairtide.ledger.state.objects import Node, Pod
from fairtide.ledger.state.profiles import Profile
from fairtide.model.quantity import Amounts, add_amounts, format_amount, format_amounts
from fairtide.model.rows import AtPriority, NodeRow, NodeTypeRow, PodRow, PodState, QueueUsage

# Pods choose their own priorities, and a row's size must not be theirs to choose.
MOST_PRIORITIES = 32
STATE_NAMES = [(state, state.value) for state in sorted(PodState)]


def at_priorities(totals: dict[int, Amounts]) -> tuple[AtPriority, ...]:
    """From the highest. If there are very many, the last entry includes all below it."""
    priorities = sorted(totals, reverse=True)
    while len(priorities) > MOST_PRIORITIES:
        add_amounts(totals[priorities[MOST_PRIORITIES - 1]], totals[priorities.pop()])
    return tuple(
        [AtPriority(priority, format_amounts(totals[priority])) for priority in priorities]
    )


def by_priority(counts: Collection[tuple[Profile, int]]) -> tuple[AtPriority, ...]:
    """What so many pods of each profile request."""
    if not counts:
        return ()
    totals: dict[int, Amounts] = {}
    for profile, count in counts:
        add_amounts(totals.setdefault(profile.priority, {}), profile.request, count)
    return at_priorities(totals)


def node_rows(ledger: Ledger, ids: Iterable[str]) -> Iterator[NodeRow]:
    """A row for each of these nodes."""
    for id_ in sorted(ids):
        node = ledger.nodes.by_id.get(id_)
        if node is None or node.pool_event is None:
            cluster, _, name = id_.partition("/")
            yield NodeRow(round=ledger.round, deleted=True, cluster=cluster, name=name)
        else:
            yield _node_row(ledger, node)


def _allocated(node: Node, own: list[Pod]) -> tuple[AtPriority, ...]:
    priorities = {pod.profile.priority for pod in own}
    if len(priorities) == 1:
        return (AtPriority(priorities.pop(), format_amounts(node.held_by_fairtide)),)
    return by_priority([(pod.profile, 1) for pod in own])


def _labels(node: Node, node_type: NodeType, levels: tuple[str, ...]) -> dict[str, str]:
    if not (levels and node.event):
        return node_type.labels
    own = node.event.labels
    return node_type.labels | {level: own[level] for level in levels if level in own}


def _node_row(ledger: Ledger, node: Node) -> NodeRow:
    share, free = node.share, node.free
    assert share is not None
    assert share.type is not None
    own = [pod for pod in node.pods if pod.queue is not None]
    figure, hold = ledger.nodes.figures.get(node.id), ledger.pods.holds.get(node.held_for)
    states = [pod.counted for pod in own]
    present = set(states)
    usage = sorted(node.usage_by_queue.items())
    return NodeRow(
        round=ledger.clock.round,
        cluster=node.cluster,
        name=node.name,
        node_type=share.type.id,
        schedulable=share.schedulable,
        allocatable=share.allocatable,
        available={r: format_amount(r, max(0, free[r])) for r in share.allocatable},
        allocated=_allocated(node, own),
        held_by_others=share.held_by_others,
        usage=tuple([QueueUsage(name, format_amounts(each)) for name, each in usage])
        if usage
        else (),
        pods={name: states.count(state) for state, name in STATE_NAMES if state in present},
        taints=share.type.taints,
        labels=_labels(node, share.type, ledger.nodes.levels),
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


def pod_rows(ledger: Ledger) -> list[PodRow]:
    """A row for each of Fairtide's pods that this round touched."""
    touched, number = ledger.pods.touched, ledger.round
    return [
        PodRow(
            round=number,
            id=pod.id,
            pod=f"{event.namespace}/{event.name}",
            queue=pod.queue.label,
            state=pod.counted or pod.state,
            since_ms=pod.since_ms,
            node=pod.node.id if pod.node else "",
            line=pod.line.id if pod.line else "",
        )
        for pod in map(touched.__getitem__, sorted(touched))
        if pod.queue is not None and (event := pod.event)
    ]
