"""Having an earlier release's own program decide its rounds again.

It gets an export of just those rounds, so it never meets a later release's records, and needs no
access to Kafka.
"""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from fairtide.audit.export import export
from fairtide.audit.verdict import Check, Fault, Stretch, Verdict
from fairtide.log.contract import Log
from fairtide.model.errors import InputError

_QUOTED_CHARACTERS = 300


class _Covered(msgspec.Struct):
    first_round: int
    last_round: int
    check: str
    engine_revision: int


class _Answer(msgspec.Struct):
    """What every release's `replay --output json` has."""

    fault: Fault | None
    stretches: list[_Covered]


def decide_again(log: Log, verdict: Verdict, programs: Mapping[int, Path]) -> Fault | None:
    """Raise the verdict's applied stretches to redecided. `programs` are by engine revision."""
    for stretch in verdict.stretches:
        if stretch.check is Check.APPLIED and (program := programs.get(stretch.engine_revision)):
            if fault := _replay_with(program, log, stretch):
                return fault
            stretch.check, stretch.program = Check.REDECIDED, str(program)
    return None


def _replay_with(program: Path, log: Log, stretch: Stretch) -> Fault | None:
    first, last = stretch.first_round, stretch.last_round
    with TemporaryDirectory(prefix="fairtide-replay-") as folder:
        export(log, Path(folder), first, last)
        # The hash ties what the program reads to what has been verified here.
        answer = _ask(program, "--log", folder, "--expect", f"{last}:{stretch.last_hash}")
    if fault := answer.fault:
        return Fault(fault.round, f"according to {program}, {fault.difference}")
    if not any(
        (each.check, each.engine_revision) == (Check.REDECIDED, stretch.engine_revision)
        and each.first_round <= first <= last <= each.last_round
        for each in answer.stretches
    ):
        raise InputError(
            f"{program} didn't decide rounds {first}-{last} again, "
            f"so it isn't a release with engine revision {stretch.engine_revision}"
        )
    return None


def _ask(program: Path, *options: str) -> _Answer:
    # These variables stand for options, and hold Kafka's passwords.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("FAIRTIDE_")}
    done = subprocess.run(
        [program.absolute(), "replay", *options, "--output", "json"],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    try:
        return msgspec.json.decode(done.stdout, type=_Answer)
    except msgspec.DecodeError:
        said = done.stderr.decode(errors="replace").strip()[-_QUOTED_CHARACTERS:]
        raise InputError(
            f"{program} gave no verdict, and exited with status {done.returncode}"
            + (f": {said}" if said else "")
        ) from None
