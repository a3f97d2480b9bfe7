"""The objects that pods refer to by name: priority classes, volumes, claims, groups and workloads.

They shape a pod's event. Whoever keeps them must read a waiting pod again when they change.
"""

from collections.abc import Iterator

from msgspec import field

from fairtide.formats.constraints import NodeSelector
from fairtide.formats.fields import Fields, read_fields, unknown_fields
from fairtide.formats.groups import Group, read_group
from fairtide.formats.metadata import Metadata, Named, Object, Owner
from fairtide.formats.pod_spec import Pod, Priority
from fairtide.formats.workloads.index import Workloads
from fairtide.formats.workloads.kinds import Kinds, known_kinds
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, NodeAffinity, NodeTerm, Requirement, digest_of

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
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


class _ClaimSpec(Fields):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class _ClaimStatus(Fields):
    phase: str = "Bound"  # one written by hand is bound by naming its volume


class _Claim(Fields):
    metadata: Metadata
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


class _VolumeAffinity(Fields):
    required: NodeSelector | None = None


class _VolumeSpec(Fields):
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)


class _Volume(Fields):
    metadata: Metadata
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)


def _volume_demands(raw: Object) -> Iterator[NodeAffinity | Blocker]:
    volume = read_fields(raw, _Volume)
    if required := volume.spec.node_affinity.required:
        yield required.affinity()
    written = (raw.get("spec") or {}).get("nodeAffinity")
    for path in unknown_fields(written, _VolumeAffinity, "spec.nodeAffinity"):
        yield Blocker(Wait.UNSUPPORTED, f"{path} of volume {volume.metadata.name}")
    # Older volumes give their zones as labels, which bind only nodes that have such labels.
    zones = tuple(
        Requirement(key, "In", tuple(volume.metadata.labels[key].split("__")))
        for key in _ZONE_LABELS
        if volume.metadata.labels.get(key)
    )
    if zones:
        unzoned = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)
        yield NodeAffinity((NodeTerm(zones), NodeTerm(unzoned)))


def claim_names(pod: Pod) -> Iterator[tuple[str, bool]]:
    """Each volume claim that the pod needs, and whether it is an ephemeral one of its own."""
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None:
            yield volume.persistent_volume_claim.claim_name, False
        elif volume.ephemeral is not None:
            yield f"{pod.metadata.name}-{volume.name}", True


class References:
    """The latest of each object that pods may refer to."""

    KINDS = frozenset({"PriorityClass", "PersistentVolume", "PersistentVolumeClaim", "PodGroup"})

    def __init__(self, kinds: Kinds | None = None) -> None:
        self.classes = {
            name: PriorityClass(Metadata(name), value) for name, value in _SYSTEM_PRIORITIES.items()
        }
        self.groups: dict[tuple[str, str], Group] = {}
        self.pod_uids: dict[tuple[str, str], str] = {}  # in files, where a uid may be left out
        self.workloads = Workloads(kinds or known_kinds())
        self._claims: dict[tuple[str, str], _Claim] = {}
        self._volumes: dict[str, tuple[NodeAffinity | Blocker, ...]] = {}

    def add(self, kind: str, raw: Object) -> None:
        """Keep an object of one of `KINDS`, in place of any earlier one of its name."""
        metadata = read_fields(raw, Named).metadata
        if kind == "PriorityClass":
            self.classes[metadata.name] = read_fields(raw, PriorityClass)
        elif kind == "PersistentVolume":
            self._volumes[metadata.name] = tuple(_volume_demands(raw))
        elif kind == "PersistentVolumeClaim":
            self._claims[metadata.namespace, metadata.name] = read_fields(raw, _Claim)
        else:
            self.groups[metadata.namespace, metadata.name] = read_group(raw)

    def remove(self, kind: str, namespace: str, name: str) -> None:
        """Forget an object of one of `KINDS`."""
        if kind == "PriorityClass":
            self.classes.pop(name, None)
        elif kind == "PersistentVolume":
            self._volumes.pop(name, None)
        elif kind == "PersistentVolumeClaim":
            self._claims.pop((namespace, name), None)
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

    def volume_demands(self, pod: Pod) -> Iterator[NodeAffinity | Blocker]:
        """Where the pod's volumes let it run, and why they make it wait."""
        for name, ephemeral in claim_names(pod):
            claim = self._claims.get((pod.metadata.namespace, name))
            if claim is None:
                yield Blocker(Wait.UNBOUND_VOLUME, f"claim {name} hasn't been seen")
            elif problem := self._claim_problem(claim, pod.metadata.uid if ephemeral else ""):
                yield Blocker(Wait.UNBOUND_VOLUME, f"claim {name} {problem}")
            elif "ReadWriteOncePod" in claim.spec.access_modes and not ephemeral:
                yield Blocker(Wait.UNSUPPORTED, f"access mode ReadWriteOncePod of claim {name}")
            else:
                yield from self._volumes[claim.spec.volume_name]

    def _claim_problem(self, claim: _Claim, owner: str) -> str:
        if claim.metadata.deletion_timestamp:
            return "is being deleted"
        if owner and (claim.metadata.owner or Owner()).uid != owner:
            return "doesn't belong to this pod"
        if not claim.spec.volume_name or claim.status.phase != "Bound":
            return "isn't bound"
        if claim.spec.volume_name not in self._volumes:
            return f"is bound to volume {claim.spec.volume_name}, which hasn't been seen"
        return ""
