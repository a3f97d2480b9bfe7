"""Making pods wait while the bridge can't read the limits on their volumes."""

from msgspec.structs import replace

from fairtide.formats.claim_users import volume_claim_names
from fairtide.formats.pods import Reading
from fairtide.formats.volumes import Claim, Volumes
from fairtide.kube.resources import ATTACH_LIMITS, CAPACITIES, Resource
from fairtide.model.limits import MAX_TERMS
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker


class StorageGaps:
    """`unseen` says why `ATTACH_LIMITS` or `CAPACITIES` can't be read."""

    def __init__(self, volumes: Volumes) -> None:
        self.unseen: dict[tuple[Resource, ...], str] = {ATTACH_LIMITS: "", CAPACITIES: ""}
        self._volumes = volumes

    def blocked(self, reading: Reading) -> Reading | None:
        """The reading with a blocker, if it is of a waiting pod that such a limit may bear on."""
        event, shape = reading.event, reading.event.shape
        if event.node or shape is None or shape.foreign:
            return None
        for name, _ in volume_claim_names(reading.pod):
            claim = self._volumes.claims.get((event.namespace, name))
            if claim and (why := self._gap_for(claim)):
                blocker = Blocker(Wait.UNBOUND_VOLUME, f"claim {name} can't be checked: {why}")
                shape = replace(shape, blockers=(*shape.blockers, blocker)[:MAX_TERMS])
                return reading._replace(event=replace(event, shape=shape))
        return None

    def _gap_for(self, claim: Claim) -> str:
        if volume := self._volumes.existing.by_name.get(claim.spec.volume_name):
            return volume.driver and self.unseen[ATTACH_LIMITS]
        needs_room = claim.is_open and self._volumes.is_provisionable(claim)
        return self.unseen[ATTACH_LIMITS] or (self.unseen[CAPACITIES] if needs_room else "")
