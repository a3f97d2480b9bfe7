"""Judging this tree against Armada, or against an earlier release."""

import math
import statistics

from .report import Comparison, Line, Verdict, digits, line

# How far counts may differ for the same work: schedulers round a fair share differently.
_SLACK = {"placed": 0.001, "preempted": 0.001, "finished": 0}
_SLACK_OF_RELEASES = _SLACK | {"waiting": 0.001, "waiting when filled": 0.001, "holds": 0}


def against_peer(ours: Line, theirs: Line | None, times: int, same: tuple[str, ...]) -> Verdict:
    target = f"{times} times Armada's speed"
    if theirs is None:
        return Verdict(target, "no peer was given", None)
    if theirs.value is None:
        ratio = theirs.at_least / ours.value.median
        found = f"at least {digits(ratio)} times" if ratio else "Armada didn't get that far"
        return Verdict(target, f"{found} (time limit; work unchecked)", ratio >= times or None)
    ratio, differing = theirs.value.median / ours.value.median, _differing(ours, theirs, _SLACK)
    note = f" ({' and '.join(differing)} counts differ)" if differing else ""
    comparable = not set(differing) & set(same)
    return Verdict(target, f"{digits(ratio)} times{note}", ratio >= times if comparable else None)


def with_earlier(lines: list[Line]) -> list[Comparison]:
    """One for each line that has a goal and was run on an earlier release too."""
    comparisons = []
    for ours in lines:
        if ours.goal and (runs := [run.earlier for run in ours.runs if run.earlier]):
            theirs = line(ours.what, ours.figure, runs)
            comparisons.append(Comparison(ours.value, theirs, _against_earlier(ours, theirs)))
    return comparisons


def _against_earlier(ours: Line, theirs: Line) -> Verdict:
    """A median that misses the goal proves nothing while the best pair of runs meets it."""
    is_memory = ours.figure.endswith("_bytes")
    unit = "times as small" if is_memory else "times as fast"
    target = (
        f"{ours.goal:g} {unit}" if ours.goal != 1 else "no larger" if is_memory else "no slower"
    )
    if theirs.value is None:
        spent_s = min(run.cpu_s for run in theirs.runs if run.cut_off)
        ratio = spent_s / statistics.median(run.cpu_s for run in ours.runs)
        found = f"at least {digits(ratio)} {unit}, by the whole process's CPU; work unchecked"
        return Verdict(target, found, ratio >= ours.goal or None)
    over, under = theirs.value, ours.value
    if ours.figure.endswith("_a_second"):
        over, under = under, over
    if min(over.least, under.least) <= 0:
        return Verdict(target, "too little to measure", None)
    ratio = over.median / under.median
    found = f"{digits(ratio)} {unit}"
    if differing := _differing(ours, theirs, _SLACK_OF_RELEASES):
        return Verdict(target, f"{found} ({' and '.join(differing)} counts differ)", None)
    if ratio < ours.goal <= over.most / under.least:
        return Verdict(target, f"{found}, within the runs' spread", None)
    return Verdict(target, found, ratio >= ours.goal)


def _differing(ours: Line, theirs: Line, slacks: dict[str, float]) -> list[str]:
    work = ours.runs[0].work
    return [
        key
        for key, slack in slacks.items()
        if key in work
        and any(
            abs(work[key] - run.work[key]) > math.ceil(slack * work[key]) for run in theirs.runs
        )
    ]
