"""`fairtide history`."""

from contextlib import closing
from typing import Annotated

import typer

from fairtide.audit.biography import Biographer, Sighting
from fairtide.audit.life import Life
from fairtide.cli.common.connection import LogOptions
from fairtide.cli.render.output import (
    Format,
    OutputOption,
    counted,
    note,
    print_json,
    print_table,
    say,
)
from fairtide.formats.times import format_moment
from fairtide.views.answers import is_named, near_names
from fairtide.views.query import Ambiguous, NotFound

_LIVES_TOLD = 10
_CHOICES_NAMED = 5


def history(
    where: LogOptions,
    pod: Annotated[str, typer.Argument(metavar="POD", help="Its namespace/name, name or uid.")],
    output: OutputOption = Format.TABLE,
) -> None:
    """Tell a pod's life, and who or what caused each step."""
    with closing(where.open()) as opened:
        biographer = Biographer(opened)
        namesakes = _named(biographer, pod.strip().encode(errors="replace").decode())
        lives = biographer.lives(namesakes[-_LIVES_TOLD:])
    if untold := [each.id for each in namesakes[:-_LIVES_TOLD]]:
        note(f"{counted(len(untold), 'earlier pod')} had this name too, such as {untold[-1]}")
    if output is Format.JSON:
        print_json({"pool": opened.pool, "lives": lives, "earlier": untold})
        return
    for index, life in enumerate(lives):
        if index:
            say()
        _print_life(life)


def _named(biographer: Biographer, text: str) -> list[Sighting]:
    """Pods may follow one another under one name."""
    seen = biographer.sightings(text.rpartition("/")[2])
    named = [each for each in seen if is_named(each.id, each.pod, text)]
    named = [each for each in named if each.id == text] or named
    if not named:
        titles = {each.pod for each in biographer.sightings()}
        partly = sorted(title for title in titles if text.lower() in title.lower())
        raise NotFound(
            "pod", text, near_names(text, sorted(titles), "/") or partly[:_CHOICES_NAMED]
        )
    if len(choices := sorted({each.pod for each in named})) > 1:
        raise Ambiguous("pod", text, choices[:_CHOICES_NAMED])
    return named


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
