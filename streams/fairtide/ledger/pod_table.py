"""All pods, each filed where a round looks for it: in a line, in a lane, under a deadline."""

from collections.abc import Iterable, Mapping
from weakref import WeakValueDictionary

from fairtide.ledger.accounting import assume, forget, set_presence
from fairtide.ledger.containers.agenda import Agenda
from fairtide.ledger.index.owners import OwnerIndex
from fairtide.ledger.index.running import RunningIndex
from fairtide.ledger.index.selectors import SelectorIndex
from fairtide.ledger.index.unstopped import UnstoppedJobs
from fairtide.ledger.index.waiting import WaitingIndex
from fairtide.ledger.inputs.budget import Budget
from fairtide.ledger.inputs.team_budgets import team_of
from fairtide.ledger.state.clock import Clock
from fairtide.ledger.state.gang_table import GangTable
from fairtide.ledger.state.mix import Mix
from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import (
    ENDED,
    LEAVING,
    PLACED,
    PREEMPTED,
    RUNNING,
    STAYING,
    STUCK,
    WAITING,
    WITHDRAWN,
    Node,
    Pod,
)
from fairtide.ledger.state.profiles import Blocked, Profile
from fairtide.ledger.state.queue_tree import QueueTree
from fairtide.ledger.state.queues import Queue
from fairtide.ledger.state.replacements import Replacements
from fairtide.model.changes import Hold
from fairtide.model.devices import Grants
from fairtide.model.events import NamespaceEvent, PodEvent
from fairtide.model.policy import SECOND_MS, Policy, to_ms
from fairtide.model.queue_aliases import queue_for
from fairtide.model.reasons import Wait

_TERMINATING = Blocked(Wait.TERMINATING)
_BACKING_OFF = Blocked(Wait.BACKING_OFF)
_TIMED_OUT = Blocked(Wait.TIMED_OUT)


def _first_after(now_ms: int, *times_ms: int) -> int | None:
    return min((time_ms for time_ms in times_ms if time_ms > now_ms), default=None)


def _deadlines_ms(policy: Policy) -> list[int]:
    rules = policy.preemption
    seconds = rules.eviction_deadline_seconds, rules.max_grace_seconds
    binding = policy.binding
    with_volumes = max(binding.deadline_seconds, binding.volume_deadline_seconds)
    return [to_ms(each, SECOND_MS) for each in (*seconds, binding.deadline_seconds, with_volumes)]


