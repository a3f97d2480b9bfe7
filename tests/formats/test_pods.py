import msgspec
import pytest

from fairtide.formats.metadata import Origin
from fairtide.formats.pods import read_pod
from fairtide.formats.references import References
from fairtide.formats.workloads.reading import read_workload
from fairtide.model.errors import InputError
from fairtide.model.events import GangSpec, Phase, PodEvent
from fairtide.model.shape import HostPort, NodeAffinity, NodeTerm, PodTerm, Requirement, Spread

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def container(requests=None, limits=None, **more):
    return {"name": "main", "resources": {"requests": requests, "limits": limits}, **more}


def sidecar(requests=None, **more):
    return container(requests, restartPolicy="Always", **more)


def read(*, metadata=None, status=None, known=(), origin=None, **spec):
    references = References()
    for each in known:
        if kind := references.workloads.kinds.find(each["kind"], ""):
            references.workloads.put(read_workload(kind, each))
        else:
            references.add(each["kind"], each)
    raw = {
        "metadata": {"name": "p", "namespace": "ml", **(metadata or {})},
        "spec": {"schedulerName": "fairtide", "containers": [container()], **spec},
        "status": status,
    }
    return read_pod(raw, origin or Origin(), 5_000, references).event


def blockers(event):
    return [(each.reason, each.detail) for each in event.shape.blockers]


@pytest.mark.parametrize(
    ("spec", "total"),
    [
        pytest.param(
            {"containers": [container({"cpu": 1}, {"cpu": 4, "memory": "1Gi"})]},
            {"cpu": "1", "memory": "1Gi"},
            id="a limit stands in for a missing request",
        ),
        pytest.param(
            {"containers": [container({"cpu": "0"}, {"cpu": 4})]},
            {},
            id="a zero request is not missing",
        ),
        pytest.param(
            {"containers": [container({"memory": "400m"})] * 5},
            {"memory": "2"},
            id="only the total is rounded up",
        ),
        pytest.param(
            {
                "containers": [container({"cpu": 1, "memory": "4Gi"})],
                "initContainers": [
                    sidecar({"cpu": 2, "memory": "1Gi"}),
                    container({"cpu": 5}),
                    sidecar({"cpu": 3}),
                ],
            },
            {"cpu": "7", "memory": "5Gi"},
            id="an init container runs beside earlier sidecars only",
        ),
        pytest.param(
            {
                "containers": [container({"cpu": 1, "nvidia.com/gpu": 1})],
                "resources": {"requests": {"cpu": 3}},
                "overhead": {"cpu": 0.25},
            },
            {"cpu": "3250m", "nvidia.com/gpu": "1"},
            id="pod-level requests replace and overhead adds",
        ),
        pytest.param(
            {
                "containers": [container({"cpu": 1})],
                "resources": {"limits": {"cpu": 3, "memory": "2Gi"}},
            },
            {"cpu": "1", "memory": "2Gi"},
            id="a pod-level limit stands in only where no container asks",
        ),
        pytest.param(
            {"containers": [container({"kubernetes.io/batch-cpu": 0})]},
            {"kubernetes.io/batch-cpu": "0"},
            id="a zero batch request is kept",
        ),
    ],
)
def test_requests_add_up_as_in_kubernetes(spec, total):
    assert read(**spec).shape.requests == total


@pytest.mark.parametrize(
    ("asked", "reason", "held"),
    [("1", "Deferred", "2"), ("4", "Deferred", "4"), ("4", "Infeasible", "2")],
)
def test_a_pod_being_resized_holds_the_larger_unless_that_is_infeasible(asked, reason, held):
    status = {
        "conditions": [{"type": "PodResizePending", "reason": reason}],
        "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}],
    }
    event = read(containers=[container({"cpu": asked})], status=status)
    assert event.shape.requests == {"cpu": held}


def test_only_cpu_and_memory_make_a_pod_more_than_best_effort():
    assert read(containers=[container({"nvidia.com/gpu": 1})]).shape.best_effort
    assert not read(initContainers=[container(limits={"memory": "1Mi"})]).shape.best_effort


