"""A simulation as one page that loads nothing and runs nothing."""

from collections.abc import Iterable
from functools import partial
from html import escape
from importlib.resources import files
from operator import add, sub

from fairtide.cli.render import simulation_tables as tables
from fairtide.cli.render.charts import Trace, chart, legend, round_top
from fairtide.cli.render.simulation_tables import amount, percent
from fairtide.cli.render.trace_notes import intake_lines
from fairtide.formats.readable import human_duration, in_reading_order, short_resource
from fairtide.formats.words import counted
from fairtide.model.policy import SECOND_MS
from fairtide.model.quantity import BATCH_RESOURCES, is_bytes, is_flavored
from fairtide.simulation.history import History, RunOutcome
from fairtide.simulation.steps import Steps
from fairtide.simulation.summary import Summary

_STYLE = "simulation_page.css"
PARTS = 240
MAX_QUEUE_CHARTS = 120
_COLOURS = (
    *("#3b7dd8", "#f08c2e", "#3aa675", "#d9534f", "#9467bd", "#e0bd2f"),
    *("#45b8cf", "#e377c2", "#8c6d4f", "#9bc53d", "#1f4e8c"),
)
_GREY = "#a9b1bc"
_PALE = "#7fb0f0"
_INK = "var(--ink)"


def render_report(history: History, summary: Summary) -> str:
    """The whole page."""
    page = _Page(history, summary)
    sections = (
        page.intake,
        page.unfinished,
        page.utilisation,
        page.allocation,
        page.queues,
        page.waits,
        page.spans,
        page.preemptions,
        page.entitlement,  # last, since it grows with the queues
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        "<title>Fairtide simulation</title>\n"
        f"<style>\n{files(__package__).joinpath(_STYLE).read_text('utf-8')}</style></head>\n"
        f"<body><h1>Fairtide simulation</h1><p>{escape(tables.headline(summary))}</p>\n"
        + "\n".join(part for section in sections for part in section())
        + "\n</body></html>\n"
    )


