"""A pod's life: how events, decisions and outcomes move it between states.

from               on                               to
waiting            placed                           claiming if not ready, else as on Ready
claiming           Ready                            placed; a job is running at once
any                seen bound (always wins)         running; preempted on that node stays so
placed, withdrawn  outcome `bound`                  running
claiming           withdrawn, or being deleted      waiting
placed, running    withdrawn                        withdrawn
placed, running    preempted                        preempted
preempted          outcome `kept`                   running, or placed if it never bound
preempted,
withdrawn          outcome `stopped`                waiting, unless it was seen bound
any                succeeded, failed or deleted     ended

A placeholder is never bound. It stays placed, and waits again as soon as it is withdrawn.
"""

from msgspec.structs import replace

from fairtide.ledger.accounting import set_devices, set_guest
from fairtide.ledger.pod_table import PodTable
from fairtide.ledger.state.clock import Clock
from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import (
    CLAIMING,
    PLACED,
    PREEMPTED,
    RUNNING,
    STUCK,
    WAITING,
    WITHDRAWN,
    Node,
    Pod,
)
from fairtide.model.changes import Decision, Kind
from fairtide.model.events import (
    CALLED_OFF,
    NO_CLUSTER,
    Outcome,
    OutcomeEvent,
    PodEvent,
    bound_node_id,
    object_id,
)
from fairtide.model.policy import SECOND_MS, Policy, backoff_ms, to_ms
from fairtide.model.reasons import PLACEMENT_FAILURES, Cause
from fairtide.model.rows import PodState
from fairtide.model.state import Memory

_NO_MEMORY = Memory(preemptions=0, round=0, until_ms=0)
# Looking a member up on its class costs as much as a call.
_HANDED_OVER, _TIMED_OUT, _GUEST = Cause.HANDED_OVER, Cause.TIMED_OUT, Cause.GUEST
_STOPPED, _WITHDRAWAL = Outcome.STOPPED, Kind.WITHDRAWN


def _fix_time_limit(pod: Pod) -> None:
    """For the whole run, so that no edit undoes a backfill, and no new policy stops old work."""
    if pod.queue is not None:
        pod.time_limit_seconds = pod.queue.time_limits.enforced_seconds(pod.profile.shape)


