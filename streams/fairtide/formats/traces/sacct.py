"""Slurm's accounting records, as `sacct --parsable2` prints them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.formats.table import MAX_CELL_CHARACTERS
from fairtide.formats.trace_file import TraceFile
from fairtide.formats.traces.intake import Adjustment, Skip, Tally
from fairtide.formats.traces.records import MILLI, Allocation, RecordedJob
from fairtide.formats.traces.sacct_rows import Parsers, SacctRows
from fairtide.formats.traces.slurm_values import (
    count,
    duration_seconds,
    gpus_by_type,
    memory_bytes,
    raw_duration,
    time_ms,
    tres,
)
from fairtide.model.errors import InputError, quoted
from fairtide.model.policy import SECOND_MS
from fairtide.model.quantity import MAX_QUANTITY

COMMAND = (
    "sacct --allusers --allocations --duplicates --parsable2 --noconvert --starttime=now-30days "
    "--format=JobID,Account,QOS,State,Submit,Eligible,Start,End,Elapsed,Timelimit,ReqTRES,AllocTRES"
)

# A long range of an array's tasks is cut off, without its bracket.
_JOB_ID = re.compile(
    r"(?P<job>\d{1,20}(?:_\d{1,20})?)(?:(?P<range>_\[.*)|\+(?P<component>\d{1,9}))?(?P<step>\..+)?"
)


class _Run(NamedTuple):
    """A row of a job that started."""

    cluster: str
    component: str  # of a heterogeneous job
    start_ms: int | None
    job: RecordedJob
    adjustments: frozenset[Adjustment]


def _job_id(cell: str) -> re.Match[str]:
    if not (match := _JOB_ID.fullmatch(cell)):
        raise InputError(f"{quoted(cell)} is not a job's id such as 123, 123_4 or 123+0")
    return match


def _name(cell: str) -> str:
    if len(cell) > MAX_CELL_CHARACTERS or not cell.isprintable():
        raise InputError(f"{quoted(cell)} is too long for a name, or has a control character")
    return cell


def _state(cell: str) -> str:
    if not (match := re.fullmatch(r"([A-Za-z_]*)\+?( by \S+)?", cell, re.IGNORECASE)):
        raise InputError(f"{quoted(cell)} is not a job's state such as COMPLETED")
    return match[1].upper()


def _requested_memory(cell: str) -> tuple[int, str]:
    """In bytes, and whether that is for each CPU (`c`) or node (`n`), as before Slurm 21.08."""
    amount = cell.rstrip("cn?")
    return memory_bytes(amount), cell[len(amount) :]


_PARSERS: Parsers = {
    **dict.fromkeys(("JobID", "JobIDRaw"), _job_id),
    **dict.fromkeys(("Account", "Cluster", "QOS"), _name),
    **dict.fromkeys(("Submit", "Eligible", "Start", "End"), time_ms),
    **dict.fromkeys(("Elapsed", "Timelimit"), duration_seconds),
    **dict.fromkeys(("ElapsedRaw", "TimelimitRaw"), raw_duration),
    **dict.fromkeys(("AllocTRES", "ReqTRES"), tres),
    **dict.fromkeys(("AllocGRES", "ReqGRES"), gpus_by_type),
    **dict.fromkeys(("AllocCPUS", "NCPUS", "ReqCPUS", "AllocNodes", "NNodes", "ReqNodes"), count),
    "State": _state,
    "ReqMem": _requested_memory,
    "NodeList": str,
}
# One of each is needed.
_NEEDS = (
    ("JobID", "JobIDRaw"),
    ("Submit", "Eligible"),
    ("Elapsed", "ElapsedRaw", "End"),
    ("AllocTRES", "ReqTRES", "AllocCPUS", "NCPUS", "ReqCPUS"),
)


def read_jobs(file: TraceFile, tally: Tally) -> Iterator[RecordedJob]:
    """Each run that Slurm started, with a heterogeneous job's components as one."""
    rows = SacctRows(file, _PARSERS, tally)
    lacking = [titles[0] for titles in _NEEDS if not rows.has(*titles)]
    if not rows.has("Elapsed", "ElapsedRaw", "Start"):
        lacking.append("Start")
    if lacking:
        cause = f"sacct's columns lack {', '.join(lacking)}; run `{COMMAND}`"
        raise file.error(rows.line, cause)
    runs: dict[object, _Run] = {}
    latest_ms = 0
    for _ in rows:
        run = _run(rows)
        if isinstance(run, Skip):
            tally.skip(run, rows.line)
            continue
        latest_ms = max(latest_ms, (run.start_ms or 0) + run.job.run_ms)
        # Dumps of adjoining periods both list a job that spans them. The later knows more.
        key = run.cluster, run.job.name, run.component, run.start_ms or run.job.submit_ms
        if key in runs:
            tally.skip(Skip.REPEATED, rows.line)
        if key not in runs or run.job.run_ms >= runs[key].job.run_ms:
            runs[key] = run
    has_elapsed = rows.has("Elapsed", "ElapsedRaw")
    return _jobs((run if has_elapsed else _until(latest_ms, run) for run in runs.values()), tally)


