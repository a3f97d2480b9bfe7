"""Resuming after the log was restored from a backup."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest

import fairtide
from fairtide.log.folder.log import FolderLog
from fairtide.log.topics import Topic
from fairtide.processors.scheduler import Scheduler
from support.memory_log import MemoryLog
from support.pools import FAIRTIDE, job, node, send, settle


def place(log, names):
    """One round for each job. Returns the number and hash of the last."""
    scheduler = Scheduler(log)
    for name in names:
        send(log, node("n", cpu="99"), job(name))
        settle(scheduler)
    *_, last = fairtide.Pool(log).rounds(0, follow=False)
    return last.number, last.hash


def numbers(log, *start, **options):
    return [each.number for each in fairtide.Pool(log).rounds(*start, follow=False, **options)]


def test_a_start_may_be_the_next_round_and_no_later():
    log = MemoryLog()
    waiting = fairtide.Pool(log).rounds(1)
    with pytest.raises(fairtide.LogError, match="at round 2, since the log has no rounds"):
        fairtide.Pool(log).rounds(2)
    place(log, "ab")
    with closing(waiting):
        assert next(waiting).number == 1
    assert numbers(log, 3) == []
    with pytest.raises(fairtide.LogError, match="at round 4, since the log ends at round 2"):
        fairtide.Pool(log).rounds(4)


def test_the_hash_is_checked_even_if_its_round_was_trimmed():
    log = MemoryLog()
    saved = place(log, "ab")
    assert numbers(log, after=saved) == []
    place(log, "cd")
    assert numbers(log, after=saved) == [3, 4]
    log.trim(Topic.ROUNDS, 2)
    assert numbers(log, after=saved) == [3, 4]
    with pytest.raises(fairtide.LogError, match="round 2 has another hash"):
        numbers(log, after=(2, "0" * 64))
    with pytest.raises(fairtide.InputError, match="either"):
        numbers(log, 1, after=saved)


def test_a_restore_is_noticed_before_and_after_the_number_is_used_again(tmp_path):
    def watch(*options):
        command = [FAIRTIDE, "watch", "--no-follow", "--output", "json", "--log", *options]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    live, backup = tmp_path / "live", tmp_path / "backup"
    with closing(FolderLog.create(live)) as log:
        kept = place(log, "a")
    shutil.copytree(live, backup)
    with closing(FolderLog(live)) as log:
        lost = place(log, "bc")
    with closing(FolderLog(backup)) as log:
        with pytest.raises(fairtide.LogError, match="ends at round 1: the log was restored"):
            numbers(log, after=lost)
        last = place(log, "xyz")
        with pytest.raises(fairtide.LogError, match="round 3 has another hash"):
            numbers(log, after=lost)
    refused = watch(backup, "--after", f"{lost[0]}:{lost[1]}")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "round 3 has another hash" in refused.stderr
    resumed = watch(backup, "--after", f"{kept[0]}:{kept[1]}")
    lines = [json.loads(line) for line in resumed.stdout.splitlines()]
    assert [each["uid"] for each in lines] == ["x", "y", "z"]
    assert (lines[-1]["round"], lines[-1]["round_hash"]) == last
