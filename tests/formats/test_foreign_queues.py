"""Kueue's and Volcano's names for a queue and a class, on pods that are Fairtide's already."""

import pytest

from fairtide.model.queue_aliases import queue_for
from support.manifests import QUEUE, pod, pods_in, template, workload

KUEUE, CLASS = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"
VOLCANO, GROUP = "scheduling.volcano.sh/queue-name", "scheduling.k8s.io/group-name"
ALIASES = {"default/a": "local", "a": "elsewhere", "b": "shared"}
POD_GROUP = {
    "apiVersion": "scheduling.volcano.sh/v1beta1",
    "kind": "PodGroup",
    "metadata": {"name": "g"},
    "spec": {"queue": "b"},
}


def job(own_labels, **spec):
    made = workload("batch/v1", "Job", template=template(schedulerName="fairtide", **spec))
    made["metadata"]["labels"] = own_labels
    return made


@pytest.mark.parametrize(
    ("objects", "queue"),
    [
        ([pod("p", labels={KUEUE: "a"})], "local"),
        ([pod("p", labels={"kueue.x-k8s.io/local-queue-name": "b"})], "shared"),
        ([pod("p", annotations={VOLCANO: "b"})], "shared"),
        ([pod("p", labels={"volcano.sh/queue-name": "b"})], "shared"),
        ([pod("p", annotations={GROUP: "g"}), POD_GROUP], "shared"),
        ([pod("p", annotations={GROUP: "g", VOLCANO: "a"}), POD_GROUP], "local"),
        ([job({KUEUE: "a"})], "local"),
        ([job({KUEUE: "a"}, labels={KUEUE: "b"})], "shared"),
        ([pod("p", labels={KUEUE: "a", QUEUE: "own"})], "own"),
        ([pod("p", labels={QUEUE: "a"})], "local"),
        ([pod("p", labels={KUEUE: "unheard-of"})], "unheard-of"),
    ],
)
def test_an_alias_finds_the_queue(read_objects, objects, queue):
    (event,) = pods_in(read_objects(*objects))
    assert queue_for(event, ALIASES) == queue


@pytest.mark.parametrize(
    ("made", "name"),
    [
        (pod("p", labels={CLASS: "high"}), "kueue/high"),
        (job({CLASS: "high"}), "kueue/high"),
        (job({CLASS: "high"}, priorityClassName="own"), "own"),
    ],
)
def test_a_workload_priority_class_is_for_pods_without_a_class(read_objects, made, name):
    (event,) = pods_in(read_objects(made))
    assert event.shape.priority_class == name
