"""The work that stopping a pod loses: its time run, times its dominant share of the pool."""

from fairtide.engine.fairness.costs import Costs
from fairtide.ledger.state.objects import Gang, Pod
from fairtide.ledger.state.profiles import Profile


class Work:
    """At one time."""

    def __init__(self, costs: Costs, now_ms: int) -> None:
        self._costs = costs
        self._now_ms = now_ms
        self._rates: dict[Profile, int] = {}
        self._of_gangs: dict[tuple[Gang, bool], int] = {}

    def rate(self, pod: Pod) -> int:
        """The work that the pod does each millisecond."""
        profile = pod.profile
        if profile not in self._rates:
            self._rates[profile] = self._costs.share(profile.request, revocable=True)
        return self._rates[profile]

    def own(self, pod: Pod) -> int:
        """The work that the pod alone has done."""
        return max(self._now_ms - pod.work_since_ms, 0) * self.rate(pod) if pod.is_ranked else 0

    def lost(self, pod: Pod) -> int:
        """The same for all of a gang, so that age decides among them: a leader is the oldest."""
        gang = pod.gang
        if gang is None or not gang.active:
            return self.own(pod)
        key = (gang, gang.missing >= 0)
        if key not in self._of_gangs:
            youngest = max(gang.active, key=lambda member: member.seniority)
            going = gang.active if gang.missing >= 0 else [youngest]
            self._of_gangs[key] = sum(map(self.own, going))
        return self._of_gangs[key]
