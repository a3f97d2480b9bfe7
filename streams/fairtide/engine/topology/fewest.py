"""Seats for alike pods in the fewest domains of each level in turn, from the widest.

At each level it takes the domains that the gang already uses, then the roomiest, and for the rest
the tightest that is enough. Of those that tie, it takes the one that needs the fewest below it.
"""

from collections.abc import Callable, Collection, Container, Iterable
from heapq import nsmallest
from itertools import accumulate, groupby
from typing import TypeVar

from fairtide.engine.topology.room import Room
from fairtide.engine.topology.tree import Domain
from fairtide.ledger.state.objects import Node

_TIES_COMPARED = 16

_Place = TypeVar("_Place", Domain, Node)
Used = Container[Domain | Node]


def seats_in(room: Room, domain: Domain, count: int, used: Used) -> list[Node]:
    """A node for each pod, with neighbours next to each other. `room.below` must be enough."""
    taken = _descend(room, [domain], count, used)
    taken.sort(key=lambda each: (room.tree.leaf_of[each[0]].id, each[0].id))
    return [node for node, seats in taken for _ in range(seats)]


def tightest(room: Room, domains: Iterable[Domain], count: int, most: int) -> list[Domain]:
    """Up to so many of those with seats for the pods, from the best."""
    seats = room.in_domain
    enough = nsmallest(
        most, (d for d in domains if seats[d] >= count), key=lambda d: (seats[d], d.id)
    )
    return _by_fewest_below(room, enough, count)


def _by_fewest_below(room: Room, domains: list[Domain], count: int) -> list[Domain]:
    """Only the first that have equal seats are put in that order."""
    seats = room.in_domain
    _, first = next(groupby(domains, key=seats.__getitem__), (0, iter(())))
    ties = list(first)[:_TIES_COMPARED]
    if len(ties) > 1:
        ties.sort(key=lambda domain: _needed_below(room, domain, min(count, seats[domain])))
    return ties + domains[len(ties) :]


def _needed_below(room: Room, domain: Domain, count: int) -> int:
    if domain.children:
        seats = [room.in_domain[child] for child in domain.children]
    else:
        seats = [room.on_node[node] for node in domain.nodes]
    return sum(total < count for total in accumulate(sorted(seats, reverse=True)))


def _descend(room: Room, parents: list[Domain], count: int, used: Used) -> list[tuple[Node, int]]:
    """The parents' children compete together, unless a parent's own count is bound by slices."""
    if not parents[0].children:
        nodes = [node for parent in parents for node in parent.nodes]
        return _take(nodes, room.on_node.__getitem__, count, used, lambda ties, _: ties)
    children = [child for parent in parents for child in parent.children]
    taken = _take(
        children,
        room.in_domain.__getitem__,
        count,
        used,
        lambda ties, wanted: _by_fewest_below(room, ties, wanted),
    )
    depth = children[0].depth
    if room.grains[depth] == room.grains[depth + 1]:
        return _descend(room, [domain for domain, _ in taken], count, used)
    return [seat for domain, share in taken for seat in _descend(room, [domain], share, used)]


def _take(
    places: Collection[_Place],
    seats: Callable[[_Place], int],
    count: int,
    used: Used,
    untie: Callable[[list[_Place], int], list[_Place]],
) -> list[tuple[_Place, int]]:
    taken: list[tuple[_Place, int]] = []
    for is_used in (True, False):
        left = sorted(
            (p for p in places if (p in used) is is_used and seats(p)), key=lambda p: p.id
        )
        left.sort(key=seats, reverse=True)
        if left and seats(left[0]) < count:
            left = untie(left, count)
        for index, place in enumerate(left):
            if seats(place) >= count:
                enough = [each for each in left[index:] if seats(each) >= count]
                enough.sort(key=seats)
                taken.append((untie(enough, count)[0], count))
                return taken
            taken.append((place, seats(place)))
            count -= seats(place)
    return taken
