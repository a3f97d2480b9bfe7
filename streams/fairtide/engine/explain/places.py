"""Places in line: the order in which a round tries each queue's units."""

from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from fairtide.engine.admission import Candidates
from fairtide.engine.units import Unit
from fairtide.ledger.containers.entries import Entry
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.queues import Queue


class Place(NamedTuple):
    """Among the units of one leaf that could run."""

    number: int  # from 1
    of: int


def places(candidates: Candidates) -> dict[str, Place]:
    """By pod id. A gang that has yet to reach its minimum has one for all its members."""
    by_leaf: defaultdict[Queue, list[tuple[object, list[Pod]]]] = defaultdict(list)
    gangs: set[str] = set()  # one may be tried twice, with other members
    for unit in candidates.all_units():
        level, turns = (-unit.rank, not unit.repairs), by_leaf[unit.queue]
        if not unit.whole:
            turns += [((*level, *turn), pods) for turn, pods in _turns(unit)]
        elif unit.id not in gangs:
            gangs.add(unit.id)
            members = [entry[-1] for line in unit.lines for entry in line.entries]
            turns.append(((*level, *unit.turn), members))
    found = {}
    for turns in by_leaf.values():
        turns.sort(key=itemgetter(0))
        for number, (_, pods) in enumerate(turns, 1):
            for pod in pods:
                found[pod.id] = Place(number, len(turns))
    return found


def _turns(unit: Unit) -> Iterator[tuple[Entry, list[Pod]]]:
    yield unit.turn, unit.pods
    while unit.advance():
        yield unit.turn, unit.pods
