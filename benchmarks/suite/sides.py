"""The two sides of a comparison: this tree, and an earlier release. Both run this tree's suite."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .process import ROOT, Run, fresh

sys.path.insert(0, str(ROOT / "tools"))

from releases import RELEASES, ReleaseError

__all__ = ["EARLIER", "ReleaseError", "Side"]

EARLIER = {release.version: release for release in RELEASES}


@dataclass
class Side:
    python: Path | str = sys.executable
    limit_s: float = 0
    _cut_off: set[tuple] = field(default_factory=set)

    def fresh(self, function: Callable[..., Run], *arguments: object) -> Run:
        return fresh(function, *arguments, python=self.python)

    def limited(self, function: Callable[..., Run], *arguments: object) -> Run | None:
        """What has met the time limit once isn't run again."""
        if (function, arguments) in self._cut_off:
            return None
        run = fresh(function, *arguments, python=self.python, limit_s=self.limit_s)
        if run.cut_off:
            self._cut_off.add((function, arguments))
        return run
