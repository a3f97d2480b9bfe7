"""How many domains of each level the gangs of a history spanned."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

import msgspec

from fairtide.model.events import NodeEvent, object_id
from fairtide.model.node_labels import domain_path
from fairtide.model.quantity import PODS, parse_amounts
from fairtide.simulation.history import Run

_Quantities = frozenset[tuple[str, str]]
_Makeup = frozenset[tuple[_Quantities, int]]  # a domain's nodes, counted by their allocatable


class Span(msgspec.Struct, frozen=True, kw_only=True):
    """The gangs at one level. Without any, there are no figures."""

    gangs: int  # that ran, on nodes that all have a domain at this level
    within_one: float | None = None
    at_fewest: float | None = None  # the part that took no more than the fewest possible
    mean_domains: float | None = None
    mean_fewest: float | None = None
    most_domains: int | None = None


def spans_of(
    runs: Iterable[Run], nodes: Iterable[NodeEvent], levels: Sequence[str]
) -> dict[str, Span]:
    """By level, from the widest. A node counts as its last event describes it."""
    by_id = {object_id(node.cluster, node.name): node for node in nodes if not node.deleted}
    gangs = list(_gangs(runs))
    return {
        level: _Level(by_id, levels[:depth]).span(gangs) for depth, level in enumerate(levels, 1)
    }


def _gangs(runs: Iterable[Run]) -> Iterator[list[Run]]:
    """Each job's runs at the last moment when it had the most, if that is several."""
    by_job: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_job[run.job].append(run)
    for own in by_job.values():
        if len(own) == 1:
            continue
        changes = Counter(run.start_ms for run in own)
        changes.subtract(run.end_ms for run in own)
        running, fullest = 0, (0, 0)
        for time_ms in sorted(changes):
            running += changes[time_ms]
            fullest = max(fullest, (running, time_ms))
        if fullest[0] > 1:
            yield [run for run in own if run.start_ms <= fullest[1] < run.end_ms]


class _Level:
    def __init__(self, nodes: dict[str, NodeEvent], levels: Sequence[str]) -> None:
        self._paths: dict[str, tuple[str, ...]] = {}
        domains: dict[tuple[str, ...], Counter[_Quantities]] = defaultdict(Counter)
        for id_, node in nodes.items():
            if path := domain_path(node.cluster, node.labels, levels):
                self._paths[id_] = path
                domains[path][frozenset(node.allocatable.items())] += 1
        self._makeups = Counter[_Makeup](frozenset(each.items()) for each in domains.values())
        self._rooms = {k: parse_amounts(dict(k)) for each in self._makeups for k, _ in each}
        self._resources = {name for room in self._rooms.values() for name in room}
        self._fewest: dict[tuple[_Quantities, int], int] = {}

    def span(self, gangs: Iterable[list[Run]]) -> Span:
        counts = []
        for runs in gangs:
            domains = {self._paths.get(run.node_id) for run in runs}
            if None not in domains:
                counts.append((len(domains), min(len(domains), self._fewest_for(runs))))
        if not counts:
            return Span(gangs=0)
        return Span(
            gangs=len(counts),
            within_one=fmean(taken == 1 for taken, _ in counts),
            at_fewest=fmean(taken == fewest for taken, fewest in counts),
            mean_domains=fmean(taken for taken, _ in counts),
            mean_fewest=fmean(fewest for _, fewest in counts),
            most_domains=max(counts)[0],
        )

    def _fewest_for(self, runs: list[Run]) -> int:
        """A lower bound: empty nodes, amounts alone, and each kind of member by itself."""
        kinds = Counter(
            frozenset(item for item in run.requests.items() if item[0] in self._resources)
            for run in runs
        ).items()
        for kind in kinds - self._fewest.keys():
            self._fewest[kind] = self._count_fewest(*kind)
        return max(map(self._fewest.__getitem__, kinds))

    def _count_fewest(self, requests: _Quantities, pods: int) -> int:
        request = [item for item in parse_amounts(dict(requests)).items() if item[1]]
        on_node = {
            kind: min([room.get(PODS, pods), *(room.get(name, 0) // n for name, n in request)])
            for kind, room in self._rooms.items()
        }
        domains_by_seats: Counter[int] = Counter()
        for makeup, domains in self._makeups.items():
            domains_by_seats[sum(on_node[kind] * nodes for kind, nodes in makeup)] += domains
        fewest = 0
        for seats in sorted(domains_by_seats.keys() - {0}, reverse=True):
            taken = min(domains_by_seats[seats], -(-max(pods, 0) // seats))
            fewest, pods = fewest + taken, pods - taken * seats
        return max(fewest, 1)
