"""`fairtide pause` and `fairtide resume`."""

import getpass
import os
import socket
from typing import Annotated

import typer
from msgspec.structs import asdict

from fairtide.cli.common.connection import KafkaOptions
from fairtide.cli.render.output import Format, OutputOption, print_json, say
from fairtide.formats.times import wall_clock_ms
from fairtide.log.contract import Log
from fairtide.model.events import ControlEvent, Mode
from fairtide.sdk import Pool

_LONGEST_SENDER = 250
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


def sender(command: str) -> str:
    """Who runs a command, as the source of its events."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"[:_LONGEST_SENDER] + f" (fairtide {command})"


def _control(command: str, mode: Mode, why: str) -> ControlEvent:
    return ControlEvent(source=sender(command), time_ms=wall_clock_ms(), mode=mode, note=why)


def _send(event: ControlEvent, log: Log, output: Format) -> None:
    with Pool(log) as connection:
        connection.emit([event])
    if output is Format.JSON:
        print_json({"pool": log.pool} | asdict(event))
    else:
        say(f"Sent to pool {log.pool}. From its next round, {_EFFECTS[event.mode]}.")
