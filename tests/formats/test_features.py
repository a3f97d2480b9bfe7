"""Pods that need a declared feature or confinement, or ask for a GPU in another scheduler's way."""

import json
import re
from pathlib import Path

import pytest
import yaml

from fairtide.formats.metadata import Origin
from fairtide.formats.nodes import node_event
from fairtide.formats.pods import read_pod
from fairtide.formats.references import References
from fairtide.model.matching import wants_node
from fairtide.model.quantity import BATCH_RESOURCES
from support.command import in_process
from support.kube import foreign_pod, node, pod

RESTART = {"name": "c", "restartPolicyRules": [{"action": "RestartAllContainers"}]}
MOUNT = {"name": "c", "volumeMounts": [{"name": "v", "bindMountOptions": ["noexec"]}]}
NEEDS = [
    ("RestartAllContainersOnContainerExits", {"containers": [RESTART]}),
    ("RestartAllContainersOnContainerExits", {"initContainers": [RESTART]}),
    ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
    ("VolumeBindMountOptions", {"containers": [MOUNT]}),
    ("VolumeBindMountOptions", {"initContainers": [MOUNT]}),
    ("VolumeBindMountOptions", {"ephemeralContainers": [MOUNT]}),
]


def shape(raw):
    return read_pod(raw, Origin(), 1, References()).event.shape


def declaring(name, *features, cpu=4):
    made = node(name, cpu)
    made["status"]["declaredFeatures"] = list(features)
    return made


def passes(raw, *features):
    return wants_node(shape(raw), node_event(declaring("n", *features), Origin(), 1))


@pytest.mark.parametrize(("feature", "spec"), NEEDS)
def test_a_pod_passes_only_nodes_that_declare_what_it_needs(feature, spec):
    others = {name for name, _ in NEEDS} - {feature}
    assert passes(pod("p", **spec), feature, "SomethingNew")
    assert not passes(pod("p", **spec), *others)
    assert not passes(pod("p", **spec))


@pytest.mark.parametrize(
    "spec",
    [
        {"hostNetwork": True},
        {"hostNetwork": True, "hostUsers": True, "hostPID": True, "hostAliases": []},
        {"hostUsers": False},
        {"containers": [{"restartPolicyRules": [{"action": "Restart"}]}]},
        {"containers": [{"volumeMounts": [{"name": "v", "bindMountOptions": []}]}]},
    ],
)
def test_other_pods_need_no_feature(spec):
    assert passes(pod("p", **spec))
    assert not shape(pod("p", **spec)).blockers


@pytest.mark.parametrize(
    ("place", "key"),
    [
        ("annotations", "gpu-fraction"),
        ("annotations", "gpu-memory"),
        ("annotations", "gpu-fraction-num-devices"),
        ("annotations", "nvidia.com/mig-1g.5gb"),
        ("annotations", "nvidia.com/container.main.gpu-memory.request"),
        ("annotations", "kubeshare/gpu_request"),
        ("labels", "sharedgpu/gpu_request"),
    ],
)
def test_a_marker_alone_gets_no_gpu_so_the_pod_waits(place, key):
    (blocker,) = shape(pod("p", **{place: {key: "0.5"}})).blockers
    assert blocker.reason == "unsupported-constraint"
    assert key in blocker.detail
    assert "resources.limits, ask for nvidia.com/gpu" in blocker.detail
    assert not shape(pod("p", **{place: {key: "0"}})).blockers
    assert not shape(foreign_pod("p", **{place: {key: "0.5"}})).blockers


@pytest.mark.parametrize(
    ("limits", "waits"),
    [
        ({"nvidia.com/gpu": "1"}, False),
        ({"nvidia.com/mig-1g.5gb": "1"}, False),
        ({"amd.com/gpu": "1"}, False),
        ({"nvidia.com/gpu": "0"}, True),
        ({"example.com/dongle": "1"}, True),
    ],
)
def test_a_marker_beside_a_request_for_a_gpu_is_harmless(limits, waits):
    marked = pod("p", annotations={"gpu-memory": "2000"}, resources={"limits": limits})
    assert bool(shape(marked).blockers) == waits


def test_a_plan_follows_both_rules(tmp_path):
    objects = [
        declaring("tight", cpu=2),
        declaring("newer", "RestartAllContainersOnContainerExits", cpu=64),
        pod("restarter", initContainers=[RESTART]),
        pod("half", annotations={"gpu-fraction": "0.5"}),
    ]
    (tmp_path / "all.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    lines = in_process("plan", tmp_path / "all.yaml").stdout.splitlines()
    assert [line for line in lines if "restarter" in line and "newer" in line]
    assert [line for line in lines if "half" in line and "unsupported-constraint" in line]


def test_the_guides_revocable_pods_are_confined_and_take_no_ordinary_capacity():
    guide = (Path(__file__).parents[2] / "docs" / "pods.md").read_text()
    section = guide.partition("## Revocable pods")[2].partition("\n## ")[0]
    labelled, limited = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", section, re.DOTALL))
    assert labelled["metadata"]["labels"]["koordinator.sh/qosClass"] == "BE"
    assert limited["spec"]["containers"][0]["resources"]["limits"]["memory"]
    for each in (labelled, limited):
        assert shape(pod("p", **each["spec"])).requests.keys() == set(BATCH_RESOURCES)
