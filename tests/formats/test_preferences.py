import pytest

from fairtide.formats.metadata import Origin
from fairtide.formats.pods import read_pod
from fairtide.formats.references import References
from fairtide.model.shape import (
    NodeTerm,
    PodTerm,
    PreferredNodes,
    PreferredPods,
    Requirement,
    Spread,
)
from support.manifests import pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
ZONE_A = {"key": "zone", "operator": "In", "values": ["a"]}
NODES = {"weight": 7, "preference": {"matchExpressions": [ZONE_A]}}
TERM = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["hash"]}
PODS = {"weight": 9, "podAffinityTerm": TERM}
SPREAD = TERM | {"whenUnsatisfiable": "ScheduleAnyway", "nodeTaintsPolicy": "Honor"}
SAME_HASH = (Requirement("hash", "In", ("h",)),)


def shape(nodes=(NODES,), pods=(PODS,), spread=(SPREAD,), **origin):
    affinity = {
        "nodeAffinity": {PREFERRED: nodes},
        "podAffinity": {PREFERRED: pods, REQUIRED: [TERM]},
        "podAntiAffinity": {PREFERRED: pods},
    }
    raw = pod("p", labels={"hash": "h"}, affinity=affinity, topologySpreadConstraints=spread)
    return read_pod(raw, Origin(**origin), 1, References()).event.shape


def test_each_kind_is_read_with_the_pods_own_labels():
    read, term = shape(), PodTerm("zone", SAME_HASH)
    zone = NodeTerm((Requirement("zone", "In", ("a",)),))
    assert read.preferred_nodes == (PreferredNodes(7, zone),)
    assert read.preferred_pods == (PreferredPods(9, term), PreferredPods(-9, term))
    assert read.preferred_spread == (Spread("zone", selector=SAME_HASH, honor_taints=True),)
    assert (read.spread, read.blockers) == ((), ())


def test_another_schedulers_pod_keeps_only_its_terms_toward_other_pods():
    read = shape(scheduler_name="another")
    assert [each.weight for each in read.preferred_pods] == [9, -9, 1]
    assert (read.preferred_nodes, read.preferred_spread, read.pod_affinity) == ((), (), ())


@pytest.mark.parametrize("scheduler_name", ["fairtide", "another"])
def test_the_first_release_is_sent_none(scheduler_name):
    read = shape(for_first_release=True, scheduler_name=scheduler_name)
    assert (read.preferred_nodes, read.preferred_pods, read.preferred_spread) == ((), (), ())


def _values(count, length):
    test = ZONE_A | {"values": [f"{number:0{length}}" for number in range(count)]}
    return NODES | {"preference": {"matchExpressions": [test]}}


@pytest.mark.parametrize(
    "more",
    [
        {"nodes": [NODES | {"weight": 0}, NODES | {"weight": 101}, NODES]},
        {"nodes": [NODES | {"weight": "heavy"}, {"weight": 1}, "zone", None, NODES]},
        {"nodes": [NODES | {"preference": {"matchRacks": []}}, NODES]},
        {"nodes": [_values(1, 400), _values(4_000, 200), NODES]},
        {"pods": [PODS | {"podAffinityTerm": TERM | {"labelSelector": {"app": "a"}}}, PODS]},
        {"pods": [PODS | {"weight": -1}, TERM, PODS]},
        {"spread": [SPREAD | {"maxSkew": 0}, SPREAD | {"nodeTaintsPolicy": "Weigh"}, SPREAD]},
        {"spread": [SPREAD | {"topologyKey": ""}, SPREAD | {"novel": 1}, SPREAD]},
    ],
)
def test_a_bad_preference_is_left_out_and_the_others_stay(more):
    assert shape(**more) is shape()


def test_a_list_that_is_none_or_too_long_makes_no_pod_wait():
    assert shape(nodes="zone", pods={"weight": 1}) is shape(nodes=[], pods=[])
    many = shape(nodes=[NODES] * 100)
    assert (len(many.preferred_nodes), many.blockers) == (64, ())
