import pytest
from msgspec.structs import replace

from fairtide.model.changes import Kind
from fairtide.model.events import GangSpec, Phase
from fairtide.model.shape import TopologyRule
from support.forged_rounds import Rounds, decision, held, node, placed, pod, policy, running

LEVELS = policy(topology={"levels": ["block", "rack"]})
RACK, BLOCK = TopologyRule("rack"), TopologyRule("block")
PAIRS = TopologyRule("rack", slice_size=2)
WORKERS = TopologyRule("rack", members="workers")


def at(name, block, rack):
    labels = {"block": block, "rack": rack}
    return node(name, "8", labels={key: value for key, value in labels.items() if value})


# The racks of `a` and `c` have one name, in different blocks.
NODES = [at("a", "1", "x"), at("a2", "1", "x"), at("b", "1", "y"), at("c", "2", "x")]
NODES += [at("bare", "", ""), at("rackless", "1", "")]


def member(name, *rules, size=2, least=0, on="", **shape):
    fields = {"shape": {"topology": rules, **shape}, "gang": GangSpec("g", size, least)}
    return running(name, on=on, **fields) if on else pod(name, **fields)


def judged(events, **nodes):
    return Rounds()([LEVELS, *NODES, *events], [placed(name, on) for name, on in nodes.items()])


def assert_says(found, objection):
    assert objection in found if objection else not found


@pytest.mark.parametrize(
    ("rule", "second", "objection"),
    [
        (RACK, "a2", ""),
        (RACK, "b", "gang default/g lies in more than one rack (guarantee 3)"),
        (RACK, "c", "more than one rack"),
        (BLOCK, "b", ""),
        (BLOCK, "c", "more than one block"),
        (BLOCK, "rackless", "q asks for topology, but c/rackless lacks the label rack"),
        (TopologyRule("rack", preferred=True), "c", ""),
        (TopologyRule("rack", preferred=True), "bare", "lacks the label block (guarantee 1)"),
        (TopologyRule("row"), "a", "the policy has no level row (guarantee 7)"),
    ],
)
def test_a_start_lies_in_one_domain(rule, second, objection):
    assert_says(judged([member("p", rule), member("q", rule)], p="a", q=second), objection)


def test_a_pod_in_no_gang_needs_the_labels_too():
    assert "lacks the label block" in judged([pod("p", shape={"topology": (RACK,)})], p="bare")


@pytest.mark.parametrize(
    ("rule", "leader", "second", "objection"),
    [
        (WORKERS, "bare", "a2", ""),
        (WORKERS, "a", "b", "more than one rack, with its members called workers"),
        (RACK, "b", "a2", "more than one rack"),
        (RACK, "bare", "a2", "lies on a node that is in no rack"),
    ],
)
def test_a_rule_binds_its_scope(rule, leader, second, objection):
    members = [member("l", size=3), member("p", rule, size=3), member("q", rule, size=3)]
    assert_says(judged(members, l=leader, p="a", q=second), objection)


@pytest.mark.parametrize("least", [3, 2], ids=["repair", "growth"])
@pytest.mark.parametrize(
    ("earlier", "new", "objection"),
    [
        (("a", "a"), "a2", ""),
        (("a", "a"), "b", "leaves its rack"),
        (("a", "b"), "b", ""),
        (("a", "b"), "c", "leaves its rack"),
        (("bare", "a"), "b", "leaves its rack"),
        (("bare", "gone"), "b", ""),
    ],
)
def test_a_later_member_joins_any_earlier_one(least, earlier, new, objection):
    homes = zip("pqr", (*earlier, ""), strict=True)
    members = [member(name, RACK, size=3, least=least, on=on) for name, on in homes]
    assert_says(judged(members, r=new), objection)


@pytest.mark.parametrize(
    ("nodes", "objection"),
    [
        (("a", "a2", "b", "b"), ""),
        (("a", "a", "a", "a2"), ""),
        (("a", "a", "a", "b"), "has 3 in the rack x, where its slices are of 2"),
        (("a", "c", "b", "b"), "has 1 in the rack x"),
    ],
)
def test_a_start_is_in_whole_slices(nodes, objection):
    members = [member(name, PAIRS, size=4) for name in "pqrs"]
    assert_says(judged(members, **dict(zip("pqrs", nodes, strict=True))), objection)


def test_each_role_has_slices_of_its_own():
    members = [member(name, PAIRS, size=4, role="xy"[name in "rs"]) for name in "pqrs"]
    assert "has 1 in the rack x" in judged(members, p="a", q="b", r="a", s="b")


@pytest.mark.parametrize(("nodes", "objection"), [("ab", ""), ("cc", "has 1 in the rack x")])
def test_a_repair_mends_every_slice(nodes, objection):
    homes = zip("pqrs", ("a", "b", "", ""), strict=True)
    members = [member(name, PAIRS, size=4, on=on) for name, on in homes]
    assert_says(judged(members, r=nodes[0], s=nodes[1]), objection)


def test_slices_are_not_judged_once_a_member_has_succeeded():
    rounds, first = Rounds(), member("p", PAIRS, on="a")
    assert not rounds([LEVELS, *NODES, first, member("q", PAIRS)])
    assert not rounds([replace(first, phase=Phase.SUCCEEDED, version=1)], [placed("q", "b")])


def test_a_running_gang_is_not_blamed_for_new_labels_or_levels():
    rounds, members = Rounds(), [member(name, RACK, PAIRS) for name in "pq"]
    assert not rounds([LEVELS, *NODES, *members], [placed("p", "a"), placed("q", "a2")])
    assert not rounds([replace(at("a2", "2", "y"), version=1), pod("x")], [placed("x", "a")])
    assert not rounds([policy(topology={"levels": ["row"]}), pod("y")], [placed("y", "a")])


@pytest.mark.parametrize(
    ("rule", "rack", "objection"),
    [(RACK, "x", ""), (PAIRS, "x", ""), (RACK, "y", "leaves its rack"), (PAIRS, "y", "has 1 in")],
)
def test_a_handover_keeps_to_the_domain(rule, rack, objection):
    rounds = Rounds()
    seats = [member(name, rule, role="worker", placeholder=True) for name in ("s", "t")]
    assert not rounds([LEVELS, *NODES, *seats], [placed("s", "a"), placed("t", "a2")])
    events = [replace(at("a2", "1", rack), version=1), member("w", rule, role="worker")]
    handover = decision(Kind.WITHDRAWN, "t", "a2", reason="handed-over")
    assert_says(rounds(events, [handover, placed("w", "a2")]), objection)


@pytest.mark.parametrize(
    ("first", "nodes", "objection"),
    [
        ("", ("c/a", "c/a2"), ""),
        ("", ("c/a", "c/b"), "the hold for default/g lies in more than one rack"),
        ("", ("c/rackless",), "has c/rackless, which lacks the label rack"),
        ("a", ("c/a2",), ""),
        ("a", ("c/b",), "the hold for default/g leaves its rack"),
    ],
)
def test_a_hold_lies_in_one_domain(first, nodes, objection):
    hold = replace(held("g", nodes=nodes), unit="gang:/default/g")
    members = [member("p", RACK, on=first), member("q", RACK)]
    assert_says(Rounds()([LEVELS, *NODES, *members], [hold]), objection)
