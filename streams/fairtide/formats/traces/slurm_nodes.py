"""Slurm's nodes, from `scontrol show nodes`, `slurm.conf` or `sinfo --Node`."""

import re
from collections.abc import Iterator, Mapping
from math import prod

from msgspec.structs import replace

from fairtide.formats.documents import MEBIBYTE
from fairtide.formats.table import MAX_CELL_CHARACTERS
from fairtide.formats.trace import MAX_NODES
from fairtide.formats.trace_file import TraceFile
from fairtide.formats.traces import slurm_values
from fairtide.formats.traces.records import MILLI, node_event
from fairtide.formats.traces.slurm_values import count, gpus_by_type, host_names, memory_bytes
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import NodeEvent
from fairtide.model.limits import MAX_DEVICES

COMMAND = "scontrol show nodes"

_NODE_NAME = re.compile(r"\s*NodeName=", re.IGNORECASE)
_SETTING = re.compile(r'(?<!\S)(\w+)=("[^"]*"|\S*)')
_SINFO_NAMES = ("nodelist", "hostnames")
_SINFO_OTHERS = frozenset({"cpus", "cpus(a/i/o/t)", "s:c:t", "memory", "gres", "partition"})

_Settings = Mapping[str, str]  # by slurm.conf's keys, in lower case


def describes_nodes(line: str) -> bool:
    """Whether the line opens a node's settings, or is the header of sinfo."""
    return bool(_NODE_NAME.match(line) or _sinfo_titles(line))


def read_nodes(file: TraceFile) -> list[NodeEvent]:
    """Nodes that are down now count too, since the jobs ran at another time."""
    has_settings = any(_NODE_NAME.match(text) for _, text in file.filled_lines())
    nodes: dict[str, NodeEvent] = {}  # sinfo lists a node once for each partition
    for line, settings in _listed_settings(file) if has_settings else _sinfo_rows(file):
        if settings.get("state", "").lower().startswith(("future", "futr")):
            continue
        try:
            model = _node(settings)
            nodes |= {name: replace(model, name=name) for name in _names(settings["nodename"])}
        except InputError as error:
            raise file.error(line, error) from None
        if len(nodes) > MAX_NODES:
            raise file.error(line, f"the trace is over the limit of {MAX_NODES:,} nodes")
    if not nodes:
        raise InputError(f"{file.name}: it lists no node")
    return list(nodes.values())


def _names(hostlist: str) -> list[str]:
    names = host_names(hostlist)
    if max(map(len, names)) > MAX_CELL_CHARACTERS:
        raise InputError(f"a node's name is over the limit of {MAX_CELL_CHARACTERS} characters")
    return names


def _listed_settings(file: TraceFile) -> Iterator[tuple[int, _Settings]]:
    defaults: dict[str, str] = {}
    for line, text in _entries(file):
        # The first of a key counts, since free text such as a Reason comes last.
        pairs = reversed(_SETTING.findall(text))
        settings = {key.lower(): value.strip('"') for key, value in pairs}
        if settings["nodename"].upper() == "DEFAULT":
            defaults |= settings
        else:
            yield line, defaults | settings


def _entries(file: TraceFile) -> Iterator[tuple[int, str]]:
    """Each `NodeName=` line, with those that continue it."""
    first, texts, is_open = 0, list[str](), False
    for line, whole in file.filled_lines():
        text = whole.partition("#")[0].rstrip()
        if _NODE_NAME.match(text):
            if texts:
                yield first, " ".join(texts)
            first, texts, is_open = line, [], True
        elif re.match(r"\s*(PartitionName|DownNodes|NodeSet)=", text, re.IGNORECASE):
            is_open = False
        elif re.match(r"\s*include\s.*node", text, re.IGNORECASE):
            raise file.error(line, f"other nodes are in another file; use `{COMMAND}`")
        if is_open:
            texts.append(text.removesuffix("\\"))
    if texts:
        yield first, " ".join(texts)


def _sinfo_titles(line: str) -> list[str]:
    titles = _cells(line.lower(), has_bars="|" in line)
    is_header = set(titles).intersection(_SINFO_NAMES) and _SINFO_OTHERS.intersection(titles)
    return titles if is_header and not {"jobid", "jobidraw"}.intersection(titles) else []


def _cells(line: str, *, has_bars: bool) -> list[str]:
    return [cell.strip() for cell in line.split("|" if has_bars else None)]


def _sinfo_rows(file: TraceFile) -> Iterator[tuple[int, _Settings]]:
    titles: list[str] = []
    has_bars = False
    for line, text in file.filled_lines():
        if header := _sinfo_titles(text):
            titles, has_bars = header, "|" in text
            if not {"cpus", "cpus(a/i/o/t)", "s:c:t"}.intersection(titles):
                raise file.error(line, f"sinfo's columns lack CPUS; use `{COMMAND}`")
        elif titles:
            cells = _cells(text, has_bars=has_bars)
            if len(cells) < len(titles):
                raise file.error(line, f"it has {len(cells)} of the {len(titles)} columns")
            row = dict(zip(titles, cells, strict=False))  # a Reason may have spaces
            if any(row.get(title, "").endswith("+") for title in ("cpus", "memory", "s:c:t")):
                raise file.error(line, "it sums up unlike nodes; run sinfo with --Node")
            yield line, _sinfo_settings(row)


def _sinfo_settings(row: Mapping[str, str]) -> _Settings:
    layout = row["s:c:t"].split(":") if "s:c:t" in row else ()
    return {
        "nodename": next(row[title] for title in _SINFO_NAMES if title in row),
        "cpus": row.get("cpus") or row.get("cpus(a/i/o/t)", "").rpartition("/")[2],
        "realmemory": row.get("memory", ""),
        "gres": row.get("gres", ""),
        "state": row.get("state", ""),
        **dict(zip(("sockets", "corespersocket", "threadspercore"), layout, strict=False)),
    }


def _node(settings: _Settings) -> NodeEvent:
    """Without its name."""
    by_type = gpus_by_type(settings.get("gres", ""))
    gpus = by_type.total() or slurm_values.tres(settings.get("cfgtres", "")).gpus
    if gpus > MAX_DEVICES:
        raise InputError(f"the node is over the limit of {MAX_DEVICES:,} GPUs")
    gpu_type = max(by_type, key=by_type.__getitem__, default="")
    if len(gpu_type) > MAX_CELL_CHARACTERS:
        raise InputError(f"{quoted(gpu_type)} is too long for a type of GPU")
    real_bytes, kept_bytes = (
        memory_bytes(settings.get(k, "")) for k in ("realmemory", "memspeclimit")
    )
    return node_event(
        "",
        cpu_milli=_cpus(settings) * MILLI,
        # 1 is Slurm's default, where memory isn't scheduled.
        memory_bytes=max(real_bytes - kept_bytes, 0) if real_bytes > MEBIBYTE else 0,
        gpus=gpus,
        gpu_model=gpu_type,
    )


def _cpus(settings: _Settings) -> int:
    for key in ("cpuefctv", "cputot", "cpus", "procs"):
        if settings.get(key):
            return count(settings[key])
    sockets = ("boards", "socketsperboard") if "socketsperboard" in settings else ("sockets",)
    factors = (*sockets, "corespersocket", "threadspercore")
    return count(str(prod(count(settings.get(key, "1")) for key in factors)))
