"""Two histories of one workload, queue by queue. `docs/auditing.md` defines the figures."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from fairtide.audit.what_if.recording import Recording
from fairtide.model.quantity import BATCH_RESOURCES, is_flavored
from fairtide.model.reasons import PLACEMENT_FAILURES
from fairtide.simulation.history import History, RunOutcome, Stop
from fairtide.simulation.summary import Waits, distribution


class Figures(Struct, frozen=True, kw_only=True):
    wait: Waits | None
    delay: Waits | None
    never_started: int
    timed_out: int
    share: float | None
    preemptions: int


class Pair(Struct, frozen=True, kw_only=True):
    """Some jobs, in the baseline and under the other policy."""

    jobs: int
    resource: str  # that both shares are of
    baseline: Figures
    what_if: Figures


class Comparison(Struct, frozen=True, kw_only=True):
    first_round: int
    last_round: int
    start_ms: int
    end_ms: int
    shares_start_ms: int  # the window that shares are averaged over
    shares_end_ms: int
    complete: bool  # every pod had ended; otherwise the simulation stops where the log does
    estimated_pods: int
    stop: Stop
    jobs_moved: int  # that start at another time
    unstarted: dict[str, Counter[str]]  # jobs that the simulation left so, by reason and queue
    total: Pair
    queues: dict[str, Pair]


class _Fate(NamedTuple):
    """Of one job. What hasn't happened counts until it is cancelled or the comparison ends."""

    name: str
    wait_ms: int
    delay_ms: int


class _Side:
    def __init__(
        self,
        history: History,
        recording: Recording,
        end_ms: int,
        span: tuple[int, int],
        wholes: dict[str, float],
    ) -> None:
        self.starts = {job.name: job.start_ms for job in history.jobs}
        self.jobs: defaultdict[str, list[_Fate]] = defaultdict(list)
        last_starts: dict[str, int] = {}
        for run in history.runs:
            if run.outcome is not RunOutcome.PREEMPTED:
                last_starts[run.job] = max(run.start_ms, last_starts.get(run.job, 0))
        for job in recording.jobs:
            if not any(pod.event.node for pod in job.pods):  # else its wait lies before the log
                submit_ms = min(pod.event.time_ms for pod in job.pods)
                never_ms = max(pod.cancel_ms or end_ms for pod in job.pods)
                starts_ms = self.starts.get(job.name), last_starts.get(job.name)
                spans_ms = ((never_ms if ms is None else ms) - submit_ms for ms in starts_ms)
                self.jobs[job.queue].append(_Fate(job.name, *spans_ms))
        self._timed_out = Counter(job.queue for job in history.jobs if job.timed_out)
        self._victims = Counter(
            run.queue
            for run in history.runs
            if run.outcome is RunOutcome.PREEMPTED and run.cause not in {"", *PLACEMENT_FAILURES}
        )
        self._history, self._span, self._wholes = history, span, wholes

    def shares(self, queues: Sequence[str]) -> dict[str, float]:
        allocated = self._history.allocated
        return {
            name: sum(allocated[queue][name].area(*self._span) for queue in queues) / whole
            for name, whole in self._wholes.items()
            if whole
        }

    def figures(self, queues: Sequence[str], resource: str) -> Figures:
        jobs = [job for queue in queues for job in self.jobs[queue]]
        return Figures(
            wait=distribution([job.wait_ms for job in jobs]),
            delay=distribution([job.delay_ms for job in jobs]),
            never_started=sum(self.starts.get(job.name) is None for job in jobs),
            timed_out=sum(self._timed_out[queue] for queue in queues),
            share=self.shares(queues).get(resource),
            preemptions=sum(self._victims[queue] for queue in queues),
        )


def compare(recording: Recording, baseline: History, what_if: History) -> Comparison:
    end_ms = max(recording.end_ms, baseline.end_ms, what_if.end_ms)
    span = recording.opened_ms, _end_of_waiting(baseline, recording)
    before, after = (
        _Side(own, recording, end_ms, span, _wholes(own, other, span))
        for own, other in ((baseline, what_if), (what_if, baseline))
    )

    def pair(queues: Sequence[str]) -> Pair:
        held = [item for side in (before, after) for item in side.shares(queues).items() if item[1]]
        ranked = [
            (name not in BATCH_RESOURCES, share, name)
            for name, share in held
            if not is_flavored(name)
        ]
        resource = max(ranked, default=(False, 0.0, ""))[2]
        return Pair(
            jobs=sum(len(before.jobs[queue]) for queue in queues),
            resource=resource,
            baseline=before.figures(queues, resource),
            what_if=after.figures(queues, resource),
        )

    queues = sorted({job.queue for job in recording.jobs})
    names = [job.name for job in recording.jobs]
    return Comparison(
        first_round=recording.first_round,
        last_round=recording.last_round,
        start_ms=recording.history.start_ms,
        end_ms=recording.end_ms,
        shares_start_ms=span[0],
        shares_end_ms=span[1],
        complete=recording.complete,
        estimated_pods=recording.estimated_pods,
        stop=what_if.stop,
        jobs_moved=sum(before.starts.get(name) != after.starts.get(name) for name in names),
        unstarted=_unstarted(what_if),
        total=pair(queues),
        queues={queue: pair([queue]) for queue in queues},
    )


def _wholes(own: History, other: History, span: tuple[int, int]) -> dict[str, float]:
    """What shares are of. While a bridge is away the log has no capacity, though its pods run on.

    So both sides take the larger, except of what nodes lend, which depends on the policy.
    """
    wholes = {name: capacity.area(*span) for name, capacity in own.capacity.items()}
    for name, capacity in other.capacity.items():
        if name not in BATCH_RESOURCES:
            wholes[name] = max(wholes.get(name, 0.0), capacity.area(*span))
    return wholes


def _unstarted(history: History) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = {}
    for job in history.unfinished:
        if not job.started:
            counts.setdefault(job.reason, Counter())[job.queue] += 1
    return counts


def _end_of_waiting(history: History, recording: Recording) -> int:
    """Over all time each queue gets what it submitted, so shares are taken while jobs waited."""
    end_ms = recording.end_ms
    last_ms = max(end_ms if job.start_ms is None else job.start_ms for job in history.jobs)
    return last_ms if last_ms > recording.opened_ms else end_ms
