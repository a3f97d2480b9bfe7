"""A folder of exports that a scheduled command extends, and trims a pool behind."""

import errno
import os
import shutil
from contextlib import closing
from itertools import count

import pytest
from confluent_kafka import Consumer, TopicPartition
from msgspec.structs import replace

from fairtide.audit import archiving
from fairtide.audit.archiving import opened_archive
from fairtide.audit.lineage import replay_archive
from fairtide.audit.replay import replay
from fairtide.audit.restore import read_source, restore
from fairtide.log.contract import Message
from fairtide.log.folder.archive import USAGE_NAME, archived_in, open_folder
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.ranges import envelopes, last_whole_round
from fairtide.log.topics import Topic
from fairtide.model.errors import FairtideError, InputError
from fairtide.views.records.usage import Gap, GapCause
from fairtide.views.usage import carry
from fairtide.views.usage.carried import unpack
from fairtide.views.usage.meter import Meter
from support.backups import (
    archive,
    charges,
    exported,
    replayed_across,
    restored,
    usage_in,
    usage_of,
)
from support.command import in_process
from support.memory_log import MemoryLog
from support.stories import Story, answer_of
from support.views import DAY_MS, Cluster, usage_from_decisions


def churned(cluster, rounds=25):
    for _ in range(rounds):
        cluster.churn()
    return cluster


def copy_of(log):
    copy = MemoryLog()
    copy._records = {topic: list(records) for topic, records in log._records.items()}
    copy._spans = dict(log._spans)
    return copy


def first_round(log):
    return next(envelopes(log))[2]


def without_its_past(usage):
    ends = {"until_ms": usage.coverage.time_ms + DAY_MS, "after_round": 0, "before_round": 1}
    gap = Gap(cause=GapCause.TRIMMED, from_ms=None, last_hash="", **ends)
    return replace(usage, accounts=[], days=[], coverage=replace(usage.coverage, gaps=(gap,)))


def verdict_on(folder, **options):
    return replay_archive(archived_in(folder), carry, **options)


@pytest.fixture(scope="module")
def busy():
    return churned(Cluster(MemoryLog(), snapshot_work=100), 40)


