"""Booking: what a pod on a node counts against.

These steps are exact inverses of each other and touch no row, so a round uses them to try a plan
and take it back. `lifecycle.py` makes a booking part of the pod's state.
"""

from fairtide.ledger.nodes import Node, NodeTable
from fairtide.ledger.peers import locate
from fairtide.ledger.pods import LEAVING, STAYING, Pod, Presence
from fairtide.model.quantity import add_amounts


def book(nodes: NodeTable, pod: Pod, node: Node) -> None:
    """Put a pod that is on no node on this one, to stay."""
    pod.node = node
    node.pods.add(pod)
    _count(nodes, pod, node, 1)


def unbook(nodes: NodeTable, pod: Pod) -> None:
    """Take a pod off its node."""
    node = pod.node
    assert node is not None
    if pod.presence is LEAVING and pod.queue is not None:
        # As below, less the steps that cancel out.
        pod.presence = STAYING
        node.leaving.remove(pod)
        for name, amount in pod.profile.items:
            node.free[name] += amount
        nodes.changed.note(node)
        _count_as_neighbour(pod, node, present=False)
    else:
        if pod.presence is not STAYING:
            set_presence(nodes, pod, STAYING)
        _count(nodes, pod, node, -1)
    nodes.loosenings += 1
    node.pods.remove(pod)
    pod.node = None


def set_presence(nodes: NodeTable, pod: Pod, presence: Presence) -> None:
    """Change how a pod on a node counts."""
    node, before = pod.node, pod.presence
    assert node is not None
    pod.presence = presence
    nodes.loosenings += 1
    nodes.changed.note(node)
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


def _count(nodes: NodeTable, pod: Pod, node: Node, sign: int) -> None:
    profile, queue = pod.profile, pod.queue
    if queue is None:
        add_amounts(node.foreign, profile.request, sign)
        add_amounts(node.foreign_staying, profile.request, sign)
        nodes.recount(node)
    else:
        free, soon = node.free, node.soon
        for name, change in profile.negated_items if sign > 0 else profile.items:
            free[name] += change
            soon[name] += change
        nodes.changed.note(node)
        if pod.gang is None:
            queue.charge(profile, sign)
        else:
            _charge(pod, sign)
    if pod.watches or pod.terms or profile.shape.host_ports:
        _count_as_neighbour(pod, node, present=sign > 0)


def _count_as_neighbour(pod: Pod, node: Node, *, present: bool) -> None:
    if pod.profile.shape.host_ports:
        (node.port_users.add if present else node.port_users.remove)(pod)
    if pod.watches or pod.terms:
        locate(pod, present)


def _charge(pod: Pod, sign: int) -> None:
    if pod.queue is not None:
        pod.queue.charge(pod.profile, sign)
    if pod.gang is not None:
        (pod.gang.active.add if sign > 0 else pod.gang.active.remove)(pod)
