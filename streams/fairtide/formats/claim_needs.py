"""What a pod's claims, for devices and for volumes, add to its event."""

from dataclasses import dataclass, field

from fairtide.model.devices import Grant
from fairtide.model.shape import Attachment, Blocker, Claimed, DeviceClaim, NodeAffinity


@dataclass(slots=True)
class ClaimNeeds:
    """Readers add to it. All but `devices` go into the shape."""

    demands: list[NodeAffinity | Blocker] = field(default_factory=list)
    claims: list[DeviceClaim] = field(default_factory=list)
    claimed: list[Claimed] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    exclusive_volumes: list[str] = field(default_factory=list)
    awaits_volumes: bool = False
    devices: list[Grant] = field(default_factory=list)
