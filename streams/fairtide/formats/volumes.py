"""Volume claims: where they let a pod run, what it must get there, and why they make it wait."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from msgspec import field

from fairtide.formats.attach_limits import AttachLimits
from fairtide.formats.claim_needs import ClaimNeeds
from fairtide.formats.claim_users import (
    VOLUME_CLAIM,
    ClaimKey,
    ClaimUsers,
    uid_of,
    volume_claim_names,
)
from fairtide.formats.constraints import label_selector
from fairtide.formats.fields import Fields, read_fields
from fairtide.formats.metadata import Metadata, Object, Owner
from fairtide.formats.persistent_volumes import (
    MIGRATED,
    NEW_VOLUME,
    OLD_CLASS,
    VOLUME_PREFIX,
    PersistentVolumes,
    Volume,
    VolumeAsk,
)
from fairtide.formats.pod_spec import Pod
from fairtide.formats.storage_classes import StorageClass, StorageClasses
from fairtide.model.errors import InputError
from fairtide.model.quantity import parse_quantity
from fairtide.model.reasons import Wait
from fairtide.model.shape import (
    Attachment,
    Blocker,
    DeviceClaim,
    DeviceOption,
    DeviceRequest,
    NodeAffinity,
    NodeTerm,
    Requirement,
    digest_of,
)

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_DRIVER_OF = dict(MIGRATED.values())

_Demand = NodeAffinity | Blocker


class _Resources(Fields):
    requests: dict[str, str] = {}


class _ClaimSpec(Fields):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    resources: _Resources = field(default_factory=_Resources)
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    selector: Any = None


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
    def serves_many_nodes(self) -> bool:
        """Whether pods on several nodes may use it at once."""
        return any(mode.endswith("Many") for mode in self.spec.access_modes)

    @property
    def selected_node(self) -> str:
        """The one that its volume is being provisioned for."""
        return self.metadata.annotations.get(SELECTED_NODE, "")

    def ask(self, storage_class: str) -> VolumeAsk:
        """Of an existing volume."""
        spec = self.spec
        return VolumeAsk(
            storage_class,
            math.ceil(self.size_bytes),
            tuple(sorted(spec.access_modes)),
            spec.volume_mode,
            spec.volume_attributes_class_name,
            label_selector(spec.selector, "spec.selector") or (),
        )


def position_name(position: int) -> str:
    """How a shape and its grants name one of a pod's `volume_claim_names`."""
    return f"{VOLUME_PREFIX}{position}"