class PodTable:
    """Changes only mark a pod as touched; `settle` files it again, once."""

    def __init__(
        self,
        policy: Policy,
        clock: Clock,
        nodes: NodeTable,
        namespaces: Mapping[str, NamespaceEvent],
    ) -> None:
        self.by_id: dict[str, Pod] = {}
        self.queues = QueueTree(policy)
        self.replacements = Replacements()
        self.mix = Mix()
        self.gangs = GangTable(self.replacements)
        self.selectors = SelectorIndex(self.by_id, namespaces, self.touch)
        self.budget = Budget(policy)
        self.holds: dict[str, Hold] = {}  # by unit
        self.limit_holds: dict[str, Hold] = {}  # by the name of the queue whose limit it is
        self.waiting = WaitingIndex(policy.order)
        self.running = RunningIndex()
        self.overrunning: set[Pod] = set()  # those that stay, though past their time limits
        self.nominees: set[Pod] = set()  # other schedulers' pods that have been promised a node
        self._unstopped = UnstoppedJobs(self.waiting)
        self._owners = OwnerIndex(self.by_id)
        self.touched: dict[str, Pod] = {}  # by this round, ended ones too
        self._policy = policy
        self._clock = clock
        self._nodes = nodes
        self._profiles: WeakValueDictionary[str, Profile] = WeakValueDictionary()
        self._unsettled: dict[Pod, None] = {}  # in order, which sorted lists are quickest with
        self._runs: list[list[Pod]] = []  # of new pods that would stand in one line
        self._changed_leaves: set[Queue] = set()
        self._newcomers: list[Pod] = []
        self._deadlines: Agenda[Pod] = Agenda()
        self._awaiting_progress: set[Pod] = set()
        self._take_deadlines(policy)

    def _take_deadlines(self, policy: Policy) -> None:
        deadlines_ms = _deadlines_ms(policy)
        self._eviction_ms, self._max_grace_ms, self._bind_ms, self._with_volumes_ms = deadlines_ms

    def configure(self, policy: Policy) -> None:
        """Take a new policy, and file again only the pods that it bears on. `settle` first."""
        before, self._policy = self._policy, policy
        self.waiting.order = policy.order
        changed = self.queues.configure(policy)
        for leaf in changed if policy.order == before.order else self.queues.leaves.values():
            self.waiting.readmit(leaf)
        for pod in self._unstopped.pods:
            self.touch(pod)
        factors = {each.preemption.lost_run_protection_factor for each in (policy, before)}
        if len(factors) > 1 or _deadlines_ms(policy) != _deadlines_ms(before):
            self._take_deadlines(policy)
            for pod in self.by_id.values():
                if pod.node and (pod.memory or pod.shown_state is not RUNNING):
                    self.touch(pod)
        old, new = before.priority_classes, policy.priority_classes
        if classes := {name for name in {**old, **new} if old.get(name) != new.get(name)}:
            stale = {p for p in self._profiles.values() if p.shape.priority_class in classes}
            for profile in stale:
                del self._profiles[profile.shape.key]
            for pod in [pod for pod in self.by_id.values() if pod.profile in stale]:
                self.update(pod, pod.event)

    def is_overdue(self, pod: Pod) -> bool:
        """Whether a placed pod should have been bound by now."""
        shape = pod.profile.shape
        awaits_volumes = pod.gang.awaits_volumes if pod.gang else shape.awaits_volumes
        allowed_ms = self._with_volumes_ms if awaits_volumes else self._bind_ms
        return not shape.placeholder and self._clock.now_ms >= pod.since_ms + allowed_ms

    def touch(self, pod: Pod) -> None:
        """The pod changed, or may have."""
        self.touched[pod.id] = pod
        self._unsettled[pod] = None
        if pod.node is not None:
            self._nodes.touch(pod.node)
        if pod.gang is not None:
            self.gangs.touch(pod.gang)

    def add(self, id_: str, event: PodEvent, *, may_inherit: bool) -> Pod:
        """Enter a new pod, waiting."""
        pod = Pod(id_, event, self._profile(event), self._clock.now_ms)
        self.budget.count(event, 1)
        self._link(pod, is_new=True)
        if pod.gang is not None and event.owner:
            self.gangs.bring_successes(pod)
        if may_inherit and event.owner and self.replacements:
            self._newcomers.append(pod)
        return pod

    def add_alike(
        self, id_: str, event: PodEvent, profile: Profile, queue: Queue, run: list[Pod]
    ) -> bool:
        """Enter a pod with no gang or owner, to be filed with its `run`. False if it isn't new."""
        if id_ in self.by_id or id_ in self.holds or not self.budget.take_alike(event):
            return False
        self.by_id[id_] = self.touched[id_] = pod = Pod(id_, event, profile, self._clock.now_ms)
        pod.queue = queue
        if not run:
            self._runs.append(run)
        run.append(pod)
        self.selectors.add(pod)
        if self._owners.owned:
            self._owners.add(pod)
        if self.gangs.by_id:
            self.gangs.forget_success(id_)
        if profile.accelerators:
            self.mix.count(profile)
        return True

    def update(self, pod: Pod, event: PodEvent) -> None:
        """Give a pod a newer event, keeping its place."""
        old, profile = pod.event, self._profile(event)
        self.budget.count(event, 1)
        self.budget.count(old, -1)
        if (profile, event.queue_alias) == (pod.profile, old.queue_alias) and (
            (old.queue, old.gang, old.gang_run, old.namespace, old.labels, old.owner)
            == (event.queue, event.gang, event.gang_run, event.namespace, event.labels, event.owner)
        ):
            pod.event = event
            self.touch(pod)
            return
        node, devices, gang = pod.node, pod.devices, pod.gang
        self._unlink(pod)
        pod.event, pod.profile = event, profile
        self._link(pod, is_new=False)
        if pod.gang is not gang and event.owner:
            self.gangs.bring_successes(pod)
        if node is not None:
            assume(self._nodes, pod, node, devices)

    def remove(self, pod: Pod) -> None:
        """The pod has ended."""
        self.budget.count(pod.event, -1)
        self._unlink(pod)
        self._unsettled.pop(pod, None)
        if pod.due_ms is not None:
            self._set_deadline(pod, None)
        pod.state, pod.since_ms = ENDED, self._clock.now_ms

    def move(self, pod: Pod, node: Node | None, devices: Grants = ()) -> None:
        """Assume the pod on this node, or on none. A round may have done so already."""
        if pod.node is not node:
            if pod.node is not None:
                self._nodes.touch(pod.node)
                forget(self._nodes, pod)
            if node is not None:
                assume(self._nodes, pod, node, devices)
        self.touch(pod)

    def _profile(self, event: PodEvent) -> Profile:
        shape = event.shape
        assert shape is not None
        profile = self._profiles.get(shape.key)
        if profile is None:
            profile = self._profiles[shape.key] = Profile(shape, self._policy, self._nodes.flavors)
        return profile

    def _link(self, pod: Pod, *, is_new: bool) -> None:
        self.by_id[pod.id] = pod
        pod.queue = None
        if not pod.profile.shape.foreign:
            pod.queue = self.queues.leaf(queue_for(pod.event, self.queues.aliases))
            if pod.event.gang is not None:
                self.gangs.join(pod, is_new=is_new)
        self.selectors.add(pod)
        if pod.event.owner or self._owners.owned:
            self._owners.add(pod)
        self.touch(pod)

    def _unlink(self, pod: Pod) -> None:
        self.move(pod, None)
        self._unindex(pod)
        if pod.queue is not None:
            self._changed_leaves.add(pod.queue)
            if pod.counted is not None:
                pod.queue.pod_counts[pod.counted] -= 1
            pod.counted = None
        self._awaiting_progress.discard(pod)
        del self.by_id[pod.id]
        self.selectors.remove(pod)
        if self._owners.owned:
            self._owners.remove(pod)
        if pod.gang is not None:
            pod.gang.members.remove(pod)
            pod.gang = None

    def _unindex(self, pod: Pod) -> None:
        if pod.line is not None:
            self.waiting.remove(pod)
        elif pod.is_ranked:
            self.running.remove(pod)
            if self.overrunning:
                self.overrunning.discard(pod)
        elif pod in self._unstopped.pods:
            self._unstopped.remove(pod)
        elif self.nominees:
            self.nominees.discard(pod)

    @property
    def next_deadline_ms(self) -> int | None:
        """When time alone next changes a pod."""
        return self._deadlines.next_ms

    def wake(self) -> None:
        """Touch the pods whose deadline has come."""
        for pod in self._deadlines.take(self._clock.now_ms):
            pod.due_ms = None
            self.touch(pod)

    def hand_down(self) -> None:
        """Let the new pods inherit, from the oldest."""
        for pod in sorted(self._newcomers, key=lambda pod: pod.seniority):
            if pod.state is WAITING and pod.queue is not None:
                self.replacements.inherit(pod)
        self._newcomers.clear()

    def settle(self) -> None:
        """File each touched pod again."""
        if self._awaiting_progress and self._clock.progress_round == self._clock.round:
            self._note_progress()
        if not (self._unsettled or self._changed_leaves):
            return
        self.queues.grow()
        if self._newcomers:
            self.hand_down()
        while self._runs:
            self._settle_run(self._runs.pop())
        while True:
            pods, self._unsettled = self._unsettled, {}
            self._settle(pods)
            self.waiting.sort()
            self.running.sort()
            if not self._unsettled:
                break
        self._unstopped.review()
        self.queues.settle(self._changed_leaves)
        self._changed_leaves = set()

    def _settle_run(self, run: list[Pod]) -> None:
        """The pods that nothing has touched since they came."""
        if pods := [pod for pod in run if pod not in self._unsettled and pod.state is WAITING]:
            first = pods.pop()
            self._settle([first])
            assert first.line is not None
            self.waiting.add_all(pods, first.line)
            first.line.key.queue.pod_counts[WAITING] += len(pods)
            for pod in pods:
                pod.counted = WAITING

    def _note_progress(self) -> None:
        for pod in [p for p in self._awaiting_progress if not self._clock.restrains(p.memory)]:
            self.touch(pod)

    def _settle(self, pods: Iterable[Pod]) -> None:
        unindex, note_leaf = self._unindex, self._changed_leaves.add
        for pod in pods:
            unindex(pod)
            if pod.memory is not None:
                self._awaiting_progress.discard(pod)
            due_ms, node, queue = None, pod.node, pod.queue
            if node is not None:
                due_ms = self._settle_placed(pod, node)
            elif queue is not None:
                due_ms = self._settle_waiting(pod, queue)
            elif pod.event.nominated_node and not pod.event.terminating_ms:
                self.nominees.add(pod)
            if due_ms != pod.due_ms:
                self._set_deadline(pod, due_ms)
            if queue is not None:
                note_leaf(queue)
                counts = queue.pod_counts
                if pod.counted is not None:
                    counts[pod.counted] -= 1
                pod.counted = state = pod.shown_state if pod.event.terminating_ms else pod.state
                counts[state] += 1

    def _settle_placed(self, pod: Pod, node: Node) -> int | None:
        now_ms, state = self._clock.now_ms, pod.state
        presence, due_ms = STAYING, pod.immune_until_ms
        if state is PREEMPTED or state is WITHDRAWN or pod.event.terminating_ms:
            due_ms = pod.leave_by_ms(self._max_grace_ms) + self._eviction_ms
            presence = LEAVING if now_ms < due_ms else STUCK
        elif state is PLACED and not pod.profile.shape.placeholder:
            # Which of the two holds can change with its gang, so it is looked at after each.
            overdue_ms = pod.since_ms + self._bind_ms
            overdue_ms = overdue_ms if now_ms < overdue_ms else pod.since_ms + self._with_volumes_ms
            due_ms = due_ms if now_ms < due_ms < overdue_ms else overdue_ms
        if presence is not pod.presence:
            set_presence(self._nodes, pod, presence)
        if pod.claimants and presence is not LEAVING:
            for claimant in pod.claimants:
                self.touch(claimant)
        if presence is STAYING and pod.queue is not None:
            self.running.add(pod, pod.queue, node.id)
            if pod.time_limit_seconds or pod.memory or pod.waited_seconds:
                if 0 < pod.times_out_ms <= now_ms:
                    self.overrunning.add(pod)
                protected_ms = pod.protected_until_ms(self._policy.preemption)
                return _first_after(now_ms, due_ms, pod.times_out_ms, protected_ms)
        elif pod.queue is not None and team_of(pod.event):
            self._unstopped.add(pod, pod.queue)
        return due_ms if due_ms > now_ms else None

    def _settle_waiting(self, pod: Pod, queue: Queue) -> int | None:
        event, now_ms, memory = pod.event, self._clock.now_ms, pod.memory
        backing_off = now_ms < pod.retry_ms
        restrained = memory is not None and self._clock.restrains(memory)
        pause = _TERMINATING if event.terminating_ms else _BACKING_OFF if backing_off else None
        if memory is not None and memory.timed_out:
            pause = _TIMED_OUT
        held_as = pod.id if pod.id in self.holds else ""
        self.waiting.add(
            pod,
            (
                queue, pod.profile, event.cluster, event.namespace,
                pod.gang.id if pod.gang else "", pod.selections,
                restrained, now_ms < pod.patient_until_ms,
                memory is not None and memory.was_guest, pause, held_as,
            ),
        )  # fmt: skip
        until_ms = memory.until_ms if memory else 0
        if restrained and until_ms <= now_ms:
            self._awaiting_progress.add(pod)
        if until_ms or pod.retry_ms or pod.patient_until_ms:
            return _first_after(now_ms, pod.retry_ms, pod.patient_until_ms, until_ms)
        return None

    def _set_deadline(self, pod: Pod, due_ms: int | None) -> None:
        self._deadlines.move(pod, pod.due_ms, due_ms)
        pod.due_ms = due_ms
