"""The round's changes: each is written down and applied to the ledger in one step."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from fairtide.ledger import Ledger
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import Gang, Node, Pod
from fairtide.ledger.state.profiles import Profile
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
        self.deadline_ms: int | None = None
        self.retries = False
        self._ledger = ledger
        self._outlines: dict[object, Decision] = {}
        self._backoffs_until_ms: dict[tuple[bool, int], int] = {}
        self.round, self._id_prefix = ledger.round, f"{ledger.round}-"

    @property
    def decisions(self) -> int:
        """How many have been made."""
        return len(self.placed) + len(self.preempted) + len(self.withdrawn)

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
        ledger, self.retries = self._ledger, True
        self.wake_at(ledger.now_ms + to_ms(ledger.policy.round.retry_seconds, SECOND_MS))

    def place(
        self,
        pods: Iterable[tuple[Pod, str]],
        after: Mapping[Pod, Iterable[Pod]],
        unready: set[Gang],
    ) -> None:
        """Decide that pods go where they are assumed. Each comes with its plan's id."""
        scores: dict[tuple[Node, Profile], int] = {}
        by_line: dict[Line | None, Decision] = {}
        apply, prefix = self._ledger.lifecycle.place, self._id_prefix
        changes, placed = self.changes, self.placed
        for number, (pod, plan) in enumerate(pods, self.decisions):
            node, event = pod.node, pod.event
            assert node is not None
            if (score := scores.get((node, pod.profile))) is None:
                score = scores[node, pod.profile] = _fullness(pod, node)
            if (alike := by_line.get(pod.line)) is None or pod.line is None:
                alike = by_line[pod.line] = self._outline(pod)
            victims = tuple(map(reference, after[pod])) if pod in after else ()
            decision = replace(
                alike,
                id=f"{prefix}{number}",
                pod=f"{event.namespace}/{event.name}",
                uid=event.uid,
                cluster=node.cluster,
                node=node.name,
                plan=plan,
                ready=not victims and pod.gang not in unready,
                after=victims,
                score=score,
                guest=pod.guest,
                devices=pod.devices,
            )
            changes.append(decision)
            placed.append(pod)
            apply(pod, decision)

    def _outline(self, pod: Pod) -> Decision:
        """What decisions about alike pods share. A copy costs a quarter of a new one."""
        event, profile = pod.event, pod.profile
        key = (pod.queue, profile, event.cluster, event.gang)
        if (outline := self._outlines.get(key)) is None:
            outline = self._outlines[key] = Decision(
                round=self.round,
                id="",
                kind=_PLACED,
                pod="",
                uid="",
                job=event.cluster == NO_CLUSTER,
                cluster="",
                node="",
                queue=pod.queue_name,
                priority=profile.priority,
                priority_class=profile.shape.priority_class,
                requests=profile.quantities,
                gang=event.gang.name if event.gang else "",
            )
        return outline

    def stop(
        self,
        pod: Pod,
        node: Node,
        cause: Cause,
        plan: str = "",
        claimant: Pod | None = None,
        *,
        despite_budget: bool = False,
    ) -> None:
        """Decide that a pod is preempted, or that its placement is withdrawn."""
        ledger, event = self._ledger, pod.event
        failure = cause in PLACEMENT_FAILURES
        pending = pod.may_have_started
        earlier = pod.failures if failure else pod.memory.preemptions if pod.memory else 0
        if (until_ms := self._backoffs_until_ms.get((failure, earlier))) is None:
            rules = ledger.policy.binding if failure else ledger.policy.preemption
            until_ms = ledger.now_ms + backoff_ms(rules, earlier)
            self._backoffs_until_ms[failure, earlier] = until_ms
        preempts = pending and not failure
        decision = replace(
            self._outline(pod),
            id=f"{self._id_prefix}{self.decisions}",
            kind=_PREEMPTED if preempts else _WITHDRAWN,
            pod=f"{event.namespace}/{event.name}",
            uid=event.uid,
            cluster=node.cluster,
            node=node.name,
            plan=plan or (pod.plan if failure else ""),
            reason=str(cause),
            claimant=reference(claimant) if claimant else None,
            pending=pending,
            backoff_until_ms=until_ms,
            despite_budget=despite_budget,
        )
        self.changes.append(decision)
        (self.preempted if preempts else self.withdrawn).append(pod)
        ledger.lifecycle.stop(pod, node, decision)
