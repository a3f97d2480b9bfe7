"""What the ledger wants of one cluster now.

The bridge keeps a replica of the pool's ledger and reads its orders from that state. So it needs
no memory of its own, and a decision that has been carried out or overtaken is never acted on.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fairtide.core import LedgerView, ReadOnlyPod
from fairtide.kube.advice import NO_ADVICE, Advice, Adviser
from fairtide.kube.queue_figures import QueueFigures, QueueFollower
from fairtide.kube.resender import rejected_states
from fairtide.kube.tables import StateEvent
from fairtide.kube.work import Complaint
from fairtide.kube.workloads import workload_key
from fairtide.log.contract import Log, Unavailable
from fairtide.log.rounds import RoundReader, WholeRound, find_round
from fairtide.log.schemas import own_schema
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision, Figure, Kind
from fairtide.model.devices import Grants
from fairtide.model.events import ObjectKind, SyncEvent
from fairtide.model.latest_rows import fold_rows
from fairtide.model.policy import Policy
from fairtide.model.reasons import Cause
from fairtide.model.rounds import Reject
from fairtide.model.rows import LineRow, NodeRow, PodRow, PodState, QueueRow, Row, ShareRow
from fairtide.processors.replica import Replica
from fairtide.processors.step import State

_NAP_SECONDS = 0.01
_RETRY_SECONDS = 1.0


class Order(NamedTuple):
    """Where one of Fairtide's pods stands, unless it is simply running."""

    state: PodState
    since_ms: int
    queue: str
    node: str = ""  # its name
    decision: str = ""  # the id that an outcome must name
    line: str = ""  # waiting: its line's verdict says why
    preemption: Decision | None = None  # unknown if the log has been trimmed past it
    needed: bool = True  # preempted: false once no claimant waits for it
    by_default_policy: bool = False  # preempted: before the pool was sent any policy
    guest: bool = False  # placed: in held room
    time_limit_seconds: int = 0  # of this run
    devices: Grants = ()  # placed: what its claims are to get

    @property
    def timed_out(self) -> bool:
        return self.preemption is not None and self.preemption.reason == Cause.TIMED_OUT

    @property
    def despite_budget(self) -> bool:
        return self.preemption is not None and self.preemption.despite_budget

    @property
    def plan(self) -> str:
        """Shared by the victims that go together or not at all."""
        return (self.preemption and self.preemption.plan) or self.decision

    @property
    def stands_alone(self) -> bool:
        """Release, revocation and a time limit give each pod a plan of its own."""
        return not (self.preemption and self.preemption.plan)


class Timeout(NamedTuple):
    """A decision that a pod has run past its limit. Its workload's next pod would inherit that."""

    workload: str  # its `workload_key`
    pod: str  # its uid
    decision: str


class PolicyIntake(NamedTuple):
    """How far the scheduler has read the topic `policy`, and what came of it."""

    position: int = 0
    source: str | None = None  # of the policy in force; None until one is sent
    reject: Reject | None = None  # the latest


@dataclass(frozen=True)
class Standing:
    """The rest of what the ledger says of the cluster, as of one round."""

    policy: Policy = field(default_factory=Policy)
    markers: dict[ObjectKind, SyncEvent] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)  # by node name
    verdicts: dict[str, LineRow] = field(default_factory=dict)  # by line
    advice: Advice = NO_ADVICE  # which may be of an earlier round
    current: bool = False  # false while Kafka can't be read
    engine_revision: int = 0  # of the leader that decided that round
    policy_intake: PolicyIntake = field(default_factory=PolicyIntake)
    queue_figures: QueueFigures = field(default_factory=QueueFigures)  # if they are followed

    @property
    def first_release_leads(self) -> bool:
        return self.engine_revision == 1


class Update(NamedTuple):
    """The orders that changed, by pod uid, with None for one that has ended."""

    orders: dict[str, Order | None]
    standing: Standing
    rejected: Sequence[StateEvent] = ()  # of the whole pool
    timeouts: Sequence[Timeout] = ()  # also of pods that have ended since


