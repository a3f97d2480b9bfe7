"""Time limits: how long a run may last, and what that does to its place in line."""

from collections.abc import Sequence
from typing import NamedTuple

from fairtide.ledger.state.profiles import Blocked
from fairtide.model.policy import HOUR_MS, SECOND_MS, OrderPolicy, QueuePolicy, to_ms
from fairtide.model.reasons import Wait
from fairtide.model.shape import Shape

_HOUR_SECONDS = HOUR_MS // SECOND_MS


def shorter(first_seconds: int, second_seconds: int) -> int:
    """Of two limits, where 0 is none."""
    return min(first_seconds, second_seconds) or first_seconds or second_seconds


class TimeLimits(NamedTuple):
    """A leaf's default and maximum, where 0 is none."""

    default_seconds: int = 0
    max_seconds: int = 0

    @classmethod
    def of(cls, path: Sequence[QueuePolicy]) -> "TimeLimits":
        """The default nearest to the leaf, and the least maximum on the way there."""
        default = most = 0
        for queue in path:
            # `to_ms` rounds up in any unit.
            default = to_ms(queue.default_time_limit_hours or 0, _HOUR_SECONDS) or default
            most = shorter(most, to_ms(queue.max_time_limit_hours or 0, _HOUR_SECONDS))
        return cls(default, most)

    def enforced_seconds(self, shape: Shape) -> int:
        """After how long Fairtide stops a run."""
        return shorter(shape.time_limit_seconds or self.default_seconds, self.max_seconds)

    def expected_seconds(self, shape: Shape) -> int:
        """By when a run has ended, whoever stops it."""
        return shorter(self.enforced_seconds(shape), shape.deadline_seconds)

    def refusal(self, shape: Shape) -> Blocked | None:
        """Why a pod that asks for too long waits."""
        if shape.time_limit_seconds > self.max_seconds > 0:
            return Blocked(Wait.TIME_LIMIT, f"at most {self.max_seconds / _HOUR_SECONDS:g} hours")
        return None


def handicap_ms(policy: OrderPolicy, limit_seconds: int) -> int:
    """Short work first: how much later its turn comes than that of a unit with no limit."""
    if not limit_seconds:
        return 0
    counted_ms = min(limit_seconds * SECOND_MS, to_ms(policy.max_counted_hours, HOUR_MS))
    return counted_ms - to_ms(policy.no_limit_counts_as_hours, HOUR_MS)
