"""The loop: move the clock to the next thing due, then run rounds until the scheduler is quiet.

history = simulate(workload)          # or, to show progress or add jobs on the way:

simulation = Simulation(workload, log)
while simulation.advance():
    ...
history = simulation.finish()
"""

from collections import deque

from fairtide.core import LedgerView
from fairtide.log.contract import Log
from fairtide.model.events import NodeEvent, PolicyEvent
from fairtide.model.latest_rows import fold_rows
from fairtide.model.limits import MAX_TIME_MS
from fairtide.model.policy import Policy, parse_policy_document
from fairtide.model.reasons import Ending, Wait
from fairtide.model.rows import LineRow, ShareRow
from fairtide.simulation.history import ExcludedNodes, History, Stop, Unfinished
from fairtide.simulation.meter import Meter
from fairtide.simulation.runners import LoggedRunner, Round, UnloggedRunner
from fairtide.simulation.submitter import Submitter
from fairtide.simulation.workload import Job, Workload

# Once only the scheduler's deadlines and measurements are left, so many of them are tried.
MAX_IDLE_INSTANTS = 100
# Preemptions in a row, with no pod arriving or ending, that count as a loop.
MAX_SETBACKS_PER_POD = 100
_CATCHING_UP = Ending.CATCHING_UP


def simulate(workload: Workload) -> History:
    """Run the whole workload, keeping no log."""
    simulation = Simulation(workload)
    while simulation.advance():
        pass
    return simulation.finish()


class Simulation:
    """A workload on its way through a scheduler. A log is local and new; the caller closes it.

    `entitlements` keeps those over time, which costs work for each queue in each round.
    """

    def __init__(
        self, workload: Workload, log: Log | None = None, *, entitlements: bool = False
    ) -> None:
        self._events = deque(sorted(workload.events, key=lambda event: event.time_ms))
        starts = [pod.event.time_ms for job in workload.jobs for pod in job.pods]
        starts += [self._events[0].time_ms] if self._events else []
        self._history = History(min(starts, default=0), entitlements=entitlements)
        self._until_ms = workload.until_ms
        self._meter = Meter(workload.usage, self._history.measured) if workload.usage else None
        self._submitter = Submitter(self._history, self._meter)
        policies = [each for each in self._events if isinstance(each, PolicyEvent)]
        policy = parse_policy_document(policies[-1].document) if policies else Policy()
        self._aliases = policy.queue_aliases()
        for job in workload.jobs:
            self.submit(job)
        self._runner = (
            LoggedRunner(log, lambda: self.now_ms)
            if log
            else UnloggedRunner(lambda: self.now_ms, brief=not entitlements)
        )
        self._idle_instants = 0
        self._lines: dict[str, LineRow] = {}
        self._unseen_shares: dict[str, ShareRow] = {}  # until a round has read all of an instant

    @property
    def now_ms(self) -> int:
        """The simulated time."""
        return self._submitter.now_ms

    @property
    def ledger(self) -> LedgerView:
        """As the last round left it."""
        return self._runner.ledger

    @property
    def jobs_ended(self) -> int:
        """How many jobs have finished, timed out or been cancelled."""
        return self._submitter.jobs_ended

    @property
    def pods_waiting(self) -> int:
        """How many pods have been submitted and aren't running."""
        return len(self._submitter.live) - self._submitter.running

    def submit(self, job: Job) -> None:
        """Add a job. Pods whose time has passed arrive at the next `advance`."""
        self._submitter.add(job.under(self._aliases))

    def advance(self) -> bool:
        """Go through the next instant at which something is due. False if there is none."""
        next_ms = self._next_ms()
        if next_ms is None:
            return False
        submitter = self._submitter
        last_ms = MAX_TIME_MS if self._until_ms is None else self._until_ms
        submitter.now_ms = max(self.now_ms, min(next_ms, last_ms))
        if next_ms > last_ms:
            self._history.stop = Stop.TIME_UP
            return False
        self._send_events()
        if self._meter and self._meter.due_ms <= self.now_ms:
            submitter.outbox += self._meter.measure(self.now_ms)
        submitter.run_timers()
        while step := self._step():
            self._record(step)
            submitter.obey(step.changes)
            if submitter.setbacks > MAX_SETBACKS_PER_POD * len(submitter.live):
                self._history.stop = Stop.LIVELOCK
                return False
        return True

    def finish(self) -> History:
        """Stop, and find out why the jobs that are left wait."""
        history = self._history
        history.unfinished = self._unfinished()
        history.topology_levels = self.ledger.policy.topology.levels
        if history.stop is Stop.DONE and history.unfinished:
            history.stop = Stop.STUCK
        self._submitter.cut_off()
        return history

    def _next_ms(self) -> int | None:
        submitter = self._submitter
        times = [submitter.due_ms(), self._events[0].time_ms if self._events else None]
        if times != [None, None]:
            self._idle_instants = 0
        elif not submitter.live:
            return None
        elif submitter.running and self._until_ms is not None:
            times.append(self._until_ms + 1)
        else:
            self._idle_instants += 1
            if self._idle_instants > MAX_IDLE_INSTANTS:
                return None
        times.append(self._runner.next_deadline_ms)
        if self._meter and submitter.live:
            times.append(self._meter.due_ms)
        return min((time_ms for time_ms in times if time_ms is not None), default=None)

    def _send_events(self) -> None:
        while self._events and self._events[0].time_ms <= self.now_ms:
            event = self._events.popleft()
            self._submitter.outbox.append(event)
            self._submitter.charges.see(event)
            if isinstance(event, NodeEvent):
                self._history.nodes.append(event)
                if event.deleted:
                    self._submitter.lose_node(event.cluster, event.name)
                if self._meter:
                    self._meter.see_node(event)

    def _step(self) -> Round | None:
        events, self._submitter.outbox = self._submitter.outbox, []
        return self._runner.step(events)

    def _record(self, step: Round) -> None:
        history, shares = self._history, self._unseen_shares
        history.rounds += 1
        fold_rows(self._lines, LineRow, step.rows, refresh=step.refresh)
        if step.refresh:
            for name in {*history.fair_share, *shares}:
                shares[name] = ShareRow(round=0, deleted=True, name=name)
        for row in step.rows:
            if type(row) is ShareRow:
                shares[row.name] = row
        if step.report.ended != _CATCHING_UP:
            history.capacity.set(self.now_ms, step.report.capacity)
            history.see_shares(self.now_ms, shares.values(), self._submitter.arrivals)
            self._submitter.arrivals.clear()
            shares.clear()

    def _unfinished(self) -> list[Unfinished]:
        waiting = {m.team: m.id for m in self._submitter.live.values() if m.start_ms is None}
        excluded: dict[str, tuple[ExcludedNodes, ...]] = {}
        ledger, unfinished = self._runner.ledger, []
        for team, pod_id in waiting.items():
            pod = ledger.pods.get(pod_id)
            line = self._lines[pod.line.id] if pod and pod.line else None
            if line and line.id not in excluded:
                excluded[line.id] = tuple(
                    ExcludedNodes(str(nodes.reason), nodes.detail, nodes.nodes)
                    for nodes in ledger.explain(pod_id).excluded
                )
            unfinished.append(
                Unfinished(
                    job=team.record.name,
                    queue=team.record.queue,
                    started=team.record.start_ms is not None,
                    # Without a line it has been placed, and its victims were still leaving.
                    reason=str(line.reason if line else Wait.AWAITING_ROOM),
                    detail=line.detail if line else "",
                    excluded=excluded[line.id] if line else (),
                )
            )
        return unfinished
