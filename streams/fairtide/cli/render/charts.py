"""Charts over simulated time, as inline SVG that needs no script."""

import math
from collections.abc import Callable, Sequence
from html import escape
from itertools import groupby
from typing import Literal, NamedTuple

_HEIGHT = 200  # of the drawing's own grid; the page's style sheet gives the size
_ROUND_TOPS = (1, 1.2, 1.4, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10)
_TIME_STEPS = (
    ("s", 1, (1, 5, 15)),
    ("min", 60, (1, 2, 5, 10, 15, 30)),
    ("h", 3_600, (1, 2, 3, 6, 12)),
    ("d", 86_400, tuple(step * 10**power for power in range(7) for step in (1, 2, 5))),
)


class Trace(NamedTuple):
    """One value for each equal part of the time."""

    label: str
    values: Sequence[float]
    colour: str
    style: Literal["area", "line", "thick", "dashed"]


def round_top(peak: float) -> float:
    """A round number at or above the peak, whose half is round too."""
    if peak <= 0:
        return 1.0
    scale = 10.0 ** math.floor(math.log10(peak))
    return next(step * scale for step in _ROUND_TOPS if step * scale >= peak * 0.999)


def chart(
    title: str,
    traces: Sequence[Trace],
    seconds: float,
    top: float,
    label: Callable[[float], str],
    max_time_labels: int = 8,
) -> str:
    """Traces from zero to `top`. Later ones are drawn over earlier ones."""
    values = "".join(f"<span>{escape(label(top * part))}</span>" for part in (1, 0.5, 0))
    times = "".join(
        f'<span style="left:{100 * at / seconds:.1f}%">{text}</span>'
        for at, text in _time_labels(seconds, max_time_labels)
    )
    return (
        f'<div class="chart"><div class="values">{values}</div><div class="plot">'
        f'<svg viewBox="0 0 {len(traces[0].values)} {_HEIGHT}" preserveAspectRatio="none" '
        f'role="img" aria-label="{escape(title)}">{"".join(_path(t, top) for t in traces)}</svg>'
        f'<div class="times">{times}</div></div></div>'
    )


def legend(traces: Sequence[Trace]) -> str:
    """What each trace is."""
    items = "".join(
        f'<li><i class="{trace.style}" style="color:{trace.colour}"></i>{escape(trace.label)}</li>'
        for trace in traces
    )
    return f'<ul class="legend">{items}</ul>'


def _path(trace: Trace, top: float) -> str:
    heights = [_HEIGHT - round(_HEIGHT * min(value / top, 1.1)) for value in trace.values]
    steps = "".join(f"V{height}h{len(list(run))}" for height, run in groupby(heights))
    outline = (
        f"M0 {_HEIGHT}{steps}V{_HEIGHT}" if trace.style == "area" else f"M0 {heights[0]}{steps}"
    )
    return (
        f'<path class="{trace.style}" color="{trace.colour}" d="{outline}">'
        f"<title>{escape(trace.label)}</title></path>"
    )


def _time_labels(seconds: float, most: int) -> list[tuple[int, str]]:
    unit, size, step = next(
        (unit, size, step)
        for unit, size, steps in _TIME_STEPS
        for step in steps
        if seconds / (size * step) < most
    )
    return [(at * size, f"{at:,} {unit}") for at in range(0, int(seconds / size) + 1, step)]