def _until(latest_ms: int, run: _Run) -> _Run:
    if Adjustment.STILL_RUNNING not in run.adjustments or run.start_ms is None:
        return run
    return run._replace(job=replace(run.job, run_ms=latest_ms - run.start_ms))


def _jobs(runs: Iterable[_Run], tally: Tally) -> Iterator[RecordedJob]:
    components: dict[tuple[str, str, int], list[_Run]] = {}
    seen = Counter[tuple[str, str, str]]()
    for run in runs:
        seen[key := (run.cluster, run.job.name, run.component)] += 1
        components.setdefault((run.cluster, run.job.name, seen[key]), []).append(run)
    first_cluster = next((cluster for cluster, _, _ in components), "")
    for group in components.values():
        job = group[0].job
        adjustments = {reason for run in group for reason in run.adjustments}
        if group[0].cluster != first_cluster:
            adjustments.add(Adjustment.OTHER_CLUSTER)
        for reason in sorted(adjustments):
            tally.adjust(reason, job.line)
        limits = [run.job.limit_seconds for run in group]
        yield replace(
            job,
            run_ms=max(run.job.run_ms for run in group),
            limit_seconds=max(limits) if all(limits) else 0,
            allocations=tuple(each for run in group for each in run.job.allocations),
        )


def _run(rows: SacctRows) -> _Run | Skip:
    job_id = rows.get("JobID" if rows.has("JobID") else "JobIDRaw", _job_id)
    if job_id["range"] or job_id["step"]:
        return Skip.ARRAY_RANGE if job_id["range"] else Skip.STEP
    state = rows.get("State", _state)
    start_ms, end_ms = rows.get("Start", time_ms), rows.get("End", time_ms)
    run_ms = _run_ms(rows, start_ms, end_ms)
    if not _has_started(rows, state, start_ms, run_ms):
        is_pending = state == "PENDING" or (not state and end_ms is None)
        return Skip.PENDING if is_pending else Skip.NEVER_STARTED
    submit_ms, adjustments = _arrival_ms(rows, start_ms)
    if submit_ms is None or run_ms < 0:
        return Skip.NO_TIME
    allocation = _allocation(rows)
    if not allocation.cpu_milli:
        return Skip.NO_PROCESSORS
    if state in ("RUNNING", "SUSPENDED") or (rows.has("End") and end_ms is None):
        adjustments.add(Adjustment.STILL_RUNNING)
    if rows.get("AllocTRES", tres).has_others or rows.get("ReqTRES", tres).has_others:
        adjustments.add(Adjustment.OTHER_TRES)
    has_wait = start_ms is not None and Adjustment.EARLY_START not in adjustments
    job = RecordedJob(
        line=rows.line,
        name=job_id["job"],
        account=rows.get("Account", _name),
        submit_ms=submit_ms,
        wait_ms=(start_ms or 0) - submit_ms if has_wait else None,
        run_ms=run_ms,
        allocations=(allocation,),
        limit_seconds=rows.get("Timelimit", duration_seconds)
        or (rows.get("TimelimitRaw", raw_duration) or 0) * 60,
        timed_out=state == "TIMEOUT",
        qos=rows.get("QOS", _name),
    )
    cluster = rows.get("Cluster", _name)
    return _Run(cluster, job_id["component"] or "", start_ms, job, frozenset(adjustments))


