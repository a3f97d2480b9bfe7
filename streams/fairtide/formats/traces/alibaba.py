"""Alibaba's GPU trace of 2023, as alibaba/clusterdata publishes it."""

from collections.abc import Iterator
from functools import partial

from fairtide.formats.columns import Column
from fairtide.formats.documents import MEBIBYTE
from fairtide.formats.table import Table
from fairtide.formats.trace import MAX_NODES, MAX_PODS
from fairtide.formats.trace_cells import seconds_as_ms, spelt_one_way, unique_names, whole_number
from fairtide.formats.trace_file import TraceFile
from fairtide.formats.trace_topology import NO_VALUE
from fairtide.formats.traces.intake import Adjustment, Skip, Tally
from fairtide.formats.traces.records import MILLI, Allocation, RecordedJob, node_event
from fairtide.model.events import NodeEvent
from fairtide.model.limits import MAX_DEVICES
from fairtide.model.policy import HOUR_MS

_NODE_TITLES = ("sn", "cpu_milli", "memory_mib", "gpu")
_POD_TITLES = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_TIME_TITLES = ("creation_time", "scheduled_time", "deletion_time")
_MAX_AMOUNT = 10**9


def read_nodes(file: TraceFile) -> list[NodeEvent]:
    """From `openb_node_list_*.csv`."""
    table = Table(
        file, [*(Column(title, required=True) for title in _NODE_TITLES), Column("model")]
    )
    table.limit_rows(MAX_NODES, "nodes")
    name_of, amount = unique_names(table), partial(whole_number, table, 0, _MAX_AMOUNT)
    model_of = spelt_one_way(table, _text)
    return [
        node_event(
            table.require("sn", name_of),
            cpu_milli=table.require("cpu_milli", amount),
            memory_bytes=table.require("memory_mib", amount) * MEBIBYTE,
            gpus=table.get("gpu", partial(whole_number, table, 0, MAX_DEVICES), 0),
            gpu_model=table.get("model", model_of, ""),
        )
        for _ in table
    ]


def read_jobs(file: TraceFile, tally: Tally) -> Iterator[RecordedJob]:
    """From `openb_pod_list_*.csv`. A pod's quality of service stands for its account."""
    optional = map(Column, ("gpu_spec", "qos", "pod_phase", *_TIME_TITLES))
    table = Table(file, [*(Column(title, required=True) for title in _POD_TITLES), *optional])
    table.limit_rows(MAX_PODS, "pods")
    lacking = [title for title in _TIME_TITLES if not table.has(title)]
    if 0 < len(lacking) < len(_TIME_TITLES):
        raise table.error(lacking[0], "the header lacks it")
    name_of, qos_of = unique_names(table), spelt_one_way(table, _text)
    for _ in table:
        tally.rows += 1
        name, allocation = table.require("name", name_of), _allocation(table)
        if lacking:
            tally.adjust(Adjustment.NO_TIMES, table.line)
        times = (0, None, HOUR_MS) if lacking else _submit_wait_and_run_ms(table)
        if isinstance(times, Skip):
            tally.skip(times, table.line)
            continue
        qos = table.get("qos", qos_of, "")
        yield RecordedJob(
            line=table.line,
            name=name,
            account=qos,
            submit_ms=times[0],
            wait_ms=times[1],
            run_ms=times[2],
            allocations=(allocation,),
            qos=qos,
        )


def _submit_wait_and_run_ms(table: Table) -> tuple[int, int, int] | Skip:
    def time_ms(cell: str) -> int | None:
        return seconds_as_ms(table, cell) if _text(cell) else None

    created_ms, started_ms, deleted_ms = (table.get(each, time_ms, None) for each in _TIME_TITLES)
    if started_ms is None:
        return Skip.PENDING if deleted_ms is None else Skip.NEVER_STARTED
    if created_ms is None or deleted_ms is None:
        return Skip.NO_TIME
    if not created_ms <= started_ms <= deleted_ms:
        raise table.error("scheduled_time", "it is not between creation_time and deletion_time")
    return created_ms, started_ms - created_ms, deleted_ms - started_ms


def _allocation(table: Table) -> Allocation:
    amount = partial(whole_number, table, 0, _MAX_AMOUNT)
    gpus = table.get("num_gpu", partial(whole_number, table, 0, MAX_DEVICES), 0)
    part_milli = table.get("gpu_milli", partial(whole_number, table, 0, MILLI), 0)
    return Allocation(
        nodes=1,
        cpu_milli=table.require("cpu_milli", amount),
        memory_bytes=table.require("memory_mib", amount) * MEBIBYTE,
        gpu_milli=part_milli if gpus == 1 and part_milli else gpus * MILLI,
        gpu_models=tuple(filter(None, map(str.strip, table.get("gpu_spec", _text, "").split("|")))),
    )


def _text(cell: str) -> str:
    return "" if cell.lower() in NO_VALUE else cell
