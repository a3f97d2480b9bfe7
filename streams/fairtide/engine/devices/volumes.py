"""Volumes: a node attaches only so many of a driver's, and some serve one pod at a time."""

from collections.abc import Iterable, Iterator

from fairtide.ledger.state.claims import ClaimIndex, Wanted
from fairtide.ledger.state.objects import CLAIMING, LEAVING, WAITING, Node, Pod


def _volumes(pod: Pod, driver: str) -> set[object]:
    attachments = enumerate(pod.profile.shape.attachments)
    return {each.shared_as or (pod, index) for index, each in attachments if each.driver == driver}


def _is_settled(pod: Pod) -> bool:
    return pod.presence is not LEAVING and pod.state not in (WAITING, CLAIMING)


def full_drivers(pod: Pod, node: Node, others: Iterable[Pod]) -> set[str]:
    """Those whose limit the pod's volumes pass, beside the others'.

    A volume that is there adds none, unless its pods are leaving or have yet to start.
    """
    limits = node.event.attach_limits if node.event else {}
    drivers = {each.driver for each in pod.profile.shape.attachments if each.driver in limits}
    users = [other for other in (others if drivers else ()) if other.profile.shape.attachments]
    full = set()
    for driver in drivers:
        own = _volumes(pod, driver)
        if len(own.union(*[_volumes(other, driver) for other in users])) > limits[driver] and (
            own.difference(*[_volumes(other, driver) for other in users if _is_settled(other)])
        ):
            full.add(driver)
    return full


def attaches(pod: Pod, drivers: set[str]) -> bool:
    """Whether it has a volume of any of these."""
    return any(each.driver in drivers for each in pod.profile.shape.attachments)


def volume_rivals(pod: Pod, node: Node, claims: ClaimIndex) -> Iterator[Pod]:
    """The pods in the node's cluster that have a `ReadWriteOncePod` volume of this one's."""
    for name in pod.profile.shape.exclusive_volumes:
        yield from claims.holders(node.cluster, Wanted.EXCLUSIVE_VOLUME, name)
