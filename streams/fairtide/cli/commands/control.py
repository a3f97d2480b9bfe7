"""`fairtide pause` and `fairtide resume`."""

from typing import Annotated

import typer
from msgspec.structs import asdict

from fairtide.cli.common.connection import KafkaOptions
from fairtide.cli.common.sender import sender
from fairtide.cli.render.output import Format, OutputOption, print_json, say
from fairtide.formats.times import wall_clock_ms
from fairtide.log.contract import Log
from fairtide.model.events import ControlEvent, Mode
from fairtide.sdk import Pool

_EFFECTS = {
    Mode.PAUSED: "nothing is placed or preempted until `fairtide resume`",
    Mode.EVICTIONS_PAUSED: "pods are placed, but none is preempted until `fairtide resume`",
    Mode.RUNNING: "pods are placed and preempted as its policy says",
}

NoteOption = Annotated[str, typer.Option("--note", metavar="TEXT", help="Why, for the record.")]


def pause(
    where: KafkaOptions,
    evictions_only: Annotated[
        bool, typer.Option("--evictions-only", help="Go on placing pods where there is room.")
    ] = False,
    why: NoteOption = "",
    output: OutputOption = Format.TABLE,
) -> None:
    """Stop placing and preempting pods in a pool. Running pods go on, and events are still read."""
    event = _control("pause", Mode.EVICTIONS_PAUSED if evictions_only else Mode.PAUSED, why)
    _send(event, where.open(), output)


def resume(
    where: KafkaOptions,
    why: NoteOption = "",
    output: OutputOption = Format.TABLE,
) -> None:
    """End a pause."""
    event = _control("resume", Mode.RUNNING, why)
    _send(event, where.open(), output)


def _control(command: str, mode: Mode, why: str) -> ControlEvent:
    return ControlEvent(source=sender(command), time_ms=wall_clock_ms(), mode=mode, note=why)


def _send(event: ControlEvent, log: Log, output: Format) -> None:
    with Pool(log) as connection:
        connection.emit([event])
    if output is Format.JSON:
        print_json({"pool": log.pool} | asdict(event))
    else:
        say(f"Sent to pool {log.pool}. From its next round, {_EFFECTS[event.mode]}.")
