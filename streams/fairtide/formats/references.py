"""The objects that pods refer to by name: priority classes, volumes, groups and workloads.

They shape a pod's event. Whoever keeps them must read a waiting pod again when they change.
"""

from fairtide.formats.fields import Fields, read_fields
from fairtide.formats.groups import Group, read_group
from fairtide.formats.metadata import Metadata, Named, Object
from fairtide.formats.pod_spec import Priority
from fairtide.formats.volumes import Volumes
from fairtide.formats.workloads.index import Workloads
from fairtide.formats.workloads.kinds import Kinds, known_kinds
from fairtide.model.shape import digest_of

_SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


class PriorityClass(Fields):
    """A `PriorityClass`."""

    metadata: Metadata
    value: Priority = 0
    global_default: bool = False
    preemption_policy: str = ""


class References:
    """The latest of each object that pods may refer to."""

    KINDS = frozenset({"PriorityClass", "PodGroup", *Volumes.KINDS})

    def __init__(self, kinds: Kinds | None = None, *, can_provision: bool = True) -> None:
        self.classes = {
            name: PriorityClass(Metadata(name), value) for name, value in _SYSTEM_PRIORITIES.items()
        }
        self.groups: dict[tuple[str, str], Group] = {}
        self.pod_uids: dict[tuple[str, str], str] = {}  # in files, where a uid may be left out
        self.workloads = Workloads(kinds or known_kinds())
        self.volumes = Volumes(can_provision=can_provision)

    def add(self, kind: str, raw: Object) -> None:
        """Keep an object of one of `KINDS`, in place of any earlier one of its name."""
        metadata = read_fields(raw, Named).metadata
        if kind == "PriorityClass":
            self.classes[metadata.name] = read_fields(raw, PriorityClass)
        elif kind in Volumes.KINDS:
            self.volumes.add(kind, metadata, raw)
        else:
            self.groups[metadata.namespace, metadata.name] = read_group(raw)

    def remove(self, kind: str, namespace: str, name: str) -> None:
        """Forget an object of one of `KINDS`."""
        if kind == "PriorityClass":
            self.classes.pop(name, None)
        elif kind in Volumes.KINDS:
            self.volumes.remove(kind, namespace, name)
        else:
            self.groups.pop((namespace, name), None)

    def class_of(self, name: str) -> PriorityClass | None:
        """The class that an API server would give a pod that names this one, or none."""
        if name:
            return self.classes.get(name)
        defaults = [each for each in self.classes.values() if each.global_default]
        return min(defaults, key=lambda each: each.value, default=None)

    def owner_uid(self, metadata: Metadata) -> str:
        """The uid of the pod's owner. Where either side lacks one, it is known by its name."""
        owner = metadata.owner
        if owner is None:
            return ""
        if not owner.is_pod:
            return owner.uid or digest_of((metadata.namespace, owner.kind.lower(), owner.name))
        uid = self.pod_uids.get((metadata.namespace, owner.name))
        by_name = f"{metadata.namespace}.{owner.name}"
        return by_name if uid == "" else owner.uid or uid or by_name