class OrderReader:
    """Follows the log. It blocks, so it runs in a thread of its own, which owns the log."""

    def __init__(
        self,
        log: Log,
        cluster: str,
        deliver: Callable[[Update], object],
        *,
        advises: bool,
        follows_queues: bool = False,
    ) -> None:
        self._log = log
        self._cluster = cluster
        self._prefix = f"{cluster}/"
        self._deliver = deliver
        self._touched: set[str] | None = None  # pod ids; None means all
        self._victims: dict[str, Decision | None] = {}  # by pod id
        self._by_default_policy: set[str] = set()  # of those victims
        self._earlier: dict[int, dict[str, Decision]] = {}  # preemptions, by round and pod id
        self._verdicts: dict[str, LineRow] = {}
        self._rejects: list[Reject] = []
        self._timeouts: list[Timeout] = []
        self._standing = Standing()
        self._adviser = Adviser(cluster) if advises else None
        self._queues = QueueFollower() if follows_queues else None
        unread = (NodeRow,) if follows_queues else (NodeRow, QueueRow, ShareRow)
        self._unread_rows = tuple(own_schema(kind).header for kind in unread)

    def run(self, stop: threading.Event) -> None:
        complain = Complaint("read from Kafka")
        replica: Replica | None = None
        with closing(self._log):
            while not stop.wait(_NAP_SECONDS):
                try:
                    replica = replica or Replica(self._log)
                    if not self._standing.current or replica.reader.has_more():
                        self._catch_up(replica, stop)
                    self._advise(replica.state.ledger)
                except Unavailable as error:
                    complain(f"{error}; trying again")
                    self._standing = replace(self._standing, current=False)
                    self._deliver(Update({}, self._standing))
                    stop.wait(_RETRY_SECONDS)

    def _catch_up(self, replica: Replica, stop: threading.Event) -> None:
        for whole in replica.follow():
            self._note(whole, replica.state.ledger)
            if stop.is_set():
                return
        ledger, cluster = replica.state.ledger, self._cluster
        rejected = list(rejected_states(self._log, replica.reader.codec, self._rejects))
        orders, intake = self._orders(ledger), self._policy_intake(replica.state)
        self._rejects.clear()
        self._standing = Standing(
            ledger.policy,
            {kind: sync for (at, kind), sync in ledger.syncs.items() if at == cluster},
            {each.node: each for each in ledger.figures.values() if each.cluster == cluster},
            dict(self._verdicts),
            self._standing.advice,
            current=True,
            engine_revision=replica.state.last.engine_revision if replica.state.last else 0,
            policy_intake=intake,
            queue_figures=self._queues.figures() if self._queues else QueueFigures(),
        )
        timeouts, self._timeouts = self._timeouts, []
        self._deliver(Update(orders, self._standing, rejected, timeouts))

    def _policy_intake(self, state: State) -> PolicyIntake:
        rejects = (each for each in reversed(self._rejects) if each.topic == Topic.POLICY)
        return PolicyIntake(
            state.positions.get(Topic.POLICY, 0),
            state.ledger.policy_event.source if state.ledger.has_policy else None,
            next(rejects, self._standing.policy_intake.reject),
        )

    def _advise(self, ledger: LedgerView) -> None:
        if self._adviser and (advice := self._adviser.advise(ledger, self._standing.verdicts)):
            self._standing = replace(self._standing, advice=advice)
            self._deliver(Update({}, self._standing))

    def _note(self, whole: WholeRound, ledger: LedgerView) -> None:
        unread = self._unread_rows
        wanted = (each for each in whole.values[Topic.LEDGER] if not each.startswith(unread))
        rows = whole.codec.decode_all(wanted, Row)
        fold_rows(self._verdicts, LineRow, rows, refresh=whole.record.refresh)
        if self._queues:
            self._queues.note(whole.record, rows)
        if self._touched is not None:  # until then, this bridge has sent nothing
            self._touched.update([row.id for row in rows if type(row) is PodRow])
            self._rejects += whole.rejects()
        if whole.record.report.pods_preempted:
            preemptions = dict(self._preemptions(whole))
            self._victims |= preemptions
            for id_, decision in preemptions.items():
                self._note_timeout(ledger.pods.get(id_), decision)
            if ledger.has_policy:
                self._by_default_policy -= preemptions.keys()
            else:
                self._by_default_policy |= preemptions.keys()

    def _note_timeout(self, pod: ReadOnlyPod | None, decision: Decision | None) -> None:
        if pod and pod.event.workload and decision and decision.reason == Cause.TIMED_OUT:
            workload = workload_key(pod.event.namespace, pod.event.workload)
            self._timeouts.append(Timeout(workload, pod.event.uid, decision.id))

    def _preemptions(self, whole: WholeRound) -> Iterable[tuple[str, Decision]]:
        for each in (change for change in whole.changes() if isinstance(change, Decision)):
            if each.kind is Kind.PREEMPTED and each.pod_id.startswith(self._prefix):
                yield each.pod_id, each

    def _orders(self, ledger: LedgerView) -> dict[str, Order | None]:
        pods = ledger.pods
        # A victim isn't touched when its claimant gives up, so all are looked at each time.
        ids = list(pods) if self._touched is None else [*self._touched, *self._victims]
        orders = {}
        for id_ in ids:
            if id_.startswith(self._prefix):
                pod = pods.get(id_)
                if pod is None or pod.state is not PodState.PREEMPTED:
                    self._victims.pop(id_, None)
                    self._by_default_policy.discard(id_)
                elif not ledger.has_policy:  # also if it is from before the snapshot
                    self._by_default_policy.add(id_)
                orders[id_.removeprefix(self._prefix)] = self._order(pod) if pod else None
        self._touched = set()
        self._earlier.clear()
        return orders

    def _order(self, pod: ReadOnlyPod) -> Order | None:
        if pod.queue is None or pod.state is PodState.RUNNING:
            return None
        heading = (pod.state, pod.since_ms, pod.queue_name)
        if pod.node is None:
            return Order(*heading, line=pod.line.id if pod.line else "")
        if pod.state is not PodState.PREEMPTED:
            return Order(
                *heading,
                pod.node.name,
                pod.ending or pod.placement,
                guest=pod.guest,
                devices=pod.devices,
            )
        if pod.id not in self._victims:
            self._victims[pod.id] = self._look_up(pod)
            self._note_timeout(pod, self._victims[pod.id])
        preemption = self._victims[pod.id]
        needed = bool(pod.claimants) or (preemption is not None and preemption.claimant is None)
        return Order(
            *heading,
            pod.node.name,
            pod.ending,
            preemption=preemption,
            needed=needed,
            by_default_policy=pod.id in self._by_default_policy,
            time_limit_seconds=pod.time_limit_seconds,
        )

    def _look_up(self, pod: ReadOnlyPod) -> Decision | None:
        """Find a preemption from before the snapshot that the replica started with."""
        assert pod.memory is not None
        number = pod.memory.round
        if number not in self._earlier:
            start = find_round(self._log, number)
            with closing(RoundReader(self._log, start, parts=[Topic.DECISIONS])) as reader:
                # An attempt without decisions may be torn in a part that isn't read here.
                rounds = (each for each in reader.read() if each.record.decisions.count)
                whole = next(rounds, None)
            held = whole is not None and whole.record.number == number
            self._earlier[number] = dict(self._preemptions(whole)) if whole and held else {}
        return self._earlier[number].get(pod.id)
