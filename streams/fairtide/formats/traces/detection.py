"""A file's format, told by its content."""

import re
from itertools import islice

from fairtide.formats.columns import plain_title
from fairtide.formats.trace_file import TraceFile
from fairtide.formats.traces import sacct, slurm_nodes, swf
from fairtide.formats.traces.intake import TraceFormat
from fairtide.formats.traces.sacct_rows import find_header

_OPENING_LINES = 2_000  # slurm.conf lists its nodes last
_PADDED_SACCT_HEADER = re.compile(r"(?i)\s*(?:[a-z+]+ +)*JobID(?:Raw)?(?: +[a-z+]+)+\s*")
_SACCT_TIME = re.compile(r"\|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\|")


def jobs_format(file: TraceFile) -> TraceFormat:
    """Whose jobs the file holds. Fairtide's header counts whatever stands above it."""
    lines = list(islice(file.filled_lines(), _OPENING_LINES))
    if any("submit" in text.lower() and _has_titles(text, "name") for _, text in lines):
        return TraceFormat.FAIRTIDE
    for _, text in lines:
        if _has_titles(text, "num_gpu", "gpu_milli") or _has_titles(text, "pod_phase", "qos"):
            return TraceFormat.ALIBABA
        if find_header(text):
            return TraceFormat.SLURM
        if swf.is_swf(text):
            return TraceFormat.SWF
    for line, text in lines:
        if advice := _advice_on_jobs(text):
            raise file.error(line, advice)
    return TraceFormat.FAIRTIDE


def nodes_format(file: TraceFile) -> TraceFormat:
    """Whose nodes the file holds. Fairtide's header counts whatever stands above it."""
    lines = list(islice(file.filled_lines(), _OPENING_LINES))
    if any(_has_titles(text, "name") for _, text in lines):
        return TraceFormat.FAIRTIDE
    for line, text in lines:
        if _has_titles(text, "sn"):
            return TraceFormat.ALIBABA
        if slurm_nodes.describes_nodes(text):
            return TraceFormat.SLURM
        if swf.is_swf(text):
            return TraceFormat.SWF
        if find_header(text):
            raise file.error(line, f"sacct lists no nodes; use `{slurm_nodes.COMMAND}`")
    return TraceFormat.FAIRTIDE


def _advice_on_jobs(line: str) -> str:
    if _PADDED_SACCT_HEADER.fullmatch(line):
        return f"sacct cuts values short without --parsable2; run `{sacct.COMMAND}`"
    if _SACCT_TIME.search(line):
        return f"this looks like sacct's output, but it has no header; run `{sacct.COMMAND}`"
    return "these are nodes; give the file to --nodes" if slurm_nodes.describes_nodes(line) else ""


def _has_titles(line: str, first: str, *others: str) -> bool:
    """Whether the line is a CSV header with these."""
    if first not in line.lower():
        return False
    cells = set(re.split(r"[,;\t]", line))
    return {plain_title(cell.strip().strip('"').strip()) for cell in cells} >= {first, *others}
