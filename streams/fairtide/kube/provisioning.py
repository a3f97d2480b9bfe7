"""Getting a placed pod its volumes: existing ones that the ledger chose, or provisioned ones."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

from fairtide.formats.persistent_volumes import NEW_VOLUME, VOLUME_PREFIX, Volume
from fairtide.formats.volumes import Claim, Volumes, position_name
from fairtide.kube.api import Api
from fairtide.kube.claim_pins import ClaimPins
from fairtide.kube.pods import PodTable
from fairtide.kube.steps import Obstacle, Placement, Step, Todo, Write

# Kubernetes takes back a `claimRef` that has this, if the claim gets another volume.
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class _Selection(NamedTuple):
    node: str
    version: int  # of the claim, once that was written


class Provisioning:
    """Kubernetes completes the binding, so a volume stays its claim's even if the pod doesn't."""

    def __init__(self, api: Api, pins: ClaimPins, pods: PodTable, volumes: Volumes) -> None:
        self._api = api
        self._pins = pins
        self._pods = pods
        self._volumes = volumes
        self._selected: dict[str, dict[str, _Selection]] = {}  # by pod uid and claim

    def forget(self, uid: str) -> None:
        """The pod's placement is over."""
        self._selected.pop(uid, None)

    def todo(self, placement: Placement) -> Todo | None:
        """None once all its claims are bound. Raises `Obstacle`."""
        uid, volumes = placement.pod.uid, self._volumes
        keys = self._pods.late_claims.get(uid, [])
        granted = {each.claim: each.device for each in placement.order.devices}
        writes: dict[Hashable, Write] = {}
        is_done = True
        for key in dict.fromkeys(keys):
            claim = volumes.claims.get(key)
            if claim is None or claim.metadata.deletion_timestamp:
                raise Obstacle(f"claim {key[1]} has been deleted")
            is_done = is_done and volumes.is_bound(claim)
            device = granted.get(position_name(keys.index(key)), "")
            if claim.is_open and (write := self._write_for(uid, claim, device)):
                writes[Step.VOLUMES, key] = write
        return None if is_done else Todo(Step.VOLUMES, writes)

    def _write_for(self, uid: str, claim: Claim, device: str) -> Write | None:
        volumes, name = self._volumes, claim.metadata.name
        if kept := volumes.kept_for(claim):
            is_told = kept.claim_ref and kept.claim_ref.uid
            return None if is_told else partial(self._keep, claim, kept)
        if device not in ("", NEW_VOLUME):
            volume = volumes.existing.by_name.get(chosen := device.removeprefix(VOLUME_PREFIX))
            if not (volume and volumes.could_get(claim, volume)):
                raise Obstacle(f"volume {chosen} is no longer free for claim {name}")
            return partial(self._keep, claim, volume)
        if not volumes.is_provisionable(claim):
            raise Obstacle(f"claim {name} has neither a volume nor a provisioner")
        if (selection := self._selected.get(uid, {}).get(name)) is None:
            return partial(self._select, claim)
        if claim.metadata.version > selection.version:  # it does so by removing the node
            del self._selected[uid][name]
            self._pins.avoid(claim, selection.node)
            raise Obstacle(f"the provisioner gave up on claim {name}")
        return None

    async def _select(self, claim: Claim, placements: Sequence[Placement]) -> None:
        pod, order = placements[0]
        selected = self._selected.setdefault(pod.uid, {})
        version = await self._pins.select(claim, order.node)
        selected[claim.metadata.name] = _Selection(order.node, version)

    async def _keep(self, claim: Claim, volume: Volume, _: Sequence[Placement]) -> None:
        """The write fails if anyone has taken the volume meanwhile."""
        its = claim.metadata
        reference = {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "namespace": its.namespace,
            "name": its.name,
            "uid": its.uid,
            "resourceVersion": its.resource_version,
        }
        metadata = {
            "resourceVersion": volume.metadata.resource_version,
            "annotations": {} if volume.claim_ref else {_BOUND_BY_CONTROLLER: "yes"},
        }
        path = f"/api/v1/persistentvolumes/{volume.metadata.name}"
        await self._api.patch(path, {"metadata": metadata, "spec": {"claimRef": reference}})
