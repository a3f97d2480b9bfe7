"""The names that `import fairtide` offers."""

from fairtide.log.contract import LogError, Unavailable
from fairtide.model.changes import Decision, Hold, Kind, Ready
from fairtide.model.errors import FairtideError, InputError
from fairtide.model.events import (
    BudgetEvent,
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
from fairtide.model.reasons import Cause
from fairtide.model.shape import Requirement, Shape, Taint, Toleration
from fairtide.sdk.pool import Pool, connect, open_folder
from fairtide.sdk.subscription import Round

__all__ = [
    "BudgetEvent",
    "Cause",
    "ControlEvent",
    "Decision",
    "Event",
    "FairtideError",
    "GangSpec",
    "GroupEvent",
    "Hold",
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
    "Requirement",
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
