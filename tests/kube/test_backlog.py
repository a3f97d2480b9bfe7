"""The pods that a dry run makes up for each kind of workload that Kueue holds back."""

import pytest

from fairtide.formats import queued_pods
from fairtide.formats.metadata import Origin
from fairtide.formats.references import References
from fairtide.formats.workloads.kinds import known_kinds
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.paths import copied
from fairtide.kube import backlog
from fairtide.kube.adoption import Adoption
from fairtide.kube.pods import PodTable
from fairtide.kube.workload_table import Marked, WorkloadTable
from fairtide.model.events import Phase, PodEvent
from support.operators import WORKLOADS
from support.operators.objects import marked


def ignore(*_):
    pass


class Bridge:
    """Its tables, and the latest event that they have sent of each pod."""

    def __init__(self):
        references = References(known_kinds(), can_provision=True, bridged=True)
        self.sent, self.workloads = {}, references.workloads
        self.pods = PodTable(Origin(bridged=True), self, (), references, Adoption(), ignore, ignore)
        self.backlog, self._tables = backlog.Backlog(self.pods, self.workloads), {}
        self.backlog.start()

    def send(self, event):
        if isinstance(event, PodEvent):
            self.sent[event.uid] = event

    def table(self, raw):
        kind = known_kinds().find(raw["kind"], raw["apiVersion"])
        own = WorkloadTable(kind, self.workloads, Marked(), ignore, self.pods.read_again)
        return self._tables.setdefault(kind, self.backlog.of_kind(kind, own))

    def put(self, raw):
        self.table(raw).put(copied(raw), 1)

    @property
    def waiting(self):
        return [each for each in self.sent.values() if not each.ended]


def kueues(kind, *, suspend=True):
    switch = {"suspend": suspend}
    switch = {"runPolicy": switch} if kind in ("pytorchjob", "mpijob") else switch
    labels = {"kueue.x-k8s.io/queue-name": "theirs"}
    return marked(WORKLOADS[kind]("w", 2, **switch)[-1], labels, uid="1")


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("jobset", 3),
        ("pytorchjob", 3),
        ("mpijob", 3),
        ("raycluster", 3),
        ("rayjob", 4),
        ("spark", 3),
    ],
)
def test_a_whole_gang_waits_in_their_queue_until_it_is_resumed(kind, count):
    bridge = Bridge()
    bridge.put(kueues(kind))
    terms = [(p.queue, p.gang.size, p.shape.blockers, p.shape.placeholder) for p in bridge.waiting]
    assert terms == [("theirs", count, (), False)] * count
    assert not bridge.pods.keys()  # or the next list of pods would end them
    bridge.put(kueues(kind, suspend=False))
    assert {(each.deleted, each.phase) for each in bridge.sent.values()} == {(True, Phase.PENDING)}


def test_a_train_job_waits_by_its_job_set():
    bridge, runtime, train_job = Bridge(), WORKLOADS["trainjob"]("w", 2)[0], kueues("trainjob")
    kind = known_kinds().find("TrainJob", "")
    job_set = operator_of(kind).child(train_job, lambda *_: runtime)
    job_set["spec"]["suspend"] = True
    owner = {key: train_job[key] for key in ("apiVersion", "kind")}
    owner |= {"name": "w", "uid": "1", "controller": True}
    bridge.put(train_job)
    bridge.put(marked(job_set, name="w", namespace="default", uid="2", ownerReferences=[owner]))
    assert {(each.queue, each.workload) for each in bridge.waiting} == {("theirs", "TrainJob/w")}


def test_the_pods_of_one_that_is_deleted_fail():
    bridge, raw = Bridge(), kueues("jobset")
    bridge.put(raw)
    bridge.table(raw).drop("default/w", 2)
    assert {each.phase for each in bridge.sent.values()} == {Phase.FAILED}


def test_work_that_is_malformed_or_too_much_is_left_out_and_named(monkeypatch, caplog):
    bridge, raw = Bridge(), kueues("pytorchjob")
    raw["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"] = [
        {"resources": "much"}
    ]
    bridge.put(raw)
    monkeypatch.setattr(backlog, "MAX_QUEUED_PODS", 2)
    monkeypatch.delattr(queued_pods, "pod_of")  # none is made only to be counted
    (other := Bridge()).put(kueues("jobset"))
    assert (bridge.sent, other.sent) == ({}, {})
    assert "pytorchjobs.kubeflow.org default/w" in caplog.text
    assert "it has 3 pods, and only 2 more" in caplog.text