def test_host_ports_are_those_of_containers_and_sidecars():
    ports = [{"containerPort": 80}, {"hostPort": 53, "protocol": "UDP", "hostIP": "0.0.0.0"}]
    spec = {
        "containers": [container(ports=ports)],
        "initContainers": [container(ports=[{"hostPort": 1}]), sidecar(ports=[{"hostPort": 2}])],
    }
    assert read(**spec).shape.host_ports == (HostPort(2), HostPort(53, "UDP"))
    assert HostPort(80) in read(**spec, hostNetwork=True).shape.host_ports


def test_pods_that_differ_only_in_what_scheduling_ignores_share_one_shape():
    first = read(containers=[container({"cpu": "1000m"})], metadata={"labels": {"index": "0"}})
    second = read(containers=[container(limits={"cpu": 1}, name="other")], nodeName="n1")
    assert first.shape is second.shape


def test_an_event_holds_no_environment_command_or_annotation():
    event = read(
        containers=[container(env=[{"name": "A", "value": "secret"}], command=["secret"])],
        metadata={"annotations": {"note": "secret"}},
    )
    assert b"secret" not in msgspec.json.encode(event)


def test_metadata_and_status_reach_the_event():
    event = read(
        metadata={
            "uid": "u1",
            "resourceVersion": "42",
            "creationTimestamp": "1970-01-01T00:00:01Z",
            "deletionTimestamp": "1970-01-01T00:00:03Z",
            "labels": {"fairtide.io/queue": "a.b"},
            "annotations": {
                "scheduling.koordinator.sh/resource-status": (
                    '{"numaNodeResources": [{"node": 1}, {"node": 1}, {}]}'
                )
            },
            "ownerReferences": [{"uid": "other"}, {"uid": "job", "controller": True}],
        },
        status={"phase": "Unknown", "startTime": "1970-01-01T00:00:02Z"},
        nodeName="n1",
        origin=Origin(cluster="east", epoch=3),
    )
    assert (event.cluster, event.epoch, event.version, event.uid) == ("east", 3, 42, "u1")
    assert (event.created_ms, event.started_ms, event.terminating_ms) == (1000, 2000, 3000)
    assert (event.queue, event.owner, event.numa_zones) == ("a.b", "job", (0, 1))
    assert (event.phase, event.node) == (Phase.RUNNING, "n1")


def test_only_fairtides_pods_become_jobs():
    origin = Origin(cluster="east", jobs=True)
    job = read(origin=origin, nodeName="n1")
    assert (job.cluster, job.node, job.node_cluster) == ("", "n1", "east")
    assert read(origin=origin, schedulerName="default-scheduler").cluster == "east"


def test_label_keys_are_merged_into_selectors_once():
    term = {
        "topologyKey": "zone",
        "labelSelector": {"matchLabels": {"app": "a"}},
        "matchLabelKeys": ["app", "hash", "absent"],
    }
    anti = [{**term, "mismatchLabelKeys": ["tenant"]}]
    spec = {
        "affinity": {"podAntiAffinity": {REQUIRED: anti}},
        "topologySpreadConstraints": [{**term, "maxSkew": 2, "nodeTaintsPolicy": "Honor"}],
    }
    shape = read(metadata={"labels": {"app": "a", "hash": "h", "tenant": "t"}}, **spec).shape
    same = (Requirement("app", "In", ("a",)), Requirement("hash", "In", ("h",)))
    other_tenant = Requirement("tenant", "NotIn", ("t",))
    assert shape.pod_anti_affinity == (PodTerm("zone", (*same, other_tenant)),)
    assert shape.spread == (Spread("zone", 2, same, honor_taints=True),)
    assert read(metadata={"labels": {"hash": "next"}}, **spec).shape != shape


def test_unknown_preferences_are_left_out():
    event = read(
        affinity={kind: {PREFERRED: [{"novel": 1}]} for kind in ("nodeAffinity", "podAffinity")},
        topologySpreadConstraints=[{"whenUnsatisfiable": "ScheduleAnyway", "novel": 1}],
    )
    assert event.shape is read().shape


