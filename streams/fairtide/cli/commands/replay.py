"""`fairtide replay`: verify a pool's log, and name the first thing in it that is wrong."""

import re
import shutil
from contextlib import closing
from pathlib import Path
from typing import Annotated, TypedDict

import typer

from fairtide.audit.lineage import replay_archive, replay_source
from fairtide.audit.replay import Progress
from fairtide.audit.replay import replay as replay_log
from fairtide.audit.verdict import Check, Fault, Stretch, Verdict
from fairtide.cli.common.connection import FromRoundOption, LogOptions, ToRoundOption, chosen_folder
from fairtide.cli.common.hashes import ExpectOption, expected_hashes
from fairtide.cli.render.output import Format, OutputOption, print_json, say
from fairtide.cli.render.progress import round_progress
from fairtide.core import ENGINE_REVISION
from fairtide.formats.words import counted
from fairtide.log.contract import Damaged
from fairtide.log.folder.archive import archived_in, read_entry
from fairtide.model.errors import InputError
from fairtide.views.usage import carry

_KAFKA_SETTLE_S = 5.0
_VOID_ROUNDS_SHOWN = 10
_PROGRAM = re.compile(r"([0-9]{1,9})=(.+)")
_CHECKS = {
    Check.CHAIN: "hash chain only; what was read has been trimmed",
    Check.SNAPSHOT: "hash and snapshot digest; the replay starts from this snapshot",
    Check.LINK: "a restore; its state and usage follow from the export that it names",
    Check.APPLIED: "chain, digests and invariants; not decided again (engine revision {})",
    Check.REDECIDED: "decided again with the same bytes; chain and invariants hold",
}


class _Wanted(TypedDict):
    from_round: int
    to_round: int | None
    expect: dict[int, str]
    progress: Progress | None
    programs: dict[int, Path]


def replay(
    where: LogOptions,
    from_round: FromRoundOption = None,
    to_round: ToRoundOption = None,
    expect: ExpectOption = None,
    restored_from: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The export or archive that the pool was restored from."),
    ] = None,
    decide_with: Annotated[
        list[str] | None,
        typer.Option(
            metavar="REVISION=PROGRAM",
            help="An earlier release's installed `fairtide`, to decide its own rounds again.",
        ),
    ] = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Decide a log's rounds again, and check their chain and the scheduler's guarantees.

    Exits with 0 if everything verifies, and with 1 after naming the first difference.
    """
    hashes, from_round = expected_hashes(expect or []), from_round or 1
    programs = _programs(decide_with or [])
    if to_round is not None and to_round < (latest := max([from_round, *hashes])):
        raise InputError(f"--to-round {to_round} stops before round {latest}, which is asked for")
    try:
        with round_progress("Replaying") as progress:
            wanted = _Wanted(
                from_round=from_round,
                to_round=to_round,
                expect=hashes,
                progress=progress,
                programs=programs,
            )
            verdict = _verify(where, restored_from, wanted)
    except Damaged as error:
        verdict = Verdict(fault=Fault(None, str(error)))
    if output is Format.JSON:
        print_json(verdict)
    else:
        _print_verdict(verdict)
    if not verdict.verified:
        raise typer.Exit(1)


def _verify(where: LogOptions, restored_from: Path | None, wanted: _Wanted) -> Verdict:
    folder = chosen_folder(where.log, "brokers", where.brokers)
    if folder and not restored_from and (chain := archived_in(folder)):
        return replay_archive(chain, carry, **wanted)
    exports = (archived_in(restored_from) or [read_entry(restored_from)]) if restored_from else []
    with closing(where.open()) as log:
        verdict = replay_log(log, settle_s=0 if folder else _KAFKA_SETTLE_S, **wanted)
        if exports:
            return replay_source(log, verdict, exports, carry, wanted["progress"])
    return verdict


def _programs(texts: list[str]) -> dict[int, Path]:
    programs: dict[int, Path] = {}
    for text in texts:
        if not (match := _PROGRAM.fullmatch(text)):
            raise InputError(f"--decide-with: {text!r} is not an engine revision, = and a path")
        revision, program = int(match[1]), Path(match[2]).expanduser().absolute()
        if not 0 < revision < ENGINE_REVISION:
            raise InputError(f"--decide-with: no earlier release has engine revision {revision}")
        if not shutil.which(program):
            raise InputError(f"--decide-with: {program} is not a program that can be run")
        if programs.setdefault(revision, program) != program:
            raise InputError(f"--decide-with gives revision {revision} two programs")
    return programs


def _rounds(stretch: Stretch) -> str:
    first, last = stretch.first_round, stretch.last_round
    return f"Round {first}" if first == last else f"Rounds {first}-{last}"


def _print_verdict(verdict: Verdict) -> None:
    for stretch in verdict.stretches:
        by = f" (by {stretch.program})" if stretch.program else ""
        say(f"{_rounds(stretch)}: {_CHECKS[stretch.check].format(stretch.engine_revision)}{by}.")
    if void := verdict.void_rounds:
        numbers = ", ".join(map(str, void[:_VOID_ROUNDS_SHOWN]))
        more = ", ..." if len(void) > _VOID_ROUNDS_SHOWN else ""
        torn = (
            f"{counted(len(void), 'torn attempt')} with {counted(verdict.void_messages, 'message')}"
        )
        say(f"Void: {torn}, made again (round {numbers}{more}).")
    if fault := verdict.fault:
        where = "" if fault.round is None else f" at round {fault.round}"
        say(f"FAILED{where}: {fault.difference}")
        for storage_fault in verdict.storage_faults:
            if storage_fault != fault.difference:
                say(f"Also: {storage_fault}")
    elif verdict.last_round:
        totals = {"input": verdict.inputs, "change": verdict.changes, "reject": verdict.rejects}
        say(f"Verified: {', '.join(counted(count, noun) for noun, count in totals.items())}.")
        _print_unproven(verdict)
        say(f"Last hash: {verdict.last_round}:{verdict.last_hash}")
    else:
        say("The log has no rounds yet, so there is nothing to verify.")


def _print_unproven(verdict: Verdict) -> None:
    applied = {each.engine_revision for each in verdict.stretches if each.check is Check.APPLIED}
    for revision in sorted(applied):
        say(f"To have revision {revision} decided again, add --decide-with {revision}=PROGRAM.")
    for link in verdict.links:
        if not link.proven:
            say(
                f"Round {link.round} is a restore from {link.restored_from}:{link.previous_hash}, "
                "and is taken on trust; to prove it, add --restored-from EXPORT."
            )
    if not verdict.end_proven:
        proven = verdict.proven_round
        since = f"after round {proven}, the last in --expect" if proven else "without --expect"
        say(f"The end is unproven: {since}, a log that was cut off or rewritten verifies too.")
