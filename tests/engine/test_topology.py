"""Placing by topology, against a search of every way."""

from collections import Counter

from fairtide.model.events import GangSpec
from fairtide.model.reasons import Wait
from fairtide.model.rows import LineRow
from fairtide.model.shape import TopologyRule
from support.forged_rounds import node, pod, policy
from support.scenario_pool import Pool
from support.topology_cases import TopologyCase

SEEDS = range(250)


def assert_takes_the_tightest(case, taken, ways):
    """Of the narrowest level, up to the preferred, of which one domain is enough. Returns it."""
    widest = case.depth_of(case.required)
    for depth in range(max(case.depth_of(case.preferred), widest), widest - 1, -1):
        domains = [case.counts(way, depth) for way in ways]
        if enough := {domain for each in domains if len(each) == 1 for domain in each}:
            (chosen,) = case.counts(taken, depth)
            assert len(enough) == 1 or case.capacity(chosen) == min(map(case.capacity, enough))
            return depth
    raise AssertionError("no way lies in a required domain")


def assert_takes_the_fewest(case, taken, ways, chosen_depth):
    """Level by level: within the wider domains that it took, and its slices' shares of them."""
    sliced = {case.depth_of(level) for level, _ in case.slices}
    for depth in range(chosen_depth, len(case.keys) + 1):
        shares = case.counts(taken, depth)
        if depth in sliced:
            ways = [way for way in ways if case.counts(way, depth) == shares]
        else:
            ways = [way for way in ways if case.counts(way, depth).keys() == shares.keys()]
        fewest = min(len(case.counts(way, depth + 1)) for way in ways)
        assert len(case.counts(taken, depth + 1)) == fewest


def judge(case):
    """Returns what the case shows."""
    nodes, ways = case.placed(), case.ways()
    assert bool(nodes) == bool(ways)
    if not nodes:
        return "waits for topology" if sum(case.seats.values()) >= case.count else "waits for room"
    taken = Counter(nodes)
    assert taken in ways
    assert_takes_the_fewest(case, taken, ways, assert_takes_the_tightest(case, taken, ways))
    assert nodes == sorted(nodes, key=lambda name: case.domain(name, len(case.keys) + 1))
    return "is placed in slices" if case.slices else "is placed"


def test_a_gang_takes_the_tightest_and_fewest_domains_whenever_any_way_fits():
    seen = Counter()
    for seed in SEEDS:
        try:
            seen[judge(TopologyCase(seed))] += 1
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
    assert len(seen) == 4
    assert min(seen.values()) >= len(SEEDS) // 20


def test_a_pod_in_two_scopes_waits_rather_than_ignore_one():
    rules = tuple(TopologyRule("rack", members=name) for name in ("a", "b"))
    pool = Pool()
    pool.inbox = [
        policy(topology={"levels": ["rack"]}),
        node(labels={"rack": "1"}),
        pod("p", shape={"topology": rules}, gang=GangSpec("g", 1)),
    ]
    assert pool.round() == ([], [])
    assert [row.reason for row in pool.rows[LineRow].values()] == [Wait.UNSUPPORTED]
