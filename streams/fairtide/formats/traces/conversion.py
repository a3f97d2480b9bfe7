"""Recorded jobs as a trace's: accounts become queues, and allocations the pods of a gang."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from fairtide.formats.documents import MEBIBYTE
from fairtide.formats.trace import GPU_MODEL_LABEL, MAX_PODS, TraceJob, job_shape
from fairtide.formats.trace_file import TraceFile
from fairtide.formats.traces.intake import Adjustment, Tally
from fairtide.formats.traces.records import MILLI, Allocation, RecordedJob
from fairtide.model.events import DEFAULT_QUEUE, NodeEvent
from fairtide.model.limits import MAX_GANG_SIZE, MAX_RUN_SECONDS
from fairtide.model.policy import MAX_QUEUES, SECOND_MS, Policy
from fairtide.model.quantity import CPU, GPU, MEMORY, parse_amount
from fairtide.model.shape import Shape


class Converter:
    """For one file, on these nodes and under this policy."""

    def __init__(
        self, file: TraceFile, nodes: Sequence[NodeEvent], policy: Policy, tally: Tally
    ) -> None:
        self._file = file
        self._policy = policy
        self._tally = tally
        self._node_cpu_milli = _commonest(nodes, CPU)
        self._node_gpu_milli = _commonest(nodes, GPU)
        self._has_memory = any(MEMORY in node.allocatable for node in nodes)
        self._models: dict[str, set[str]] = {}  # by their lower case, which Slurm's accounts use
        for node in nodes:
            if model := node.labels.get(GPU_MODEL_LABEL):
                self._models.setdefault(model.lower(), set()).add(model)

    def convert(self, records: Sequence[RecordedJob]) -> list[TraceJob]:
        """In the same order."""
        queues = _queue_names({record.account for record in records}, self._policy)
        if len(queues) > MAX_QUEUES:
            cause = f"the trace is over the limit of {MAX_QUEUES:,} queues"
            raise self._file.error(records[-1].line, cause)
        jobs, pods, runs = [], 0, Counter[str]()
        for record in records:
            runs[record.name] += 1
            name, queue = record.name, queues[record.account]
            if runs[name] > 1:
                self._tally.adjust(Adjustment.RUN_AGAIN, record.line)
                name += f"#{runs[name]}"
            if queue != record.account:
                reason = Adjustment.RENAMED_QUEUE if record.account else Adjustment.NO_ACCOUNT
                self._tally.adjust(reason, record.line)
            shapes = self._shapes(record)
            if (pods := pods + len(shapes)) > MAX_PODS:
                cause = f"the trace is over the limit of {MAX_PODS:,} pods; take a shorter period"
                raise self._file.error(record.line, cause)
            others = tuple(shape for shape in shapes if shape != shapes[0])
            jobs.append(
                TraceJob(
                    name=name,
                    queue=queue,
                    submit_ms=record.submit_ms,
                    run_ms=record.run_ms,
                    pods=len(shapes) - len(others),
                    shape=shapes[0],
                    usage_series="",
                    other_shapes=others,
                    recorded_wait_ms=record.wait_ms,
                )
            )
        return jobs

    def _shapes(self, record: RecordedJob) -> list[Shape]:
        """One for each pod."""
        sizes = [each.nodes or self._nodes_needed(each) for each in record.allocations]
        if sum(sizes) > MAX_GANG_SIZE:
            cause = f"the job is over the limit of {MAX_GANG_SIZE:,} pods a gang"
            raise self._file.error(record.line, cause)
        limit_seconds = self._limit_seconds(record)
        priority_class = record.qos if record.qos in self._policy.priority_classes else ""
        shapes = []
        for allocation, size in zip(self._for_these_nodes(record), sizes, strict=True):
            models = "|".join(allocation.gpu_models)
            for pods, amounts in _shared_out(allocation, size):
                shape = job_shape(amounts, models, 0, priority_class, False, limit_seconds, ())
                shapes += [shape] * pods
        return shapes

    def _nodes_needed(self, allocation: Allocation) -> int:
        return max(
            1,
            math.ceil(allocation.cpu_milli / (self._node_cpu_milli or math.inf)),
            math.ceil(allocation.gpu_milli / (self._node_gpu_milli or math.inf)),
        )

    def _limit_seconds(self, record: RecordedJob) -> int:
        """A job that its own scheduler let finish must not be stopped by this one."""
        run_seconds = math.ceil(record.run_ms / SECOND_MS)
        seconds = record.limit_seconds
        if 0 < seconds < run_seconds and not record.timed_out:
            self._tally.adjust(Adjustment.OVERRAN, record.line)
            seconds = run_seconds
        return seconds if seconds <= MAX_RUN_SECONDS else 0

    def _for_these_nodes(self, record: RecordedJob) -> list[Allocation]:
        """Without what the nodes' file doesn't speak of, for which a job would wait for ever."""
        allocations, reasons = [], set()
        for each in record.allocations:
            models = {own for name in each.gpu_models for own in self._models.get(name.lower(), ())}
            if each.gpu_models and not models:
                reasons.add(Adjustment.ANY_GPU)
            if each.memory_bytes and not self._has_memory:
                reasons.add(Adjustment.NO_MEMORY)
            memory_bytes = each.memory_bytes if self._has_memory else 0
            allocations.append(
                replace(each, gpu_models=tuple(sorted(models)), memory_bytes=memory_bytes)
            )
        for reason in sorted(reasons):
            self._tally.adjust(reason, record.line)
        return allocations


def _shared_out(allocation: Allocation, pods: int) -> list[tuple[int, tuple[tuple[str, int], ...]]]:
    """So many pods with such amounts. GPUs stay whole, so some pods may have one more."""
    memory_bytes = allocation.memory_bytes // pods
    if memory_bytes > MEBIBYTE:
        memory_bytes -= memory_bytes % MEBIBYTE
    alike = (CPU, allocation.cpu_milli // pods), (MEMORY, memory_bytes)
    if pods == 1:
        return [(1, (*alike, (GPU, allocation.gpu_milli)))]
    gpus, larger = divmod(allocation.gpu_milli // MILLI, pods)
    return [
        (larger, (*alike, (GPU, (gpus + 1) * MILLI))),
        (pods - larger, (*alike, (GPU, gpus * MILLI))),
    ]


def _commonest(nodes: Sequence[NodeEvent], resource: str) -> int:
    """The amount that most of the nodes with any have, or 0."""
    counts = Counter(node.allocatable[resource] for node in nodes if resource in node.allocatable)
    return parse_amount(resource, counts.most_common(1)[0][0]) if counts else 0


def _queue_names(accounts: Iterable[str], policy: Policy) -> dict[str, str]:
    """A dot would nest one account's queue in another's, so it stays only if the policy has it."""
    known = {*policy.queues, *policy.queue_aliases()}
    names = {
        account: account if account in known else re.sub(r"[.()]", "_", account) or DEFAULT_QUEUE
        for account in sorted(accounts)
    }
    taken = {account for account, name in names.items() if account == name}
    for account in names:
        if account and names[account] != account:
            while names[account] in taken:
                names[account] += "_"
            taken.add(names[account])
    return names
