"""`fairtide state`."""

from contextlib import closing
from functools import partial
from typing import Annotated

import typer

from fairtide.audit.what_if.queues_seen import QueueSeen, queues_seen
from fairtide.audit.what_if.recording import read_recording
from fairtide.cli.commands.nodes import print_nodes
from fairtide.cli.commands.queues import print_queues
from fairtide.cli.common.asking import show
from fairtide.cli.common.connection import LogOptions
from fairtide.cli.common.options import blaming
from fairtide.cli.render.output import (
    LISTED_ROWS,
    AllOption,
    Format,
    OutputOption,
    print_json,
    print_table,
    say,
)
from fairtide.cli.render.progress import round_progress
from fairtide.formats.readable import human_duration, human_quantities
from fairtide.formats.times import format_moment
from fairtide.model.events import Mode
from fairtide.model.policy import SECOND_MS
from fairtide.views.log_query import LogQuery
from fairtide.views.records.nodes import Nodes
from fairtide.views.records.queues import Queues
from fairtide.views.records.state import PoolState
from fairtide.views.words.gangs import state_in_words


def state(
    where: LogOptions,
    at: Annotated[
        str, typer.Option(metavar="TIME|ROUND", help="After this round, or the last by this time.")
    ] = "",
    seen: Annotated[
        bool,
        typer.Option("--seen", help="Only list every queue that jobs have named, even ended ones."),
    ] = False,
    everything: AllOption = False,
    output: OutputOption = Format.TABLE,
) -> None:
    """Show a pool's queues, nodes and pods as they were; by default, after the last round."""
    with closing(where.open()) as log:
        with blaming("--at"):
            query = LogQuery(log, at)
        answer = query.state()
        if seen:
            with round_progress("Reading") as progress:
                recording = read_recording(log, None, answer.stamp.round, progress)
            _print_seen(queues_seen(recording), output)
            return
    show(answer, output, partial(_print_state, most=None if everything else LISTED_ROWS))


def _print_seen(queues: list[QueueSeen], output: Format) -> None:
    if output is Format.JSON:
        print_json({"queues": queues})
        return
    rows = [
        (
            each.name,
            f"{each.jobs:,}",
            format_moment(each.last_submit_ms),
            ", ".join(each.namespaces),
        )
        for each in queues
    ]
    print_table(("queue", "jobs", "last submitted", "namespaces"), rows, figures=("jobs",))


def _print_state(answer: PoolState, most: int | None) -> None:
    stamp = answer.stamp
    if (control := answer.control) and control.mode is not Mode.RUNNING:
        what = "Paused" if control.mode is Mode.PAUSED else "Evictions paused"
        why = f": {control.note}" if control.note else "."
        say(f"{what} at {format_moment(control.time_ms)} by {control.source or 'an operator'}{why}")
    print_queues(Queues(stamp=stamp, capacity=answer.report.capacity, queues=answer.queues), most)
    if not answer.policy.queues:
        say("A queue that has no pods now may be missing here; --seen lists them all.")
    print_nodes(Nodes(stamp=stamp, types=answer.node_types, nodes=answer.nodes), most)
    rows = [
        (
            pod.pod,
            pod.queue,
            state_in_words(pod),
            human_duration((stamp.time_ms - pod.since_ms) / SECOND_MS),
            pod.node or answer.reasons.get(pod.id, "-"),
            human_quantities(pod.requests),
        )
        for pod in answer.pods
    ]
    if rows:
        columns = ("pod", "queue", "state", "for", "node or reason", "requests")
        print_table(columns, rows, title="Pods", most=most)
    else:
        say()
        say("The pool has no pods.")
