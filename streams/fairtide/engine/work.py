"""The work that stopping a pod loses: its time run, times its dominant share of the pool."""

from fairtide.engine.costs import Costs
from fairtide.ledger.pods import Pod


class Work:
    """At one time."""

    def __init__(self, costs: Costs, now_ms: int) -> None:
        self._costs = costs
        self._now_ms = now_ms

    def rate(self, pod: Pod) -> int:
        """The work lost for each millisecond run, with its gang if they would all go."""
        gang = pod.gang
        fates = max(len(gang.active), 1) if gang is not None and gang.missing >= 0 else 1
        return self._size(pod) * fates

    def lost(self, pod: Pod) -> int:
        """The work lost, with its gang if they would all go."""
        return self._run_ms(pod) * self.rate(pod)

    def own(self, pod: Pod) -> int:
        """The work that the pod alone has done."""
        return self._run_ms(pod) * self._size(pod)

    def _size(self, pod: Pod) -> int:
        return self._costs.share(pod.profile.request, revocable=True)

    def _run_ms(self, pod: Pod) -> int:
        return 0 if pod.lane is None else max(self._now_ms - pod.work_since_ms, 0)
