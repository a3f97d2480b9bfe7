"""Named devices: what is in use of a node's, and the grants that a need would get."""

from functools import lru_cache

from msgspec.structs import replace

from fairtide.engine.devices.allocator import allocate
from fairtide.engine.devices.usage import UNUSED, Usage, clashing, usage_of
from fairtide.engine.devices.views import View, is_there
from fairtide.ledger.state.claims import ClaimIndex, Wanted
from fairtide.ledger.state.layouts import NO_LAYOUT, Layout
from fairtide.ledger.state.needs import Need, need_of
from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.devices import Grant, Grants
from fairtide.model.matching import matches_all
from fairtide.model.quantity import WHOLE_DEVICE
from fairtide.model.shape import DeviceClaim, DeviceOption, DeviceRequest

_MOST_REMEMBERED = 4_096  # for each layout
_NONE: frozenset[str] = frozenset()


def _layout_of(node: Node) -> Layout:
    return node.devices.layout if node.devices else NO_LAYOUT


def _claims(need: Need, provided: frozenset[str]) -> list[DeviceClaim]:
    """With one for the plain requests that the node meets from its named devices."""
    options = (
        DeviceOption(r, r, -(-each // WHOLE_DEVICE)) for r, each in need.plain if r in provided
    )
    requests = tuple(DeviceRequest((option,)) for option in options)
    return [*need.claims, DeviceClaim("", requests)]


def _open_on(need: Need, node: Node) -> Need:
    """Without the options that are for other nodes."""

    def narrowed(request: DeviceRequest) -> DeviceRequest:
        assert node.event is not None
        options = (each for each in request.options if matches_all(each.nodes, node.event))
        return DeviceRequest(tuple(replace(each, nodes=()) for each in options))

    claims = (replace(each, requests=tuple(map(narrowed, each.requests))) for each in need.claims)
    return need_of(tuple(claims), need.plain)


@lru_cache(maxsize=1 << 10)
def unshared(need: Need) -> Need:
    """Without the claims that another pod may have got devices for."""
    return need_of(tuple(claim for claim in need.claims if not claim.shared_as), need.plain)


def _disagree(one: Pod, other: Pod, shared_as: str) -> bool:
    """Whether two pods have different devices for a claim that they share."""

    def allocation(pod: Pod) -> set[object]:
        grants = (each for each in pod.devices if each.shared_as == shared_as)
        return {(each.device, each.request, each.roaming or pod.node) for each in grants}

    return one is not other and allocation(one) != allocation(other)


class NamedDevices:
    """Unless it `remembers`, it works everything out afresh."""

    def __init__(self, claims: ClaimIndex, *, remembers: bool) -> None:
        self._claims, self._remembers = claims, remembers

    def users(self, node: Node) -> set[Pod]:
        """Of its devices. Those of roaming ones may be on other nodes."""
        if node.devices is None:
            return set()
        names, holders = node.devices.layout.roaming, self._claims.holders
        elsewhere = [holders(node.cluster, Wanted.ROAMING_DEVICE, name) for name in names]
        return node.devices.users.union(*elsewhere) if elsewhere else node.devices.users

    def _grants_in(self, node: Node, view: View) -> list[Grant]:
        return [
            grant
            for pod in self.users(node)
            if view is False or is_there(view, pod)
            for grant in pod.devices
            if pod.node is node or grant.roaming
        ]

    def usage(self, node: Node, view: View) -> Usage:
        """Of the node's devices."""
        if (devices := node.devices) is None:
            return UNUSED
        if not (self._remembers and isinstance(view, bool)):
            return usage_of(devices.layout, self._grants_in(node, view))
        usage: Usage | None = devices.memo.get(view)
        if usage is None:
            usage = devices.memo[view] = usage_of(devices.layout, self._grants_in(node, view))
        return usage

    def search(self, need: Need, node: Node, usage: Usage, last_resort: int = 0) -> Grants | None:
        """What the need would get of a node with this usage, sharing no claim. None for no way."""
        devices = node.devices
        layout, provided = (devices.layout, devices.resources) if devices else (NO_LAYOUT, _NONE)
        if need.varies_by_node:
            need = _open_on(need, node)
        if not self._remembers:
            return allocate(layout, _claims(need, provided), usage, last_resort)
        key, memo = (need, provided, usage, last_resort), layout.memo
        if key not in memo:
            if len(memo) > _MOST_REMEMBERED:
                memo.clear()
            memo[key] = allocate(layout, _claims(need, provided), usage, last_resort)
        grants: Grants | None = memo[key]
        return grants

    def grants(self, need: Need, node: Node, view: View) -> Grants | None:
        """What a pod on no node would get. It keeps clear of leaving pods' devices if it can."""
        last_resort = self.usage(node, False)[0] if view is True else 0
        if not need.has_shared_claims:
            return self.search(need, node, self.usage(node, view), last_resort)
        joined: list[Grant] = []
        rest = []
        for claim in need.claims:
            if (given := self._given(claim, node)) is None:
                return None
            joined += given
            rest += [] if given else [claim]
        layout, others = _layout_of(node), self._grants_in(node, view)
        if any(clashing(layout, joined, others)):
            return None
        usage = usage_of(layout, [*others, *joined])
        more = self.search(need_of(tuple(rest), need.plain), node, usage, last_resort)
        return None if more is None else (*joined, *more)

    def _given(self, claim: DeviceClaim, node: Node) -> list[Grant] | None:
        """The devices that another pod has got for the claim. None if the node can't reach them."""
        holders = self._claims.holders(node.cluster, Wanted.SHARED_CLAIM, claim.shared_as)
        if (holder := min(holders, key=lambda pod: pod.id, default=None)) is None:
            return []
        given = [each for each in holder.devices if each.shared_as == claim.shared_as]
        listed, unmade = _layout_of(node).index_of, claim.devices_to_be_made()
        if any(_disagree(holder, other, claim.shared_as) for other in holders) or not all(
            (each.device in listed or each.device in unmade)
            and (each.roaming or holder.node is node)
            for each in given
        ):
            return None
        return [replace(each, claim=claim.name) for each in given]

    def has_none_left(self, need: Need, node: Node) -> bool:
        """Whether all that it claims is one device, and others have each that would do, whole."""
        requests = [request for claim in need.claims for request in claim.requests]
        if len(requests) != 1 or need.has_shared_claims:
            return False
        layout, in_use = _layout_of(node), self.usage(node, False)[0]
        return all(
            option.count == 1
            and not option.takes_all
            and all(
                in_use >> index & 1 and not layout.devices[index].shareable
                for index in layout.by_selector.get(option.selector, ())
            )
            for option in requests[0].options
        )

    def has_lost_any(self, pod: Pod, node: Node) -> bool:
        """Whether the node no longer lists one of the pod's."""
        listed = _layout_of(node).index_of
        unlisted = {
            each.device for each in pod.devices if each.request and each.device not in listed
        }
        claims = pod.profile.need.claims if unlisted else ()
        return bool(unlisted.difference(*(claim.devices_to_be_made() for claim in claims)))

    def contenders(self, pod: Pod, node: Node, view: View) -> list[Pod]:
        """Those that overdraw a pod's device or counter, or have other devices for its claim."""
        layout = _layout_of(node)
        if not (pod.devices and layout.devices):
            return []
        held = [
            (other, grant)
            for other in self.users(node)
            if other is not pod and is_there(view, other)
            for grant in other.devices
            if other.node is node or grant.roaming
        ]
        clashes = {grant.device for grant in clashing(layout, pod.devices, [g for _, g in held])}
        shared = {grant.shared_as for grant in pod.devices} - {""}
        return [
            *(o for o, grant in held if grant.device in clashes and grant.shared_as not in shared),
            *(
                other
                for name in shared
                for other in self._claims.holders(node.cluster, Wanted.SHARED_CLAIM, name)
                if is_there(view, other) and _disagree(pod, other, name)
            ),
        ]
