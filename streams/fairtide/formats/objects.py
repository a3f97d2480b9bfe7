"""Finding the Kubernetes objects in a file: in its documents, and in their lists."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtide.formats.documents import file_name, read_documents
from fairtide.formats.groups import POD_GROUP_APIS
from fairtide.formats.metadata import DEFAULT_NAMESPACE, Object
from fairtide.formats.workloads import volcano_job
from fairtide.formats.workloads.kinds import Kind, Kinds
from fairtide.model.errors import InputError

# The kinds that Fairtide reads, each with its API groups. Other groups reuse these names.
_GROUPS_OF_KIND = {
    "Node": ("",),
    "Pod": ("",),
    "Namespace": ("",),
    "PersistentVolume": ("",),
    "PersistentVolumeClaim": ("",),
    "StorageClass": ("storage.k8s.io",),
    "CSIDriver": ("storage.k8s.io",),
    "CSIStorageCapacity": ("storage.k8s.io",),
    "CSINode": ("storage.k8s.io",),
    "ResourceSlice": ("resource.k8s.io",),
    "DeviceClass": ("resource.k8s.io",),
    "DeviceTaintRule": ("resource.k8s.io",),
    "ResourceClaim": ("resource.k8s.io",),
    "ResourceClaimTemplate": ("resource.k8s.io",),
    "PriorityClass": ("scheduling.k8s.io",),
    "PodGroup": POD_GROUP_APIS,
    "PodDisruptionBudget": ("policy",),
    "TrainingRuntime": ("trainer.kubeflow.org",),
    "ClusterTrainingRuntime": ("trainer.kubeflow.org",),
    "NodeMetric": ("slo.koordinator.sh",),
    "NodeResourceTopology": ("topology.node.k8s.io",),
}
_KIND_BY_LOWER = {kind.lower(): kind for kind in _GROUPS_OF_KIND}
_NAMESPACED = frozenset(
    {
        "Pod",
        "PersistentVolumeClaim",
        "CSIStorageCapacity",
        "ResourceClaim",
        "ResourceClaimTemplate",
        "PodGroup",
        "PodDisruptionBudget",
        "TrainingRuntime",
        volcano_job.KIND,
    }
)


@dataclass(slots=True)
class Found:
    """An object, and where it was found."""

    file: str
    position: str  # such as `items[3]`, for a file without lines
    raw: Any
    kind: str = ""
    used: bool = False  # Fairtide reads objects of its kind
    row: Kind | None = None  # of a workload
    source: "Found | None" = None  # the workload that would create this pod

    def metadata(self, key: str) -> str:
        """One field of its metadata, which may be malformed or missing."""
        metadata = self.raw.get("metadata")
        return _text(metadata.get(key)) if isinstance(metadata, dict) else ""

    @property
    def namespace(self) -> str:
        """The default one for an object that has none, or can have none."""
        is_namespaced = self.row or self.kind in _NAMESPACED
        return (self.metadata("namespace") if is_namespaced else "") or DEFAULT_NAMESPACE

    def title(self) -> str:
        """Such as `Pod ml/train-0`, which no other object shares."""
        name = self.metadata("name")
        if name and (self.row or self.kind in _NAMESPACED):
            name = f"{self.namespace}/{name}"
        return f"{self.kind} {name}".strip()

    def place(self, message: str = "") -> str:
        """The file, and the line of the field that the message starts with."""
        from fairtide.formats.yaml_text import line_of

        line = line_of(self.source.raw) if self.source else line_of(self.raw, message)
        return ": ".join(filter(None, (self.file, f"line {line}" if line else self.position)))

    def error(self, cause: object) -> InputError:
        """An error that names the file, the place and the object."""
        title = f"{self.title()}: " if self.kind else ""
        if self.source:
            title = f"{self.source.title()}: its {title}"
        return InputError(f"{self.place(str(cause))}: {title}{cause}")


def _text(value: object) -> str:
    """Nothing for a list or mapping, which aliases can make huge."""
    return "" if isinstance(value, list | dict) else str(value or "")


def find_objects(path: Path | str, kinds: Kinds) -> list[Found]:
    """Every object in the file, in order."""
    return objects_in(read_documents(path), file_name(path), kinds)


def objects_in(documents: list[Any], file: str, kinds: Kinds) -> list[Found]:
    """Every object in the documents of a file, in order."""
    found: list[Found] = []
    for number, document in enumerate(documents, 1):
        position = f"document {number}" if len(documents) > 1 else ""
        found += _within(Found(file, position, document), {}, kinds)
    return found


def _within(found: Found, inherited: Object, kinds: Kinds) -> Iterator[Found]:
    """The object itself or, for a list, its items. Those of a `PodList` may omit their kind."""
    raw = found.raw
    if isinstance(raw, list):
        yield from _items(found, raw, "", inherited, kinds)
        return
    if not isinstance(raw, dict):
        raise found.error(
            "expected a Kubernetes object, as `kubectl get -o yaml` or `-o json` gives"
        )
    kind = raw.get("kind") or inherited.get("kind")
    if not kind or not isinstance(kind, str):
        raise found.error("this is no Kubernetes object: it has no `kind`")
    kind = kind.strip()
    api_version = _text(raw.get("apiVersion") or inherited.get("apiVersion"))
    if kind.lower().endswith("list") and "items" in raw:
        if not isinstance(raw["items"] or [], list):
            raise found.error("items: expected a list")
        typed = {"kind": kind[:-4], "apiVersion": api_version} if kind[:-4] else {}
        yield from _items(found, raw["items"] or [], "items", typed, kinds)
        return
    found.kind = _KIND_BY_LOWER.get(kind.lower(), kind)
    if groups := _GROUPS_OF_KIND.get(found.kind):
        group = api_version.rpartition("/")[0]
        found.used = not group or group in groups
        if not found.used:
            found.kind += f".{group}"
    elif row := kinds.find(kind, api_version):
        found.kind, found.row, found.used = row.kind, row, True
    elif kinds.find(kind, ""):
        found.kind += f".{api_version.rpartition('/')[0]}"
    yield found


def _items(
    parent: Found, items: list[Any], key: str, inherited: Object, kinds: Kinds
) -> Iterator[Found]:
    prefix = f"{parent.position} {key}".strip()
    for index, item in enumerate(items):
        if item is not None:
            yield from _within(Found(parent.file, f"{prefix}[{index}]", item), inherited, kinds)
