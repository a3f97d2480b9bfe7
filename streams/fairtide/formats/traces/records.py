"""Jobs and nodes as another system recorded them, whatever its format."""

import msgspec

from fairtide.formats.trace import GPU_MODEL_LABEL
from fairtide.model.events import NodeEvent
from fairtide.model.quantity import CPU, GPU, MEMORY, format_amount

MILLI = 1_000


class Allocation(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What a job held, summed over its nodes."""

    nodes: int = 0  # 0: not recorded
    cpu_milli: int = 0
    memory_bytes: int = 0
    gpu_milli: int = 0
    gpu_models: tuple[str, ...] = ()  # any of them will do


class RecordedJob(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One run of a job."""

    line: int
    name: str
    account: str
    submit_ms: int
    wait_ms: int | None
    run_ms: int
    allocations: tuple[Allocation, ...]  # several for a heterogeneous job
    limit_seconds: int = 0
    timed_out: bool = False
    qos: str = ""


def node_event(
    name: str, *, cpu_milli: int, memory_bytes: int = 0, gpus: int = 0, gpu_model: str = ""
) -> NodeEvent:
    """A node at time 0."""
    amounts = {CPU: cpu_milli, MEMORY: memory_bytes, GPU: gpus * MILLI}
    return NodeEvent(
        time_ms=0,
        name=name,
        allocatable={resource: format_amount(resource, n) for resource, n in amounts.items() if n},
        labels={GPU_MODEL_LABEL: gpu_model} if gpu_model else {},
    )
