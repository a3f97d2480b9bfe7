"""`fairtide explain`."""

import shutil
import sys
import textwrap
from typing import Annotated

import typer

from fairtide.cli.common.asking import AtOption, QueryOptions, show
from fairtide.cli.render.output import (
    Format,
    OutputOption,
    human_duration,
    human_quantities,
    plain,
    print_table,
    say,
)
from fairtide.model.rows import PodState
from fairtide.views.query import Explanation, NodeCount


def explain(
    where: QueryOptions,
    pod: Annotated[str, typer.Argument(help="Its namespace/name, its name alone, or its uid.")],
    at: AtOption = "",
    output: OutputOption = Format.TABLE,
) -> None:
    """Say why a pod waits or was preempted, and when it should start."""
    with where.open(at) as query:
        show(query.explain(pod), output, _print_explanation)


def _print_explanation(answer: Explanation) -> None:
    say()
    for sentence in filter(None, (answer.sentence, answer.remedy, answer.estimate, *answer.notes)):
        _say_wrapped(sentence)
    if answer.pod.state is PodState.ENDED:
        if answer.stamp.age_ms is None:  # it is of a log
            _say_wrapped("To see it earlier, add --at TIME or --at ROUND.")
        return
    _print_pod(answer)
    if answer.nodes:
        _print_nodes(answer.nodes, answer)
    elif answer.pod.state is PodState.WAITING:
        say()
        say("Its nodes haven't been counted yet; ask again in a moment.")


def _say_wrapped(sentence: str) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for line in textwrap.wrap(plain(sentence), width, break_on_hyphens=False):
        say(line)


def _print_pod(answer: Explanation) -> None:
    pod = answer.pod
    lasted = human_duration(
        max(0, answer.stamp.time_ms + (answer.stamp.age_ms or 0) - pod.since_ms) / 1000
    )
    facts = {
        "state": f"{pod.state} for {lasted}",
        "queue": pod.queue,
        "priority": pod.priority,
        "requests": human_quantities(pod.requests),
    } | ({"gang": pod.gang} if pod.gang else {})
    print_table(list(facts), [list(facts.values())], title="Pod")


def _print_nodes(count: NodeCount, answer: Explanation) -> None:
    rows = [(f"{each.nodes:,}", each.sentence, each.detail) for each in count.excluded]
    rows.append((f"{count.fitting:,}", "would take it, by itself", ""))
    title = "Nodes"
    if count.round != answer.stamp.round:
        earlier = human_duration((answer.stamp.time_ms - count.time_ms) / 1000)
        title += f", as counted in round {count.round}, {earlier} earlier"
    print_table(("nodes", "verdict", "detail"), rows, title=title, figures=("nodes",))
