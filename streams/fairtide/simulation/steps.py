"""A value that changes in steps over simulated time."""

from array import array
from bisect import bisect_right
from itertools import pairwise


class Steps:
    """Zero until it is first set. Times never go back."""

    def __init__(self) -> None:
        self.value = 0.0
        self._times = array("q", [0])
        self._values = array("d", [0.0])

    def set(self, now_ms: int, value: float) -> None:
        """Take this value from now on."""
        if value == self.value:
            return
        self.value = value
        if self._times[-1] == now_ms:
            self._values[-1] = value
        else:
            self._times.append(now_ms)
            self._values.append(value)

    def area(self, start_ms: int, end_ms: int) -> float:
        """The value multiplied by milliseconds, summed over the interval."""
        first, last = bisect_right(self._times, start_ms), bisect_right(self._times, end_ms)
        edges = pairwise([start_ms, *self._times[first:last], end_ms])
        values = self._values[first - 1 : last]
        return sum(value * (to - since) for value, (since, to) in zip(values, edges, strict=True))

    def means(self, start_ms: int, end_ms: int, parts: int) -> list[float]:
        """The mean value in each of so many equal parts of the interval."""
        edges = (start_ms + (end_ms - start_ms) * part // parts for part in range(parts + 1))
        return [
            self.area(since, max(to, since + 1)) / max(to - since, 1)
            for since, to in pairwise(edges)
        ]