class _Page:
    def __init__(self, history: History, summary: Summary) -> None:
        self._history = history
        self._summary = summary
        self._seconds = max(history.end_ms - history.start_ms, 1) / SECOND_MS
        self._chart = partial(chart, seconds=self._seconds)

    def intake(self) -> Iterable[str]:
        if self._summary.trace:
            yield "<h2>The trace</h2><ul>"
            yield from (f"<li>{escape(line)}</li>" for line in intake_lines(self._summary.trace))
            yield "</ul>"

    def unfinished(self) -> Iterable[str]:
        if self._summary.unfinished:
            yield "<h2>Jobs left waiting</h2><ul>"
            for headline, nodes in tables.explanations(self._summary):
                items = "".join(f"<li>{escape(line)}</li>" for line in nodes)
                yield f"<li>{escape(headline)}<ul>{items}</ul></li>"
            yield "</ul>"

    def utilisation(self) -> Iterable[str]:
        if not self._summary.utilisation:
            return
        yield "<h2>Utilisation</h2><p>What running pods request, as a part of the capacity. "
        yield "Time counts from the first submission. "
        yield f"Each step of a chart is the mean over {human_duration(self._seconds / PARTS)}.</p>"
        traces: list[Trace] = []
        for index, name in enumerate(in_reading_order(self._summary.utilisation)):
            label, colour = short_resource(name), _COLOURS[index % len(_COLOURS)]
            held = self._total(self._history.allocated[q][name] for q in self._summary.queues)
            values = self._of_capacity(name, held)
            # Requests are often in proportion, and then one line would hide another.
            for at, earlier in enumerate(traces):
                if (
                    max(map(abs, map(sub, earlier.values, values))) < 0.01
                    and earlier.style == "line"
                ):
                    traces[at] = earlier._replace(style="thick")
            traces.append(Trace(label, values, colour, "line"))
            if name in self._history.measured:
                used = self._of_capacity(name, self._means(self._history.measured[name]))
                traces.append(Trace(f"{label}, measured", used, colour, "dashed"))
        yield legend(traces)
        top = min(round_top(max(max(trace.values) for trace in traces)), 1.2)
        yield self._chart("Utilisation", traces, top=top, label=lambda part: f"{part * 100:g}%")
        yield _table(tables.utilisation_grid(self._summary))

    def allocation(self) -> Iterable[str]:
        use = self._summary.utilisation
        if len(self._summary.queues) > 1 and any(each.allocated for each in use.values()):
            yield "<h2>Allocation by queue</h2>"
            yield self._stack(
                max(
                    use,
                    key=lambda r: (
                        r not in BATCH_RESOURCES and not is_flavored(r),
                        use[r].allocated,
                        r,
                    ),
                )
            )

    def entitlement(self) -> Iterable[str]:
        queues = self._summary.queues
        ranked = sorted(
            (name for name in queues if queues[name].dominant_resource),
            key=lambda name: -queues[name].share,
        )
        if not ranked:
            return
        yield "<h2>Allocation against entitlement</h2><p>"
        yield "Each queue is shown in its dominant resource, on its own scale."
        yield "Entitlement includes the queue's part of what nobody asks for, "
        yield "so it may leave the chart when the pool is quiet."
        if len(ranked) > MAX_QUEUE_CHARTS:
            yield f"These are the {MAX_QUEUE_CHARTS} of {len(ranked):,} with the largest shares."
        yield "</p>" + legend(_against_entitlement([], [])) + '<div class="queues">'
        yield from map(self._queue, ranked[:MAX_QUEUE_CHARTS])
        yield "</div>"

    def waits(self) -> Iterable[str]:
        yield "<h2>Waits</h2><p>A job's wait runs from its submission to its first start. "
        yield "Its delay runs to the start of the run that finished, and so includes lost runs.</p>"
        waiting = Trace(
            "pods waiting", self._means(self._history.waiting_pods), _COLOURS[1], "area"
        )
        yield from self._counts(waiting)
        yield _table(tables.wait_grid(self._summary))
        if (recorded := tables.recorded_wait_grid(self._summary)).rows:
            yield f"<p>{recorded.title}.</p>"
            yield _table(recorded)

    def queues(self) -> Iterable[str]:
        yield "<h2>Queues</h2>" + _table(tables.queue_grid(self._summary))
        if self._summary.jobs.timed_out:
            yield f"<p>{escape(tables.time_outs(self._summary))}</p>"

    def spans(self) -> Iterable[str]:
        if (grid := tables.span_grid(self._summary)).rows:
            yield f"<h2>{grid.title}</h2><p>The fewest are those that a gang would need "
            yield f"if all nodes were empty.</p>{_table(grid)}"

    def preemptions(self) -> Iterable[str]:
        yield "<h2>Preemptions</h2>"
        if not self._summary.preempted.runs:
            yield "<p>Nothing was preempted.</p>"
            return
        yield "<p>A preempted job starts again from zero, so the time that it had run is lost.</p>"
        counts = [0] * PARTS
        for run in self._history.runs:
            if run.outcome is RunOutcome.PREEMPTED:
                elapsed = (run.end_ms - self._history.start_ms) / SECOND_MS
                counts[min(int(PARTS * elapsed / self._seconds), PARTS - 1)] += 1
        label = f"runs preempted in each {human_duration(self._seconds / PARTS)}"
        yield from self._counts(Trace(label, counts, _COLOURS[3], "area"))
        yield _table(tables.preemption_grid(self._summary))

    def _counts(self, trace: Trace) -> Iterable[str]:
        top = round_top(max(*trace.values, 2))
        yield '<div class="low">' + legend([trace])
        yield self._chart(trace.label, [trace], top=top, label=partial(amount, "")) + "</div>"

    def _stack(self, resource: str) -> str:
        queues, allocated = self._summary.queues, self._history.allocated
        held = {name: queues[name].resource_seconds.get(resource, 0.0) for name in queues}
        ranked = sorted(filter(held.get, held), key=lambda name: -held[name])
        layers = [(name, [name], colour) for name, colour in zip(ranked, _COLOURS, strict=False)]
        if others := ranked[len(layers) :]:
            layers.append((counted(len(others), "other queue"), others, _GREY))
        traces, level = [], [0.0] * PARTS
        for label, names, colour in layers:
            level = list(map(add, level, self._total(allocated[n][resource] for n in names)))
            traces.append(Trace(label, level, colour, "area"))
        capacity = Trace("capacity", self._means(self._history.capacity[resource]), _INK, "dashed")
        title = f"{short_resource(resource)} held by each queue"
        return (
            f"<h3>{escape(title)}</h3>"
            + legend([*traces, capacity])
            + self._amounts(
                title, resource, [*reversed(traces), capacity], max(*level, *capacity.values), 8
            )
        )

    def _queue(self, name: str) -> str:
        queue = self._summary.queues[name]
        resource = queue.dominant_resource
        traces = _against_entitlement(
            self._means(self._history.allocated[name][resource]),
            self._means(self._history.entitled[name][resource]),
        )
        allocated, entitled = (trace.values for trace in traces)
        # Brief peaks of entitlement would flatten the rest.
        peak = max(*allocated, sorted(entitled)[PARTS * 4 // 5])
        note = (
            f"{short_resource(resource)}: {percent(queue.share)} of the pool, "
            f"{queue.preemptions:,} preempted"
        )
        return (
            f'<div><h3 title="{escape(name)}">{escape(name)}</h3><p>{escape(note)}</p>'
            f"{self._amounts(name, resource, traces, peak, 4)}</div>"
        )

    def _amounts(
        self, title: str, resource: str, traces: list[Trace], peak: float, time_labels: int
    ) -> str:
        unit = (
            1024 ** sum(peak >= 1024**power for power in range(1, 6)) if is_bytes(resource) else 1
        )
        top, label = round_top(peak / unit) * unit, partial(amount, resource)
        return self._chart(title, traces, top=top, label=label, max_time_labels=time_labels)

    def _means(self, steps: Steps) -> list[float]:
        return steps.means(self._history.start_ms, self._history.end_ms, PARTS)

    def _total(self, parts: Iterable[Steps]) -> list[float]:
        return [sum(values) for values in zip([0.0] * PARTS, *map(self._means, parts), strict=True)]

    def _of_capacity(self, resource: str, values: list[float]) -> list[float]:
        capacity = self._means(self._history.capacity[resource])
        return [
            held / whole if whole else 0.0 for held, whole in zip(values, capacity, strict=True)
        ]


def _against_entitlement(allocated: list[float], entitled: list[float]) -> list[Trace]:
    return [Trace("allocated", allocated, _PALE, "area"), Trace("entitled", entitled, _INK, "line")]


def _table(grid: tables.Grid) -> str:
    header = "".join(f'<th scope="col">{escape(cell)}</th>' for cell in grid.header)
    rows = "".join(
        "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>\n"
        for row in grid.rows
    )
    return f'<div class="scroll"><table><tr>{header}</tr>\n{rows}</table></div>'
