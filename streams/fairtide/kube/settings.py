"""How a bridge is set up."""

from dataclasses import dataclass, field
from pathlib import Path

from fairtide.formats.metadata import SCHEDULER_NAME
from fairtide.formats.workloads.kinds import Kinds, known_kinds
from fairtide.kube.adoption import Adoption


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None of these bears on a decision: they say what the ledger is told, and what is done."""

    cluster: str
    kubeconfig: Path | None = None
    context: str | None = None
    scheduler_name: str = SCHEDULER_NAME
    node_selector: str = ""
    kinds: Kinds = field(default_factory=known_kinds)
    require_policy: bool = False  # evict nothing in a pool that has been sent no policy
    policy_from_objects: bool = False  # send the pool the policy that the cluster's objects make
    metrics_interval_s: float = 60.0  # 0 leaves the metrics API unread
    adoption: Adoption | None = None  # set for a dry run

    @property
    def dry_run(self) -> bool:
        return self.adoption is not None