@pytest.mark.parametrize(
    ("spec", "detail"),
    [
        ({"affinity": {"rackAffinity": {}}}, "spec.affinity.rackAffinity"),
        (
            {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchCel": "x"}]}}}},
            f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms[0].matchCel",
        ),
        (
            {"topologySpreadConstraints": [{"whenUnsatisfiable": "Later"}]},
            "spec.topologySpreadConstraints[0].whenUnsatisfiable: Later",
        ),
        ({"tolerations": [{"expression": "x"}]}, "spec.tolerations[0].expression"),
        ({"nodeSelecter": {"a": "b"}}, "spec.nodeSelecter (did you mean nodeSelector?)"),
        ({"containers": [{"resources": {"request": {}}}]}, "spec.containers[0].resources.request"),
        ({"workloadRef": {"name": "w"}}, "spec.workloadRef may mark a gang"),
    ],
)
def test_a_constraint_that_is_not_understood_makes_the_pod_wait(spec, detail):
    assert blockers(read(**spec)) == [("unsupported-constraint", detail)]


def test_fields_that_do_not_bear_on_placement_block_nothing():
    harmless = (
        "automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks "
        "hostAliases hostIPC hostPID hostname hostnameOverride "
        "imagePullSecrets os readinessGates restartPolicy runtimeClassName securityContext "
        "serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain "
        "terminationGracePeriodSeconds"
    )
    assert blockers(read(**dict.fromkeys(harmless.split(), "x"))) == []


def test_gates_make_the_pod_wait():
    assert blockers(read(schedulingGates=[{"name": "a/b"}])) == [("scheduling-gated", "a/b")]


@pytest.mark.parametrize("scheduler", ["fairtide", "default-scheduler"])
def test_a_pod_past_the_limits_of_an_event_still_takes_its_room(scheduler):
    event = read(
        schedulerName=scheduler,
        containers=[container({"cpu": 2})],
        affinity={"podAntiAffinity": {REQUIRED: [{"topologyKey": f"k{n}"} for n in range(100)]}},
        metadata={"labels": {f"k{n}": "v" for n in range(2_000)}},
    )
    assert msgspec.json.decode(msgspec.json.encode(event), type=PodEvent) == event
    assert event.shape.requests == {"cpu": "2"}
    assert bool(event.shape.blockers) == (scheduler == "fairtide")


def test_a_foreign_pod_keeps_its_room_and_anti_affinity_whatever_else_it_has():
    event = read(
        schedulerName="volcano",
        containers=[container({"cpu": 2})],
        affinity={"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", "novel": 1}]}},
        metadata={"annotations": {"fairtide.io/gang-size": "x"}},
        volumes=[{"persistentVolumeClaim": {"claimName": "unseen"}}],
    )
    assert event.shape.foreign
    assert (event.shape.requests, event.shape.blockers) == ({"cpu": "2"}, ())
    assert event.shape.pod_anti_affinity == (PodTerm("zone", None),)


def test_a_malformed_quantity_is_named_by_its_path():
    with pytest.raises(InputError, match=r"^spec.initContainers\[0\].resources.limits.cpu: '2 c"):
        read(initContainers=[container(limits={"cpu": "2 cores"})])


def gang(**annotations):
    named = {f"fairtide.io/{key.replace('_', '-')}": text for key, text in annotations.items()}
    return read(metadata={"annotations": named})


def test_gang_annotations_are_read():
    event = gang(gang="g", gang_size=4, gang_min="2", gang_uniform_label="zone")
    assert event.gang == GangSpec("g", 4, 2, "zone")


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({"gang": "g", "gang_size": "four"}, "gang-size is 'four'"),
        ({"gang": "g", "gang_size": "0"}, "gang-size is '0'"),
        ({"gang": "g", "gang_size": "2", "gang_min": "3"}, "(3) is above"),
        ({"gang_size": "2"}, "must name the gang"),
        ({"gang": "g", "gang_minimum": "2"}, "gang-minimum is unknown"),
        ({"queue": "a"}, "must be a label"),
    ],
)
def test_a_malformed_annotation_makes_its_pod_wait(annotations, cause):
    ((reason, detail),) = blockers(gang(**annotations))
    assert reason == "invalid-annotation"
    assert cause in detail


def pod_group(**spec):
    return {"kind": "PodGroup", "metadata": {"name": "g", "namespace": "ml"}, "spec": spec}


