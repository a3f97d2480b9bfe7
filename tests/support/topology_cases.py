"""One gang of alike members on a few partly used nodes, and every way to place it."""

from collections import Counter
from random import Random

from fairtide.engine import Engine
from fairtide.ledger import Ledger
from fairtide.model.changes import Decision
from fairtide.model.events import GangSpec
from fairtide.model.shape import TopologyRule
from support.forged_rounds import node, pod, policy, running

LEVELS = ("block", "rack", "host")


class TopologyCase:
    """A depth counts the labels of a domain's path. One more than there are stands for nodes."""

    def __init__(self, seed, most_nodes=6, most_members=6):
        random = Random(seed)
        pick = random.choice
        self.levels = pick([LEVELS, LEVELS, LEVELS[:2]])
        self.uniform = pick(["", "", "zone"])
        self.keys = (*filter(None, [self.uniform]), *self.levels)
        self.count, self.cpu = random.randint(2, most_members), pick([1, 1, 2])
        self.required = pick([None, *self.levels[:2], pick(self.levels)])
        self.preferred = pick([None, pick(self.levels)])
        sizes = [size for size in range(2, self.count + 1) if self.count % size == 0]
        sliced = random.sample(self.levels, pick([0, 0, 1, 1, 2]))
        self.slices = [(level, pick([sizes[0], pick(sizes)])) for level in sliced]
        if not (self.required or self.slices):
            self.preferred = pick(self.levels)
        self.scope = pick(["", "workers"])
        self.labels, self.cpus, self.used = {}, {}, {}
        for name in (f"n{number}" for number in range(random.randint(2, most_nodes))):
            labels = {"zone": pick("1112"), "block": pick("aab"), "rack": pick("12"), "host": name}
            self.labels[name] = {k: v for k, v in labels.items() if random.random() < 0.98}
            self.cpus[name] = random.randint(2, 6)
            self.used[name] = pick([0, random.randint(0, self.cpus[name])])
        self.seats = {
            name: (self.cpus[name] - self.used[name]) // self.cpu
            for name, labels in self.labels.items()
            if all(key in labels for key in self.keys)
        }

    def depth_of(self, level):
        return self.keys.index(level) + 1 if level else int(bool(self.uniform))

    def domain(self, name, depth):
        return (*map(self.labels[name].get, self.keys), name)[:depth]

    def counts(self, way, depth):
        """The members in each domain, given those on each node."""
        counts = Counter()
        for name, count in way.items():
            counts[self.domain(name, depth)] += count
        return +counts

    def is_in_slices(self, way, least_depth=0):
        return not any(
            count % size
            for level, size in self.slices
            if self.depth_of(level) >= least_depth
            for count in self.counts(way, self.depth_of(level)).values()
        )

    def ways(self):
        """Each that keeps the rules, as the members on each node."""
        return [
            way
            for way in _spreads(list(self.seats.items()), self.count)
            if len(self.counts(way, self.depth_of(self.required))) == 1 and self.is_in_slices(way)
        ]

    def capacity(self, domain):
        """The most members that it could take, in the slices of its level and those below."""
        seats = [each for each in self.seats.items() if self.domain(each[0], len(domain)) == domain]
        return next(
            count
            for count in range(sum(seats for _, seats in seats), -1, -1)
            if any(self.is_in_slices(way, len(domain)) for way in _spreads(seats, count))
        )

    def placed(self):
        """The engine's nodes, by rank."""
        rules = [TopologyRule(level, slice_size=size) for level, size in self.slices]
        for level, preferred in ((self.required, False), (self.preferred, True)):
            rules += [TopologyRule(level, preferred, self.scope)] if level else []
        gang, shape = GangSpec("g", self.count, 0, self.uniform), {"topology": tuple(rules)}
        names = [f"g{rank}" for rank in range(self.count)]
        ledger = Ledger()
        ledger.begin_round(1, 1)
        for event in (
            policy(topology={"levels": list(self.levels)}, preemption={"mode": "none"}),
            *(node(name, str(cpus), labels=self.labels[name]) for name, cpus in self.cpus.items()),
            *(
                running(f"on-{name}", str(cpus), on=name)
                for name, cpus in self.used.items()
                if cpus
            ),
            *(pod(name, str(self.cpu), shape, gang=gang) for name in names),
        ):
            ledger.fold(event)
        changes = Engine(ledger).decide(refresh=True).changes
        nodes = {each.uid: each.node for each in changes if isinstance(each, Decision)}
        return [nodes[name] for name in names] if nodes else []


def _spreads(seats, count):
    if not count:
        yield Counter()
    elif count <= sum(most for _, most in seats):
        (name, most), *others = seats
        for here in range(min(most, count) + 1):
            yield from (rest + Counter({name: here}) for rest in _spreads(others, count - here))
