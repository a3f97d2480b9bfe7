"""Traces: CSV files of nodes, jobs and measured usage. `docs/simulation.md` gives the formats."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fairtide.formats.table import Table
from fairtide.formats.trace_cells import (
    domain_name,
    percentage,
    plain_name,
    queue_name,
    resource_amount,
    seconds_as_ms,
    spelt_one_way,
    time_limit,
    truth,
    unique_names,
    whole_number,
)
from fairtide.formats.trace_columns import JOB_COLUMNS, NODE_COLUMNS, USAGE_COLUMNS
from fairtide.formats.trace_file import TraceFile
from fairtide.formats.trace_topology import RuleReader, level_columns, rule_columns
from fairtide.model.arrays import member_name
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import DEFAULT_QUEUE, NodeEvent
from fairtide.model.limits import MAX_ARRAY_SIZE, MAX_GANG_SIZE
from fairtide.model.matching import HOSTNAME
from fairtide.model.policy import MAX_QUEUES
from fairtide.model.quantity import (
    BATCH_CPU,
    BATCH_MEMORY,
    CPU,
    GPU,
    MEMORY,
    PODS,
    format_amount,
    parse_quantity,
)
from fairtide.model.shape import NodeAffinity, NodeTerm, Requirement, Shape, TopologyRule

GPU_MODEL_LABEL = "nvidia.com/gpu.product"
MAX_NODES = 100_000
MAX_PODS = 1_000_000
_OWN_COLUMNS = {"name", "queue", "submit_seconds", "run_seconds", "usage_series", "array_size"}


class ArrayPlace(msgspec.Struct, frozen=True, gc=False):
    """Where a job is in its array."""

    name: str
    size: int
    index: int


class TraceJob(msgspec.Struct, frozen=True, gc=False):
    """One row of a jobs file, or one job of a row that is an array."""

    name: str
    queue: str
    submit_ms: int
    run_ms: int
    pods: int
    shape: Shape
    usage_series: str
    array: ArrayPlace | None = None
    # Only other systems' files give these.
    other_shapes: tuple[Shape, ...] = ()  # one for each pod that its gang has beyond `pods`
    recorded_wait_ms: int | None = None


class Sample(msgspec.Struct, frozen=True, gc=False):
    """What a pod uses from this time into its run, as percentages of its request."""

    offset_ms: int
    cpu_percent: float
    memory_percent: float


def read_nodes(file: Path | TraceFile, levels: Sequence[str] = ()) -> list[NodeEvent]:
    """The nodes, as events at time 0. A column named for one of the levels gives that label."""
    table = Table(file, (*NODE_COLUMNS, *level_columns(levels, NODE_COLUMNS)))
    domain_readers = {level: spelt_one_way(table, domain_name) for level in levels}
    table.limit_rows(MAX_NODES, "nodes")
    name_of, model_of = unique_names(table), spelt_one_way(table, plain_name)
    nodes: list[NodeEvent] = []
    for _ in table:
        name = table.require("name", name_of)
        allocatable = {name: format_amount(name, n) for name, n in _resources(table) if n}
        if parse_quantity(allocatable.get(GPU, "0")).denominator != 1:
            raise table.error("gpu", "a node has a whole number of GPUs")
        pod_limit = table.get("pods", partial(whole_number, table, 0, MAX_PODS), None)
        if pod_limit is not None:
            allocatable[PODS] = str(pod_limit)
        if nodes and nodes[0].allocatable and not allocatable:
            raise table.error(
                "name", f"{quoted(name)} has no resources; if it is a note, remove it"
            )
        model = table.get("gpu_model", model_of, "")
        labels = {GPU_MODEL_LABEL: model} if model else {}
        if HOSTNAME in levels:
            labels[HOSTNAME] = name
        for level, domain_of in domain_readers.items():
            if domain := table.get(level, domain_of, ""):
                labels[level] = domain
        nodes.append(NodeEvent(time_ms=0, name=name, allocatable=allocatable, labels=labels))
    return nodes


def read_jobs(
    file: Path | TraceFile, series: frozenset[str] | None = None, levels: Sequence[str] = ()
) -> list[TraceJob]:
    """The jobs, in the file's order. With `series`, a `usage_series` must be one of them."""
    columns = (*JOB_COLUMNS, *rule_columns(levels))
    table = Table(file, columns)
    rules = RuleReader(table, levels)
    table.limit_rows(MAX_PODS, "pods")
    name_of, milliseconds = unique_names(table), partial(seconds_as_ms, table)
    queue_of, class_of = spelt_one_way(table, queue_name), spelt_one_way(table, plain_name)
    array_size_of = partial(whole_number, table, 0, MAX_ARRAY_SIZE)
    # A trace has few kinds of job, so the rest of a row has seldom to be read.
    kind_of_row = table.cells_of(each.name for each in columns if each.name not in _OWN_COLUMNS)
    kinds: dict[object, tuple[int, Shape]] = {}
    jobs, queues, pods = [], set(), 0
    for _ in table:
        name, queue = table.require("name", name_of), table.get("queue", queue_of, DEFAULT_QUEUE)
        submit_ms = table.require("submit_seconds", milliseconds)
        run_ms = table.require("run_seconds", milliseconds)
        if (kind := kind_of_row()) not in kinds:
            kinds[kind] = _size_and_shape(table, class_of, rules)
        series_name = table.get("usage_series", plain_name, "")
        job = TraceJob(name, queue, submit_ms, run_ms, *kinds[kind], series_name)
        if series is not None and job.usage_series and job.usage_series not in series:
            raise table.error(
                "usage_series", f"the usage file has no series {quoted(job.usage_series)}"
            )
        array_size = table.get("array_size", array_size_of, 0)
        queues.add(job.queue)
        pods += job.pods * max(array_size, 1)
        if pods > MAX_PODS:
            raise table.error("", f"the trace is over the limit of {MAX_PODS:,} pods")
        if len(queues) > MAX_QUEUES:
            raise table.error("queue", f"the trace is over the limit of {MAX_QUEUES:,} queues")
        jobs += _members(table, job, array_size, name_of) if array_size > 1 else [job]
    return jobs