class Volumes:
    """The latest of each volume and claim. `can_provision` if a bridge would get pods volumes."""

    KINDS = frozenset({"PersistentVolume", VOLUME_CLAIM, "CSINode", *StorageClasses.KINDS})

    def __init__(self, users: ClaimUsers, *, can_provision: bool) -> None:
        self.claims: dict[tuple[str, str], Claim] = {}
        self.avoided: dict[tuple[str, str], NodeAffinity] = {}  # by claim: where it hasn't failed
        self.existing = PersistentVolumes()
        self.attach_limits = AttachLimits()
        self._users, self._can_provision = users, can_provision
        self._classes = StorageClasses()

    def add(self, kind: str, metadata: Metadata, raw: Object) -> None:
        """Keep an object of one of `KINDS`, in place of any earlier one of its name."""
        if kind == "PersistentVolume":
            self.existing.add(metadata, raw)
        elif kind == VOLUME_CLAIM:
            claim = read_fields(raw, Claim)
            claim.ask("")  # which finds what is malformed
            self.claims[metadata.namespace, metadata.name] = claim
        elif kind == "CSINode":
            self.attach_limits.add(metadata.name, raw)
        else:
            self._classes.add(kind, metadata, raw)

    def remove(self, kind: str, namespace: str, name: str) -> None:
        """Forget an object of one of `KINDS`."""
        if kind == "PersistentVolume":
            self.existing.remove(name)
        elif kind == VOLUME_CLAIM:
            self.claims.pop((namespace, name), None)
        elif kind == "CSINode":
            self.attach_limits.remove(name)
        else:
            self._classes.remove(kind, namespace, name)

    def is_bound(self, claim: Claim) -> bool:
        """To a volume that has been seen."""
        return claim.status.phase == "Bound" and claim.spec.volume_name in self.existing.by_name

    def kept_for(self, claim: Claim) -> Volume | None:
        """The volume whose `claimRef` names it."""
        return self.existing.kept_for(claim.metadata, claim.ask(_class_name(claim) or ""))

    def could_get(self, claim: Claim, volume: Volume) -> bool:
        """Whether the volume is free, and suits it."""
        return volume.is_free and volume.suits(claim.ask(_class_name(claim) or ""))

    def is_provisionable(self, claim: Claim) -> bool:
        """Whether its class has a provisioner."""
        return bool((storage_class := self._class_of(claim)) and storage_class.provisions)

    def add_use(self, pod: Pod, needs: ClaimNeeds) -> None:
        """What any pod's volumes deny to others."""
        namespace = pod.metadata.namespace
        for name in sorted({name for name, _ in volume_claim_names(pod)}):
            if self._can_provision and (claim := self.claims.get((namespace, name))):
                shared_as = self._shared_as(claim)
                if (driver := self._driver_of(claim)) in self.attach_limits.drivers:
                    needs.attachments.append(
                        Attachment(driver, self._twin_name(claim) or shared_as)
                    )
                if shared_as and "ReadWriteOncePod" in claim.spec.access_modes:
                    needs.exclusive_volumes.append(shared_as)
        needs.attachments.sort(key=lambda each: (each.driver, each.shared_as))

    def _shared_as(self, claim: Claim) -> str:
        key = ClaimKey(VOLUME_CLAIM, claim.metadata.namespace, claim.metadata.name)
        return f"{key.namespace}/{key.name}" if self._users.is_shared(key) else ""

    def _twin_name(self, claim: Claim) -> str:
        volume = self.existing.by_name.get(claim.spec.volume_name)
        return digest_of(volume.handle) if volume and self.existing.has_twin(volume) else ""

    def _driver_of(self, claim: Claim) -> str:
        if volume := self.existing.by_name.get(claim.spec.volume_name):
            return volume.driver
        provisioner = each.provisioner if (each := self._class_of(claim)) else ""
        return _DRIVER_OF.get(provisioner, provisioner)

    def add_needs(self, pod: Pod, needs: ClaimNeeds) -> None:
        """Where one of Fairtide's pods may run, what it must get there, and why it waits."""
        seen: set[str] = set()
        wanted: list[tuple[Fraction, DeviceClaim]] = []
        for position, (name, ephemeral) in enumerate(volume_claim_names(pod)):
            if name in seen:
                continue
            seen.add(name)
            if (claim := self.claims.get((pod.metadata.namespace, name))) is None:
                needs.demands.append(_wait(name, "hasn't been seen"))
                continue
            storage_class = self._class_of(claim) if self._can_provision else None
            needs.awaits_volumes |= bool(storage_class and storage_class.waits_for_a_pod)
            for each in self._demands(pod, claim, position, ephemeral=ephemeral):
                if isinstance(each, DeviceClaim):
                    wanted.append((claim.size_bytes, each))
                else:
                    needs.demands.append(each)
        # As in kube-scheduler, the smallest claim chooses first.
        needs.claims += [each for _, each in sorted(wanted, key=lambda each: each[0])]

    def _demands(
        self, pod: Pod, claim: Claim, position: int, *, ephemeral: bool
    ) -> Iterator[_Demand | DeviceClaim]:
        name, volume = claim.metadata.name, claim.spec.volume_name
        is_exclusive = "ReadWriteOncePod" in claim.spec.access_modes and not ephemeral
        if claim.metadata.deletion_timestamp:
            yield _wait(name, "is being deleted")
        elif ephemeral and pod.metadata.uid not in ("", (claim.metadata.owner or Owner()).uid):
            yield _wait(name, "doesn't belong to this pod")
        elif is_exclusive and not self._can_provision:
            yield Blocker(Wait.UNSUPPORTED, f"access mode ReadWriteOncePod of claim {name}")
        elif self.is_bound(claim):
            yield from self.existing.by_name[volume].demands
        elif not volume:
            yield from self._to_bind(pod, claim, position)
        elif claim.status.phase == "Bound":
            yield _wait(name, f"is bound to volume {volume}, which hasn't been seen")
        else:
            yield _wait(name, "isn't bound")

    def _class_of(self, claim: Claim) -> StorageClass | None:
        return self._classes.get(_class_name(claim))

    def _to_bind(self, pod: Pod, claim: Claim, position: int) -> Iterator[_Demand | DeviceClaim]:
        name, storage_class = claim.metadata.name, self._class_of(claim)
        if storage_class is None and (class_name := _class_name(claim)):
            yield _wait(name, f"isn't bound, and its storage class {class_name} hasn't been seen")
            return
        if not (storage_class and storage_class.waits_for_a_pod and self._can_provision):
            yield _wait(name, "isn't bound")
            return
        ask = claim.ask(storage_class.metadata.name)
        if kept := self.existing.kept_for(claim.metadata, ask):
            yield from kept.demands
            return
        to_provision = list(self._to_provision(claim, storage_class))
        if claim.selected_node or pod.spec.node_name:
            yield from to_provision
            return
        shared_as = self._shared_as(claim) and VOLUME_PREFIX + self._shared_as(claim)
        # The first placement selects the node, to which the claim's other pods must then keep.
        pin = NEW_VOLUME if shared_as and not claim.serves_many_nodes else ""
        if self.existing.any_suits(ask):
            try:
                selector = self.existing.asks.enter(ask, uid_of(pod), pod.metadata.namespace)
            except InputError as error:
                yield _wait(name, f"must wait its turn: {error}")
                return
            options = [DeviceOption("existing", selector)]
            places = tuple(each for each in to_provision if isinstance(each, NodeAffinity))
            if len(places) == len(to_provision):
                options.append(DeviceOption("provisioned", pin, count=0, nodes=places))
        else:
            yield from to_provision
            if not pin:
                return
            options = [DeviceOption("provisioned", pin, count=0)]
        yield DeviceClaim(position_name(position), (DeviceRequest(tuple(options)),), (), shared_as)

    def _to_provision(self, claim: Claim, storage_class: StorageClass) -> Iterator[_Demand]:
        name = claim.metadata.name
        if not storage_class.provisions:
            yield _wait(name, "has no provisioner, and no free volume suits it")
        elif claim.selected_node and claim.serves_many_nodes:
            # It is being made, so it needs no more capacity, and pods elsewhere need only wait.
            yield from self._classes.places(storage_class, Fraction(0))
        elif claim.selected_node:
            there = Requirement("metadata.name", "In", (claim.selected_node,))
            yield NodeAffinity((NodeTerm(fields=(there,)),))
        else:
            for place in self._classes.places(storage_class, claim.size_bytes):
                yield place if place.terms else _wait(name, "is too large for any free storage")
            if elsewhere := self.avoided.get((claim.metadata.namespace, name)):
                yield elsewhere


def _class_name(claim: Claim) -> str | None:
    return claim.metadata.annotations.get(OLD_CLASS, claim.spec.storage_class_name)


def _wait(claim_name: str, problem: str) -> Blocker:
    return Blocker(Wait.UNBOUND_VOLUME, f"claim {claim_name} {problem}")
