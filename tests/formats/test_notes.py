"""What the author of a file is told, where its plan isn't what they would expect."""

import pytest

from support.manifests import QUEUE, pod, template, workload

KUEUE = "kueue.x-k8s.io/"


def job(name="w", metadata=None, **spec):
    made = workload("batch/v1", "Job", name, **{"template": template(), **spec})
    made["metadata"] |= metadata or {}
    return made


def pytorch(worker):
    roles = {"Master": {"template": template()}, "Worker": worker}
    return workload("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs=roles)


def namespace(**metadata):
    return {"kind": "Namespace", "metadata": {"name": "default", **metadata}}


UNLABELLED = job(metadata={"labels": {}})
ANNOTATED = job(metadata={"labels": {}, "annotations": {QUEUE: "q"}})
GROUP = {"kind": "PodGroup", "metadata": {"name": "g"}, "spec": {"minMembers": 4}}
STRANGER = workload("example.com/v1", "Sweep")


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([ANNOTATED], "(it has an annotation of that name), so its pods are left"),
        ([ANNOTATED, namespace(labels={QUEUE: "team"})], "(it has an annotation of that name)"),
        ([UNLABELLED, namespace(annotations={QUEUE: "q"})], "(its namespace has an annotation"),
        ([job(metadata={"labels": {QUEUE + "-name": "q"}})], "(it has fairtide.io/queue-name)"),
        ([job(metadata={"labels": {QUEUE: None}})], "that key without a value"),
        ([job(metadata={"labels": {KUEUE + "queue-name": "q"}})], "(it has Kueue's"),
        ([pod("p", labels={QUEUE + "-name": "q"})], "Pod default/p has no label"),
        ([job(metadata={"labels": {QUEUE: "${QUEUE}"}})], "a variable that wasn't filled in"),
        ([namespace(labels={QUEUE: "Team A"})], "'Team A', which Kubernetes would refuse"),
        ([job(template=template(schedulerName="x"))], "names the scheduler 'x', so its pods"),
        ([job(template=template(nodeName="n1"))], "names a node"),
        ([pytorch({"replicas": 3})], "has no pod template for worker"),
        ([pytorch({"template": template(schedulerName="x")})], "scheduler 'x' for worker"),
        ([job(paralellism=4)], "the key paralellism, but what is read there is parallelism"),
        ([pytorch({"replica": 3, "template": template()})], "the key replica,"),
        ([job(template=template(initContainers=[{"resource": {}}]))], "the key resource,"),
        ([job(metadata={"annotations": None, "annotation": {}})], "the key annotation,"),
        ([GROUP], "PodGroup default/g has the key minMembers,"),
        ([job(metadata={"labels": {KUEUE + "queue-name": "q"}}, suspend=True)], "take-over=true"),
        ([namespace(labels={"fairtide.io/take-over": "yes"})], 'nothing unless it is "true"'),
        ([job(metadata={"annotations": {KUEUE + "job-min-parallelism": "2"}})], "gang-min"),
        ([job(), pod("p", owner=job()) | {"status": {"phase": "Failed"}}], "only pods that have"),
        ([pod("p", owner=job())], "taken to be no gang: Job default/w"),
        ([job(name, suspend=True) for name in "abc"], "so it has no pods (2 more alike)"),
    ],
)
def test_a_note_names_the_cause(read_objects, objects, words):
    (note,) = read_objects(*objects).notes
    assert words in note


def test_a_labelled_object_of_an_unknown_kind_is_told_of_kinds(read_objects):
    _, note = read_objects(STRANGER, workload("v1", "Service")).notes
    assert note.startswith("Sweep w has the label")
    assert note.endswith("--kinds can add kinds")


def test_what_is_well_written_gets_no_note(read_objects):
    both = job(metadata={"labels": {QUEUE: "a.b", KUEUE + "queue-name": "q"}})
    assert not read_objects(both, job("x", completionMode="NonIndexed"), pod("p")).notes
