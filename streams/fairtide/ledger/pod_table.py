"""All pods, each filed where a round looks for it: in a line, in a lane, under a deadline."""

from collections.abc import Mapping
from weakref import WeakValueDictionary

from sortedcontainers import SortedList

from fairtide.ledger.booking import book, set_presence, unbook
from fairtide.ledger.budget import Budget
from fairtide.ledger.clock import Clock
from fairtide.ledger.gangs import GangTable
from fairtide.ledger.legacies import Legacies
from fairtide.ledger.lines import Line, LineKey
from fairtide.ledger.nodes import Node, NodeTable
from fairtide.ledger.peers import Peers
from fairtide.ledger.pods import Pod, Presence
from fairtide.ledger.profiles import Blocked, Profile
from fairtide.ledger.queues import Queue, QueueTree
from fairtide.model.changes import Hold
from fairtide.model.events import NamespaceEvent, PodEvent
from fairtide.model.policy import SECOND_MS, Policy, to_ms
from fairtide.model.reasons import Wait
from fairtide.model.rows import PodState

_TERMINATING = Blocked(Wait.TERMINATING)
_BACKING_OFF = Blocked(Wait.BACKING_OFF)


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
        self.gangs = GangTable()
        self.peers = Peers(self.by_id, namespaces, self.touch)
        self.legacies = Legacies()
        self.budget = Budget(policy)
        self.holds: dict[str, Hold] = {}  # by unit
        self.lines: dict[LineKey, Line] = {}
        self.leaves_by_rank: dict[int, set[Queue]] = {}  # that have lanes of that rank
        self.touched: dict[str, Pod] = {}  # by this round, ended ones too
        self._policy = policy
        self._clock = clock
        self._nodes = nodes
        self._profiles: WeakValueDictionary[str, Profile] = WeakValueDictionary()
        self._unsettled: dict[Pod, None] = {}  # in order, which sorted lists are quickest with
        self._changed_leaves: set[Queue] = set()
        self._newcomers: list[Pod] = []
        self._deadlines: SortedList[tuple[int, str]] = SortedList()
        self._awaiting_progress: set[Pod] = set()
        self._eviction_ms = to_ms(policy.preemption.eviction_deadline_seconds, SECOND_MS)
        self._max_grace_ms = to_ms(policy.preemption.max_grace_seconds, SECOND_MS)
        self.bind_deadline_ms = to_ms(policy.binding.deadline_seconds, SECOND_MS)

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
        if may_inherit and event.owner and self.legacies:
            self._newcomers.append(pod)
        return pod

    def update(self, pod: Pod, event: PodEvent) -> None:
        """Give a pod a newer event, keeping its place."""
        old, profile = pod.event, self._profile(event)
        self.budget.count(event, 1)
        self.budget.count(old, -1)
        if profile is pod.profile and (
            (old.queue, old.gang, old.namespace, old.labels)
            == (event.queue, event.gang, event.namespace, event.labels)
        ):
            pod.event = event
            self.touch(pod)
            return
        node = pod.node
        self._unlink(pod)
        pod.event, pod.profile = event, profile
        self._link(pod, is_new=False)
        if node is not None:
            book(self._nodes, pod, node)

    def remove(self, pod: Pod) -> None:
        """The pod has ended."""
        self.budget.count(pod.event, -1)
        self._unlink(pod)
        self._unsettled.pop(pod, None)
        self._set_deadline(pod, None)
        pod.state, pod.since_ms = PodState.ENDED, self._clock.now_ms

    def move(self, pod: Pod, node: Node | None) -> None:
        """Book the pod on this node, or on none. A round may have done so already."""
        if pod.node is not node:
            if pod.node is not None:
                self._nodes.touch(pod.node)
                unbook(self._nodes, pod)
            if node is not None:
                book(self._nodes, pod, node)
        self.touch(pod)

    def _profile(self, event: PodEvent) -> Profile:
        shape = event.shape
        assert shape is not None
        profile = self._profiles.get(shape.key)
        if profile is None:
            profile = self._profiles[shape.key] = Profile(shape, self._policy)
        return profile

    def _link(self, pod: Pod, *, is_new: bool) -> None:
        self.by_id[pod.id] = pod
        pod.queue = None
        if not pod.profile.shape.foreign:
            pod.queue = self.queues.leaf(pod.event.queue)
            self.gangs.join(pod, is_new=is_new)
        self.peers.add(pod)
        self.touch(pod)

    def _unlink(self, pod: Pod) -> None:
        self.move(pod, None)
        self._unfile(pod)
        self._count(pod, None)
        self._awaiting_progress.discard(pod)
        del self.by_id[pod.id]
        self.peers.remove(pod)
        if pod.gang is not None:
            pod.gang.members.remove(pod)
            pod.gang = None

    @property
    def next_deadline_ms(self) -> int | None:
        """When time alone next changes a pod."""
        return self._deadlines[0][0] if self._deadlines else None

    def wake(self) -> None:
        """Touch the pods whose deadline has come."""
        while self._deadlines and self._deadlines[0][0] <= self._clock.now_ms:
            pod = self.by_id[self._deadlines[0][1]]
            self._set_deadline(pod, None)
            self.touch(pod)

    def hand_down(self) -> None:
        """Let the new pods inherit, from the oldest."""
        for pod in sorted(self._newcomers, key=lambda pod: pod.seniority):
            if pod.state is PodState.WAITING and pod.queue is not None:
                self.legacies.inherit(pod)
        self._newcomers.clear()

    def settle(self) -> None:
        """File each touched pod again."""
        self.queues.grow()
        self.hand_down()
        if self._awaiting_progress and self._clock.progress_round == self._clock.round:
            for pod in [p for p in self._awaiting_progress if not self._clock.restrains(p.memory)]:
                self.touch(pod)
        while self._unsettled:
            pods, self._unsettled = self._unsettled, {}
            for pod in pods:
                self._settle(pod)
        if self._changed_leaves:
            self.queues.prune(self._changed_leaves)
            self._changed_leaves = set()

    def _settle(self, pod: Pod) -> None:
        if pod.memory is not None:
            self._awaiting_progress.discard(pod)
        due_ms, queue = None, pod.queue
        if pod.node is not None:
            due_ms = self._settle_placed(pod)
        elif queue is not None:
            due_ms = self._settle_waiting(pod, queue)
        if due_ms != pod.due_ms:
            self._set_deadline(pod, due_ms)
        self._count(pod, pod.shown_state if pod.event.terminating_ms else pod.state)

    def _settle_placed(self, pod: Pod) -> int | None:
        now_ms, since_ms = self._clock.now_ms, pod.leave_by_ms(self._max_grace_ms)
        presence, due_ms = Presence.STAYING, 0
        if since_ms is not None:
            due_ms = since_ms + self._eviction_ms
            presence = Presence.LEAVING if now_ms < due_ms else Presence.STUCK
        elif pod.state is PodState.PLACED:
            due_ms = pod.since_ms + self.bind_deadline_ms
        elif pod.immune_until_ms:
            due_ms = pod.immune_until_ms
        if presence is not pod.presence:
            set_presence(self._nodes, pod, presence)
        if pod.claimants and presence is not Presence.LEAVING:
            for claimant in pod.claimants:
                self.touch(claimant)
        self._unfile(pod)
        if presence is Presence.STAYING and pod.queue is not None:
            self._file_in_lane(pod, pod.queue)
        return due_ms if due_ms > now_ms else None

    def _settle_waiting(self, pod: Pod, queue: Queue) -> int | None:
        event, now_ms = pod.event, self._clock.now_ms
        backing_off = now_ms < pod.retry_ms
        restrained = self._clock.restrains(pod.memory)
        pause = _TERMINATING if event.terminating_ms else _BACKING_OFF if backing_off else None
        held_as = pod.id if pod.id in self.holds else ""
        self._unfile(pod)
        self._file_in_line(
            pod,
            LineKey(
                queue, pod.profile, event.cluster, event.namespace, pod.gang, pod.watches,
                restrained, now_ms < pod.patient_until_ms, pause, held_as,
            ),
        )  # fmt: skip
        until_ms = pod.memory.until_ms if pod.memory else 0
        if restrained and until_ms <= now_ms:
            self._awaiting_progress.add(pod)
        if not (until_ms or pod.retry_ms or pod.patient_until_ms):
            return None
        times_ms = (pod.retry_ms, pod.patient_until_ms, until_ms)
        return min((time_ms for time_ms in times_ms if time_ms > now_ms), default=None)

    def _file_in_line(self, pod: Pod, key: LineKey) -> None:
        line = self.lines.get(key)
        if line is None:
            line = self.lines[key] = Line(key)
            key.queue.lines.add(line)
            if key.gang is not None:
                key.gang.lines.add(line)
        pod.line, pod.entry = line, (pod.age_ms, 0, key.namespace, pod.event.name, pod.id, pod)
        line.entries.add(pod.entry)

    def _file_in_lane(self, pod: Pod, queue: Queue) -> None:
        assert pod.node is not None
        rank = pod.profile.rank
        lanes = queue.lanes.get(rank)
        if lanes is None:
            lanes = queue.lanes[rank] = {}
            self.leaves_by_rank.setdefault(rank, set()).add(queue)
        lane = lanes.get(pod.gang or pod.profile)
        if lane is None:
            lane = lanes[pod.gang or pod.profile] = SortedList()
        # Among equals, a node's pods lie together, so that a search for victims ends soon.
        since_ms, place = (0, "") if pod.gang else (pod.work_since_ms, pod.node.id)
        pod.lane = lane
        pod.entry = (since_ms, pod.age_ms, place, pod.event.name, pod.id, pod)
        lane.add(pod.entry)

    def _unfile(self, pod: Pod) -> None:
        line, lane, entry, queue = pod.line, pod.lane, pod.entry, pod.queue
        if entry is None or queue is None:
            return
        pod.line = pod.lane = pod.entry = None
        if line is not None:
            line.entries.remove(entry)
            if not line.entries:
                del self.lines[line.key]
                queue.lines.remove(line)
                if line.key.gang is not None:
                    line.key.gang.lines.remove(line)
        elif lane is not None:
            lane.remove(entry)
            if not lane:
                self._drop_lane(pod, queue)

    def _drop_lane(self, pod: Pod, queue: Queue) -> None:
        rank = pod.profile.rank
        del queue.lanes[rank][pod.gang or pod.profile]
        if not queue.lanes[rank]:
            del queue.lanes[rank]
            self.leaves_by_rank[rank].remove(queue)
            if not self.leaves_by_rank[rank]:
                del self.leaves_by_rank[rank]

    def _count(self, pod: Pod, state: PodState | None) -> None:
        queue = pod.queue
        if queue is None:
            return
        queue.revision += 1
        if pod.counted is not None:
            queue.pod_counts[pod.counted] -= 1
        if state is None:
            self._changed_leaves.add(queue)
        else:
            queue.pod_counts[state] += 1
        pod.counted = state

    def _set_deadline(self, pod: Pod, due_ms: int | None) -> None:
        if due_ms != pod.due_ms:
            if pod.due_ms is not None:
                self._deadlines.remove((pod.due_ms, pod.id))
            if due_ms is not None:
                self._deadlines.add((due_ms, pod.id))
            pod.due_ms = due_ms
