"""The node filter: the rules that keep a pod off an eligible node, given what runs there now."""

from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import NamedTuple

from fairtide.engine.devices.rules import DeviceRules, takes_devices
from fairtide.engine.devices.views import Drained, View, is_there
from fairtide.engine.devices.volumes import full_drivers, volume_rivals
from fairtide.engine.placement.affinity import Affinity, any_counts
from fairtide.engine.placement.eligibility import Items, has_room
from fairtide.engine.placement.host_ports import port_rivals
from fairtide.engine.placement.spread import Spreading
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod, minds_neighbours
from fairtide.model.reasons import Exclusion


class Standing(NamedTuple):
    """All that holds ask about a unit."""

    ids: Container[str]  # of the holds whose room it may use: its own, and any that it borrows
    rank: int


def copies_beyond_hold(node: Node, items: Items) -> int:
    """How many times a request fits in what is free on a held node, less what the hold keeps."""
    free, held = node.free, node.held
    if held is None:
        return 0
    return max(0, min([(free[name] - held.get(name, 0)) // amount for name, amount in items]))


class NodeFilter:
    """Placing, preempting, holding and explaining all judge a node here."""

    def __init__(
        self, ledger: Ledger, affinity: Affinity, spread: Spreading, devices: DeviceRules
    ) -> None:
        self.devices, self._claims = devices, ledger.nodes.claims
        self.holds, self._pods_of_unit = ledger.pods.holds, ledger.pods_of_unit
        self.affinity = affinity
        self.spread = spread

    def check(
        self, pod: Pod, node: Node, standing: Standing, soon: bool, drained: Drained | None = None
    ) -> Exclusion | None:
        """Why a pod on no node can't go on this one. With `soon`, leaving pods count as gone."""
        shape, stays = pod.profile.shape, drained.stays if drained else None
        room = drained.room if drained else node.soon if soon else node.free
        exclusion = None
        if not has_room(room, pod.profile.items):
            exclusion = Exclusion.INSUFFICIENT
        elif (node.devices or shape.claims) and not self.devices.meets(
            pod.profile.need, node, drained or soon
        ):
            exclusion = Exclusion.DEVICES
        elif pod.profile.is_particular and (
            taken := self._what_is_taken(pod, node, drained or soon)
        ):
            exclusion = taken
        elif shape.spread and not self.spread.allows(pod, node):
            exclusion = Exclusion.SPREAD
        elif shape.pod_affinity and not self.affinity.has_company(pod, node, soon=soon):
            exclusion = Exclusion.POD_AFFINITY
        elif _any_stays(self.affinity.rivals(pod, node), soon, stays):
            exclusion = Exclusion.POD_ANTI_AFFINITY
        elif (
            node.held_for
            and self.is_withheld(node, standing)
            # A node has one hold, so it has no room to spare for another.
            and (drained or not self.fits_beyond_hold(pod, node))
        ):
            exclusion = Exclusion.HELD
        return exclusion

    def _what_is_taken(self, pod: Pod, node: Node, view: View) -> Exclusion | None:
        counts = partial(is_there, view)
        if any(map(counts, port_rivals(pod, node))):
            return Exclusion.HOST_PORT
        if any(map(counts, volume_rivals(pod, node, self._claims))):
            return Exclusion.VOLUME_IN_USE
        return (
            Exclusion.ATTACH_LIMIT if full_drivers(pod, node, filter(counts, node.pods)) else None
        )

    def fits_beyond_hold(self, pod: Pod, node: Node) -> bool:
        """Whether it leaves the held amounts free, and can't be in the holder's way otherwise."""
        return bool(copies_beyond_hold(node, pod.profile.items)) and not (
            (minds_neighbours(pod) or takes_devices(pod, node))
            and any(_could_clash(pod, each, node) for each in self._pods_of_unit(node.held_for))
        )

    def is_withheld(self, node: Node, standing: Standing) -> bool:
        """Whether the hold on a held node is another's, and binds the unit."""
        holder = node.held_for
        return holder not in standing.ids and self.holds[holder].priority >= standing.rank

    def rivals(self, pod: Pod, node: Node) -> set[Pod]:
        """The pods, leaving or not, that can't run while this one runs on the node."""
        rivals = {*port_rivals(pod, node), *volume_rivals(pod, node, self._claims)}
        rivals.update(self.affinity.rivals(pod, node))
        return rivals - {pod}


def _could_clash(pod: Pod, holder: Pod, node: Node) -> bool:
    """Whether the pod, on a node, could keep the holder off it by more than its request."""
    own, held = pod.profile.shape, holder.profile.shape
    if (own.host_ports and held.host_ports) or (own.attachments and held.attachments):
        return True
    if not set(own.exclusive_volumes).isdisjoint(held.exclusive_volumes):
        return True
    if takes_devices(pod, node) and (held.claims or holder.profile.need.plain):
        return True
    shunned = [term.selection for term in pod.terms.apart] if pod.terms else []
    terms = holder.terms
    counted = [term[0] for term in (*terms.apart, *terms.spread)] if terms else []
    return any(each in holder.selections for each in shunned) or any(
        each in pod.selections for each in counted
    )


def _any_stays(rivals: Iterable[Pod], soon: bool, stays: Callable[[Pod], bool] | None) -> bool:
    return any(map(stays, rivals)) if stays else any_counts(rivals, soon)
