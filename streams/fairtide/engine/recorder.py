"""The round's changes: each is written down and applied to the ledger in one step."""

from collections.abc import Collection

from fairtide.ledger import Ledger
from fairtide.ledger.nodes import Node
from fairtide.ledger.pods import CLAIMING, Pod
from fairtide.ledger.profiles import Profile
from fairtide.model.changes import Change, Decision, Kind, PodRef
from fairtide.model.events import NO_CLUSTER
from fairtide.model.policy import SECOND_MS, backoff_ms, to_ms
from fairtide.model.quantity import PODS
from fairtide.model.reasons import PLACEMENT_FAILURES, Cause

_PLACED, _PREEMPTED, _WITHDRAWN = Kind


def reference(pod: Pod) -> PodRef:
    """The pod as decisions name it."""
    return PodRef(pod.id, f"{pod.event.namespace}/{pod.event.name}")


def _fullness(pod: Pod, node: Node) -> int:
    """How much of the node is taken, in thousandths, in the pod's scarcest resource."""
    most = 0
    for name, _ in pod.profile.items:
        if name != PODS and (allocatable := node.allocatable.get(name)):
            room = node.soon[name]
            taken = 1000 - 1000 * room // allocatable if room > 0 else 1000
            most = max(most, taken)
    return most


class Recorder:
    """For one round. It also collects the times at which the next round is due."""

    def __init__(self, ledger: Ledger) -> None:
        self.changes: list[Change] = []
        self.placed: list[Pod] = []
        self.preempted: list[Pod] = []
        self.withdrawn: list[Pod] = []
        self.decisions = 0
        self.deadline_ms: int | None = None
        self._ledger = ledger
        self._round, self._id_prefix = ledger.round, f"{ledger.round}-"
        self._scores: dict[tuple[Node, Profile], int] = {}

    def record(self, change: Change) -> None:
        """Write a change down, and apply it."""
        self.changes.append(change)
        self._ledger.apply(change)

    def wake_at(self, time_ms: int) -> None:
        """Ask for a round at this time, or as soon as possible if it has come."""
        time_ms = max(time_ms, self._ledger.now_ms + 1)
        if self.deadline_ms is None or time_ms < self.deadline_ms:
            self.deadline_ms = time_ms

    def retry_soon(self) -> None:
        """The round has left something that the next can do, even without input."""
        ledger = self._ledger
        self.wake_at(ledger.now_ms + to_ms(ledger.policy.round.retry_seconds, SECOND_MS))

    def place(self, pod: Pod, plan: str, after: Collection[Pod], ready: bool) -> None:
        """Decide that a pod goes where the draft has booked it."""
        node, profile = pod.node, pod.profile
        assert node is not None
        if (score := self._scores.get((node, profile))) is None:
            score = self._scores[node, profile] = _fullness(pod, node)
        victims = tuple(map(reference, after)) if after else ()
        decision = self._decision(_PLACED, pod, node, plan, ready, victims, score)
        self.placed.append(pod)
        self._ledger.lifecycle.place(pod, decision)

    def stop(
        self, pod: Pod, node: Node, cause: Cause, plan: str = "", claimant: Pod | None = None
    ) -> None:
        """Decide that a pod is preempted, or that its placement is withdrawn."""
        policy = self._ledger.policy
        failure = cause in PLACEMENT_FAILURES
        pending = pod.state is not CLAIMING
        rules = policy.binding if failure else policy.preemption
        earlier = pod.failures if failure else pod.memory.preemptions if pod.memory else 0
        preempts = pending and not failure
        decision = self._decision(
            _PREEMPTED if preempts else _WITHDRAWN,
            pod,
            node,
            plan or (pod.plan if failure else ""),
            reason=str(cause),
            claimant=reference(claimant) if claimant else None,
            pending=pending,
            backoff_until_ms=self._ledger.now_ms + backoff_ms(rules, earlier),
        )
        (self.preempted if preempts else self.withdrawn).append(pod)
        self._ledger.lifecycle.stop(pod, node, decision)

    def _decision(
        self,
        kind: Kind,
        pod: Pod,
        node: Node,
        plan: str,
        ready: bool = False,
        after: tuple[PodRef, ...] = (),
        score: int = 0,
        reason: str = "",
        claimant: PodRef | None = None,
        pending: bool = False,
        backoff_until_ms: int = 0,
    ) -> Decision:
        event, profile = pod.event, pod.profile
        decision = Decision(
            self._round,
            f"{self._id_prefix}{self.decisions}",
            kind,
            f"{event.namespace}/{event.name}",
            event.uid,
            event.cluster == NO_CLUSTER,
            node.cluster,
            node.name,
            event.queue,
            profile.priority,
            profile.shape.priority_class,
            profile.quantities,
            event.gang.name if event.gang else "",
            plan,
            ready,
            after,
            score,
            reason,
            claimant,
            pending,
            backoff_until_ms,
        )
        self.decisions += 1
        self.changes.append(decision)
        return decision
