"""How a bridge is set up."""

from dataclasses import dataclass
from pathlib import Path

from fairtide.kube.adoption import Adoption


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None of these bears on a decision: they say what the ledger is told."""

    cluster: str
    kubeconfig: Path | None = None
    context: str | None = None
    node_selector: str = ""
    metrics_interval_s: float = 60.0  # 0 leaves the metrics API unread
    adoption: Adoption | None = None  # set for a dry run

    @property
    def dry_run(self) -> bool:
        return self.adoption is not None