def test_a_pod_may_name_its_pod_group_in_two_ways():
    assert read(metadata={"labels": {"scheduling.x-k8s.io/pod-group": "g"}}).gang == GangSpec("g")
    assert read(schedulingGroup={"podGroupName": "g"}).gang == GangSpec("g")


def test_pods_of_a_basic_group_are_no_gang():
    group = pod_group(schedulingPolicy={"basic": {}})
    assert read(schedulingGroup={"podGroupName": "g"}, known=[group]).gang is None


def test_a_group_with_a_constraint_of_its_own_makes_its_pods_wait():
    group = pod_group(schedulingConstraints={"topology": [{"key": "rack"}]})
    assert blockers(read(schedulingGroup={"podGroupName": "g"}, known=[group])) == [
        ("unsupported-constraint", "spec.schedulingConstraints of PodGroup g")
    ]


def test_a_priority_class_serves_only_pods_without_a_priority():
    known = [
        {"kind": "PriorityClass", "metadata": {"name": "low"}, "value": 5, "globalDefault": True},
        {
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 90,
            "preemptionPolicy": "Never",
        },
    ]
    high = read(priorityClassName="high", known=known).shape
    assert (high.priority, high.never_preempts) == (90, True)
    assert read(priorityClassName="high", priority=7, known=known).shape.priority == 7
    assert read(known=known).shape.priority_class == "low"


def claim(name="data", phase="Bound", **spec):
    return {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "ml"},
        "spec": {"volumeName": "disk", **spec},
        "status": {"phase": phase},
    }


IN_ZONE_A = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
DISK = {
    "kind": "PersistentVolume",
    "metadata": {"name": "disk"},
    "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [IN_ZONE_A]}}},
}
CLAIMED = {"name": "v", "persistentVolumeClaim": {"claimName": "data"}}
EPHEMERAL = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}}


@pytest.mark.parametrize(("volume", "name"), [(CLAIMED, "data"), (EPHEMERAL, "p-scratch")])
def test_a_bound_volume_adds_its_node_affinity(volume, name):
    event = read(volumes=[volume, {"name": "tmp", "emptyDir": {}}], known=[claim(name), DISK])
    in_zone_a = NodeAffinity((NodeTerm((Requirement("zone", "In", ("a",)),)),))
    assert (event.shape.node_affinity, event.shape.blockers) == ((in_zone_a,), ())


@pytest.mark.parametrize(
    ("volume", "known", "detail"),
    [
        (CLAIMED, [DISK], "claim data hasn't been seen"),
        (CLAIMED, [claim(phase="Pending"), DISK], "claim data isn't bound"),
        (CLAIMED, [claim()], "claim data is bound to volume disk, which hasn't been seen"),
        (EPHEMERAL, [], "claim p-scratch hasn't been seen"),
    ],
)
def test_an_unbound_volume_makes_the_pod_wait(volume, known, detail):
    assert blockers(read(volumes=[volume], known=known)) == [("unbound-volume", detail)]


def test_keywords_typed_in_another_letter_case_mean_the_same():
    def shape(spell):
        ports = [{"hostPort": 80, "protocol": spell("TCP")}]
        helper = container({"cpu": 1}, restartPolicy=spell("Always"), ports=ports)
        return read(preemptionPolicy=spell("Never"), initContainers=[helper]).shape

    typed = shape(str.lower)
    assert typed == shape(str)
    assert (typed.never_preempts, typed.host_ports) == (True, (HostPort(80, "TCP", ""),))


def test_an_unknown_preemption_policy_is_not_taken_as_leave_to_preempt():
    assert not blockers(read(preemptionPolicy="PreemptLowerPriority"))
    assert blockers(read(preemptionPolicy="None")) == [
        ("unsupported-constraint", "spec.preemptionPolicy: None")
    ]


LIMIT, KUEUE_LIMIT = "fairtide.io/time-limit", "kueue.x-k8s.io/max-exec-time-seconds"


