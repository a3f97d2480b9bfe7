"""The columns of a trace's files, with the other titles and units that each may have."""

from decimal import Decimal

from fairtide.formats.columns import Column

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
NODE_COLUMNS = (
    Column("name", required=True),
    *_RESOURCE_COLUMNS,
    Column("pods", holds="the most pods of a node", synonyms="max_pods"),
)
JOB_COLUMNS = (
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
USAGE_COLUMNS = (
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
