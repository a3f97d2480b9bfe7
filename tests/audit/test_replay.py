"""Replay of honest logs: whole, in part, trimmed, or from an older release."""

import json
import os
import pty
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from fairtide.audit.replay import replay
from fairtide.audit.verdict import Check
from fairtide.engine import ENGINE_REVISION
from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Message, Span
from fairtide.log.folder.log import FolderLog
from fairtide.log.rounds import RoundReader
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.errors import InputError
from fairtide.model.rounds import tally_of
from support.command import in_process
from support.memory_log import MemoryLog
from support.random_cluster import random_case
from support.random_cluster_log import record_case

FAIRTIDE = Path(sys.executable).with_name("fairtide")


def checks(verdict):
    assert verdict.verified, verdict.fault
    return [(each.first_round, each.last_round, each.check) for each in verdict.stretches]


def command(*arguments, seed="0", **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    environment = os.environ | {"PYTHONHASHSEED": seed, "TERM": "xterm"}
    return subprocess.run(
        [FAIRTIDE, "replay", *map(str, arguments)],
        env=environment,
        text=True,
        check=False,
        **streams,
    )


@pytest.fixture
def second_snapshot(original):
    number = next(step.record.number for step in original.steps[1:] if step.record.snapshot)
    assert number < 6
    return number


def test_an_untouched_log_verifies(original):
    verdict = original.replay(expect={2: original.steps[1].hash})
    assert checks(verdict) == [(1, 6, Check.REDECIDED)]
    assert verdict.last_hash == original.steps[-1].hash
    assert verdict.changes == sum(len(step.changes) for step in original.steps)
    assert verdict.rejects == 1


def test_an_empty_log_verifies():
    assert checks(replay(MemoryLog())) == []


@pytest.mark.parametrize("seed", range(12))
def test_a_random_history_with_restarts_and_backlogs_verifies_from_every_snapshot(seed):
    log = MemoryLog()
    record_case(random_case(seed), log, max_batch_records=6, min_snapshot_work=40)
    whole = replay(log)
    assert checks(whole) == [(1, whole.last_round, Check.REDECIDED)]
    with closing(RoundReader(log)) as reader:
        numbers = [each.record.number for each in reader.read() if each.record.snapshot]
    for number in numbers:
        if number < whole.last_round:
            part = replay(log, from_round=number + 1)
            assert checks(part)[0] == (number, number, Check.SNAPSHOT)
            assert part.last_hash == whole.last_hash


def test_a_range_starts_at_the_snapshot_before_it(original, second_snapshot):
    number = second_snapshot + 1
    verdict = original.replay(from_round=number, to_round=number)
    assert checks(verdict) == [
        (number - 1,) * 2 + (Check.SNAPSHOT,),
        (number, number, Check.REDECIDED),
    ]
    assert verdict.last_hash == original.steps[number - 1].hash


def test_a_range_does_not_trust_a_changed_snapshot(folder, second_snapshot):
    def swap(entries):
        chunk = Codec().decode(entries[0]["value"])
        entries[1]["value"] = encode(replace(chunk, round=second_snapshot))

    folder.rewrite("snapshots", swap, mend=True)
    fault = folder.replay(from_round=second_snapshot + 1).fault
    assert fault.round == second_snapshot
    assert "snapshot" in fault.difference


def test_a_range_past_the_end_does_not_verify(original):
    assert "the log ends at round 6" in original.replay(from_round=9).fault.difference
    assert "the log ends at round 6" in original.replay(to_round=9).fault.difference


def starts_after(log, number):
    """Per topic, where the history that a round's snapshot doesn't cover begins."""
    with closing(RoundReader(log)) as reader:
        whole = next(each for each in reader.read() if each.record.number == number)
    starts = {Topic(span.topic): span.end for span in whole.record.inputs}
    starts |= {Topic(topic): span.end for topic, span in whole.envelope.spans.items()}
    return starts | {
        Topic.ROUNDS: whole.offset,
        Topic.SNAPSHOTS: whole.envelope.spans["snapshots"].start,
    }


def test_a_trimmed_log_verifies_from_its_snapshot(pool_on, second_snapshot):
    log = MemoryLog()
    pool_on(log).play_history()
    starts = starts_after(log, second_snapshot)
    rest = [(second_snapshot,) * 2 + (Check.SNAPSHOT,), (second_snapshot + 1, 6, Check.REDECIDED)]
    for topic in INPUTS:
        log.trim(topic, starts[topic])
    assert checks(replay(log)) == [(1, second_snapshot - 1, Check.CHAIN), *rest]
    for topic, start in starts.items():
        log.trim(topic, start)
    assert checks(replay(log)) == rest
    with pytest.raises(InputError, match=f"starts at round {second_snapshot}"):
        replay(log, expect={1: "0" * 64})
    log.trim(Topic.SNAPSHOTS, log.span(Topic.SNAPSHOTS).end)
    assert "no snapshot is left" in replay(log).fault.difference


def test_an_export_verifies_by_itself(original, second_snapshot, tmp_path):
    with closing(FolderLog(original.path)) as log, closing(FolderLog.create(tmp_path)) as export:
        starts = starts_after(log, second_snapshot)
        for topic in Topic:
            span = Span(starts.get(topic, 0), log.span(topic).end)
            export.copy_topic(topic, span, log.read(topic, *span))
        verdict = replay(export)
    assert checks(verdict)[-1] == (second_snapshot + 1, 6, Check.REDECIDED)
    assert verdict.last_hash == original.steps[-1].hash


def of_an_older_revision(last):
    return lambda record: (
        replace(record, engine_revision=ENGINE_REVISION - 1) if record.number <= last else record
    )


def test_rounds_of_another_revision_are_applied_and_said_to_be(pool_on, monkeypatch):
    monkeypatch.setattr("fairtide.processors.step.ENGINE_REVISION", ENGINE_REVISION - 1)
    monkeypatch.setattr("fairtide.processors.scheduler.ENGINE_REVISION", ENGINE_REVISION - 1)
    log = MemoryLog()
    pool_on(log).play_history()
    monkeypatch.undo()
    upgraded = pool_on(log)
    upgraded.play(upgraded.job("f"))
    upgraded.play(upgraded.job("g"))
    assert checks(replay(log)) == [(1, 6, Check.APPLIED), (7, 8, Check.REDECIDED)]


@pytest.mark.parametrize("revision", [999, ENGINE_REVISION + 1, 0, -1])
@pytest.mark.parametrize("from_round", [1, 6])
def test_an_unknown_revision_fails(folder, revision, from_round):
    folder.reseal(lambda record: replace(record, engine_revision=revision))
    verdict = folder.replay(from_round=from_round)
    assert (verdict.verified, verdict.stretches) == (False, [])
    assert f"it names engine revision {revision}," in verdict.fault.difference


def test_a_falling_revision_exits_1(folder, second_snapshot):
    def fall(record):
        return replace(record, engine_revision=1) if record.number >= second_snapshot else record

    folder.reseal(fall)
    done = in_process("replay", "--log", folder.path)
    assert done.returncode == 1
    assert f"FAILED at round {second_snapshot}: its engine revision falls" in done.stdout


def test_the_end_is_unproven_unless_its_hash_is_expected(original):
    for number, words in {0: "without --expect", 4: "after round 4", 6: None}.items():
        expect = ["--expect", f"{number}:{original.steps[number - 1].hash}"] if number else []
        said = in_process("replay", "--log", original.path, *expect).stdout
        assert f"The end is unproven: {words}" in said if words else "unproven" not in said
        answer = json.loads(
            in_process("replay", "--log", original.path, *expect, "-o", "json").stdout
        )
        assert (answer["proven_round"], answer["end_proven"]) == (number, not words)


def test_the_checker_catches_a_forgery_that_cannot_be_decided_again(folder):
    folder.reseal(of_an_older_revision(6))
    assert checks(folder.replay()) == [(1, 6, Check.APPLIED)]
    (placement,) = folder.steps[1].changes
    forged = encode(replace(placement, uid="huge", pod="default/huge"))

    def forge(entries):
        next(e for e in entries if e["value"] == encode(placement))["value"] = forged

    folder.rewrite("decisions", forge, mend=True)
    assert "don't match their count and digest" in folder.replay().fault.difference
    folder.reseal(lambda r: replace(r, decisions=tally_of([forged])) if r.number == 2 else r)
    fault = folder.replay().fault
    assert fault.round == 2
    assert "default/huge, placed on default/n1, overfills it" in fault.difference


def test_the_command_verifies_under_any_hash_seed(tmp_path):
    with closing(FolderLog.create(tmp_path, group_commits=True)) as log:
        record_case(random_case(12), log)
        verdict = replay(log)
    for seed in ("1", "2"):
        done = command("--log", tmp_path, seed=seed)
        assert (done.returncode, done.stderr) == (0, "")
        assert f"Last hash: {verdict.last_round}:{verdict.last_hash}" in done.stdout


def test_the_command_exits_1_with_the_round_and_the_difference(folder):
    folder.rewrite("decisions", lambda entries: entries.pop(2))
    done = command("--log", folder.path)
    assert (done.returncode, done.stderr) == (1, "")
    assert "FAILED at round 2: decisions lacks decision" in done.stdout
    done = command("--log", folder.path, "--output", "json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["fault"]["round"] == 2


def test_a_damaged_manifest_exits_1(folder):
    (folder.path / "manifest.json").write_text("{")
    done = in_process("replay", "--log", folder.path)
    assert (done.returncode, done.stderr) == (1, "")
    assert "manifest.json can't be read" in done.stdout


@pytest.mark.parametrize(
    "options",
    [
        ["--expect", "6:abc"],
        ["--from-round", 4, "--to-round", 3],
        ["--decide-with", FAIRTIDE],
        ["--decide-with", f"{ENGINE_REVISION}={FAIRTIDE}"],
        ["--decide-with", f"1={FAIRTIDE}.absent"],
    ],
)
def test_a_bad_option_exits_2(original, options):
    done = in_process("replay", "--log", original.path, *options)
    assert done.returncode == 2
    assert done.stderr.startswith("fairtide: --")


def test_a_terminal_shows_progress(original):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as stderr:  # noqa: PTH123
        assert command("--log", original.path, stderr=stderr).returncode == 0
        assert b"Replaying" in terminal.read(1 << 16)


def test_rounds_that_are_committed_meanwhile_are_left_for_the_next_replay(pool_on, tmp_path):
    with closing(FolderLog.create(tmp_path)) as log, closing(FolderLog(tmp_path)) as reading:
        pool = pool_on(log)
        pool.play_history()
        verdict = replay(reading, progress=lambda number, _: pool.play(pool.job(f"late{number}")))
        assert checks(verdict) == [(1, 6, Check.REDECIDED)]
        log.append(Topic.JOBS, [Message(b"not yet read")])
        assert checks(replay(reading)) == [(1, 12, Check.REDECIDED)]
