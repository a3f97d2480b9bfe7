"""A whole pool at one moment."""

from fairtide.model.events import ControlEvent
from fairtide.model.policy import Policy
from fairtide.model.rows import NodeTypeRow, Report
from fairtide.views.records.nodes import NodeView
from fairtide.views.records.pods import PodView
from fairtide.views.records.queues import QueueView
from fairtide.views.records.stamps import Answer


class PoolState(Answer, frozen=True, kw_only=True):
    """All of a pool after one round, which only a log can give."""

    hash: str
    report: Report
    control: ControlEvent | None
    policy: Policy
    policy_source: str
    queues: tuple[QueueView, ...]
    node_types: tuple[NodeTypeRow, ...]
    nodes: tuple[NodeView, ...]
    pods: tuple[PodView, ...]
    reasons: dict[str, str]  # why each waiting pod waits, by its id
