"""`fairtide explain`."""

import shutil
import sys
import textwrap
from typing import Annotated

import typer

from fairtide.cli.common.asking import AtOption, QueryOrKafkaOptions, show
from fairtide.cli.render.output import Format, OutputOption, print_table, say, short_device
from fairtide.formats.readable import human_duration, human_quantities, plain
from fairtide.model.reasons import Wait
from fairtide.model.rows import PodState
from fairtide.views.records.explanations import Explanation, NodeCount
from fairtide.views.records.pods import WorkloadView
from fairtide.views.words.gangs import state_in_words


def explain(
    where: QueryOrKafkaOptions,
    name: Annotated[
        str,
        typer.Argument(
            help="A pod's [namespace/]name or uid, or a workload's [namespace/][kind/]name."
        ),
    ],
    at: AtOption = "",
    output: OutputOption = Format.TABLE,
) -> None:
    """Say why a pod or workload waits or was preempted, and what to do about it."""
    with where.open(at) as query:
        show(query.explain(name), output, _print_explanation)


def _print_explanation(answer: Explanation) -> None:
    if answer.workload:
        _print_workload(answer.workload)
    say()
    for sentence in (answer.sentence, answer.remedy, *answer.alternatives, answer.estimate):
        _say_wrapped(sentence)
    if answer.notes:
        say()
        for sentence in answer.notes:
            _say_wrapped(sentence)
    if answer.pod.state is PodState.ENDED:
        if answer.stamp.age_ms is None:  # it is of a log
            _say_wrapped("To see it earlier, add --at TIME or --at ROUND.")
        return
    _print_pod(answer)
    if answer.reason == Wait.PLACEHOLDER:  # it looks for no node
        return
    if answer.nodes:
        _print_nodes(answer.nodes, answer)
    elif answer.pod.state is PodState.WAITING:
        say()
        say("Its nodes haven't been counted yet; ask again in a moment.")


def _print_workload(workload: WorkloadView) -> None:
    say()
    for sentence in (workload.sentence, *workload.notes):
        _say_wrapped(sentence)
    if not (workload.placeholders or any(each.role for each in workload.roles)):
        return
    figures = [*workload.pods, *["yet to come"] * bool(workload.placeholders)]
    columns = ["role", *figures, *["room kept"] * bool(workload.kept)]
    rows = []
    for each in workload.roles:
        counts = each.pods | {"yet to come": sum(each.placeholders.values())}
        cells = [each.role or "-", *(f"{counts.get(name, 0):,}" for name in figures)]
        rows.append([*cells, human_quantities(each.kept)][: len(columns)])
    print_table(columns, rows, title="Pods by role", figures=figures)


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
        "state": f"{state_in_words(pod)} for {lasted}",
        "queue": pod.queue,
        "priority": pod.priority,
        "requests": human_quantities(pod.requests),
    } | ({"gang": pod.gang} if pod.gang else {})
    if pod.devices:
        facts["devices"] = ", ".join(map(short_device, pod.devices))
    print_table(
        list(facts), [list(facts.values())], title="Placeholder" if pod.placeholder else "Pod"
    )


def _print_nodes(count: NodeCount, answer: Explanation) -> None:
    rows = [(f"{each.nodes:,}", each.sentence, each.detail) for each in count.excluded]
    rows.append((f"{count.fitting:,}", "would take it, by itself", ""))
    title = "Nodes"
    if count.round != answer.stamp.round:
        earlier = human_duration((answer.stamp.time_ms - count.time_ms) / 1000)
        title += f", as counted in round {count.round}, {earlier} earlier"
    print_table(("nodes", "verdict", "detail"), rows, title=title, figures=("nodes",))
