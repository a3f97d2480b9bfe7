"""Keeping a pool's history bounded: export what is new, verify it, and only then trim.

An export is made under a hidden name, and gets its own once it has been replayed. Each step can be
cut short anywhere, and is done again by the next run.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fairtide.audit.export import export
from fairtide.audit.lineage import Usage, check_link, source_of, usage_before
from fairtide.audit.replay import Progress, replay, require_verified
from fairtide.audit.trim import TrimPlan, carry_out, plan_verified_trim
from fairtide.log.contract import Damaged, Log
from fairtide.log.folder.archive import (
    Entry,
    chain_of,
    exports_in,
    histories_of,
    move,
    read_entry,
    seal,
)
from fairtide.log.folder.log import FolderLog, lock_folder
from fairtide.log.folder.manifest import MANIFEST_NAME
from fairtide.log.links import link_of
from fairtide.log.ranges import envelopes, last_whole_round
from fairtide.log.rounds import doubt_end_before, find_round
from fairtide.log.topics import Topic
from fairtide.model.errors import FairtideError, InputError

# So that a long first run keeps its progress, and a restore has little to replay.
ROUNDS_AN_EXPORT = 100_000
_UNFINISHED = ".unfinished"  # an export that is being made or deleted


class Exported(Struct, frozen=True):
    folder: str
    first_round: int
    last_round: int
    last_hash: str
    size_bytes: int


class Trimming(Struct, kw_only=True):
    first_round: int = 0  # that the pool holds afterwards
    records: int = 0
    size_bytes: int = 0
    readers_behind: list[str] = []


@contextmanager
def opened_archive(folder: Path, log: Log, usage: Usage) -> Iterator["Archive"]:
    """Makes the folder if it is missing, and keeps other runs out."""
    if (folder / MANIFEST_NAME).exists():
        raise InputError(f"{folder} is one export; an archive is a folder of them")
    folder.mkdir(parents=True, exist_ok=True)
    lock = lock_folder(folder)
    try:
        yield Archive(folder, log, usage)
    finally:
        os.close(lock)


class Archive:
    """Call `extend` first: it shows that the pool and the archive are of one history."""

    def __init__(self, folder: Path, log: Log, usage: Usage) -> None:
        self.chain: list[Entry] = []  # verified
        self._folder, self._log, self._usage = folder, log, usage

    def extend(
        self, progress: Progress | None = None, most_rounds: int = ROUNDS_AN_EXPORT
    ) -> list[Exported]:
        """Verify the exports that were put there by hand, then add the pool's new rounds."""
        self._clear_unfinished()
        for entry in chain_of(exports_in(self._folder)):
            self.chain.append(entry if entry.is_sealed else self._verify(entry, progress))
        doubt_end_before(self._log, self._last_round)
        if (last := last_whole_round(self._log)) is None:
            if self.chain:
                raise self._another_history("it has no rounds")
            return []
        first, added = self._first_new_round(), []
        while first <= last.record.number:
            until = min(first + most_rounds - 1, last.record.number)
            added.append(self._add(first, until, progress))
            first = until + 1
        self._delete_superseded()
        return added

    def trim(self, before_ms: int, readers_behind: Callable[[TrimPlan], list[str]]) -> Trimming:
        """Drop from the pool what is older than a time, export by export, up to any reader."""
        done = Trimming()
        for entry in histories_of(self.chain)[-1] if self.chain else ():
            if entry.range.last_round < self._first_round_held:
                continue
            with closing(FolderLog(entry.path)) as copy:
                is_old = entry.range.last_time_ms <= before_ms
                last_old = entry.range.last_round if is_old else _last_round_by(copy, before_ms)
                if last_old <= entry.range.first_round:
                    break
                if faults := copy.verify():
                    raise Damaged(f"nothing more is trimmed, since {faults[0]}")
                plan = plan_verified_trim(self._log, copy, last_old)
            done.readers_behind = readers_behind(plan)
            if done.readers_behind:
                break
            carry_out(self._log, plan)
            done.records += sum(drop.records for drop in plan.drops)
            done.size_bytes += sum(drop.size_bytes for drop in plan.drops)
            if not is_old:
                break
        done.first_round = self._first_round_held
        return done

    def drop_exports(self, before_ms: int) -> list[str]:
        """Never the latest, nor one that a trim still needs. The next one carries their usage."""
        dropped: list[str] = []
        while len(self.chain) > 1:
            rounds = self.chain[0].range
            if rounds.last_time_ms >= before_ms or rounds.last_round >= self._first_round_held:
                break
            if not dropped:
                self._require_sound_latest()
            dropped.append(str(self.chain[0].path))
            self._delete(self.chain.pop(0))
        return dropped

    @property
    def _last_round(self) -> int:
        return self.chain[-1].range.last_round if self.chain else 0

    @property
    def _first_round_held(self) -> int:
        return next((record.number for _, _, record in envelopes(self._log)), 0)

    def _first_new_round(self) -> int:
        first, number = self._first_round_held, self._last_round
        if not self.chain:
            return first
        if first > number:
            link = link_of(self._log)
            if link is None or not source_of(link, self.chain):
                raise self._another_history(f"it starts at round {first}")
            return first
        own = last_whole_round(self._log, find_round(self._log, number + 1))
        if own is None or own.hash != self.chain[-1].range.last_hash:
            raise self._another_history("it has no such round with that hash")
        return number + 1

    def _another_history(self, why: str) -> FairtideError:
        return FairtideError(
            f"pool {self._log.pool} doesn't continue {self._folder}, which ends at round "
            f"{self._last_round}: {why}. Restore the pool from there, put the exports that are "
            "missing there, or choose another folder"
        )

    def _add(self, first: int, last: int, progress: Progress | None) -> Exported:
        draft = self._folder / _UNFINISHED
        made = export(self._log, draft, first, last)
        entry = self._verify(read_entry(draft), progress)
        path = self._folder / f"{made.first_round:012}-{made.last_round:012}"
        move(draft, path)
        if self.chain and self.chain[-1].range.first_round == made.first_round:
            self.chain.pop()
        self.chain.append(replace(entry, path=path))
        return Exported(str(path), made.first_round, last, made.last_hash, made.size_bytes)

    def _verify(self, entry: Entry, progress: Progress | None) -> Entry:
        """Replay an export, tie it to the one before, and seal it."""
        rounds, expect, usage = entry.range, {}, None
        before = self.chain[-1] if self.chain else None
        if before and before.range.last_round >= rounds.first_round:
            expect = {before.range.last_round: before.range.last_hash}
        elif before and not rounds.restored_from:
            raise FairtideError(
                f"no export leads from {before.path} to {entry.path}; put the missing one there, "
                "or move the earlier ones away"
            )
        with closing(FolderLog(entry.path)) as copy:
            require_verified(replay(copy, expect=expect, progress=progress), entry.path)
            link = link_of(copy)
        if link and not expect and (source := source_of(link, self.chain)):
            check_link(link, source, self._usage)
        elif expect and rounds.first_round > 1 and not link:
            usage = usage_before(entry, histories_of(self.chain)[-1], self._usage)
        seal(entry, usage)
        return replace(entry, is_sealed=True)

    def _require_sound_latest(self) -> None:
        with closing(FolderLog(self.chain[-1].path)) as latest:
            if faults := latest.verify():
                raise Damaged(f"no export is deleted, since {faults[0]}")
            self._usage.count_usage(latest, latest.span(Topic.ROUNDS).start + 1)

    def _delete_superseded(self) -> None:
        """Until the next snapshot, each export starts where the last did, and holds all of it."""
        kept = {entry.range.first_round: entry.path for entry in self.chain}
        for entry in exports_in(self._folder):
            if entry.is_sealed and kept.get(entry.range.first_round, entry.path) != entry.path:
                self._delete(entry)

    def _delete(self, entry: Entry) -> None:
        move(entry.path, self._folder / _UNFINISHED)
        self._clear_unfinished()

    def _clear_unfinished(self) -> None:
        path = self._folder / _UNFINISHED
        if path.is_symlink():
            path.unlink()
        elif path.exists():
            shutil.rmtree(path)


def _last_round_by(copy: Log, time_ms: int) -> int:
    """Of an export whose last round is later."""
    return next(record.number - 1 for _, _, record in envelopes(copy) if record.time_ms > time_ms)
