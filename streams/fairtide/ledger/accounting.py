"""What a pod on a node counts against: the node, its queue and its neighbours.

As in kube-scheduler, a round *assumes* a pod on a node to try a plan, and *forgets* it to take that
back. Neither touches a row. `lifecycle.py` makes a placement part of the pod's state.
"""

from fairtide.ledger.index.topology import locate, note_move
from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import LEAVING, STAYING, Node, Pod, Presence
from fairtide.ledger.state.queue_tree import QueueTree
from fairtide.model.events import UsageEvent
from fairtide.model.flavors import Flavors
from fairtide.model.quantity import Amounts, add_amounts, parse_amounts


def assume(nodes: NodeTable, pod: Pod, node: Node) -> None:
    """Put a pod that is on no node on this one, to stay."""
    profile, queue = pod.profile, pod.queue
    pod.node = node
    node.pods.add(pod)
    if queue is None:
        _count_foreign(nodes, pod, node, 1)
    else:
        free, soon = node.free, node.soon
        for name, amount in profile.items:
            free[name] -= amount
            soon[name] -= amount
        nodes.changed.note(node)
        queue.charge(pod.charge if node.flavor else profile, 1)
        if pod.guest:
            queue.charge_guest(pod.charge, 1)
        if pod.gang is not None:
            pod.gang.active.add(pod)
            if pod.gang.quorum:
                pod.gang.quorum.count(profile, 1)
    if pod.selections or pod.terms or profile.shape.host_ports:
        _count_as_neighbour(pod, node, present=True)


def forget(nodes: NodeTable, pod: Pod) -> None:
    """Take a pod off its node."""
    node, presence = pod.node, pod.presence
    assert node is not None
    if pod.queue is None:
        set_presence(nodes, pod, STAYING)
        _count_foreign(nodes, pod, node, -1)
    else:
        for name, amount in pod.profile.items:
            node.free[name] += amount
            node.soon[name] += 0 if presence is LEAVING else amount
        nodes.changed.note(node)
        node.leaving.discard(pod)
        if presence is STAYING:
            _charge(pod, -1)
    _count_as_neighbour(pod, node, present=False)
    nodes.loosenings += 1
    node.pods.remove(pod)
    pod.node, pod.presence = None, STAYING


def set_presence(nodes: NodeTable, pod: Pod, presence: Presence) -> None:
    """Change how a pod on a node counts."""
    node, before = pod.node, pod.presence
    assert node is not None
    pod.presence = presence
    nodes.loosenings += 1
    nodes.changed.note(node)
    for selection in pod.selections:
        note_move(selection, pod)
    if charge := (presence is STAYING) - (before is STAYING):
        _charge(pod, charge)
    if release := (presence is LEAVING) - (before is LEAVING):
        (node.leaving.add if release > 0 else node.leaving.remove)(pod)
        if pod.queue is None:
            add_amounts(node.foreign_staying, pod.profile.request, -release)
            nodes.recount(node)
        else:
            soon = node.soon
            for name, amount in pod.profile.items:
                soon[name] += amount * release


def set_guest(nodes: NodeTable, pod: Pod, *, guest: bool) -> None:
    """Make a pod a guest, or an ordinary one."""
    if pod.guest != guest:
        pod.guest = guest
        if pod.node and pod.queue and pod.presence is STAYING:
            pod.queue.charge_guest(pod.charge, 1 if guest else -1)
            nodes.changed.note(pod.node)


def set_flavor(node: Node, flavor: str) -> None:
    """Give a node another flavor, and charge its pods for that one."""
    staying = [pod for pod in node.pods if pod.presence is STAYING]
    for pod in staying:
        _charge_queue(pod, -1)
    node.flavor = flavor
    for pod in staying:
        _charge_queue(pod, 1)


def _count_foreign(nodes: NodeTable, pod: Pod, node: Node, sign: int) -> None:
    add_amounts(node.foreign, pod.profile.request, sign)
    add_amounts(node.foreign_staying, pod.profile.request, sign)
    nodes.recount(node)


def _count_as_neighbour(pod: Pod, node: Node, *, present: bool) -> None:
    if pod.profile.shape.host_ports:
        (node.port_users.add if present else node.port_users.remove)(pod)
    if pod.selections or pod.terms:
        locate(pod, present)


def _charge_queue(pod: Pod, sign: int) -> None:
    if pod.queue is not None:
        charge = pod.charge if pod.profile.flavored else pod.profile
        pod.queue.charge(charge, sign)
        if pod.guest:
            pod.queue.charge_guest(charge, sign)


def _charge(pod: Pod, sign: int) -> None:
    _charge_queue(pod, sign)
    if pod.gang is not None:
        (pod.gang.active.add if sign > 0 else pod.gang.active.remove)(pod)
        if pod.gang.quorum:
            pod.gang.quorum.count(pod.profile, sign)


def attribute_usage(
    node: Node, event: UsageEvent | None, queues: QueueTree, flavors: Flavors
) -> None:
    """Replace what the node's measurements add to each queue's usage."""
    by_queue: dict[str, Amounts] = {}
    if event is not None and node.pods:
        measured = {(each.namespace, each.name): each for each in event.pods}
        for pod in node.pods:
            if pod.queue and (each := measured.get((pod.event.namespace, pod.event.name))):
                add_amounts(by_queue.setdefault(pod.queue.label, {}), parse_amounts(each.usage))
    for usage in by_queue.values() if node.flavor else ():
        usage.update(flavors.counted(usage, node.flavor))
    if by_queue == node.usage_by_queue:
        return
    for sign, usage_by_queue in ((-1, node.usage_by_queue), (1, by_queue)):
        for label, usage in usage_by_queue.items():
            if leaf := queues.leaves.get(label):
                add_amounts(leaf.usage, usage, sign)
                queues.touched.add(leaf)
    node.usage_by_queue = by_queue