def _run_ms(rows: SacctRows, start_ms: int | None, end_ms: int | None) -> int:
    """Elapsed leaves out suspensions, and is right across a change of the clocks."""
    seconds = rows.get("ElapsedRaw", raw_duration)
    if seconds is None:
        seconds = rows.get("Elapsed", duration_seconds)
    if seconds is not None:
        return seconds * SECOND_MS
    return 0 if start_ms is None or end_ms is None else end_ms - start_ms


def _has_started(rows: SacctRows, state: str, start_ms: int | None, run_ms: int) -> bool:
    if state in ("PENDING", "REVOKED") or (rows.has("Start") and start_ms is None):
        return False
    if run_ms:
        return True
    # Older releases give a job that was cancelled while it waited its end as its start.
    if rows.has("NodeList"):
        return rows.get("NodeList", str).lower() not in ("none assigned", "")
    if rows.has("AllocTRES"):
        return bool(rows.get("AllocTRES", tres).cpus)
    return state not in ("CANCELLED", "DEADLINE") and bool(state or start_ms)


def _arrival_ms(rows: SacctRows, start_ms: int | None) -> tuple[int | None, set[Adjustment]]:
    """No scheduler could have started a job before it was eligible."""
    submit_ms, eligible_ms = rows.get("Submit", time_ms), rows.get("Eligible", time_ms)
    if submit_ms is None:
        submit_ms = eligible_ms
    if submit_ms is None:
        return None, set()
    if start_ms is not None and start_ms < submit_ms:
        return start_ms, {Adjustment.EARLY_START}
    if eligible_ms is not None and submit_ms < eligible_ms <= (start_ms or eligible_ms):
        return eligible_ms, {Adjustment.HELD}
    return submit_ms, set()


def _allocation(rows: SacctRows) -> Allocation:
    """What the job was given or, where that isn't recorded, what it asked for."""
    given, asked = rows.get("AllocTRES", tres), rows.get("ReqTRES", tres)

    def first_count(*titles: str) -> int:
        return next(filter(None, (rows.get(title, count) for title in titles)), 0)

    cpus = given.cpus or first_count("AllocCPUS", "NCPUS") or asked.cpus or first_count("ReqCPUS")
    nodes = (
        given.nodes or first_count("AllocNodes", "NNodes") or asked.nodes or first_count("ReqNodes")
    )
    asked_bytes, per = rows.get("ReqMem", _requested_memory)
    asked_bytes *= {"c": cpus, "n": nodes or 1}.get(per, 1)
    given_gres, asked_gres = rows.get("AllocGRES", gpus_by_type), rows.get("ReqGRES", gpus_by_type)
    gpus = given.gpus or given_gres.total() or asked.gpus or asked_gres.total() * (nodes or 1)
    # A job that asked for any GPU could have had another type than it got.
    types = (*asked.gpu_types, *asked_gres)
    if not (asked.cpus or asked_gres):
        types = (*given.gpu_types, *given_gres)
    return Allocation(
        nodes=nodes,
        cpu_milli=cpus * MILLI,
        memory_bytes=min(given.memory_bytes or asked_bytes or asked.memory_bytes, MAX_QUANTITY),
        gpu_milli=gpus * MILLI,
        gpu_models=tuple(filter(None, types)),
    )
