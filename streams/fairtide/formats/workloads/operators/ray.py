"""KubeRay's RayCluster and RayJob."""

from msgspec.structs import replace

from fairtide.formats.metadata import Metadata, Object
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators.base import Listed, Operator
from fairtide.formats.workloads.paths import (
    count_at,
    flag_at,
    list_at,
    made_at,
    mapping_at,
    text_at,
)
from fairtide.formats.workloads.workload import Role

_HEAD, _SUBMITTER = "headgroup", "submitter"
_SUBMITTER_REQUESTS = {"cpu": "500m", "memory": "200Mi"}
_AUTOSCALER = {"requests": {"cpu": "500m", "memory": "512Mi"}}


def _cluster_roles(cluster: Object, listed: list[Listed]) -> list[Role]:
    autoscales, roles = flag_at(cluster, "enableInTreeAutoscaling"), []
    for role, group in listed:
        if role.name != _HEAD:
            least, hosts = count_at(group, "minReplicas", 0), count_at(group, "numOfHosts", 1)
            wanted = max(least, count_at(group, "replicas", 0))
            count = min(wanted, count_at(group, "maxReplicas", wanted))
            count *= not flag_at(group, "suspend")
            sized = role.sized(count * hosts, least * hosts if autoscales else None)
            sized = replace(sized, may_grow=autoscales)
            roles.append(
                sized.with_container("initContainers", "wait-gcs-ready", cpu="200m", memory="256Mi")
            )
        elif autoscales:
            resources = mapping_at(cluster, "autoscalerOptions.resources") or _AUTOSCALER
            containers = list_at(role.template, "spec.containers")
            sidecar = {"name": "autoscaler", "resources": resources}
            roles.append(role.amended({"spec": {"containers": [*containers, sidecar]}}))
        else:
            roles.append(role)
    return roles


class RayCluster(Operator):
    """With autoscaling it needs only each group's `minReplicas`."""

    def roles(self, raw: Object, listed: list[Listed]) -> list[Role]:
        return _cluster_roles(mapping_at(raw, "spec"), listed)

    def cleans_up(self, pod: Metadata) -> bool:
        return pod.labels.get("ray.io/node-type") == "redis-cleanup"


class RayJob(Operator):
    """A cluster and, once all of that is ready, a pod that submits the job to it."""

    def roles(self, raw: Object, listed: list[Listed]) -> list[Role]:
        cluster = [each for each in listed if each.role.name != _SUBMITTER]
        borrows = mapping_at(raw, "spec.clusterSelector")
        roles = [] if borrows else _cluster_roles(mapping_at(raw, "spec.rayClusterSpec"), cluster)
        if _mode(raw) == "sidecarmode" and roles:
            roles[0] = roles[0].with_container("containers", _SUBMITTER, **_SUBMITTER_REQUESTS)
        for role, _ in listed[len(cluster) :] if _mode(raw) == "k8sjobmode" else ():
            template = role.template or _default_submitter(raw)
            roles.append(replace(role, template=template, at_once=int(not roles)))
        return roles

    def role_of(self, kind: Kind, pod: Metadata) -> str:
        return super().role_of(kind, pod) or _SUBMITTER

    def may_suspend(self, raw: Object) -> bool:
        """Any other fails for good when it is suspended."""
        shuts_down = flag_at(raw, "spec.shutdownAfterJobFinishes")
        return shuts_down and not mapping_at(raw, "spec.clusterSelector")

    def pass_on(self, kind: Kind, raw: Object, queue: str | None) -> None:
        """The default submitter would carry no label, so it is written out."""
        default = _default_submitter(raw)
        is_default = _mode(raw) == "k8sjobmode" and not mapping_at(raw, "spec.submitterPodTemplate")
        if queue and is_default and default["spec"]["containers"][0]["image"]:
            made_at(raw, "spec")["submitterPodTemplate"] = default
        super().pass_on(kind, raw, queue)


def _mode(raw: Object) -> str:
    return text_at(raw, "spec.submissionMode").lower() or "k8sjobmode"


def _default_submitter(raw: Object) -> Object:
    head = list_at(raw, "spec.rayClusterSpec.headGroupSpec.template.spec.containers")
    container = {
        "name": "ray-job-submitter",
        "image": text_at(head[0], "image") if head else "",
        "resources": {
            "requests": dict(_SUBMITTER_REQUESTS),
            "limits": {"cpu": "1", "memory": "1Gi"},
        },
    }
    return {"spec": {"restartPolicy": "Never", "containers": [container]}}