def test_the_least_time_limit_of_a_pod_and_its_job_counts():
    def limit(own, of_job=(), uid="u"):
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": uid}
        job = {"kind": "Job", "metadata": {"name": "j", "namespace": "ml", "uid": "u"}}
        job["metadata"].update(of_job)
        metadata = {**own, "ownerReferences": [owner | {"controller": True}]}
        return read(metadata=metadata, known=[job]).shape.time_limit_seconds

    hour, minute = {"annotations": {LIMIT: "1h"}}, {"labels": {KUEUE_LIMIT: "60"}}
    assert [limit({}), limit(hour), limit(minute), limit(hour | minute)] == [0, 3_600, 60, 60]
    assert [limit({}, hour), limit(hour, minute), limit(minute, hour)] == [3_600, 60, 60]
    assert limit({}, hour, uid="an earlier Job of that name") == 0


def test_only_fairtides_pods_carry_a_limit_and_a_deadline():
    limited = {"metadata": {"annotations": {LIMIT: "2m"}}, "activeDeadlineSeconds": 90}
    own, other = read(**limited).shape, read(**limited, schedulerName="other").shape
    assert (own.time_limit_seconds, own.deadline_seconds) == (120, 90)
    assert other == read(schedulerName="other").shape


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ({"annotations": {LIMIT: "soon"}}, "90m, 4h"),
        ({"annotations": {LIMIT: 90}}, "could mean 90m or 90s"),
        ({"annotations": {"fairtide.io/timeLimit": "4h"}}, f"did you mean {LIMIT}?"),
        ({"annotations": {KUEUE_LIMIT: "60"}}, "must be a label"),
        ({"labels": {LIMIT: "4h"}}, "must be an annotation"),
        ({"labels": {KUEUE_LIMIT: "4h"}}, "not a whole number of seconds"),
        ({"labels": {KUEUE_LIMIT: "0"}}, "not a whole number of seconds"),
    ],
)
def test_a_malformed_time_limit_makes_the_pod_wait(metadata, words):
    ((reason, detail),) = blockers(read(metadata=metadata))
    assert reason == "invalid-annotation"
    assert words in detail


def test_on_a_cluster_a_jobs_pod_waits_until_its_jobs_limit_is_known():
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u", "controller": True}
    given = {"metadata": {"ownerReferences": [owner]}, "origin": Origin(bridged=True)}

    def job(suspend=False, **metadata):
        metadata = {"name": "j", "namespace": "ml", "uid": "u"} | metadata
        return [{"kind": "Job", "metadata": metadata, "spec": {"suspend": suspend}}]

    for known in ([], job(uid="earlier")):
        assert blockers(read(**given, known=known)) == [
            ("scheduling-gated", "its Job j is gone, or hasn't been seen yet")
        ]
    assert blockers(read(**given, known=job(suspend=True)))[0][1] == "its Job j is suspended"
    ((_, detail),) = blockers(read(**given, known=job(annotations={LIMIT: "soon"})))
    assert detail.startswith(f"on Job j, {LIMIT}: 'soon' is not a time limit")
    assert not blockers(read(**given, known=job()))
    assert not blockers(read(**given, nodeName="n"))


@pytest.mark.parametrize(
    ("asked", "reason", "held"),
    [("8", "", "60"), ("90", "Deferred", "90"), ("90", "Infeasible", "60")],
)
def test_a_pod_that_is_resized_as_a_whole_holds_the_larger_amount(asked, reason, held):
    status = {
        "resources": {"requests": {"cpu": "50"}},
        "allocatedResources": {"cpu": "60"},
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    assert read(resources={"requests": {"cpu": asked}}, status=status).shape.requests == {
        "cpu": held
    }


SIX = {"cpu": "6"}


@pytest.mark.parametrize("spec", [{}, {"resources": {"requests": {"cpu": "2"}}}])
@pytest.mark.parametrize("status", [{"allocatedResources": SIX}, {"resources": {"requests": SIX}}])
def test_either_figure_of_a_pods_status_counts_and_includes_its_overhead(spec, status):
    event = read(containers=[container({"cpu": 2})], overhead={"cpu": "1"}, status=status, **spec)
    assert event.shape.requests == SIX


def test_what_is_allocated_to_a_container_counts_before_it_runs():
    status = {"containerStatuses": [{"name": "main", "allocatedResources": SIX}]}
    assert read(containers=[container({"cpu": 2})], status=status).shape.requests == SIX