def _size_and_shape(
    table: Table, class_of: Callable[[str], str], rules: RuleReader
) -> tuple[int, Shape]:
    size = table.get("pods", partial(whole_number, table, 1, MAX_GANG_SIZE), 1)
    return size, job_shape(
        _resources(table),
        table.get("gpu_model", plain_name, ""),
        table.get("priority", partial(whole_number, table, -(2**31), 2**31 - 1), 0),
        table.get("priority_class", class_of, ""),
        table.get("revocable", truth, False),
        table.get("limit_seconds", partial(time_limit, table), 0),
        rules.read(size),
    )


def _members(
    table: Table, job: TraceJob, size: int, name_of: Callable[[str], str]
) -> list[TraceJob]:
    try:
        names = [name_of(member_name(job.name, index, size)) for index in range(size)]
    except InputError as error:
        raise table.error("name", str(error)) from None
    return [
        replace(job, name=name, array=ArrayPlace(job.name, size, index))
        for index, name in enumerate(names)
    ]


def read_usage(path: Path) -> dict[str, list[Sample]]:
    """Each series in order of first appearance, with its samples in order of time from 0."""
    table = Table(path, USAGE_COLUMNS)
    milliseconds, percent = partial(seconds_as_ms, table), partial(percentage, table)
    series_of = spelt_one_way(table, plain_name)
    series: dict[str, dict[int, tuple[float, float]]] = {}
    for _ in table:
        samples = series.setdefault(table.require("series", series_of), {})
        time_ms = table.require("seconds", milliseconds)
        if time_ms in samples:
            raise table.error("seconds", "its series already has a sample at that time")
        samples[time_ms] = (
            table.require("cpu_percent", percent),
            table.require("memory_percent", percent),
        )
    return {name: _from_zero(samples) for name, samples in series.items()}


def _from_zero(samples: dict[int, tuple[float, float]]) -> list[Sample]:
    times = sorted(samples)
    return [Sample(time_ms - times[0], *samples[time_ms]) for time_ms in times]


def _resources(table: Table) -> tuple[tuple[str, int], ...]:
    return tuple(
        (resource, table.get(column, partial(resource_amount, table, resource), 0))
        for column, resource in (("cpu", CPU), ("memory", MEMORY), ("gpu", GPU))
    )


@lru_cache(maxsize=1 << 14)
def job_shape(
    amounts: tuple[tuple[str, int], ...],
    gpu_models: str,
    priority: int,
    priority_class: str,
    revocable: bool,
    limit_seconds: int,
    topology: tuple[TopologyRule, ...],
) -> Shape:
    """Alike jobs share one. `gpu_models` are split by `|`."""
    requests = {name: amount for name, amount in amounts if amount}
    if revocable:
        requests |= {BATCH_CPU: requests.pop(CPU, 0), BATCH_MEMORY: requests.pop(MEMORY, 0)}
    models = tuple(sorted({model.strip() for model in gpu_models.split("|")} - {""}))
    term = NodeTerm(labels=(Requirement(GPU_MODEL_LABEL, "In", models),))
    return Shape(
        requests={name: format_amount(name, requests[name]) for name in sorted(requests)},
        priority=priority,
        priority_class=priority_class,
        node_affinity=(NodeAffinity((term,)),) if models else (),
        time_limit_seconds=limit_seconds,
        topology=topology,
    )
