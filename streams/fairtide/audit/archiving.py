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
from fairtide.audit.lineage import Usage, source_of
from fairtide.audit.replay import Progress
from fairtide.audit.sealing import sealed_chain, verify
from fairtide.audit.trim import TrimPlan, carry_out, plan_verified_trim
from fairtide.formats.times import wall_clock_ms
from fairtide.log.contract import Damaged, Log
from fairtide.log.folder.archive import (
    USAGE_NAME,
    Entry,
    exports_in,
    histories_of,
    move,
    read_entry,
    seal,
    stored_usage,
)
from fairtide.log.folder.log import FolderLog, lock_folder
from fairtide.log.folder.manifest import MANIFEST_NAME
from fairtide.log.links import link_of
from fairtide.log.ranges import envelopes, last_whole_round
from fairtide.log.rounds import doubt_end_before, find_round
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
    archive_is_new: bool = False  # and so nothing was trimmed


@contextmanager
def opened_archive(
    folder: Path, log: Log, usage: Usage, progress: Progress | None = None
) -> Iterator["Archive"]:
    """Makes the folder if it is missing, and keeps other runs out."""
    if (folder / MANIFEST_NAME).exists():
        raise InputError(f"{folder} is one export; an archive is a folder of them")
    folder.mkdir(parents=True, exist_ok=True)
    lock = lock_folder(folder)
    try:
        yield Archive(folder, log, usage, progress)
    finally:
        os.close(lock)


class Archive:
    """Making one verifies the exports that were put there by hand, and that the pool goes on."""

    def __init__(self, folder: Path, log: Log, usage: Usage, progress: Progress | None) -> None:
        self._folder, self._log, self._usage, self._progress = folder, log, usage, progress
        self._clear_unfinished()
        self.chain = sealed_chain(exports_in(folder), usage, progress)
        self._is_new = not self.chain
        doubt_end_before(log, self._last_round)
        last = last_whole_round(log)
        if last is None and self.chain:
            raise self._another_history("it has no rounds")
        first, end = (self._first_new_round(), last.record.number + 1) if last else (0, 0)
        self._new_rounds = range(first, end)
        self._pool_ms = last.record.time_ms if last else 0

    def time_ago_ms(self, age_ms: int) -> int:
        """From the earlier of two clocks, so that one that is ahead makes nothing old."""
        return min(wall_clock_ms(), self._pool_ms) - age_ms

    def extend(self, most_rounds: int = ROUNDS_AN_EXPORT) -> list[Exported]:
        """Add the pool's new rounds."""
        rounds, added = self._new_rounds, []
        for first in rounds[::most_rounds]:
            added.append(self._add(first, min(first + most_rounds, rounds.stop) - 1))
        if self.chain and not added:
            self._require_sound_latest("the archive is unfit for a restore")
        self._delete_superseded()
        return added

    def trim(self, before_ms: int, readers_behind: Callable[[TrimPlan], list[str]]) -> Trimming:
        """Drop from the pool what is older than a time, export by export, up to any reader."""
        if self._is_new:  # as a mistyped folder is, and at every run one whose volume is missing
            return Trimming(first_round=self._first_round_held, archive_is_new=bool(self.chain))
        done = Trimming()
        for entry in histories_of(self.chain)[-1]:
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
        # Until a restored pool's link is exported, no hash has tied it to the archive.
        while len(self.chain) > 1 and self._first_round_held <= self._last_round:
            rounds = self.chain[0].range
            if rounds.last_time_ms >= before_ms or rounds.last_round >= self._first_round_held:
                break
            if not dropped:
                self._require_sound_latest("no export is deleted")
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

    def _add(self, first: int, last: int) -> Exported:
        draft = self._folder / _UNFINISHED
        made = export(self._log, draft, first, last)
        entry = read_entry(draft)
        seal(entry, verify(entry, self.chain, self._usage, self._progress))
        path = self._folder / f"{made.first_round:012}-{made.last_round:012}"
        move(draft, path)
        if self.chain and self.chain[-1].range.first_round == made.first_round:
            self.chain.pop()
        self.chain.append(replace(entry, path=path, is_sealed=True))
        return Exported(str(path), made.first_round, last, made.last_hash, made.size_bytes)

    def _require_sound_latest(self, consequence: str) -> None:
        with closing(FolderLog(self.chain[-1].path)) as latest:
            if faults := latest.verify():
                raise Damaged(f"{consequence}, since {faults[0]}")
        if stored := stored_usage(latest.folder):
            self._usage.first_counted_ms(stored)  # which raises if it is damaged
        elif len(self.chain) > 1 and self.chain[-1].range.first_round > 1:
            raise Damaged(f"{consequence}, since {latest.folder / USAGE_NAME} is missing")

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
