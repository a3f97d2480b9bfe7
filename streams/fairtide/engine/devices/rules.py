"""All that the engine asks about devices: named ones, fractions, and attached volumes."""

from collections.abc import Callable

from fairtide.engine.devices.fractions import UNSHARED, Sharing, crowding, sharing_of
from fairtide.engine.devices.named import NamedDevices, unshared
from fairtide.engine.devices.usage import UNUSED
from fairtide.engine.devices.views import View, is_there, room_in
from fairtide.engine.devices.volumes import attaches, full_drivers, volume_rivals
from fairtide.ledger import Ledger
from fairtide.ledger.state.needs import Need
from fairtide.ledger.state.objects import Node, Pod
from fairtide.ledger.state.profiles import Profile
from fairtide.model.devices import Grant, Grants
from fairtide.model.quantity import WHOLE_DEVICE


def takes_devices(pod: Pod, node: Node) -> bool:
    """Whether it matters, on this node, which devices the pod has."""
    profile = pod.profile
    return bool(profile.need.claims or profile.fraction or (node.devices and profile.need.plain))


def could_free_devices(victim: Pod, pod: Pod, node: Node) -> bool:
    """Whether the victim has anything of the node's of the kind that the pod needs."""
    if victim.node is not node:
        return bool(pod.profile.need.claims)  # it has a roaming device
    if any(resource in victim.profile.request for resource, _ in pod.profile.need.plain):
        return True
    is_named = pod.profile.need.claims or (node.devices and node.devices.resources)
    return bool(is_named and victim.devices)


class DeviceRules:
    """`best_device` gives what is free on the device that a fraction should take of a node."""

    def __init__(
        self, ledger: Ledger, best_device: Callable[[Profile, Node], int], *, remembers: bool
    ) -> None:
        self.named = NamedDevices(ledger.nodes.claims, remembers=remembers)
        self.mix, self._claims = ledger.pods.mix, ledger.nodes.claims
        self._best_device, self._remembers = best_device, remembers

    def sharing(self, node: Node, resource: str, view: View) -> Sharing:
        """Of a resource that the node only counts."""
        if (devices := node.devices) is None:
            return UNSHARED
        is_kept = self._remembers and isinstance(view, bool)
        sharing: Sharing | None = devices.memo.get((resource, view)) if is_kept else None
        if sharing is None:
            users = (
                devices.users if view is False else [p for p in devices.users if is_there(view, p)]
            )
            sharing = sharing_of(users, resource)
            if is_kept:
                devices.memo[resource, view] = sharing
        return sharing

    def could_meet(self, need: Need, node: Node) -> bool:
        """Whether the node's named devices could, if none were in use."""
        return self.named.search(need, node, UNUSED) is not None

    def may_meet(self, need: Need, node: Node, view: View) -> bool:
        """As `meets`, but for shared claims, which depend on more than the node."""
        return self.meets(unshared(need) if need.has_shared_claims else need, node, view)

    def meets(self, need: Need, node: Node, view: View) -> bool:
        """For a pod on no node, whose amounts the node has room for."""
        provided = node.devices.resources if node.devices else ()
        for resource, amount in need.plain:
            if resource not in provided and not self.sharing(node, resource, view).has(
                amount, room_in(view, node).get(resource, 0)
            ):
                return False
        return not (need.claims or provided) or self.named.grants(need, node, view) is not None

    def has_none_left(self, pod: Pod, node: Node) -> bool:
        """Whether it needs just one of some device or attachment, and the node has none at all."""
        if len(pod.profile.shape.attachments) == 1 and full_drivers(pod, node, node.pods):
            return True
        return self.named.has_none_left(pod.profile.need, node)

    def pick(self, pod: Pod, node: Node, drained: View = True) -> Grants:
        """For a pod about to be assumed: free devices if any will do, else those of `drained`."""
        profile = pod.profile
        is_numbered = profile.numbered and (self.mix.has_fractions or profile.fraction)
        if not (node.devices or is_numbered or profile.need.has_shared_claims):
            return ()
        grants = self.pick_in(profile, node, False)
        return (self.pick_in(profile, node, drained) or ()) if grants is None else grants

    def pick_in(self, profile: Profile, node: Node, view: View) -> Grants | None:
        """None if there is no way."""
        provided = node.devices.resources if node.devices else ()
        grants: Grants | None = ()
        if profile.need.claims or provided:
            grants = self.named.grants(profile.need, node, view)
        resource = profile.numbered
        if grants is None or not resource or resource in provided:
            return grants
        # On a cluster's nodes, the kubelet chooses. Elsewhere numbers matter once GPUs are shared.
        if not (
            profile.fraction or (self.mix.has_fractions and node.event and not node.event.bridged)
        ):
            return grants
        numbers = self._numbers(profile, node, view)
        return None if numbers is None else (*grants, *map(Grant, numbers))

    def _numbers(self, profile: Profile, node: Node, view: View) -> list[str] | None:
        resource = profile.numbered
        sharing, amount = self.sharing(node, resource, view), dict(profile.need.plain)[resource]
        if not sharing.has(amount, room_in(view, node).get(resource, 0)):
            return None
        if fitting := [free for free in sharing.partly_free if free >= amount]:
            best = self._best_device(profile, node) if view is False else 0
            if best != WHOLE_DEVICE:
                return [sharing.with_free(best if best in fitting else fitting[0])]
        devices = node.allocatable.get(resource, 0) // WHOLE_DEVICE
        in_use_now = self.sharing(node, resource, False).used
        return sharing.unused(-(-amount // WHOLE_DEVICE), devices, in_use_now)

    def contenders(self, pod: Pod, view: View) -> list[Pod]:
        """The pods that leave one on a node too little of its devices or volumes."""
        node, profile = pod.node, pod.profile
        assert node is not None
        if not (node.devices or profile.is_particular):
            return []
        others = [other for other in node.pods if other is not pod and is_there(view, other)]
        found = self.named.contenders(pod, node, view)
        rivals = volume_rivals(pod, node, self._claims)
        found += [other for other in rivals if other is not pod and is_there(view, other)]
        if drivers := full_drivers(pod, node, others):
            found += [other for other in others if attaches(other, drivers)]
        for resource, _ in profile.need.plain if node.devices and node.devices.users else ():
            if node.devices and resource not in node.devices.resources:
                sharing = self.sharing(node, resource, view)
                free = room_in(view, node).get(resource, 0)
                if sharing.used or sharing.slack:
                    found += crowding(pod, resource, sharing, free, others)
        return found
