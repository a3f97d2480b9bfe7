"""The Standard Workload Format of the Parallel Workloads Archive, version 2.2."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.formats.trace import MAX_NODES, MAX_PODS
from fairtide.formats.trace_cells import MAX_SECONDS
from fairtide.formats.trace_file import TraceFile
from fairtide.formats.traces.intake import Skip, Tally
from fairtide.formats.traces.records import MILLI, Allocation, RecordedJob, node_event
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import NodeEvent
from fairtide.model.limits import MAX_GANG_SIZE
from fairtide.model.policy import SECOND_MS
from fairtide.model.quantity import MAX_QUANTITY

_FIELDS = 18
_FIELDS_READ = 13
_NUMBER = re.compile(r"[-+]?(?:\d{1,20}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d\d?)?", re.ASCII)
_ROW = re.compile(
    rf"\s*(?:{_NUMBER.pattern}\s+){{{_FIELDS_READ}}}(?:\S+(?:\s+|$)){{{_FIELDS - _FIELDS_READ}}}"
)
_SIZE = re.compile(r"\s*;\s*Max(Nodes|Procs)\s*:\s*(\d{1,9})\b", re.IGNORECASE)
_PARTIAL_STATUSES = (2, 3, 4)
_CANCELLED = 5


class _Row(NamedTuple):
    """The first fields of a line. -1 means unknown."""

    number: float
    submit_seconds: float
    wait_seconds: float
    run_seconds: float
    processors: float
    cpu_seconds: float
    used_kib: float
    requested_processors: float
    requested_seconds: float
    requested_kib: float  # for each processor
    status: float
    user: float
    group: float


def is_swf(line: str) -> bool:
    """Whether only this format has such a line."""
    return bool(_SIZE.match(line) or _ROW.match(line))


def read_jobs(file: TraceFile, tally: Tally) -> Iterator[RecordedJob]:
    """A job that ran in parts is one run of their whole length."""
    wholes: set[float] = set()
    parts: dict[float, list[RecordedJob]] = {}
    for line, row in _rows(file):
        tally.rows += 1
        if reason := _why_skipped(row, is_continued=row.number in parts or row.number in wholes):
            tally.skip(reason, line)
        elif row.status in _PARTIAL_STATUSES:
            parts.setdefault(row.number, []).append(_job(file, line, row))
        else:
            wholes.add(row.number)
            yield _job(file, line, row)
    for number, runs in parts.items():
        if number not in wholes:
            yield replace(runs[0], run_ms=sum(run.run_ms for run in runs))
        for run in runs if number in wholes else runs[1:]:
            tally.skip(Skip.PARTIAL_RUN, run.line)


def read_nodes(file: TraceFile, jobs: Sequence[RecordedJob]) -> list[NodeEvent]:
    """The header's machine: its equal nodes, or else one node with all its processors.

    Nodes of one processor leave no gaps, so one node stands for them too, and is far quicker.
    """
    sizes = {}
    for _, text in file.filled_lines():
        if _ROW.match(text):
            break
        if size := _SIZE.match(text):
            sizes[size[1].lower()] = int(size[2])
    nodes = sizes.get("nodes", 0)
    if not (processors := sizes.get("procs") or nodes):
        raise InputError(
            f"{file.name}: its header has neither MaxProcs nor MaxNodes; give --nodes a CSV file"
        )
    has_equal_nodes = 0 < nodes < processors and not processors % nodes
    if not has_equal_nodes or nodes > MAX_NODES or _too_many_pods(jobs, processors // nodes):
        return [node_event("machine", cpu_milli=processors * MILLI)]
    cpu_milli, digits = processors // nodes * MILLI, len(str(nodes))
    return [node_event(f"node-{n:0{digits}}", cpu_milli=cpu_milli) for n in range(1, nodes + 1)]


def _too_many_pods(jobs: Sequence[RecordedJob], node_processors: int) -> bool:
    pods = [math.ceil(job.allocations[0].cpu_milli / MILLI / node_processors) for job in jobs]
    return sum(pods) > MAX_PODS or max(pods, default=0) > MAX_GANG_SIZE


def _rows(file: TraceFile) -> Iterator[tuple[int, _Row]]:
    has_begun = False
    for line, text in file.filled_lines():
        fields = text.split()
        if _ROW.match(text):
            has_begun = True
            yield line, _Row(*map(float, fields[:_FIELDS_READ]))
        # Some simulators put titles above the rows, and fields of their own after the 18.
        elif not fields[0].startswith(";") and (has_begun or _NUMBER.match(fields[0])):
            for position, field in enumerate(fields[:_FIELDS_READ], 1):
                if not _NUMBER.fullmatch(field):
                    raise file.error(line, f"{quoted(field)} is not a number", str(position))
            raise file.error(line, f"it has {len(fields)} of the {_FIELDS} fields of a job in SWF")


def _why_skipped(row: _Row, *, is_continued: bool) -> Skip | None:
    has_run = row.run_seconds > 0 or (row.run_seconds == 0 and row.processors > 0)
    if row.status == _CANCELLED and not has_run:
        return Skip.NEVER_STARTED
    # Only the first part of a job need say when it was submitted.
    if row.run_seconds < 0 or (row.submit_seconds < 0 and not is_continued):
        return Skip.NO_TIME
    return Skip.NO_PROCESSORS if max(row.processors, row.requested_processors) <= 0 else None


def _job(file: TraceFile, line: int, row: _Row) -> RecordedJob:
    processors = row.processors if row.processors > 0 else row.requested_processors
    cpu_milli = math.ceil(processors * MILLI)
    memory_bytes = round(max(row.requested_kib, 0) * 1024 * processors)
    if max(row.submit_seconds, row.wait_seconds, row.run_seconds) > MAX_SECONDS:
        raise file.error(line, f"a time is over the limit of {MAX_SECONDS:,} seconds")
    if max(cpu_milli, memory_bytes) > MAX_QUANTITY:
        raise file.error(line, "its processors or memory are more than any machine has")
    owners = (("group", row.group), ("user", row.user))
    return RecordedJob(
        line=line,
        name=f"{row.number:.0f}",
        account=next((f"{kind}-{number:.0f}" for kind, number in owners if number >= 0), ""),
        submit_ms=round(max(row.submit_seconds, 0) * SECOND_MS),
        wait_ms=round(row.wait_seconds * SECOND_MS) if row.wait_seconds >= 0 else None,
        run_ms=round(row.run_seconds * SECOND_MS),
        allocations=(Allocation(cpu_milli=cpu_milli, memory_bytes=memory_bytes),),
        limit_seconds=math.ceil(max(row.requested_seconds, 0)),
    )
