"""The objects that pods refer to by name: priority classes, claims, groups and workloads.

They shape a pod's event. Whoever keeps them must read a waiting pod again when they change.
"""

from msgspec.structs import replace

from fairtide.formats.claim_needs import ClaimNeeds
from fairtide.formats.claim_users import VOLUME_CLAIM, ClaimKey, ClaimUsers, uid_of
from fairtide.formats.devices.catalog import Catalog
from fairtide.formats.devices.claims import ResourceClaims
from fairtide.formats.fields import Fields, read_fields
from fairtide.formats.groups import Group, read_group
from fairtide.formats.metadata import Metadata, Named, Object
from fairtide.formats.pod_spec import Pod, Priority
from fairtide.formats.volumes import Volumes
from fairtide.formats.workloads.index import Workloads
from fairtide.formats.workloads.kinds import Kinds, known_kinds
from fairtide.model.events import NodeEvent
from fairtide.model.limits import MAX_DEVICES
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, digest_of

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

    KINDS = frozenset(
        {"PriorityClass", "PodGroup", *Volumes.KINDS, *ResourceClaims.KINDS, *Catalog.KINDS}
    )

    def __init__(
        self, kinds: Kinds | None = None, *, can_provision: bool = True, bridged: bool = False
    ) -> None:
        self.classes = {
            name: PriorityClass(Metadata(name), value) for name, value in _SYSTEM_PRIORITIES.items()
        }
        self.groups: dict[tuple[str, str], Group] = {}
        self.pod_uids: dict[tuple[str, str], str] = {}  # in files, where a uid may be left out
        self.workloads = Workloads(kinds or known_kinds())
        self.users = ClaimUsers()
        self.volumes = Volumes(self.users, can_provision=can_provision)
        self.catalog = Catalog()
        self.resource_claims = ResourceClaims(self.catalog, self.users, bridged=bridged)
        self.can_provision = can_provision  # a bridge would get pods their volumes and devices

    def add(self, kind: str, raw: Object) -> None:
        """Keep an object of one of `KINDS`, in place of any earlier one of its name."""
        metadata = read_fields(raw, Named).metadata
        if kind == "PriorityClass":
            self.classes[metadata.name] = read_fields(raw, PriorityClass)
        elif kind in Volumes.KINDS:
            self.volumes.add(kind, metadata, raw)
        elif kind in ResourceClaims.KINDS:
            self.resource_claims.add(kind, metadata, raw)
        elif kind in Catalog.KINDS:
            self.catalog.add(kind, metadata, raw)
        else:
            self.groups[metadata.namespace, metadata.name] = read_group(raw)

    def remove(self, kind: str, namespace: str, name: str) -> None:
        """Forget an object of one of `KINDS`."""
        if kind == "PriorityClass":
            self.classes.pop(name, None)
        elif kind in Volumes.KINDS:
            self.volumes.remove(kind, namespace, name)
        elif kind in ResourceClaims.KINDS:
            self.resource_claims.remove(kind, namespace, name)
        elif kind in Catalog.KINDS:
            self.catalog.remove(kind, name)
        else:
            self.groups.pop((namespace, name), None)

    def has_seen(self, key: ClaimKey) -> bool:
        """Whether the claim exists."""
        keeper = self.volumes if key.kind == VOLUME_CLAIM else self.resource_claims
        return (key.namespace, key.name) in keeper.claims

    def needs_of(self, pod: Pod, *, foreign: bool) -> ClaimNeeds | None:
        """What a pod's claims add to its event. Put it in `users` first."""
        spec = pod.spec
        if not (spec.volumes or spec.resource_claims or pod.status.extended_resource_claim_status):
            return None
        needs = ClaimNeeds()
        self.volumes.add_use(pod, needs)
        if foreign:
            return needs
        self.release(uid_of(pod))
        self.volumes.add_needs(pod, needs)
        if self.can_provision:
            self.resource_claims.add_needs(pod, needs)
        else:
            names = (claim.name for claim in spec.resource_claims)
            needs.demands += (Blocker(Wait.UNSUPPORTED, f"resource claim {name}") for name in names)
        return needs

    def release(self, uid: str) -> None:
        """The pod asks nothing of nodes or claims any more."""
        self.catalog.asks.release(uid)
        self.volumes.existing.asks.release(uid)
        self.resource_claims.consumers.release(uid)

    def refused(self) -> list[str]:
        """The pods that found no place for what they ask, and should be read again now and then."""
        for_asks = self.catalog.asks.refused | self.volumes.existing.asks.refused
        return [*sorted(for_asks), *self.resource_claims.consumers.next_in_line()]

    def equipped(self, node: NodeEvent) -> NodeEvent:
        """With its devices, the volumes that waiting pods could get, and its attach limits."""
        if not self.can_provision:
            return node
        devices, counters = ([], {}) if self.resource_claims.unseen else self.catalog.on(node)
        devices += self.volumes.existing.on(node)
        limits = self.volumes.attach_limits.by_node.get(node.name, {})
        if not (devices or limits):
            return node
        listed = tuple(devices[:MAX_DEVICES])
        return replace(node, devices=listed, counters=counters, attach_limits=limits)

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
