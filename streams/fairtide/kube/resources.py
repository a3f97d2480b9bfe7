"""The kinds of object that the bridge reads, and where a server keeps them."""

from dataclasses import dataclass
from http import HTTPStatus

from fairtide.formats.groups import POD_GROUP_APIS
from fairtide.formats.policy_objects.names import GROUP, PLURALS
from fairtide.formats.workloads.kinds import Kind
from fairtide.kube.api import Api, ApiError


@dataclass(frozen=True)
class Resource:
    """A kind of object."""

    plural: str
    group: str = ""
    version: str = ""  # of one that every cluster has

    @property
    def optional(self) -> bool:
        """Whether a cluster may lack it, or gain it later."""
        return bool(self.group) and not self.version

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    async def locate(self, api: Api) -> str | None:
        """The path that lists all its objects, in the server's preferred version, if it has any."""
        if not self.group:
            return f"/api/v1/{self.plural}"
        if self.version:
            return f"/apis/{self.group}/{self.version}/{self.plural}"
        try:
            for version in (await api.get(f"/apis/{self.group}"))["versions"]:
                base = f"/apis/{version['groupVersion']}"
                if any(each["name"] == self.plural for each in (await api.get(base))["resources"]):
                    return f"{base}/{self.plural}"
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        return None


NODES = Resource("nodes")
PODS = Resource("pods")
NAMESPACES = Resource("namespaces")
VOLUMES = Resource("persistentvolumes")
CLAIMS = Resource("persistentvolumeclaims")
STORAGE = {
    "StorageClass": Resource("storageclasses", "storage.k8s.io"),
    "CSIDriver": Resource("csidrivers", "storage.k8s.io"),
    "CSIStorageCapacity": Resource("csistoragecapacities", "storage.k8s.io"),
}
CSI_NODES = Resource("csinodes", "storage.k8s.io")
RESOURCE_CLAIMS = Resource("resourceclaims", "resource.k8s.io")
CLAIM_TEMPLATES = Resource("resourceclaimtemplates", "resource.k8s.io")
TAINT_RULES = Resource("devicetaintrules", "resource.k8s.io")
CATALOG = {
    "ResourceSlice": Resource("resourceslices", "resource.k8s.io"),
    "DeviceClass": Resource("deviceclasses", "resource.k8s.io"),
    "DeviceTaintRule": TAINT_RULES,
}
# Each is all that must be read to know one thing.
DEVICES = (RESOURCE_CLAIMS, *CATALOG.values())
ATTACH_LIMITS = (CSI_NODES,)
CAPACITIES = (STORAGE["CSIDriver"], STORAGE["CSIStorageCapacity"])
JOBS = Resource("jobs", "batch", "v1")
BUDGETS = Resource("poddisruptionbudgets", "policy", "v1")
PRIORITY_CLASSES = Resource("priorityclasses", "scheduling.k8s.io", "v1")
POD_GROUPS = tuple(Resource("podgroups", group) for group in POD_GROUP_APIS)
VOLCANO_GROUPS = Resource("podgroups", "scheduling.volcano.sh")
TOPOLOGIES = Resource("noderesourcetopologies", "topology.node.k8s.io")
KOORDINATOR_METRICS = Resource("nodemetrics", "slo.koordinator.sh")
NODE_METRICS = Resource("nodes", "metrics.k8s.io")
POD_METRICS = Resource("pods", "metrics.k8s.io")
POLICY_OBJECTS = {kind: Resource(plural, GROUP) for kind, plural in PLURALS.items()}

# Other schedulers' groups, and other workloads, may be installed and never be Fairtide's business.
WATCHED = (
    *(NODES, PODS, NAMESPACES, VOLUMES, CLAIMS, JOBS, BUDGETS, PRIORITY_CLASSES),
    *(*POD_GROUPS[:2], TOPOLOGIES, KOORDINATOR_METRICS),
)


def resource_of(kind: Kind) -> Resource:
    """Of workloads, only Jobs are among those that a bridge must be able to read."""
    resource = Resource(kind.plural, kind.group)
    return JOBS if str(resource) == str(JOBS) else resource
