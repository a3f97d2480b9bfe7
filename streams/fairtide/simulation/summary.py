"""The figures of a simulation. `docs/simulation.md` defines each."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from fairtide.formats.traces.intake import Intake
from fairtide.model.policy import SECOND_MS
from fairtide.model.quantity import BATCH_RESOURCES, is_flavored
from fairtide.simulation.history import (
    History,
    JobRecord,
    Levels,
    Run,
    RunOutcome,
    Stop,
    Unfinished,
    number,
)
from fairtide.simulation.spans import Span, spans_of


class Waits(msgspec.Struct, frozen=True):
    """A distribution of durations. Percentiles are by nearest rank."""

    mean_seconds: float
    p50_seconds: float
    p95_seconds: float
    max_seconds: float


class ComparedWaits(msgspec.Struct, frozen=True, kw_only=True):
    """The jobs that have a recorded wait, and started in the simulation too."""

    jobs: int
    recorded: Waits
    simulated: Waits


class JobFigures(msgspec.Struct, frozen=True, kw_only=True):
    """What became of some jobs."""

    submitted: int
    finished: int
    timed_out: int
    never_started: int
    wait: Waits | None  # from submission to the first start
    delay: Waits | None  # from submission to the start of the run that finished
    compared_waits: ComparedWaits | msgspec.UnsetType = msgspec.UNSET


class Utilisation(msgspec.Struct, frozen=True, kw_only=True):
    """Resource time as fractions of the capacity's."""

    mean_capacity: float
    allocated: float
    allocated_during_arrivals: float | None
    measured: float | None


class QueueFigures(msgspec.Struct, frozen=True, kw_only=True):
    """One leaf queue."""

    jobs: JobFigures
    share: float
    dominant_resource: str
    fair_share: float | None  # the scheduler gives none for reclaimed capacity
    resource_seconds: dict[str, float]
    preemptions: int


class Loss(msgspec.Struct, frozen=True, kw_only=True):
    """Runs that were stopped, and the resource time that they had held."""

    runs: int
    resource_seconds: dict[str, float]
    fraction: dict[str, float]  # of all the resource time that runs held


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """The whole simulation."""

    stop: Stop
    start_seconds: float
    end_seconds: float
    rounds: int
    runs: int
    jobs: JobFigures
    utilisation: dict[str, Utilisation]
    queues: dict[str, QueueFigures]
    preempted: Loss
    preempted_by_cause: dict[str, Loss]
    timed_out: Loss
    unfinished: list[Unfinished]
    topology: dict[str, Span] | msgspec.UnsetType = msgspec.UNSET  # by level, if there are any
    trace: Intake | msgspec.UnsetType = msgspec.UNSET  # if it is in another system's format


def summarise(history: History, intake: Intake | None = None) -> Summary:
    """The figures of a simulation that has stopped."""
    span = history.start_ms, history.end_ms
    capacity = _resource_seconds([history.capacity], *span)
    held = _resource_seconds(history.allocated.values(), *span)
    by_queue: dict[str, list[JobRecord]] = defaultdict(list)
    for job in history.jobs:
        by_queue[job.queue].append(job)
    preempted = [run for run in history.runs if run.outcome is RunOutcome.PREEMPTED]
    victims = Counter(run.queue for run in preempted)
    levels = history.topology_levels

    def loss(runs: Sequence[Run]) -> Loss:
        lost: dict[str, float] = defaultdict(float)
        for run in runs:
            for name, quantity in run.requests.items():
                lost[name] += number(quantity) * (run.end_ms - run.start_ms) / SECOND_MS
        lost = {name: lost[name] for name in held if lost.get(name)}
        fraction = {name: lost[name] / held[name] for name in lost}
        return Loss(runs=len(runs), resource_seconds=lost, fraction=fraction)

    return Summary(
        stop=history.stop,
        start_seconds=history.start_ms / SECOND_MS,
        end_seconds=history.end_ms / SECOND_MS,
        rounds=history.rounds,
        runs=len(history.runs),
        jobs=job_figures(history.jobs),
        utilisation=_utilisation(history, capacity, held),
        queues={
            name: _queue(history, name, by_queue[name], capacity, victims[name])
            for name in sorted(by_queue)
        },
        preempted=loss(preempted),
        preempted_by_cause={
            cause: loss([run for run in preempted if run.cause == cause])
            for cause in sorted({run.cause for run in preempted})
        },
        timed_out=loss([run for run in history.runs if run.outcome is RunOutcome.TIMED_OUT]),
        unfinished=history.unfinished,
        topology=spans_of(history.runs, history.nodes, levels) if levels else msgspec.UNSET,
        trace=intake or msgspec.UNSET,
    )


