"""Volumes and their claims: where they let a pod run, and why they make it wait."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import product

from msgspec import field

from fairtide.formats.constraints import NodeSelector
from fairtide.formats.fields import Fields, read_fields, unknown_fields
from fairtide.formats.metadata import Metadata, Object, Owner
from fairtide.formats.pod_spec import Pod
from fairtide.formats.storage_classes import StorageClass, StorageClasses
from fairtide.model.quantity import parse_quantity
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, NodeAffinity, NodeTerm, Requirement

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_ZONE_LABELS = {  # each with the label that stands in for it on a node that lacks it
    "topology.kubernetes.io/zone": "",
    "topology.kubernetes.io/region": "",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}

_Demand = NodeAffinity | Blocker


class _Resources(Fields):
    requests: dict[str, str] = {}


class _ClaimSpec(Fields):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    resources: _Resources = field(default_factory=_Resources)


class _ClaimStatus(Fields):
    phase: str = "Bound"  # one written by hand is bound by naming its volume


class Claim(Fields):
    """A `PersistentVolumeClaim`."""

    metadata: Metadata
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)

    @property
    def size_bytes(self) -> Fraction:
        """0 if it asks for none."""
        return parse_quantity(self.spec.resources.requests.get("storage", "0"))

    @property
    def is_open(self) -> bool:
        """Whether it has neither a volume nor a node."""
        return not (self.selected_node or self.spec.volume_name)

    @property
    def selected_node(self) -> str:
        """The one that its volume is being provisioned for."""
        return self.metadata.annotations.get(SELECTED_NODE, "")


class _VolumeAffinity(Fields):
    required: NodeSelector | None = None


class _VolumeSpec(Fields):
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)


class _Volume(Fields):
    metadata: Metadata
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)


def _volume_demands(raw: Object) -> Iterator[_Demand]:
    volume = read_fields(raw, _Volume)
    if required := volume.spec.node_affinity.required:
        yield required.affinity()
    written = (raw.get("spec") or {}).get("nodeAffinity")
    for path in unknown_fields(written, _VolumeAffinity, "spec.nodeAffinity"):
        yield Blocker(Wait.UNSUPPORTED, f"{path} of volume {volume.metadata.name}")
    # Older volumes give their zones as labels, which bind only nodes that have such labels.
    labels = volume.metadata.labels
    if ways := [list(_ways_to_be_in(key, labels[key])) for key in _ZONE_LABELS if labels.get(key)]:
        zoned = (NodeTerm(sum(tests, ())) for tests in product(*ways))
        unzoned = NodeTerm(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS))
        yield NodeAffinity((*zoned, unzoned))


def _ways_to_be_in(key: str, zones: str) -> Iterator[tuple[Requirement, ...]]:
    values = tuple(zones.split("__"))
    yield (Requirement(key, "In", values),)
    if newer := _ZONE_LABELS[key]:
        yield Requirement(key, "DoesNotExist"), Requirement(newer, "In", values)


def claim_names(pod: Pod) -> Iterator[tuple[str, bool]]:
    """Each volume claim that the pod needs, and whether it is an ephemeral one of its own."""
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None:
            yield volume.persistent_volume_claim.claim_name, False
        elif volume.ephemeral is not None:
            yield f"{pod.metadata.name}-{volume.name}", True


class Volumes:
    """The latest of each volume and claim. `can_provision` if a bridge would ask for volumes."""

    KINDS = frozenset({"PersistentVolume", "PersistentVolumeClaim", *StorageClasses.KINDS})

    def __init__(self, *, can_provision: bool) -> None:
        self.claims: dict[tuple[str, str], Claim] = {}
        self.avoided: dict[tuple[str, str], NodeAffinity] = {}  # by claim: where it hasn't failed
        self._can_provision = can_provision
        self._classes = StorageClasses()
        self._demands: dict[str, tuple[_Demand, ...]] = {}  # by volume

    def add(self, kind: str, metadata: Metadata, raw: Object) -> None:
        """Keep an object of one of `KINDS`, in place of any earlier one of its name."""
        if kind == "PersistentVolume":
            self._demands[metadata.name] = tuple(_volume_demands(raw))
        elif kind == "PersistentVolumeClaim":
            claim = read_fields(raw, Claim)
            parse_quantity(claim.spec.resources.requests.get("storage", "0"))
            self.claims[metadata.namespace, metadata.name] = claim
        else:
            self._classes.add(kind, metadata, raw)

    def remove(self, kind: str, namespace: str, name: str) -> None:
        """Forget an object of one of `KINDS`."""
        if kind == "PersistentVolume":
            self._demands.pop(name, None)
        elif kind == "PersistentVolumeClaim":
            self.claims.pop((namespace, name), None)
        else:
            self._classes.remove(kind, namespace, name)

    def is_bound(self, claim: Claim) -> bool:
        """To a volume that has been seen."""
        return claim.status.phase == "Bound" and claim.spec.volume_name in self._demands

    def are_provisioned_late(self, pod: Pod) -> bool:
        """Whether any of its claims is, or was, provisioned only once a pod is placed."""
        claims = (self.claims.get((pod.metadata.namespace, name)) for name, _ in claim_names(pod))
        classes = (self._class_of(claim) for claim in claims if claim and self._can_provision)
        return any(each and each.waits_for_a_pod and each.provisions for each in classes)

    def demands(self, pod: Pod) -> Iterator[_Demand]:
        """Where the pod's volumes let it run, and why they make it wait."""
        for name, ephemeral in claim_names(pod):
            claim = self.claims.get((pod.metadata.namespace, name))
            if claim is None:
                yield _wait(name, "hasn't been seen")
            elif claim.metadata.deletion_timestamp:
                yield _wait(name, "is being deleted")
            elif ephemeral and pod.metadata.uid not in ("", (claim.metadata.owner or Owner()).uid):
                yield _wait(name, "doesn't belong to this pod")
            elif "ReadWriteOncePod" in claim.spec.access_modes and not ephemeral:
                yield Blocker(Wait.UNSUPPORTED, f"access mode ReadWriteOncePod of claim {name}")
            elif self.is_bound(claim):
                yield from self._demands[claim.spec.volume_name]
            elif not claim.spec.volume_name:
                yield from self._to_provision(claim)
            elif claim.status.phase == "Bound":
                volume = claim.spec.volume_name
                yield _wait(name, f"is bound to volume {volume}, which hasn't been seen")
            else:
                yield _wait(name, "isn't bound")

    def _class_of(self, claim: Claim) -> StorageClass | None:
        return self._classes.get(_class_name(claim))

    def _to_provision(self, claim: Claim) -> Iterator[_Demand]:
        name, storage_class = claim.metadata.name, self._class_of(claim)
        if storage_class is None and (class_name := _class_name(claim)):
            yield _wait(name, f"isn't bound, and its storage class {class_name} hasn't been seen")
        elif not (storage_class and storage_class.waits_for_a_pod and self._can_provision):
            yield _wait(name, "isn't bound")
        elif not storage_class.provisions:
            yield _wait(name, "has no provisioner, and Fairtide chooses no existing volume")
        elif claim.selected_node:
            # A volume for many nodes is being made, and pods elsewhere need only wait for it.
            if not any(mode.endswith("Many") for mode in claim.spec.access_modes):
                there = Requirement("metadata.name", "In", (claim.selected_node,))
                yield NodeAffinity((NodeTerm(fields=(there,)),))
        else:
            for place in self._classes.places(storage_class, claim.size_bytes):
                yield place if place.terms else _wait(name, "is too large for any free storage")
            if elsewhere := self.avoided.get((claim.metadata.namespace, name)):
                yield elsewhere


def _class_name(claim: Claim) -> str | None:
    return claim.metadata.annotations.get(_OLD_CLASS, claim.spec.storage_class_name)


def _wait(claim_name: str, problem: str) -> Blocker:
    return Blocker(Wait.UNBOUND_VOLUME, f"claim {claim_name} {problem}")
