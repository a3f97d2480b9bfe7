"""A generated day of a shared GPU cluster, as the files that `fairtide simulate` reads."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from fairtide.formats.table import format_table

SEED = 7
HOUR_S = 3_600

DESCRIPTION = (
    "Five teams share 128 GPUs on 16 nodes for a day. Research has twice the weight of",
    "the others, product reserves 32 GPUs and has urgent jobs, and students may use 48.",
    "A vision sweep floods the cluster at 05:00, and a student deadline at 14:00.",
)

POLICY = """\
# Who gets the cluster when it is contended. Idle capacity is lent to whoever asks.
queues:
  research: {weight: 2}               # twice the share of each of its siblings
  research.language: {weight: 2}
  research.vision: {weight: 1}
  product: {weight: 1, reservation: {nvidia.com/gpu: 32}}   # taken back whenever it is needed
  product.ranking: {reservation: {nvidia.com/gpu: 16}}
  product.speech: {reservation: {nvidia.com/gpu: 16}}
  students: {weight: 1, limit: {nvidia.com/gpu: 48}}
priority_classes:
  urgent: {priority: 100, preemptible: false}
preemption:
  mode: all                           # or within-queue, or none
"""


class _Stream(NamedTuple):
    """Jobs of one kind, which arrive at random between two hours of the day."""

    queue: str
    kind: str
    jobs: int
    hours: tuple[float, float]
    minutes: tuple[int, int]
    gpus: tuple[int, ...]
    pods: tuple[int, ...] = (1,)
    gpu_model: str = ""
    priority_class: str = ""


_STREAMS = (
    _Stream("research.language", "pretrain", 9, (0, 19), (120, 240), (8,), (2, 2, 4), "H100"),
    _Stream("research.language", "finetune", 70, (7, 22), (20, 120), (2, 4, 4, 8)),
    _Stream("research.vision", "train", 50, (0, 22), (30, 150), (2, 4, 4, 8)),
    _Stream("research.vision", "sweep", 130, (5, 5.2), (30, 90), (1, 2, 2)),
    _Stream("product.ranking", "retrain", 14, (6, 20), (45, 90), (8,), (1, 2)),
    _Stream("product.ranking", "hotfix", 6, (9, 19), (10, 25), (4, 8), priority_class="urgent"),
    _Stream("product.speech", "transcribe", 130, (8, 21), (10, 60), (1, 2, 2)),
    _Stream("students", "notebook", 70, (9, 23), (20, 120), (1,)),
    _Stream("students", "deadline", 110, (14, 14.5), (30, 80), (1, 2, 2)),
    _Stream("product.ranking", "nightly", 3, (0, 0), (90, 180), (8,)),
)


def demo_files() -> dict[str, str]:
    """Each file's text by its name; the same on every call."""
    nodes = [
        (f"{model.lower()}-{number:02d}", 96, "768Gi", 8, model)
        for model in ("A100", "H100")
        for number in range(8)
    ]
    job_columns = ("name", "queue", "submit_seconds", "run_seconds", "pods")
    return {
        "nodes.csv": format_table(("name", "cpu", "memory", "gpu", "gpu_model"), nodes),
        "jobs.csv": format_table(
            (*job_columns, "cpu", "memory", "gpu", "gpu_model", "priority_class"),
            sorted(_jobs(Random(SEED)), key=lambda row: row[2]),
        ),
        "policy.yaml": POLICY,
    }


def _jobs(random: Random) -> Iterator[tuple[str, str, int, int, int, int, str, int, str, str]]:
    for stream in _STREAMS:
        times = sorted(round(random.uniform(*stream.hours) * HOUR_S) for _ in range(stream.jobs))
        for number, submit_seconds in enumerate(times, 1):
            gpus = random.choice(stream.gpus)
            yield (
                f"{stream.kind}-{number}",
                stream.queue,
                submit_seconds,
                random.randint(*stream.minutes) * 60,
                random.choice(stream.pods),
                gpus * 8,
                f"{gpus * 64}Gi",
                gpus,
                stream.gpu_model,
                stream.priority_class,
            )
