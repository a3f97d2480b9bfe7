import pytest

from support.forged_rounds import Rounds, held, node, placed, pod, policy, running

FLAVORS = {"fast": {"node_labels": {"kind": ["fast"]}}, "rest": {}}
LIMITED = policy(flavors=FLAVORS, queues={"default": {"limit": {"cpu@fast": 2}}})
FAST = {"kind": "fast"}
NODES = [node("n", labels=FAST), node("m")]
PAST = "to 3000m of cpu@fast, past its limit of 2000m (guarantee 1)"


@pytest.mark.parametrize(("on", "lawful"), [("n", False), ("m", True)])
def test_a_limit_on_a_flavor_binds_only_on_its_nodes(on, lawful):
    found = Rounds()([LIMITED, *NODES, running("r", "2"), pod("a")], [placed("a", on)])
    assert not found if lawful else PAST in found


def test_running_pods_count_against_the_flavor_that_their_node_has_now():
    rounds = Rounds()
    assert not rounds([LIMITED, *NODES, running("r", "2", on="m"), pod("a")])
    assert PAST in rounds([node("m", labels=FAST)], [placed("a")])


def test_a_policy_that_only_reorders_the_flavors_is_a_new_one():
    rounds, backwards = Rounds(), dict(reversed(FLAVORS.items()))
    first = policy(flavors=backwards, queues={"default": {"limit": {"cpu@fast": 2}}})
    assert not rounds([first, *NODES, pod("a"), pod("r", "2")], [placed("r")])
    assert PAST in rounds([LIMITED], [placed("a")])


@pytest.mark.parametrize(("on", "lawful"), [("n", False), ("m", True)])
def test_room_that_is_held_under_a_flavor_s_limit_is_kept(on, lawful):
    rounds = Rounds()
    hold = held("big", nodes=(), limits=("default",), request={"cpu": "2", "cpu@fast": "2"})
    assert not rounds([LIMITED, *NODES, pod("big", "2"), pod("a")], [hold])
    found = rounds([], [placed("a", on)])
    assert not found if lawful else "takes cpu@fast under the limit of default" in found
