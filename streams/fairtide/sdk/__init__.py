"""The names that `import fairtide` offers."""

from fairtide.log.contract import LogError, Unavailable
from fairtide.model.changes import Decision, Kind, Ready
from fairtide.model.errors import FairtideError, InputError
from fairtide.model.events import (
    ControlEvent,
    Event,
    GangSpec,
    GroupEvent,
    Measurement,
    Mode,
    NamespaceEvent,
    NodeEvent,
    ObjectKind,
    Outcome,
    OutcomeEvent,
    Phase,
    PodEvent,
    PolicyEvent,
    SyncEvent,
    TopologyEvent,
    UsageEvent,
    Zone,
)
from fairtide.model.shape import Shape, Taint, Toleration
from fairtide.sdk.pool import Pool, connect, open_folder
from fairtide.sdk.subscription import Round

__all__ = [
    "ControlEvent",
    "Decision",
    "Event",
    "FairtideError",
    "GangSpec",
    "GroupEvent",
    "InputError",
    "Kind",
    "LogError",
    "Measurement",
    "Mode",
    "NamespaceEvent",
    "NodeEvent",
    "ObjectKind",
    "Outcome",
    "OutcomeEvent",
    "Phase",
    "PodEvent",
    "PolicyEvent",
    "Pool",
    "Ready",
    "Round",
    "Shape",
    "SyncEvent",
    "Taint",
    "Toleration",
    "TopologyEvent",
    "Unavailable",
    "UsageEvent",
    "Zone",
    "connect",
    "open_folder",
]
