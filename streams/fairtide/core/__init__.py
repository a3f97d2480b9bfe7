"""The only way into `ledger`, `engine` and `report`: `Core` runs rounds, and `LedgerView` reads.

It lies above the engine, and not in `ledger`, since explaining a wait takes the engine's rules.
"""

from fairtide.core.draft import SnapshotDraft
from fairtide.core.driver import Core
from fairtide.core.node_devices import DeviceUse
from fairtide.core.protocols import ReadOnlyPod
from fairtide.core.view import LedgerView
from fairtide.core.witness import Changed, Witness
from fairtide.engine import ENGINE_REVISION, RoundResult
from fairtide.engine.advice import steps
from fairtide.engine.advice.search import Search, Ways
from fairtide.engine.explain.explainer import Survey
from fairtide.engine.explain.nodes import Excluded, PodExplanation
from fairtide.engine.explain.obstacles import Obstacle, Rule
from fairtide.engine.explain.scaling import Shortfall
from fairtide.engine.reclaim.capacity import Arithmetic
from fairtide.ledger.pulse import Pulse, no_pulse, pulsing
from fairtide.ledger.state.clock import MAX_SKEW_MS

__all__ = [
    "ENGINE_REVISION",
    "MAX_SKEW_MS",
    "Arithmetic",
    "Changed",
    "Core",
    "DeviceUse",
    "Excluded",
    "LedgerView",
    "Obstacle",
    "PodExplanation",
    "Pulse",
    "ReadOnlyPod",
    "RoundResult",
    "Rule",
    "Search",
    "Shortfall",
    "SnapshotDraft",
    "Survey",
    "Ways",
    "Witness",
    "no_pulse",
    "pulsing",
    "steps",
]
