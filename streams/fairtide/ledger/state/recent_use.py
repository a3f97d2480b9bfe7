"""Recent use: each queue's dominant share of the pool over time, halving as it ages.

It moves in steps, minutes apart, so that between two of them costs and entitlements stand still.
"""

from collections.abc import Iterator
from decimal import Context
from fractions import Fraction
from functools import lru_cache

from msgspec.structs import replace

from fairtide.model.policy import HOUR_MS, MINUTE_MS, FairSharePolicy, exact, to_ms
from fairtide.model.state import RecentUse

WHOLE_POOL = 10**9
UNBENT = Fraction(1)
_ONE = 2**48
# Costs take the weights' least common multiple, so factors come from a short ladder.
_FACTOR_BITS = 5
_SETTLED = WHOLE_POOL // 1_000


@lru_cache(maxsize=256)
def _left_after(elapsed_ms: int, half_life_ms: int) -> int:
    """Out of `_ONE`. Unlike a float's power, a decimal one is the same on every machine."""
    context = Context(prec=30)
    halvings = context.divide(min(elapsed_ms, 64 * half_life_ms), half_life_ms)
    return int(context.divide(_ONE, context.power(2, halvings)))


def _approach(recent: int, share: int, left: int) -> int:
    gap = abs(recent - share) * left // _ONE
    return share + gap if recent > share else share - gap


class RecentUses:
    """By queue name, so that it outlives a queue's pods."""

    def __init__(self, policy: FairSharePolicy) -> None:
        self._policy = policy
        self._step_ms = policy.step_minutes * MINUTE_MS
        self.by_queue: dict[str, RecentUse] = {}

    def configure(self, policy: FairSharePolicy, now_ms: int) -> None:
        """Take a policy, whose step may end at another time."""
        old_end_ms = self.step_end_ms(now_ms)
        self._policy, self._step_ms = policy, policy.step_minutes * MINUTE_MS
        if longer_ms := self.step_end_ms(now_ms) - old_end_ms:
            for name, use in self.by_queue.items():
                self.by_queue[name] = replace(use, accrued=use.accrued + use.current * longer_ms)

    def step_end_ms(self, now_ms: int) -> int:
        """When the next step is taken."""
        return (now_ms // self._step_ms + 1) * self._step_ms

    def note(self, name: str, share: int, now_ms: int) -> None:
        """The queue has this share from now on."""
        use = self.by_queue.get(name)
        recent, current, accrued = (use.recent, use.current, use.accrued) if use else (0, 0, 0)
        if share != current:
            accrued += (share - current) * (self.step_end_ms(now_ms) - now_ms)
            self.by_queue[name] = RecentUse(
                queue=name, recent=recent, current=share, accrued=accrued
            )

    def advance(self, from_ms: int, until_ms: int) -> bool:
        """Take the steps between two times. True if there were any."""
        step_ms = self._step_ms
        steps = until_ms // step_ms - from_ms // step_ms
        if steps <= 0 or not self.by_queue:
            return False
        half_life_ms = to_ms(self._policy.half_life_hours, HOUR_MS)
        first, rest = (_left_after(n * step_ms, half_life_ms) for n in (1, steps - 1))
        before, self.by_queue = self.by_queue, {}
        for name, use in before.items():
            mean, current = min(max(use.accrued // step_ms, 0), WHOLE_POOL), use.current
            recent = _approach(_approach(use.recent, mean, first), current, rest)
            if recent or current:
                self.by_queue[name] = RecentUse(
                    queue=name, recent=recent, current=current, accrued=current * step_ms
                )
        return True

    @property
    def bends_weights(self) -> bool:
        """Whether the policy lets it."""
        return self._policy.history_weight > 0

    def may_move_weights(self) -> bool:
        """Whether later steps could, even if no pod starts or ends."""
        return self.bends_weights and any(
            abs(use.recent - use.current) > _SETTLED for use in self.by_queue.values()
        )

    def factor(self, recent: int, due: Fraction) -> Fraction:
        """For the weights of a queue that has used so much, and is `due` that part of the pool."""
        if not (recent and due and self.bends_weights):
            return UNBENT
        factor = 1 / (1 + exact(self._policy.history_weight) * Fraction(recent, WHOLE_POOL) / due)
        scale = 2 ** (_FACTOR_BITS + int(1 / factor).bit_length() - 1)
        return Fraction(round(factor * scale), scale)

    def dump(self) -> Iterator[RecentUse]:
        """By name."""
        return (use for _, use in sorted(self.by_queue.items()))
