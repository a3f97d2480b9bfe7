"""Verifying across restores: each history of an archive, and the links between them."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from fairtide.audit.link import linked_ledger, state_after
from fairtide.audit.replay import Progress, replay
from fairtide.audit.verdict import Check, Fault, Verdict
from fairtide.audit.wording import first_difference
from fairtide.core import ENGINE_REVISION, LedgerView
from fairtide.formats.times import format_time
from fairtide.log.contract import Damaged, Log
from fairtide.log.folder.archive import (
    USAGE_NAME,
    ChainLog,
    Entry,
    carried_usage,
    histories_of,
    stored_usage,
)
from fairtide.log.folder.log import FolderLog
from fairtide.log.links import link_of, usage_in
from fairtide.log.rounds import BadRound, WholeRound, find_round
from fairtide.model.errors import InputError


class Usage(Protocol):
    """How usage is counted and stored is the views' business."""

    def count_usage(self, log: Log, end: int) -> bytes:
        """All usage up to a position in `rounds`, with what the log carries from before."""

    def is_same_usage(self, one: bytes, other: bytes) -> bool:
        """From where both have counted."""

    def first_counted_ms(self, usage: bytes) -> int: ...


def source_of(link: WholeRound, chain: Sequence[Entry]) -> list[Entry]:
    """The history that a link names, up to the export with its round; empty if there is none."""
    number = link.record.restored_from
    for history in histories_of(chain):
        for count, entry in enumerate(history, 1):
            if entry.range.first_round <= number <= entry.range.last_round:
                return history[:count]
    return []


def check_link(link: WholeRound, source: Sequence[Entry], usage: Usage) -> bytes:
    """Raise `BadRound` unless the link follows from its source. Returns the source's usage.

    The link's usage may begin later than that, as it does if fewer exports were restored.
    """
    record, number, path = link.record, link.record.restored_from, source[-1].path
    with closing(ChainLog(source)) as history:
        last = state_after(history, number)
        counted = usage.count_usage(history, find_round(history, number + 1))
    if last.hash != record.previous_hash:
        problem = f"it names another hash for round {number} than {path} has"
    elif record.time_ms < last.ledger.now_ms:
        problem = f"it is dated before round {number}"
    elif difference := _state_difference(link, last.ledger):
        problem = f"its state doesn't follow from round {number}: {difference}"
    elif not usage.is_same_usage(usage_in(link) or b"", counted):
        problem = f"the usage that it carries isn't that of the rounds up to {number}"
    else:
        return counted
    raise BadRound(record.number, problem)


def _state_difference(link: WholeRound, last: LedgerView) -> str:
    derived = linked_ledger(last, link.record.number, link.record.time_ms)
    return first_difference("its snapshot", list(link.snapshot()), list(derived.dump()))


def prove_link(log: Log, verdict: Verdict, chain: Sequence[Entry], usage: Usage) -> None:
    """Against exports that are verified. If they lack its source, it stays unproven."""
    link = link_of(log) if verdict.links and verdict.verified else None
    if link is None or link.record.engine_revision != ENGINE_REVISION:
        return
    if source := source_of(link, chain):
        try:
            counted = check_link(link, source, usage)
            _require_all_usage(link, carried_usage(log, link.offset + 1) or b"", counted, usage)
        except Damaged as error:
            verdict.fail(Fault(link.record.number, getattr(error, "cause", str(error))))
        else:
            verdict.links[-1] = replace(verdict.links[-1], proven=True)
            verdict.stretches[0].check = Check.LINK


def _require_all_usage(link: WholeRound, carried: bytes, counted: bytes, usage: Usage) -> None:
    """A gap can't be told from usage that was erased, so it is no proof."""
    if (since_ms := usage.first_counted_ms(carried)) > usage.first_counted_ms(counted):
        raise BadRound(
            link.record.number,
            f"it leaves out the usage before {format_time(since_ms)}, which the exports have; if "
            "it was restored from just one of them, name that one",
        )
    if not usage.is_same_usage(carried, counted):
        raise BadRound(link.record.number, f"its export's {USAGE_NAME} isn't the usage before it")


def replay_source(
    log: Log, verdict: Verdict, exports: Sequence[Entry], usage: Usage, progress: Progress | None
) -> Verdict:
    """Extend a restored pool's verdict back over the export that it was restored from."""
    if not verdict.verified:
        return verdict
    if not verdict.links or (link := link_of(log)) is None:
        raise InputError("--restored-from: the rounds that were replayed don't begin with a link")
    number = link.record.restored_from
    if not (source := source_of(link, exports)):
        raise InputError(f"--restored-from: no export there has round {number}, the link's")
    with closing(FolderLog(source[-1].path)) as export:
        earlier = replay(export, to_round=number, progress=progress)
    if not earlier.verified:
        return earlier
    prove_link(log, verdict, source, usage)
    return earlier.then(verdict)


def replay_archive(
    chain: Sequence[Entry],
    usage: Usage,
    *,
    from_round: int = 1,
    to_round: int | None = None,
    expect: Mapping[int, str] | None = None,
    progress: Progress | None = None,
    programs: Mapping[int, Path] | None = None,
) -> Verdict:
    """As `replay`, over every history that has rounds in the range."""
    left, total = dict(expect or {}), Verdict(verified=True)
    first = min([from_round, *left])
    histories = [each for each in histories_of(chain) if each[-1].range.last_round >= first]
    histories = histories or histories_of(chain)[-1:]
    while len(histories) > 1 and to_round and histories[-1][0].range.first_round > to_round:
        histories.pop()
    for history in histories:
        is_last, rounds = history is histories[-1], (history[0].range, history[-1].range)
        own = {n: left.pop(n) for n in list(left) if is_last or n <= rounds[1].last_round}
        starts_here = (history is histories[0] and from_round <= rounds[1].last_round) or is_last
        with closing(ChainLog(history)) as log:
            verdict = replay(
                log,
                from_round=from_round if starts_here and from_round >= rounds[0].first_round else 1,
                to_round=to_round if is_last else None,
                expect=own,
                progress=progress,
                programs=programs,
            )
            prove_link(log, verdict, chain, usage)
        if verdict.verified and (fault := _stored_fault(history, verdict, usage)):
            verdict.fail(fault)
        total = total.then(verdict)
        if not total.verified:
            break
    return total


def _stored_fault(history: Sequence[Entry], verdict: Verdict, usage: Usage) -> Fault | None:
    """In the usage that an export carries from those before it."""
    for count, entry in enumerate(history[1:], 1):
        number = entry.range.first_round
        is_replayed = verdict.stretches[0].first_round <= number <= verdict.last_round
        if is_replayed and (stored := stored_usage(entry.path)):
            counted = usage_before(entry, history[:count], usage)
            is_short = usage.first_counted_ms(stored) > usage.first_counted_ms(counted)
            if is_short or not usage.is_same_usage(stored, counted):
                return Fault(number, f"{entry.path / USAGE_NAME} isn't the usage up to this round")
    return None


def usage_before(entry: Entry, earlier: Sequence[Entry], usage: Usage) -> bytes:
    """Up to and with an export's first round, which the earlier ones hold too."""
    with closing(ChainLog(earlier)) as history:
        return usage.count_usage(history, find_round(history, entry.range.first_round + 1))
