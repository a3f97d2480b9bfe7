"""Traces: CSV files of nodes, jobs and measured usage. `docs/simulation.md` gives the formats."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache, lru_cache, partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fairtide.formats.columns import Column
from fairtide.formats.fields import FLAGS, check_byte_unit
from fairtide.formats.table import Table
from fairtide.formats.times import parse_time_limit
from fairtide.formats.trace_file import TraceFile
from fairtide.formats.trace_topology import NO_VALUE, RuleReader, level_columns, rule_columns
from fairtide.model.arrays import member_name
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import DEFAULT_QUEUE, NodeEvent
from fairtide.model.limits import MAX_ARRAY_SIZE, MAX_GANG_SIZE, MAX_RUN_SECONDS
from fairtide.model.matching import HOSTNAME
from fairtide.model.policy import MAX_QUEUES, SECOND_MS, queue_name_problem
from fairtide.model.quantity import (
    BATCH_CPU,
    BATCH_MEMORY,
    CPU,
    GPU,
    MEMORY,
    PODS,
    format_amount,
    parse_amount,
    parse_quantity,
)
from fairtide.model.shape import NodeAffinity, NodeTerm, Requirement, Shape, TopologyRule

GPU_MODEL_LABEL = "nvidia.com/gpu.product"
MAX_NODES = 100_000
MAX_PODS = 1_000_000
MAX_SECONDS = 10**10  # leaves room for Unix times
MAX_USAGE_PERCENT = 10_000

_THOUSANDTH = Decimal("0.001")
_CPU_UNITS = {
    "m|milli|millis|millicores?|mcores?|mcpus?|millicpus?": _THOUSANDTH,
    "v?cores?": Decimal(1),
}
_BYTE_UNITS = {
    "b|bytes?": Decimal(1),
    **{
        spelling: Decimal(base**power)
        for power, decimal, binary in zip(
            range(1, 5),
            ("kilo", "mega", "giga", "tera"),
            ("kibi", "mebi", "gibi", "tebi"),
            strict=True,
        )
        for base, spelling in (
            (1000, f"{decimal[0]}b|{decimal}bytes?"),
            (1024, f"{binary[0]}ib?|{binary}bytes?"),
        )
    },
}
_TIME_UNITS = {
    "ns|nanos|nanoseconds?": _THOUSANDTH**3,
    "us|usecs?|micros|microseconds?": _THOUSANDTH**2,
    "ms|msecs?|mseconds?|millis|milliseconds?": _THOUSANDTH,
    "s|secs?|seconds?": Decimal(1),
    "mins?|minutes?": Decimal(60),
    "h|hrs?|hours?": Decimal(3_600),
    "days?": Decimal(86_400),
}
_PERCENT_UNITS = {"%|pct|percent|percentage": Decimal(1), "fraction|ratio": Decimal(100)}


def _amount_of(things: str) -> str:
    """The titles for so many of some things: `num_gpus`, `cpu_request`."""
    asked = "req|requests?|requested"
    return f"(n_?|num_?|number_of_|({asked})_)?({things})s?(_(count|num|{asked}))?"


_RESOURCE_COLUMNS = (
    Column(
        "cpu",
        holds="cores, or quantities such as 500m",
        synonyms=_amount_of("v?cpu|v?core|processor"),
        units=_CPU_UNITS,
        hints=("core", "vcpu", "vcore", "ncpu", "processor"),
    ),
    Column(
        "memory",
        holds="quantities with their unit, such as 32Gi",
        synonyms=_amount_of("memory|mem|ram"),
        units=_BYTE_UNITS,
        hints=("mem", "ram"),
    ),
    Column(
        "gpu",
        holds="a number of GPUs",
        synonyms=_amount_of("gpu|accelerator"),
        units={"milli|millis": _THOUSANDTH},
        hints=("ngpu", "accelerator"),
    ),
    Column(
        "gpu_model",
        holds="names of GPU models",
        synonyms="gpu_(type|spec|product|name)s?",
        hints=("gpu",),
    ),
)
_NODE_COLUMNS = (
    Column("name", required=True),
    *_RESOURCE_COLUMNS,
    Column("pods", holds="the most pods of a node", synonyms="max_pods"),
)
_JOB_COLUMNS = (
    Column("name", required=True, synonyms="job_name"),
    Column("queue", synonyms="(queue|team|tenant|vc)(_name)?", hints=("team", "tenant", "vc")),
    Column(
        "submit_seconds",
        required=True,
        holds="the time of submission in seconds",
        synonyms="submit(_?time)?",
        units=_TIME_UNITS,
        hints=("submit",),
    ),
    Column(
        "run_seconds",
        required=True,
        holds="the length of a run in seconds",
        synonyms="run(_?time)?|duration",
        units=_TIME_UNITS,
        hints=("run", "duration"),
    ),
    Column(
        "limit_seconds",
        holds="time limits, in seconds or as 90m, 4h or 2-12:00:00",
        synonyms="((run_?)?time_?|run_)?limit|(max_|requested_)?wall_?time|timeout",
        units=_TIME_UNITS,
        hints=("timelimit", "walltime"),
    ),
    Column(
        "pods",
        holds="the number of a job's pods",
        synonyms=_amount_of("pod|replica|worker") + "|gang_size",
        hints=("replica", "worker", "gang"),
    ),
    Column(
        "array_size",
        holds="the number of jobs in an array",
        synonyms="array(_(jobs|tasks|count|length))?",
    ),
    *_RESOURCE_COLUMNS,
    Column("priority", holds="whole numbers, highest first", synonyms="prio", hints=("prio",)),
    Column("priority_class", synonyms="priority_class_name"),
    Column("revocable"),
    Column("usage_series", synonyms="series", hints=("serie",)),
)
_OWN_COLUMNS = {"name", "queue", "submit_seconds", "run_seconds", "usage_series", "array_size"}
_USAGE_COLUMNS = (
    Column("series", required=True),
    # Its title may be a unit alone.
    Column("seconds", required=True, synonyms="(time|offset)?", units=_TIME_UNITS),
    *(
        Column(
            f"{names[0]}_percent",
            required=True,
            holds="use in percent of the request",
            synonyms=f"({'|'.join(names)})(_usage)?",
            units=_PERCENT_UNITS,
            hints=names,
        )
        for names in (("cpu",), ("memory", "mem"))
    ),
)

_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_PLAIN_SECONDS = re.compile("[0-9]{1,10}")  # within `MAX_SECONDS`
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SUFFIXES = {
    CPU: {"m": "m"},
    MEMORY: {
        spelling: suffix
        for suffix in ("k", "M", "G", "T", "P", "Ki", "Mi", "Gi", "Ti", "Pi")
        for spelling in (suffix, suffix.upper(), suffix.lower())
        if spelling != "m"  # that is a thousandth of a byte
    },
    GPU: {},
}
_EXAMPLES = {CPU: "4, 0.5 or 500m", MEMORY: "32Gi, 512Mi or 4G", GPU: "0, 0.5, 1 or 8"}
_NO_LIMIT = {"-", "none", "inf", "infinite", "unlimited", "partition_limit"}  # as Slurm prints
_TRUTHS = FLAGS | {"1": True, "y": True, "0": False, "n": False}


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
    table = Table(file, (*_NODE_COLUMNS, *level_columns(levels, _NODE_COLUMNS)))
    domain_readers = {level: spelt_one_way(table, _domain) for level in levels}
    table.limit_rows(MAX_NODES, "nodes")
    name_of, model_of = unique_names(table), spelt_one_way(table, _text)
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
    columns = (*_JOB_COLUMNS, *rule_columns(levels))
    table = Table(file, columns)
    rules = RuleReader(table, levels)
    table.limit_rows(MAX_PODS, "pods")
    name_of, milliseconds = unique_names(table), partial(seconds_as_ms, table)
    queue_of, class_of = spelt_one_way(table, _queue), spelt_one_way(table, _text)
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
        series_name = table.get("usage_series", _text, "")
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
        table.get("gpu_model", _text, ""),
        table.get("priority", partial(whole_number, table, -(2**31), 2**31 - 1), 0),
        table.get("priority_class", class_of, ""),
        table.get("revocable", _truth, False),
        table.get("limit_seconds", partial(_limit_seconds, table), 0),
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
    table = Table(path, _USAGE_COLUMNS)
    milliseconds, percent = partial(seconds_as_ms, table), partial(_percent, table)
    series_of = spelt_one_way(table, _text)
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
        (resource, table.get(column, partial(_amount, table, resource), 0))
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


def unique_names(table: Table) -> Callable[[str], str]:
    """A parser for a column in which no name may come twice."""
    lines: dict[str, int] = {}

    def parse(cell: str) -> str:
        name = _text(cell)
        if lines.setdefault(name, table.line) != table.line:
            raise InputError(f"{quoted(name)} is already the name on line {lines[name]}")
        return name

    return parse


def spelt_one_way(table: Table, read: Callable[[str], str]) -> Callable[[str], str]:
    """Names are exact, so `Vision` among `vision` would silently be a second queue."""
    firsts: dict[str, tuple[str, int]] = {}

    @cache
    def parse(cell: str) -> str:
        name = read(cell)
        likeness = unicodedata.normalize("NFKC", name).casefold()
        first, line = firsts.setdefault(likeness, (name, table.line))
        if first != name:
            raise InputError(
                f"{quoted(name)} is spelt {quoted(first)} on line {line}; use one spelling"
            )
        return name

    return parse


def _text(cell: str) -> str:
    if _CONTROL.search(cell):
        raise InputError(f"{quoted(cell)} has a line break or control character")
    return unicodedata.normalize("NFC", cell)


def _domain(cell: str) -> str:
    if re.fullmatch(r"#[A-Z/0]+[!?]", cell):
        raise InputError(f"{quoted(cell)} is a spreadsheet's error, not a domain")
    return "" if cell.lower() in NO_VALUE else _text(cell)


def _queue(cell: str) -> str:
    if problem := queue_name_problem(cell):
        raise InputError(f"{quoted(cell)}: {problem}")
    return _text(cell)


def _truth(cell: str) -> bool:
    if cell.lower() not in _TRUTHS:
        raise InputError(f"{quoted(cell)} is neither true nor false")
    return _TRUTHS[cell.lower()]


def _number(table: Table, lowest: int, highest: int, cell: str) -> Decimal:
    text = table.plain_number(cell)
    if not _DECIMAL.fullmatch(text):
        raise InputError(f"{quoted(cell)} is not a number")
    value = Decimal(text) * (table.scale or 1)
    if value < lowest:
        raise InputError(f"{quoted(cell)} is " + (f"below {lowest:,}" if lowest else "negative"))
    if value > highest:
        raise InputError(f"{quoted(cell)} is over the limit of {highest:,}")
    return value


def whole_number(table: Table, lowest: int, highest: int, cell: str) -> int:
    """A cell of the table, in its locale."""
    value = _number(table, lowest, highest, cell)
    if value != int(value):
        raise InputError(f"{quoted(cell)} is not a whole number")
    return int(value)


def seconds_as_ms(table: Table, cell: str) -> int:
    """A cell of the table, in its locale."""
    if _PLAIN_SECONDS.fullmatch(cell) and not table.scale:
        return int(cell) * SECOND_MS
    return round(_number(table, 0, MAX_SECONDS, cell) * SECOND_MS)


def _limit_seconds(table: Table, cell: str) -> int:
    if cell.lower() in _NO_LIMIT:
        return 0
    if table.scale or _DECIMAL.fullmatch(table.plain_number(cell)):
        return math.ceil(_number(table, 0, MAX_RUN_SECONDS, cell))
    return parse_time_limit(cell)


def _percent(table: Table, cell: str) -> float:
    return float(_number(table, 0, MAX_USAGE_PERCENT, cell.removesuffix("%").strip()))


def _amount(table: Table, resource: str, cell: str) -> int:
    text = table.plain_number(cell)
    number = _DECIMAL.match(text)
    suffix = text[number.end() :] if number else ""
    if table.scale and (number is None or suffix):
        raise InputError(f"{quoted(cell)} must be a plain number, since the title gives the unit")
    if number is None or (suffix and suffix not in _SUFFIXES[resource]):
        raise InputError(f"{quoted(cell)} is not a quantity such as {_EXAMPLES[resource]}")
    quantity = number[0] + _SUFFIXES[resource].get(suffix, "")
    if table.scale:
        quantity = str(Decimal(quantity) * table.scale)
    if resource == GPU and (gpus := parse_quantity(quantity)) > 1 and gpus.denominator != 1:
        raise InputError(f"{quoted(cell)} is neither whole GPUs, nor a part of one GPU")
    if resource == MEMORY and not table.scale:
        check_byte_unit(quantity)
    return parse_amount(resource, quantity)
