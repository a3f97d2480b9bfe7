"""`PersistentVolume`s: where each can be used, and which free ones a claim could get."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import islice, product
from typing import Any, NamedTuple

from msgspec import field

from fairtide.formats.asks import Asks
from fairtide.formats.constraints import NodeSelector
from fairtide.formats.devices.slices import EVERY_NODE
from fairtide.formats.fields import Fields, read_fields, unknown_fields
from fairtide.formats.indexes import unindex
from fairtide.formats.metadata import Metadata, Object
from fairtide.model.devices import Device
from fairtide.model.events import NodeEvent
from fairtide.model.matching import HOSTNAME, matches_all, selects
from fairtide.model.quantity import parse_quantity
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, NodeAffinity, NodeTerm, Requirement

OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
VOLUME_PREFIX = "volume:"  # before a volume's name, as one of a node's devices
NEW_VOLUME = f"{VOLUME_PREFIX}(new)"  # one that is to be provisioned on the pod's node
# Each volume type that was built into Kubernetes: its provisioner, and the driver that has it now.
MIGRATED = {
    "awsElasticBlockStore": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    "azureDisk": ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    "gcePersistentDisk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    "portworxVolume": ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
    "vsphereVolume": ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
}
_ZONE_LABELS = {  # each with the label that stands in for it on a node that lacks it
    "topology.kubernetes.io/zone": "",
    "topology.kubernetes.io/region": "",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_MOST_LISTINGS = 64
_MOST_LISTED = 512  # on one node, shared among the asks


class _VolumeAffinity(Fields):
    required: NodeSelector | None = None


class _ClaimRef(Fields):
    namespace: str = "default"
    name: str = ""
    uid: str = ""


class _Csi(Fields):
    driver: str = ""
    volume_handle: str = ""


class _Spec(Fields):
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)
    capacity: dict[str, str] = {}
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    claim_ref: _ClaimRef | None = None
    csi: _Csi | None = None


class _Status(Fields):
    phase: str = "Available"  # as one that is written by hand will be


class _Fields(Fields):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class VolumeAsk(NamedTuple):
    """All that decides which existing volumes a claim could get."""

    storage_class: str
    size_bytes: int
    access_modes: tuple[str, ...]
    volume_mode: str
    attributes_class: str
    selector: tuple[Requirement, ...]


class Volume:
    """A `PersistentVolume`."""

    def __init__(self, metadata: Metadata, raw: Object) -> None:
        fields, written = read_fields(raw, _Fields), raw.get("spec") or {}
        self.metadata, self._spec, self.claim_ref = metadata, fields.spec, fields.spec.claim_ref
        self.size_bytes: Fraction = parse_quantity(fields.spec.capacity.get("storage", "0"))
        self.demands = tuple(_demands(metadata, fields.spec, written))
        migrated = (driver for kind, (_, driver) in MIGRATED.items() if written.get(kind))
        self.driver = fields.spec.csi.driver if fields.spec.csi else next(migrated, "")
        csi = fields.spec.csi
        self.handle = f"{csi.driver}/{csi.volume_handle}" if csi and csi.volume_handle else ""
        self.affinities = tuple(each for each in self.demands if isinstance(each, NodeAffinity))
        self.is_free = (
            fields.status.phase == "Available"
            and not (self.claim_ref or metadata.deletion_timestamp)
            and len(self.affinities) == len(self.demands)
        )
        self.host = _only_host(self.affinities)

    def could_hold(self, ask: VolumeAsk) -> bool:
        """All that is asked of a volume that is kept for the claim."""
        spec = self._spec
        return (
            self.metadata.annotations.get(OLD_CLASS, spec.storage_class_name) == ask.storage_class
            and self.size_bytes >= ask.size_bytes
            and (spec.volume_mode, spec.volume_attributes_class_name)
            == (ask.volume_mode, ask.attributes_class)
            and not self.metadata.deletion_timestamp
        )

    def suits(self, ask: VolumeAsk) -> bool:
        """All that is asked of a free one."""
        return (
            self.could_hold(ask)
            and set(ask.access_modes).issubset(self._spec.access_modes)
            and selects(ask.selector, self.metadata.labels)
        )


def _demands(metadata: Metadata, spec: _Spec, written: Any) -> Iterator[NodeAffinity | Blocker]:
    if required := spec.node_affinity.required:
        yield required.affinity()
    for path in unknown_fields(written.get("nodeAffinity"), _VolumeAffinity, "spec.nodeAffinity"):
        yield Blocker(Wait.UNSUPPORTED, f"{path} of volume {metadata.name}")
    # Older volumes give their zones as labels, which bind only nodes that have such labels.
    labels = metadata.labels
    if ways := [list(_ways_to_be_in(key, labels[key])) for key in _ZONE_LABELS if labels.get(key)]:
        zoned = (NodeTerm(sum(tests, ())) for tests in product(*ways))
        unzoned = NodeTerm(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS))
        yield NodeAffinity((*zoned, unzoned))


def _ways_to_be_in(key: str, zones: str) -> Iterator[tuple[Requirement, ...]]:
    values = tuple(zones.split("__"))
    yield (Requirement(key, "In", values),)
    if newer := _ZONE_LABELS[key]:
        yield Requirement(key, "DoesNotExist"), Requirement(newer, "In", values)


def _only_host(affinities: tuple[NodeAffinity, ...]) -> str:
    """The name or host name of the one node that can use a local volume; else `EVERY_NODE`."""
    for affinity in (each for each in affinities if len(each.terms) == 1):
        for test in (*affinity.terms[0].labels, *affinity.terms[0].fields):
            names_it = test.key in (HOSTNAME, "metadata.name") and test.operator == "In"
            if names_it and len(test.values) == 1:
                return test.values[0]
    return EVERY_NODE


class PersistentVolumes:
    """The latest of each. Nodes list the free ones that some waiting claim could get."""

    def __init__(self) -> None:
        self.by_name: dict[str, Volume] = {}
        self.asks: Asks[VolumeAsk] = Asks()
        self.revision = 0  # rises when the free ones change
        self._free_on: dict[str, dict[str, Volume]] = {}  # by host
        self._kept_for: dict[tuple[str, str], dict[str, Volume]] = {}  # by claim
        self._with_handle: dict[str, dict[str, Volume]] = {}
        self._stale_claims: set[tuple[str, str]] = set()
        self._stale_hosts: set[str] = set()
        self._any_suits: dict[VolumeAsk, bool] = {}
        # Caches, since a zone's nodes all reach the same: free volumes by affinity, and as listed.
        self._roaming: dict[tuple[NodeAffinity, ...], list[Volume]] | None = None
        self._listings: dict[object, list[Device]] = {}

    def add(self, metadata: Metadata, raw: Object) -> None:
        """In place of any earlier one of its name."""
        volume = Volume(metadata, raw)
        self.remove(metadata.name)
        self.by_name[metadata.name] = volume
        if volume.handle:
            alike = self._with_handle.setdefault(volume.handle, {})
            if len(alike) == 1 and (ref := next(iter(alike.values())).claim_ref):
                self._stale_claims.add((ref.namespace, ref.name))
            alike[metadata.name] = volume
        if volume.is_free:
            self._free_on.setdefault(volume.host, {})[metadata.name] = volume
            self._note_free(volume)
        elif ref := volume.claim_ref:
            self._kept_for.setdefault((ref.namespace, ref.name), {})[metadata.name] = volume

    def remove(self, name: str) -> None:
        """If it is known."""
        if (volume := self.by_name.pop(name, None)) is None:
            return
        if volume.handle:
            unindex(self._with_handle, volume.handle, name)
        if volume.is_free:
            unindex(self._free_on, volume.host, name)
            self._note_free(volume)
        elif ref := volume.claim_ref:
            unindex(self._kept_for, (ref.namespace, ref.name), name)

    def has_twin(self, volume: Volume) -> bool:
        """Whether another stands for the same disk, which a node attaches once."""
        return len(self._with_handle.get(volume.handle, ())) > 1

    def take_stale_claims(self) -> list[tuple[str, str]]:
        """By namespace and name, those whose volumes have got a twin since the last call."""
        stale, self._stale_claims = self._stale_claims, set()
        return sorted(stale)

    def _note_free(self, volume: Volume) -> None:
        self.revision += 1
        self._roaming = None
        self._listings.clear()
        self._any_suits.clear()
        if any(volume.suits(ask) for ask, _ in self.asks):
            self._stale_hosts.add(volume.host)

    @property
    def has_free(self) -> bool:
        """Whether any could still be given to a claim."""
        return bool(self._free_on)

    def take_stale_hosts(self) -> set[str]:
        """Names or host names of nodes whose volumes may have changed since the last call."""
        stale, self._stale_hosts = self._stale_hosts, set()
        for ask in self.asks.changed:
            stale |= {
                h for h, its in self._free_on.items() if any(v.suits(ask) for v in its.values())
            }
        self.asks.changed.clear()
        return stale

    def kept_for(self, claim: Metadata, ask: VolumeAsk) -> Volume | None:
        """One whose `claimRef` names the claim, and not an earlier one of its name."""
        volumes = self._kept_for.get((claim.namespace, claim.name), {})
        for _, volume in sorted(volumes.items()):
            assert volume.claim_ref is not None
            is_its_own = not (claim.uid and volume.claim_ref.uid not in ("", claim.uid))
            if is_its_own and volume.could_hold(ask):
                return volume
        return None

    def any_suits(self, ask: VolumeAsk) -> bool:
        """Whether a free one does, on any node."""
        if not self._free_on:
            return False
        if ask not in self._any_suits:
            if len(self._any_suits) > _MOST_LISTED:
                self._any_suits.clear()
            free = (volume for volumes in self._free_on.values() for volume in volumes.values())
            self._any_suits[ask] = any(volume.suits(ask) for volume in free)
        return self._any_suits[ask]

    def on(self, node: NodeEvent) -> list[Device]:
        """From the smallest, which is the one that a claim should get."""
        if not self.asks.ids:
            return []
        hosts = {node.name, node.labels.get(HOSTNAME, "")} - {EVERY_NODE}
        near = (volume for host in hosts for volume in self._free_on.get(host, {}).values())
        local = [volume for volume in near if matches_all(volume.affinities, node)]
        if self._roaming is None:
            self._roaming = {}
            for volume in self._free_on.get(EVERY_NODE, {}).values():
                self._roaming.setdefault(volume.affinities, []).append(volume)
        places = tuple(each for each in self._roaming if matches_all(each, node))
        key = (places, tuple(self.asks.ids.values()))
        if not local and key in self._listings:
            return self._listings[key]
        listing = self._listing([*local, *(v for each in places for v in self._roaming[each])])
        if not local:
            if len(self._listings) >= _MOST_LISTINGS:
                self._listings.clear()
            self._listings[key] = listing
        return listing

    def _listing(self, reached: list[Volume]) -> list[Device]:
        reached.sort(key=lambda volume: (volume.size_bytes, volume.metadata.name))
        suited = {id_: [each for each in reached if each.suits(ask)] for ask, id_ in self.asks}
        most = _MOST_LISTED // max(1, sum(map(bool, suited.values())))
        matches: dict[Volume, list[str]] = {}
        for id_, volumes in suited.items():
            for volume in islice(volumes, most):
                matches.setdefault(volume, []).append(id_)
        return [
            Device(
                VOLUME_PREFIX + volume.metadata.name,
                {id_: {} for id_ in matches[volume]},
                roaming=volume.host == EVERY_NODE,
            )
            for volume in reached
            if volume in matches
        ]
