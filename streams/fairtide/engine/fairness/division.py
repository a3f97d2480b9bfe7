"""Dividing one resource among sibling queues, exactly.

All levels share a denominator. It grows only in the step in which the pool runs out.
"""


class Division:
    """A pool and each child's part of it, as numerators. Goals are given in whole units."""

    def __init__(
        self, pool: int, denominator: int, weights: list[int], per_weight: list[int]
    ) -> None:
        self.denominator = denominator
        self.levels = [0] * len(weights)
        self._pool = self._rest = pool
        self._weights = weights
        self._per_weight = per_weight  # in the inverse proportions

    def covers(self, grants: list[int]) -> bool:
        """Whether the pool holds all of these."""
        return sum(grants) * self.denominator <= self._pool

    def grant(self, grants: list[int]) -> None:
        """Start each child at its grant, all scaled down alike if they pass the pool."""
        if self.covers(grants):
            self.levels = [grant * self.denominator for grant in grants]
            self._rest -= sum(self.levels)
        else:
            self.levels = [grant * self._pool for grant in grants]
            self.denominator *= sum(grants)
            self._rest = 0

    def share_out(self) -> None:
        """Raise all children by weight, until the pool runs out."""
        if self._rest and (total_weight := sum(self._weights)):
            rest, self._rest = self._rest, 0
            pairs = zip(self.levels, self._weights, strict=True)
            self.levels = [level * total_weight + rest * weight for level, weight in pairs]
            self.denominator *= total_weight

    def fill(self, goals: list[int]) -> None:
        """Raise the children below their goal by weight, until the pool or the goals run out."""
        if not self._rest:
            return
        levels, weights, rest = self.levels, self._weights, self._rest
        denominator = self.denominator
        if rest == self._pool and sum(goals) * denominator <= rest and all(weights):
            self.grant(goals)
            return
        gaps = [goal * denominator - level for goal, level in zip(goals, levels, strict=True)]
        rising = [index for index, gap in enumerate(gaps) if gap > 0 and weights[index]]
        per_weight = self._per_weight
        rising.sort(key=lambda index: gaps[index] * per_weight[index], reverse=True)
        total_weight = sum([weights[index] for index in rising])
        while rising and gaps[rising[-1]] * total_weight <= rest * weights[rising[-1]]:
            index = rising.pop()
            levels[index] += gaps[index]
            rest -= gaps[index]
            total_weight -= weights[index]
        if rising and rest:
            self.levels = [level * total_weight for level in levels]
            self.denominator *= total_weight
            for index in rising:
                self.levels[index] += rest * weights[index]
            rest = 0
        self._rest = rest
