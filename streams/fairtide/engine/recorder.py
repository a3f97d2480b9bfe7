"""The round's changes: each is written down and applied to the ledger in one step."""

from collections.abc import Collection

from msgspec.structs import replace

from fairtide.ledger import Ledger
from fairtide.ledger.nodes import Node
from fairtide.ledger.pods import CLAIMING, Pod
from fairtide.ledger.profiles import Profile
from fairtide.model.changes import Change, Decision, Kind, PodRef
from fairtide.model.events import NO_CLUSTER
from fairtide.model.policy import SECOND_MS, backoff_ms, to_ms
from fairtide.model.quantity import PODS
from fairtide.model.reasons import PLACEMENT_FAILURES, Cause


def reference(pod: Pod) -> PodRef:
    """The pod as decisions name it."""
    return PodRef(pod.id, pod.title)


def _fullness(pod: Pod, node: Node) -> int:
    """How much of the node is taken, in thousandths, in the pod's scarcest resource."""
    most = 0
    for name, _ in pod.profile.items:
        if name != PODS and (allocatable := node.allocatable.get(name)):
            most = max(most, 1000 - 1000 * max(node.soon[name], 0) // allocatable)
    return most


class Recorder:
    """For one round. It also collects the times at which the next round is due."""

    def __init__(self, ledger: Ledger) -> None:
        self.changes: list[Change] = []
        self.decided: list[tuple[Kind, Pod]] = []
        self.deadline_ms: int | None = None
        self._ledger = ledger
        self._round = ledger.round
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

    def place(self, pod: Pod, plan: str, after: Collection[Pod], *, ready: bool) -> None:
        """Decide that a pod goes where the draft has booked it."""
        node, profile = pod.node, pod.profile
        assert node is not None
        if (score := self._scores.get((node, profile))) is None:
            score = self._scores[node, profile] = _fullness(pod, node)
        victims = tuple(map(reference, after)) if after else ()
        decision = self._decision(Kind.PLACED, pod, node, plan, ready, victims, score)
        self.changes.append(decision)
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
        kind = Kind.PREEMPTED if pending and not failure else Kind.WITHDRAWN
        self.record(
            replace(
                self._decision(kind, pod, node, plan or (pod.plan if failure else "")),
                reason=cause.value,
                claimant=reference(claimant) if claimant else None,
                pending=pending,
                backoff_until_ms=self._ledger.now_ms + backoff_ms(rules, earlier),
            )
        )

    def _decision(
        self,
        kind: Kind,
        pod: Pod,
        node: Node,
        plan: str,
        ready: bool = False,
        after: tuple[PodRef, ...] = (),
        score: int = 0,
    ) -> Decision:
        event, profile = pod.event, pod.profile
        self.decided.append((kind, pod))
        return Decision(
            round=self._round,
            id=f"{self._round}-{len(self.decided) - 1}",
            kind=kind,
            pod=f"{event.namespace}/{event.name}",
            uid=event.uid,
            job=event.cluster == NO_CLUSTER,
            cluster=node.cluster,
            node=node.name,
            queue=event.queue,
            priority=profile.priority,
            priority_class=profile.shape.priority_class,
            requests=profile.quantities,
            gang=event.gang.name if event.gang else "",
            plan=plan,
            ready=ready,
            after=after,
            score=score,
        )
