"""A trace from files of any format."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.formats.trace import MAX_PODS, TraceJob, read_jobs, read_nodes
from fairtide.formats.trace_file import TraceFile
from fairtide.formats.traces import alibaba, sacct, slurm_nodes, swf
from fairtide.formats.traces.conversion import Converter
from fairtide.formats.traces.detection import jobs_format, nodes_format
from fairtide.formats.traces.intake import Intake, Tally, TraceFormat
from fairtide.formats.traces.records import RecordedJob
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent
from fairtide.model.matching import HOSTNAME
from fairtide.model.policy import Policy

_JOB_READERS = {
    TraceFormat.SLURM: sacct.read_jobs,
    TraceFormat.SWF: swf.read_jobs,
    TraceFormat.ALIBABA: alibaba.read_jobs,
}
_NODES_WANTED = {
    TraceFormat.FAIRTIDE: "a CSV file of nodes",
    TraceFormat.SLURM: f"the output of `{slurm_nodes.COMMAND}`",
    TraceFormat.ALIBABA: "openb_node_list_all_node.csv or openb_node_list_gpu_node.csv",
}


class Trace(NamedTuple):
    """Nodes and the jobs for them."""

    nodes: list[NodeEvent]
    jobs: list[TraceJob]
    intake: Intake | None  # None for Fairtide's own format, of which every row counts as it is


def read_any_trace(
    nodes_path: Path | None, jobs_path: Path, policy: Policy, series: frozenset[str] | None = None
) -> Trace:
    """The two files need not be of one format. A log in SWF needs no file of nodes."""
    levels = policy.topology.levels
    nodes_file = TraceFile(nodes_path) if nodes_path else None
    file = nodes_file if nodes_file and nodes_path == jobs_path else TraceFile(jobs_path)
    trace_format = jobs_format(file)
    if nodes_file is None and trace_format is not TraceFormat.SWF:
        raise InputError(f"--nodes is missing; {file.name} needs {_NODES_WANTED[trace_format]}")
    if trace_format is TraceFormat.FAIRTIDE:
        return Trace(_nodes(nodes_file or file, levels, ()), read_jobs(file, series, levels), None)
    tally = Tally()
    records = list(islice(_JOB_READERS[trace_format](file, tally), MAX_PODS + 1))
    if not records:
        counts = (f"{c.count:,} {c.reason}" for c in tally.intake(trace_format, 0).skipped)
        why = f"every row was skipped ({', '.join(counts)})" if tally.rows else "it has no rows"
        raise InputError(f"{file.name}: there is no job to simulate: {why}")
    nodes = _nodes(nodes_file or file, levels, records if trace_format is TraceFormat.SWF else ())
    jobs = Converter(file, nodes, policy, tally).convert(records)
    return Trace(nodes, jobs, tally.intake(trace_format, len(jobs)))


def _nodes(file: TraceFile, levels: Sequence[str], jobs: Sequence[RecordedJob]) -> list[NodeEvent]:
    match nodes_format(file):
        case TraceFormat.FAIRTIDE:
            return read_nodes(file, levels)
        case TraceFormat.SLURM:
            nodes = slurm_nodes.read_nodes(file)
        case TraceFormat.SWF:
            nodes = swf.read_nodes(file, jobs)
        case TraceFormat.ALIBABA:
            nodes = alibaba.read_nodes(file)
    if HOSTNAME in levels:
        return [replace(node, labels=node.labels | {HOSTNAME: node.name}) for node in nodes]
    return nodes
