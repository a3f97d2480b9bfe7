import json

import pytest

from fairtide.formats.metadata import Origin
from fairtide.formats.nodes import node_event, topology_event, usage_event
from fairtide.model.events import Measurement, ReclaimSettings, Zone
from fairtide.model.shape import Taint


def koordinator(**values):
    return {f"node.koordinator.sh/{key.replace('_', '-')}": text for key, text in values.items()}


def read(**metadata):
    return node_event({"metadata": {"name": "n1", **metadata}}, Origin(), 1)


def test_a_node_gives_its_room_taints_and_cordon():
    raw = {
        "metadata": {"name": "n1", "resourceVersion": "7", "labels": {"gpus": 8, "spot": True}},
        "spec": {"unschedulable": True, "taints": [{"key": "gpu", "effect": "NoExecute"}]},
        "status": {"capacity": {"cpu": 8, "pods": 110}, "allocatable": {"cpu": 7.5, "pods": 110}},
    }
    event = node_event(raw, Origin(cluster="east", bridged=True), 1)
    assert (event.allocatable, event.capacity) == ({"cpu": "7.5", "pods": "110"}, {"cpu": "8"})
    assert event.labels == {"gpus": "8", "spot": "true"}
    assert event.taints == (Taint("gpu", "", "NoExecute"),)
    assert (event.cordoned, event.bridged, event.version, event.reclaim) == (True, True, 7, None)


def test_capacity_stands_in_for_allocatable_and_an_unlisted_pod_count_is_zero():
    raw = {"metadata": {"name": "n1"}, "status": {"capacity": {"cpu": "8"}}}
    assert node_event(raw, Origin(), 1).allocatable == {"cpu": "8", "pods": "0"}


def test_koordinators_settings_are_read():
    allocations = [
        {"name": "a", "priority": priority, "resources": {"kubernetes.io/batch-cpu": "500"}}
        for priority in ("koord-batch", "koord-batch", "koord-mid")
    ]
    reservation = {"resources": {"cpu": "1", "memory": "2Gi"}, "reservedCPUs": "0-3,2-4,8"}
    event = read(
        labels=koordinator(cpu_reclaim_ratio="0.7"),
        annotations=koordinator(
            reservation=json.dumps(reservation),
            cpu_normalization_ratio="1.20",
            thirdPartyAllocations=json.dumps({"allocations": allocations}),
        ),
    )
    assert event.reclaim == ReclaimSettings(
        reserved={"cpu": "6", "memory": "2Gi"},
        cpu_ratio="0.7",
        cpu_normalization="1.20",
        third_party={"kubernetes.io/batch-cpu": "1000"},
    )


@pytest.mark.parametrize(
    "annotations",
    [
        koordinator(reservation="{"),
        koordinator(reservation="[" * 100_000),
        koordinator(reservation='{"reservedCPUs": "3-1"}'),
        koordinator(reservation='{"resources": {"cpu": "lots"}}'),
        koordinator(cpu_normalization_ratio="1,2"),
        koordinator(thirdPartyAllocations='{"allocations": 3}'),
    ],
)
def test_a_malformed_annotation_becomes_the_nodes_problem(annotations):
    (key,) = annotations
    assert read(annotations=annotations).reclaim.problem.startswith(f"{key}: ")


def test_usage_is_dated_by_its_measurement():
    used = {"resources": {"cpu": "2"}}
    status = {
        "updateTime": "1970-01-01T00:01:00Z",
        "nodeMetric": {"nodeUsage": {"resources": {"cpu": "9"}}, "systemUsage": used},
        "podsMetric": [{"namespace": "ml", "name": "p", "podUsage": used}],
        "hostApplicationMetric": [{"name": "yarn", "priority": "koord-batch", "usage": used}],
    }
    event = usage_event({"metadata": {"name": "n1"}, "status": status}, Origin())
    assert (event.time_ms, event.total, event.system) == (60_000, {"cpu": "9"}, {"cpu": "2"})
    assert event.pods == (Measurement(namespace="ml", name="p", usage={"cpu": "2"}),)
    assert event.host_applications == (Measurement(name="yarn", usage={"cpu": "2"}, low=True),)


def test_a_node_metric_that_never_reported_gives_no_usage():
    assert usage_event({"metadata": {"name": "n1"}, "status": {}}, Origin()) is None


def test_zones_keep_their_order_and_leave_out_published_figures():
    resources = [
        {"name": "cpu", "capacity": "8", "allocatable": "6"},
        {"name": "kubernetes.io/batch-cpu", "allocatable": "1000"},
    ]
    raw = {
        "metadata": {"name": "n1"},
        "zones": [{"name": "b", "resources": resources}, {"name": "a"}],
    }
    assert topology_event(raw, Origin(), 1).zones == (Zone("b", {"cpu": "6"}), Zone("a"))