class Lifecycle:
    """The transitions."""

    def __init__(self, policy: Policy, clock: Clock, nodes: NodeTable, pods: PodTable) -> None:
        self._clock = clock
        self._nodes = nodes
        self._pods = pods
        self.configure(policy)

    def configure(self, policy: Policy) -> None:
        """Take a policy's durations."""
        self._preemption = policy.preemption
        self._immunity_ms = to_ms(policy.preemption.skip_kept_victim_seconds, SECOND_MS)

    def observe(self, pod: Pod, previous: PodEvent | None) -> None:
        """Follow what the pod's new event says of its binding."""
        event = pod.event
        node_id = bound_node_id(event)
        was_bound_to = bound_node_id(previous) if previous else ""
        # A job's events may repeat a node that it has since been preempted from.
        if node_id and not (pod.is_job and node_id == was_bound_to):
            node = self._nodes.get(node_id)
            if pod.node is not node:
                self._release(pod)
            if pod.state is not PREEMPTED:
                self._run(pod, node)
            if event.devices and event.devices != pod.devices:
                set_devices(self._nodes, pod, event.devices)
        elif pod.node is not None and not node_id and self._loses_node(pod, bool(was_bound_to)):
            self._release(pod)
        if node_id and event.started_ms and pod.node and not (pod.is_job and pod.placement):
            pod.started_ms = event.started_ms

    def _loses_node(self, pod: Pod, was_bound: bool) -> bool:
        if was_bound and not (pod.is_job and pod.placement):
            return True  # as when its cluster is restored from a backup
        claiming = pod.state is CLAIMING
        return pod.queue is None or (claiming and bool(pod.event.terminating_ms))

    def end(self, pod: Pod) -> None:
        """The pod succeeded, failed or was deleted."""
        self._release(pod)
        self._pods.remove(pod)

    def hear(self, pod: Pod, event: OutcomeEvent) -> None:
        """Take an outcome, if it answers the pod's latest placement or ending."""
        if pod.node is None or pod.profile.shape.placeholder:
            return
        state, seen_bound = pod.state, bool(pod.event.node) and not pod.is_job
        if event.decision == pod.placement:
            if event.outcome is Outcome.BOUND and not pod.is_job:
                if state in {PLACED, WITHDRAWN}:
                    self._run(pod, pod.node)
            elif event.outcome is Outcome.FAILED:
                pod.failed = state is (RUNNING if pod.is_job else PLACED)
                self._pods.touch(pod)
        elif event.decision == pod.ending:
            if event.outcome is _STOPPED and not seen_bound:
                self._pods.replacements.cancel(pod.id)
                self._release(pod)
            elif event.outcome is Outcome.KEPT and state is PREEMPTED:
                if not event.detail.startswith(CALLED_OFF):
                    pod.immune_until_ms = self._clock.now_ms + self._immunity_ms
                self._keep(pod, bound=seen_bound or pod.started_ms is not None)

    def _keep(self, pod: Pod, *, bound: bool) -> None:
        assert pod.node is not None
        self._pods.replacements.cancel(pod.id)
        pod.ending = ""
        if pod.memory is not None and pod.memory.timed_out:
            pod.memory = replace(pod.memory, timed_out=False)
        if bound:
            self._run(pod, pod.node)
        else:
            self._enter(pod, PLACED)

    def apply(self, decision: Decision) -> None:
        """Make a decision the pod's state."""
        pod = self._pods.by_id[decision.pod_id]
        node = self._nodes.get(object_id(decision.cluster, decision.node))
        if decision.kind is Kind.PLACED:
            self._pods.move(pod, node, decision.devices)
            self.place(pod, decision)
        else:
            self.stop(pod, node, decision)

    def stop(self, pod: Pod, node: Node, decision: Decision) -> None:
        """Make a preemption or withdrawal the pod's state."""
        self._nodes.touch(node)
        if decision.reason in PLACEMENT_FAILURES:
            pod.failures += 1
            self._back_off(pod, decision)
        elif decision.reason != _HANDED_OVER:
            pod.memory = self._remember(pod, decision)
        if not decision.pending:
            self._release(pod)
            return
        pod.ending, pod.failed = decision.id, False
        if decision.kind is _WITHDRAWAL:
            self._enter(pod, WITHDRAWN)
            return
        self._enter(pod, PREEMPTED)
        if decision.claimant is not None:
            self._clock.note_eviction()
        if pod.event.owner and not pod.is_job:
            self._pods.replacements.bequeath(pod, self._clock.now_ms)

    def _remember(self, pod: Pod, decision: Decision) -> Memory:
        earlier, timed_out = pod.memory or _NO_MEMORY, decision.reason == _TIMED_OUT
        lost_ms = 0 if timed_out or pod.started_ms is None else self._clock.now_ms - pod.started_ms
        return Memory(
            preemptions=earlier.preemptions + 1,
            round=decision.round,
            until_ms=decision.backoff_until_ms,
            longest_lost_seconds=max(earlier.longest_lost_seconds, lost_ms // SECOND_MS),
            was_guest=earlier.was_guest or decision.reason == _GUEST,
            timed_out=timed_out,
        )

    def _back_off(self, pod: Pod, decision: Decision) -> None:
        if pod.failures > 1 and any(each.presence is STUCK for each in pod.after or ()):
            # Yet more victims might be as slow. It stays ready to take the room of these.
            pod.patient_until_ms = self._clock.now_ms + backoff_ms(
                self._preemption, pod.failures - 2
            )
        else:
            pod.retry_ms = decision.backoff_until_ms

    def place(self, pod: Pod, decision: Decision) -> None:
        """Make a placement the state of a waiting pod that is assumed on its node."""
        pod.placement, pod.plan = decision.id, decision.plan
        if pod.line is None or pod.line.limit_seconds:
            _fix_time_limit(pod)
        if decision.guest:
            set_guest(self._nodes, pod, guest=True)
        if decision.ready:
            self.start(pod)
        else:
            self._enter(pod, CLAIMING)
            self.await_victims(pod, [self._pods.by_id[victim.id] for victim in decision.after])

    def await_victims(self, claimant: Pod, victims: list[Pod]) -> None:
        """The claimant may not start until these are gone."""
        claimant.after = set(victims)
        for victim in victims:
            if victim.claimants is None:
                victim.claimants = set()
            victim.claimants.add(claimant)

    def start(self, pod: Pod) -> None:
        """The placement is ready."""
        if pod.after is not None:
            self._stop_waiting_for_victims(pod)
        pod.since_ms = self._clock.now_ms
        if pod.event.cluster == NO_CLUSTER:
            pod.state, pod.started_ms = RUNNING, pod.since_ms
        else:
            pod.state = PLACED
        self._pods.touch(pod)

    def _run(self, pod: Pod, node: Node) -> None:
        self._stop_waiting_for_victims(pod)
        if pod.node is None:
            _fix_time_limit(pod)
        self._pods.move(pod, node)
        pod.ending, pod.failed = "", False
        if pod.started_ms is None:
            pod.started_ms = self._clock.now_ms
        self._enter(pod, RUNNING)

    def _release(self, pod: Pod) -> None:
        if pod.after is not None:
            self._stop_waiting_for_victims(pod)
        for claimant in pod.claimants or ():
            assert claimant.after is not None
            claimant.after.remove(pod)
            self._pods.touch(claimant)
        self._pods.move(pod, None)  # which touches it
        pod.claimants = pod.started_ms = None
        pod.placement = pod.plan = pod.ending = ""
        pod.failed = pod.guest = False
        pod.immune_until_ms = pod.time_limit_seconds = pod.waited_seconds = 0
        if pod.state is not WAITING:
            pod.state, pod.since_ms = WAITING, self._clock.now_ms

    def _stop_waiting_for_victims(self, pod: Pod) -> None:
        for victim in pod.after or ():
            assert victim.claimants is not None
            victim.claimants.remove(pod)
        pod.after = None

    def _enter(self, pod: Pod, state: PodState) -> None:
        if pod.state is not state:
            pod.state, pod.since_ms = state, self._clock.now_ms
        self._pods.touch(pod)
