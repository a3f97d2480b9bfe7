"""Devices for a pod by brute force: every way to give it some, with the checker as the judge."""

from itertools import chain, combinations, product

from fairtide.audit.checker import devices, grants, room
from fairtide.audit.checker.amounts import WHOLE
from fairtide.model.devices import Grant
from fairtide.model.rows import PodState


def is_particular(pod):
    """Whether room and free devices don't tell that it can start."""
    shape = pod.shape
    is_shared = any(claim.shared_as for claim in shape.claims)
    has_rivals = shape.host_ports or shape.attachments or shape.exclusive_volumes or is_shared
    return bool(has_rivals) or pod.asked.of_queue != pod.requests


def takes_devices(books, pod):
    """Whether it matters which of its node's devices it has."""
    others = (other for other in books.pods_on(pod.node) if other is not pod)
    is_shared = any(each.devices or _has_fraction(each) for each in others)
    has_choice = pod.asked.plain and (is_shared or books.nodes[pod.node].devices)
    return bool(pod.shape.claims or _has_fraction(pod) or has_choice)


def _has_fraction(pod):
    return any(each % WHOLE for each in pod.asked.plain.values())


def _ways_of_request(claim, request, listed):
    for option in request.options:
        matching = [each for each in listed if option.selector in each.matches]
        for chosen in combinations(matching, len(matching) if option.takes_all else option.count):
            yield [
                Grant(
                    each.name,
                    claim.name,
                    option.name,
                    each.matches[option.selector] if each.shareable else {},
                    claim.shared_as,
                    each.roaming,
                )
                for each in chosen
            ]


def _ways_of_claim(books, claim, node_id):
    if sharers := books.sharers(node_id, "claim", claim.shared_as):
        ways = [
            [
                Grant(g.device, claim.name, g.request, g.consumed, g.shared_as, g.roaming)
                for g in sharer.devices
                if g.shared_as == claim.shared_as
            ]
            for sharer in sharers
        ]
        agree = all(way == ways[0] for way in ways)
        is_settled = len({each.node for each in sharers}) == 1 or all(g.roaming for g in ways[0])
        return ways[:1] if agree and is_settled else []
    listed = books.nodes[node_id].devices
    ways = product(*(_ways_of_request(claim, each, listed) for each in claim.requests))
    return [list(chain(*way)) for way in ways]


def _ways(books, pod, node_id):
    claims = (*pod.shape.claims, grants.plain_claim(books, pod, node_id))
    parts = [_ways_of_claim(books, claim, node_id) for claim in claims]
    resource = pod.asked.numbered
    if _has_fraction(pod) and resource not in room.named_amounts(books, node_id):
        count = room.capacity(books, node_id).get(resource, 0) // WHOLE
        parts.append([[Grant(str(number))] for number in range(count)])
    return (tuple(chain(*way)) for way in product(*parts))


def _has_them_to_itself(books, pod):
    others = devices.neighbours(books, pod)
    unsettled = [each for each in others if each.state is not PodState.RUNNING]
    return not any(grants.objections(books, pod, books.pods.values())) and not any(
        devices.clashes_among(books, pod, others, unsettled)
    )


def free_grants(books, pod, node_id):
    """For a waiting pod, some that no other has, leaving or claiming. None if there are none."""
    if not (pod.shape.claims or pod.asked.plain or is_particular(pod)):
        return ()
    here = list(books.pods_on(node_id))
    if any(room.left_beside(books, node_id, r, here) < each for r, each in pod.requests.items()):
        return None
    is_split = any(each.least % WHOLE for other in here for each in other.shape.claimed)
    if is_split and pod.asked.plain.keys() - room.named_amounts(books, node_id).keys():
        return None  # a claim's part of a counted GPU has no number, and so keeps all of one
    try:
        for way in list(_ways(books, pod, node_id)):
            books.move(pod, PodState.RUNNING, node_id, way)
            if _has_them_to_itself(books, pod):
                return way
        return None
    finally:
        books.move(pod, PodState.WAITING, "", ())
