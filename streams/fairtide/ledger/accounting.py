"""What a pod on a node counts against: the node, its queue and its neighbours.

As in kube-scheduler, a round *assumes* a pod on a node to try a plan, and *forgets* it to take that
back. Neither touches a row. `lifecycle.py` makes a placement part of the pod's state.
"""

from fairtide.ledger.index.topology import locate, note_move
from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import LEAVING, STAYING, Node, NodeDevices, Pod, Presence
from fairtide.ledger.state.queue_tree import QueueTree
from fairtide.model.devices import Grants
from fairtide.model.events import UsageEvent
from fairtide.model.flavors import Flavors
from fairtide.model.quantity import Amounts, add_amounts, parse_amounts


def assume(nodes: NodeTable, pod: Pod, node: Node, devices: Grants = ()) -> None:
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
        queue.charge(pod.charge if profile.flavored else profile, 1)
        if pod.guest:
            queue.charge_guest(pod.charge, 1)
        if pod.gang is not None:
            pod.gang.active.add(pod)
            if pod.gang.quorum:
                pod.gang.quorum.count(profile, 1)
    if devices or profile.has_part or profile.is_particular:
        pod.devices = devices
        _count_claims(nodes, pod, node, present=True)
    if pod.selections or pod.terms:
        locate(pod, True)


def assume_alike(nodes: NodeTable, pods: list[Pod], node: Node) -> None:
    """`assume` pods of one request that need nothing but room. The caller charges their queues."""
    for pod in pods:
        pod.node = node
    node.pods.update(pods)
    for name, amount in pods[0].profile.items:
        node.free[name] -= amount * len(pods)
        node.soon[name] -= amount * len(pods)
    nodes.changed.note(node)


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
    if pod.devices or pod.profile.has_part or pod.profile.is_particular:
        _count_claims(nodes, pod, node, present=False)
        pod.devices = ()
    if pod.selections or pod.terms:
        locate(pod, False)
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
    if node.devices is not None:
        _note_device_change(nodes, pod, node.devices)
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


def set_devices(nodes: NodeTable, pod: Pod, devices: Grants) -> None:
    """Give a pod on a node others in place of its own."""
    node = pod.node
    assert node is not None
    _count_claims(nodes, pod, node, present=False)
    pod.devices = devices
    _count_claims(nodes, pod, node, present=True)
    nodes.loosenings += 1
    nodes.changed.note(node)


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


def _count_claims(nodes: NodeTable, pod: Pod, node: Node, *, present: bool) -> None:
    """Its ports, devices and volumes."""
    profile = pod.profile
    if profile.shape.host_ports:
        (node.port_users.add if present else node.port_users.remove)(pod)
    reaches_out = bool(profile.shape.exclusive_volumes)
    if pod.devices or profile.has_part:
        devices = node.devices = node.devices or NodeDevices()
        (devices.users.add if present else devices.users.remove)(pod)
        reaches_out |= _note_device_change(nodes, pod, devices)
        if not (devices.users or devices.layout.devices):
            node.devices = None
    if reaches_out:
        nodes.claims.count(pod, node.cluster, present=present)


def _note_device_change(nodes: NodeTable, pod: Pod, devices: NodeDevices) -> bool:
    """Returns whether the pod's grants bear on other nodes."""
    devices.memo.clear()
    for grant in pod.devices:
        if grant.roaming or grant.shared_as:
            break
    else:
        return False
    for node in nodes.with_roaming_devices if any(each.roaming for each in pod.devices) else ():
        assert node.devices is not None
        node.devices.memo.clear()
        nodes.changed.note(node)
    return True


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