def job_figures(jobs: Sequence[JobRecord]) -> JobFigures:
    """The counts and waits of these jobs."""
    waits_ms = [job.start_ms - job.submit_ms for job in jobs if job.start_ms is not None]
    delays_ms = [
        job.finish_ms - job.submit_ms - job.run_ms for job in jobs if job.finish_ms is not None
    ]
    return JobFigures(
        submitted=len(jobs),
        finished=len(delays_ms),
        timed_out=sum(job.timed_out for job in jobs),
        never_started=len(jobs) - len(waits_ms),
        wait=distribution(waits_ms),
        delay=distribution(delays_ms),
        compared_waits=_compared_waits(jobs),
    )


def _compared_waits(jobs: Sequence[JobRecord]) -> ComparedWaits | msgspec.UnsetType:
    pairs_ms = [
        (job.recorded_wait_ms, job.start_ms - job.submit_ms)
        for job in jobs
        if job.recorded_wait_ms is not None and job.start_ms is not None
    ]
    recorded = distribution([wait_ms for wait_ms, _ in pairs_ms])
    simulated = distribution([wait_ms for _, wait_ms in pairs_ms])
    if recorded is None or simulated is None:
        return msgspec.UNSET
    return ComparedWaits(jobs=len(pairs_ms), recorded=recorded, simulated=simulated)


def distribution(durations_ms: list[int]) -> Waits | None:
    """None if there are none."""
    if not durations_ms:
        return None
    ordered = sorted(durations_ms)
    ranks = (math.ceil(len(ordered) * percent / 100) for percent in (50, 95, 100))
    mean_seconds = sum(ordered) / len(ordered) / SECOND_MS
    return Waits(mean_seconds, *(ordered[rank - 1] / SECOND_MS for rank in ranks))


def _resource_seconds(parts: Iterable[Levels], start_ms: int, end_ms: int) -> dict[str, float]:
    total: dict[str, float] = defaultdict(float)
    for levels in parts:
        for name, steps in levels.items():
            total[name] += steps.area(start_ms, end_ms) / SECOND_MS
    return {name: total[name] for name in sorted(total) if total[name]}


def _utilisation(
    history: History, capacity: dict[str, float], held: dict[str, float]
) -> dict[str, Utilisation]:
    span = history.start_ms, history.end_ms
    arrivals = history.start_ms, history.jobs[-1].submit_ms if history.jobs else history.start_ms
    early_capacity = _resource_seconds([history.capacity], *arrivals)
    early_held = _resource_seconds(history.allocated.values(), *arrivals)
    used = _resource_seconds([history.measured], *span)
    return {
        name: Utilisation(
            mean_capacity=seconds * SECOND_MS / (history.end_ms - history.start_ms),
            allocated=held.get(name, 0.0) / seconds,
            allocated_during_arrivals=(
                early_held.get(name, 0.0) / early_capacity[name] if name in early_capacity else None
            ),
            measured=used.get(name, 0.0) / seconds if name in history.measured else None,
        )
        for name, seconds in capacity.items()
    }


def _queue(
    history: History, name: str, jobs: list[JobRecord], capacity: dict[str, float], victims: int
) -> QueueFigures:
    span = history.start_ms, history.end_ms
    held = _resource_seconds([history.allocated[name]], *span)
    shares = [
        (r not in BATCH_RESOURCES, held[r] / capacity[r], r)
        for r in held.keys() & capacity
        if not is_flavored(r)
    ]
    _, share, resource = max(shares, default=(True, 0.0, ""))
    fair_share = history.fair_share[name].means(*span, parts=1)[0]
    return QueueFigures(
        jobs=job_figures(jobs),
        share=share,
        dominant_resource=resource,
        fair_share=None if resource in BATCH_RESOURCES else fair_share,
        resource_seconds=held,
        preemptions=victims,
    )
