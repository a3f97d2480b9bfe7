"""`fairtide history`."""

from contextlib import closing
from typing import Annotated

import typer

from fairtide.audit.biography import Biographer, Sighting
from fairtide.audit.life import Life
from fairtide.cli.common.connection import LogOptions
from fairtide.cli.render.output import Format, OutputOption, note, print_json, print_table, say
from fairtide.formats.times import format_moment
from fairtide.formats.words import counted
from fairtide.views.names import NEAR_MATCHES, is_named, near_names, near_workloads
from fairtide.views.query import Ambiguous, NotFound
from fairtide.views.workload_names import choices_among, meant_by

_LIVES_TOLD = 10


def history(
    where: LogOptions,
    name: Annotated[
        str,
        typer.Argument(
            help="A pod's [namespace/]name or uid, or a workload's [namespace/][kind/]name."
        ),
    ],
    output: OutputOption = Format.TABLE,
) -> None:
    """Tell the life of a pod, or of a workload's pods, and who or what caused each step."""
    with closing(where.open()) as opened:
        biographer = Biographer(opened)
        text = name.strip().encode(errors="replace").decode()
        seen = biographer.sightings(text.rpartition("/")[2])
        namesakes = _namesakes(seen, text)
        pods = namesakes or _members(seen, text)
        if not pods:
            raise _not_found(biographer.sightings(), text)
        latest = sorted(pods, key=lambda each: not each.placeholder)[-_LIVES_TOLD:]
        told = sorted(latest, key=lambda each: each.placeholder)
        lives = biographer.lives(told)
    if untold := [each.id for each in pods if each not in told]:
        which, what = ("earlier", "had this name too") if namesakes else ("other", "belonged to it")
        note(f"{counted(len(untold), f'{which} pod')} {what}, such as {untold[-1]}")
    if output is Format.JSON:
        print_json({"pool": opened.pool, "lives": lives, "earlier": untold})
        return
    for index, life in enumerate(lives):
        if index:
            say()
        _print_life(life)


def _namesakes(seen: list[Sighting], text: str) -> list[Sighting]:
    """Pods may follow one another under one name."""
    named = [each for each in seen if is_named(each.id, each.pod, text)]
    named = [each for each in named if each.id == text] or named
    if len(choices := sorted({each.pod for each in named})) > 1:
        raise Ambiguous("pod", text, choices[:NEAR_MATCHES])
    return named


def _members(seen: list[Sighting], text: str) -> list[Sighting]:
    meant = meant_by(text, seen)
    if len(meant) > 1:
        raise Ambiguous("workload", text, choices_among(meant)[:NEAR_MATCHES])
    return next(iter(meant.values()), [])


def _not_found(seen: list[Sighting], text: str) -> NotFound:
    titles = sorted({each.pod for each in seen})
    partly = [title for title in titles if text.lower() in title.lower()]
    near = [*near_workloads(text, seen), *near_names(text, titles, "/")] or partly
    return NotFound("pod or workload", text, near[:NEAR_MATCHES])


def _print_life(life: Life) -> None:
    cluster, _, uid = life.id.partition("/")
    say(f"{life.pod}, {f'in cluster {cluster}' if cluster else 'a job'}, with uid {uid}")
    if not life.steps:
        say("It has been sent, but no round has read it yet.")
        return
    rows = [
        (each.round, format_moment(each.time_ms), each.what, each.by, each.detail)
        for each in life.steps
    ]
    print_table(("round", "time", "what", "by", "detail"), rows, figures=("round", "time"))