@pytest.fixture(scope="module")
def kept(busy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    archive(busy.log, folder, most_rounds=12)
    return folder


@pytest.fixture
def copy(kept, tmp_path):
    return shutil.copytree(kept, tmp_path / "archive")


def test_the_exports_read_as_the_pools_own_log(busy, kept):
    assert len(archived_in(kept)) > 2
    with closing(open_folder(kept)) as chain:
        for topic in Topic:
            assert list(chain.read(topic)) == list(busy.log.read(topic))
            middle = chain.span(topic).end // 2
            assert list(chain.read_backwards(topic, middle)) == [
                *busy.log.read_backwards(topic, middle)
            ]
    assert verdict_on(kept) == replay(busy.log)
    for at in ("", "5", str(archived_in(kept)[2].range.first_round), "33"):
        assert usage_in(kept, at) == usage_of(busy.log, at)
    assert answer_of("history", "job-1", "--log", kept)["lives"]
    assert answer_of("replay", "--log", kept, "--from-round", 30)["last_round"] == 40


def test_history_stays_bounded_and_usage_whole_as_old_rounds_and_exports_go(tmp_path):
    cluster, twin = (Cluster(MemoryLog(), snapshot_work=100) for _ in range(2))
    deleted = []
    for _ in range(6):
        churned(twin, 15)
        now_ms = churned(cluster, 15).now_ms
        _, trimmed, dropped = archive(cluster.log, tmp_path, now_ms - DAY_MS, now_ms - 2 * DAY_MS)
        deleted += dropped
        assert trimmed.first_round == 1 or first_round(cluster.log).time_ms <= now_ms - DAY_MS
    assert len(deleted) > 1
    assert archived_in(tmp_path)[0].range.first_round <= first_round(cluster.log).number
    assert first_round(cluster.log).number > 45
    whole = (usage_from_decisions(twin.log), [])
    assert usage_in(tmp_path) == usage_in(archived_in(tmp_path)[-1].path) == whole
    assert (verdict_on(tmp_path).fault, replay(cluster.log).fault) == (None, None)

    meter = Meter(cluster.log)  # as views that are rebuilt with --fill-from
    meter.count(0, cluster.log.span(Topic.ROUNDS).end)
    assert meter.coverage.gaps
    meter.fill_gaps([open_folder(tmp_path)])
    assert not meter.coverage.gaps

    Story(log := restored(tmp_path, now_ms + 1), now_ms + 1).play()
    assert usage_of(log) == (whole[0], ["lost"])
    assert charges(log) == charges(open_folder(tmp_path)) == charges(twin.log)
    assert any(row.lost_hours for row in charges(log))


def test_a_quiet_pool_has_one_export_that_grows(tmp_path):
    story = Story(MemoryLog())
    (tmp_path / "lost+found").mkdir(0)
    assert archive(story.log, tmp_path, 1, 1)[0] == []
    for name in "abc":
        story.play(story.node(name))
        assert len(archive(story.log, tmp_path)[0]) == 1
    assert archive(story.log, tmp_path)[0] == []
    assert sorted(each.name for each in tmp_path.iterdir()) == [
        "000000000001-000000000003",
        "lost+found",
    ]


def test_a_run_can_be_killed_at_any_write(busy, copy, tmp_path, monkeypatch):
    shutil.rmtree(archived_in(copy)[-1].path)
    before_ms, whole = busy.now_ms, usage_of(busy.log)

    def watched(act):
        def wrapper(*arguments, **options):
            if not (write := next(writes)) % 7:  # keep what a kill would leave now
                remains.append((shutil.copytree(copy, tmp_path / str(write)), copy_of(live)))
            return act(*arguments, **options)

        return wrapper

    live, writes, remains = copy_of(busy.log), count(), []
    with monkeypatch.context() as patch:
        for owner, name in ((os, "replace"), (os, "unlink"), (live, "trim")):
            patch.setattr(owner, name, watched(getattr(owner, name)))
        archive(live, copy, before_ms, before_ms)
    for folder, log in remains:
        assert archived_in(folder)[0].range.first_round <= first_round(log).number
        archive(log, folder, before_ms, before_ms)
        assert usage_in(folder) == whole
        assert verdict_on(folder).last_hash == replay(log).last_hash != ""
        assert [each.name for each in folder.glob(".*")] == []
    assert len(remains) > 4


def test_nothing_is_trimmed_that_is_unverified_damaged_or_unread(busy, copy, tmp_path):
    log = copy_of(busy.log)
    third = archived_in(copy)[2].range.first_round
    behind = lambda plan: ["slow"] * (plan.snapshot_round > third)  # noqa: E731
    _, trimmed, _ = archive(log, copy, busy.now_ms, behind=behind)
    assert (trimmed.first_round, trimmed.readers_behind) == (third, ["slow"])

    file = archived_in(copy)[2].path / "jobs.avro"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(FairtideError, match="nothing more is trimmed"):
        archive(log, copy, busy.now_ms)
    assert first_round(log).number == third

    forged = copy_of(busy.log)
    forged._records[Topic.JOBS][3] = replace(forged._records[Topic.JOBS][3], value=b"forged")
    with pytest.raises(FairtideError, match="doesn't verify at round"):
        archive(forged, tmp_path / "other", busy.now_ms)
    assert (first_round(forged).number, archived_in(tmp_path / "other")) == (1, [])


def test_a_pool_of_another_history_changes_nothing(busy, copy):
    before, anew = sorted(copy.iterdir()), Story(MemoryLog())
    for _ in range(2):
        with pytest.raises(FairtideError, match="doesn't continue"):
            archive(anew.log, copy, busy.now_ms, busy.now_ms)
        anew.play(anew.node())
    with pytest.raises(InputError, match="in use"), opened_archive(copy, busy.log, carry):
        archive(busy.log, copy)
    with pytest.raises(InputError, match="is one export"):
        archive(busy.log, archived_in(copy)[0].path)
    assert sorted(copy.iterdir()) == before


def test_exports_made_by_hand_join_an_archive_if_none_is_missing(busy, tmp_path):
    exported(busy.log, tmp_path / "january", None, 12)
    exported(busy.log, tmp_path / "march", 36, 38)
    with pytest.raises(FairtideError, match="no export leads from"):
        archive(busy.log, tmp_path)
    exported(busy.log, tmp_path / "february", 13, 35)
    archive(busy.log, tmp_path)
    assert usage_in(archived_in(tmp_path)[-1].path) == usage_of(busy.log)


def test_exports_that_are_brought_in_later_close_the_gap_in_usage(busy, copy, tmp_path):
    log, folder = copy_of(busy.log), tmp_path / "begun-late"
    first = archive(log, copy, busy.now_ms)[1].first_round
    archive(log, folder)
    assert usage_in(folder)[1] == ["trimmed"]
    exported(busy.log, folder / "found", None, first)
    archive(log, folder)
    assert usage_in(archived_in(folder)[-1].path) == usage_of(busy.log)


def test_an_export_made_by_hand_takes_over_the_usage_of_one_that_it_replaces(busy, copy):
    log, whole = copy_of(busy.log), usage_of(busy.log)
    archive(log, copy, busy.now_ms, busy.now_ms + 1)
    for entry in archived_in(copy)[:-1]:
        shutil.rmtree(entry.path)
    story = Story(log, busy.now_ms)
    story.play(story.end("nobody"))
    exported(log, copy / "by-hand", archived_in(copy)[0].range.first_round + 1)
    archive(log, copy)
    assert [each.name for each in copy.iterdir()] == ["by-hand"]
    figures, gaps = usage_in(copy)
    assert (figures.keys() >= whole[0].keys(), gaps) == (True, [])


def test_a_folder_that_is_new_at_each_run_never_has_anything_trimmed(busy, tmp_path):
    log = copy_of(busy.log)
    _, trimmed, _ = archive(log, tmp_path / "not-mounted", busy.now_ms)
    assert (trimmed.archive_is_new, first_round(log).number) == (True, 1)


def test_a_full_disk_trims_nothing_and_can_be_freed_before_the_next_export(busy, copy, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    log = copy_of(busy.log)
    first = archive(log, copy, archived_in(copy)[2].range.last_time_ms)[1].first_round
    story = Story(log, busy.now_ms)
    story.play(story.end("nobody"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(FairtideError, match="No space left"):
            archive(log, copy, story.now_ms)
    assert first_round(log).number == first
    with opened_archive(copy, log, carry) as kept:
        assert kept.drop_exports(story.now_ms)
        assert kept.extend()[-1].last_hash == story.steps[-1].hash
    assert usage_in(copy)[1] == []


def test_a_clock_that_is_ahead_makes_nothing_old(busy, copy, monkeypatch):
    with opened_archive(copy, busy.log, carry) as kept:
        pool_ms = kept.chain[-1].range.last_time_ms
        for own_ms in (pool_ms + 999 * DAY_MS, pool_ms - 999 * DAY_MS):
            monkeypatch.setattr(archiving, "wall_clock_ms", lambda ms=own_ms: ms)
            assert kept.time_ago_ms(DAY_MS) == min(own_ms, pool_ms) - DAY_MS


@pytest.mark.parametrize("name", ["jobs.avro", USAGE_NAME])
def test_a_run_with_nothing_to_add_fails_if_the_latest_export_is_damaged(busy, copy, name):
    (archived_in(copy)[-1].path / name).unlink()
    with pytest.raises(FairtideError, match=f"unfit for a restore.*{name}"):
        archive(busy.log, copy)


def test_a_link_is_proven_by_more_exports_or_fewer_than_it_was_made_from(busy, copy, tmp_path):
    alone = exported(busy.log, tmp_path / "alone", 36)
    story = Story(restored(alone, busy.now_ms), busy.now_ms)
    story.play()
    assert usage_of(story.log)[1] == ["trimmed"]
    assert replayed_across(story.log, alone).links[0].proven
    assert "leaves out the usage before" in replayed_across(story.log, copy).fault.difference
    assert replayed_across(restored(copy, busy.now_ms), alone).links[0].proven
    for _ in range(2):  # the archive keeps what the link lacks, as that export is replaced too
        story.play(story.end("nobody"), then_s=0)
        archive(story.log, copy)
    assert verdict_on(copy).links[0].proven
    assert "trimmed" not in usage_in(archived_in(copy)[-1].path)[1]

    source, log = read_source(alone, carry), MemoryLog()
    usage = unpack(source.usage)
    padded = replace(usage, days=[replace(each, day=each.day - 1) for each in usage.days])
    restore(replace(source, usage=padded.packed()), log)
    assert "the usage that it carries" in replayed_across(log, copy).fault.difference


def test_replay_finds_a_missing_export_and_changed_usage(copy):
    chain = archived_in(copy)
    file = chain[-1].path / USAGE_NAME
    honest = unpack(file.read_bytes())
    file.write_bytes(replace(honest, days=[]).packed())
    assert "isn't the usage" in verdict_on(copy).fault.difference
    file.write_bytes(without_its_past(honest).packed())
    assert "isn't the usage" in verdict_on(copy).fault.difference
    file.write_bytes(file.read_bytes()[:-9])
    assert "can't be read" in in_process("usage", "--log", copy).stderr
    assert in_process("replay", "--log", copy).returncode == 1
    for entry in chain[1:-1]:
        shutil.rmtree(entry.path)
    assert "its record is missing" in verdict_on(copy).fault.difference


def test_an_archive_goes_on_after_a_restore_and_replays_across_it(busy, copy):
    now_ms, last = busy.now_ms + DAY_MS, last_whole_round(busy.log)
    story = Story(restored(copy, now_ms), now_ms, min_snapshot_work=30)
    archive(story.log, copy, now_ms)
    base = story.snapshot()
    story.play(story.node("late"))
    archive(story.log, copy)
    story.play(story.node("later"))
    whole = usage_of(story.log)
    assert archive(story.log, copy, story.now_ms)[1].first_round == base
    verdict = verdict_on(copy, expect={last.record.number: last.hash})
    assert [each.check for each in verdict.stretches] == ["redecided", "link", "redecided"]
    assert (verdict.fault, verdict.last_hash) == (None, story.steps[-1].hash)
    assert verdict_on(copy, to_round=20).last_round == 20
    assert verdict_on(copy, from_round=base + 1).stretches[0].first_round == base
    archive(story.log, copy, None, story.now_ms)
    assert archived_in(copy)[0].range.first_round > last.record.number
    assert usage_in(copy) == whole


@pytest.mark.parametrize("age", ["7", "0d", "-1d", "soon", "none", "12:00"])
def test_an_age_needs_a_unit(tmp_path, age):
    result = in_process("archive", tmp_path, "--trim-after", age)
    assert (result.returncode, "such as 36h or 7d" in result.stderr) == (2, True)


def test_on_kafka_it_trims_behind_a_consumer_group_and_restores(kafka, pool, tmp_path):
    settings, where = KafkaSettings(kafka.brokers, pool), ["--brokers", kafka.brokers, "--pool"]
    command = ["archive", tmp_path, *where, pool, "--trim-after", "7 days"]
    reader = Consumer({"bootstrap.servers": kafka.brokers, "group.id": f"{pool}-billing"})
    with closing(KafkaLog(settings, create=True)) as log, closing(reader):
        story = Story(log, 1_700_000_000_000, min_snapshot_work=30)
        log.append(Topic.JOBS, [Message(b"garbage")])
        base = story.claim_across_a_snapshot()
        story.play(story.pod("stays"), then_s=8 * 86_400)
        story.play(story.end("nobody"))
        archive(log, tmp_path)
        name = settings.name(Topic.DECISIONS)
        reader.commit(offsets=[TopicPartition(name, 0, 0)], asynchronous=False)
        held = in_process(*command)
        assert (held.returncode, "billing" in held.stderr) == (1, True)
        assert first_round(log).number == 1
        end = log.span(Topic.DECISIONS).end
        reader.commit(offsets=[TopicPartition(name, 0, end)], asynchronous=False)
        assert f"now starts at round {base}" in in_process(*command).stdout
        assert [each.uid for each in story.play(story.pod("goes-on"))] == ["goes-on"]
    assert "has rounds" in in_process("restore", "--log", tmp_path, *where, pool).stderr
    done = answer_of("restore", "--log", tmp_path, *where, f"{pool}-new")
    assert (done["running"], done["control"]["mode"], done["usage_gaps"]) == (1, "paused", [])
