"""Usage that was trimmed before it was counted is filled from exports, or shown as a gap."""

import csv
import json
from contextlib import closing
from datetime import date

import pytest
from confluent_kafka import Consumer, TopicPartition
from msgspec.structs import replace

from fairtide.audit.export import export
from fairtide.audit.readers import readers_behind
from fairtide.audit.trim import carry_out, plan_trim
from fairtide.log.folder.log import FolderLog
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.ranges import envelopes
from fairtide.log.topics import Topic
from fairtide.views.live.store import COVERAGE, Key
from fairtide.views.log_query import LogQuery
from fairtide.views.records.usage import GapCause
from fairtide.views.redis_query import RedisQuery
from support.memory_log import MemoryLog
from support.pools import end, eventually, fairtide, node
from support.views import (
    HOUR_MS,
    Cluster,
    Views,
    core_hours,
    flat,
    queued,
    shown_round,
    start_views,
    usage_from_decisions,
)


@pytest.fixture
def views(redis, pool):
    return Views(redis.url, pool)


@pytest.fixture
def trim(tmp_path_factory):
    """Trims a log as far as it can be, and returns the export."""

    def trim(log):
        folder = tmp_path_factory.mktemp("export")
        export(log, folder)
        plan = plan_trim(log, copy := FolderLog(folder))
        assert plan.drops
        carry_out(log, plan)
        return copy

    return trim


def churn(cluster, rounds):
    for _ in range(rounds):
        cluster.churn()


def change_hands(cluster):
    """After `a` has had a core for an hour, `b` has it for ten, with snapshots in the ninth."""
    cluster.round(end("a"), queued("b", "b"), after_ms=HOUR_MS // 2)
    cluster.round(node("n"), after_ms=9 * HOUR_MS)
    for _ in range(30):
        cluster.round(node("n"), after_ms=0)
    cluster.round(end("b"), after_ms=HOUR_MS)


def start(cluster):
    cluster.round(node("n"), queued("a", "a"))
    cluster.round(node("n"), after_ms=HOUR_MS // 2)


@pytest.mark.parametrize("has_coverage", [True, False], ids=["own tables", "tables of 0.1.0"])
def test_rounds_trimmed_unread_are_a_gap_until_their_export_is_given(views, trim, has_coverage):
    start(views.cluster)
    started_ms = views.cluster.now_ms - HOUR_MS // 2
    views.step()
    if not has_coverage:
        del views.tables[Key.POSITIONS][COVERAGE]
    change_hands(views.cluster)
    copy = trim(views.cluster.log)
    views.crash()
    views.step()
    usage = views.query.usage()
    assert core_hours(usage) == ({"a": 0.5, "b": 1} if has_coverage else {"b": 1})
    assert [(gap.cause, gap.from_ms, gap.until_ms) for gap in usage.gaps] == [
        (GapCause.TRIMMED, started_ms + has_coverage * HOUR_MS // 2, started_ms + 10 * HOUR_MS)
    ]
    for _ in range(2):
        views.exports = [copy]
        views.crash()
        views.step()
        assert (core_hours(views.query.usage()), views.query.usage().gaps) == (
            {"a": 1, "b": 10},
            (),
        )


@pytest.mark.parametrize("rounds_read", [0, 7, 30])
def test_exports_fill_a_gap_exactly_and_one_of_another_history_is_not_used(
    views, trim, rounds_read
):
    twin, stranger = Cluster(MemoryLog()), Cluster(MemoryLog(), seed=1, snapshot_work=100)
    churn(twin, 60)
    churn(stranger, 60)
    cluster, copies = views.cluster, []
    for done in range(1, 61):
        cluster.churn()
        if done <= rounds_read:
            views.step()
        if done % 20 == 0:
            copies.append(trim(cluster.log))
    truth = usage_from_decisions(twin.log)

    def usage_with(*exports):
        views.exports = exports
        views.crash()
        views.step()
        return views.query.usage()

    unfilled = usage_with(trim(stranger.log))
    (gap,) = unfilled.gaps
    assert (gap.after_round, gap.from_ms is None) == (rounds_read, rounds_read == 0)
    assert all(seconds <= truth[key] for key, seconds in flat(unfilled).items())
    if not rounds_read:
        assert unfilled == replace(LogQuery(cluster.log).usage(), stamp=unfilled.stamp)
    (shorter,) = usage_with(copies[-1]).gaps
    assert (shorter.from_ms, shorter.until_ms < gap.until_ms) == (gap.from_ms, True)
    filled = usage_with(*copies)
    assert (flat(filled), filled.gaps) == (truth, ())


def test_an_export_that_starts_late_says_so_in_every_format(tmp_path):
    cluster = Cluster(MemoryLog(), snapshot_work=100)
    start(cluster)
    change_hands(cluster)
    export(cluster.log, tmp_path, cluster.scheduler.ledger.round)

    def usage(*arguments):
        return fairtide("usage", "--log", tmp_path, *arguments).stdout

    assert "Usage before 2023-11-15 08:13:21 UTC is not counted" in usage()
    (gap,) = json.loads(usage("-o", "json"))["gaps"]
    assert (gap["cause"], gap["from_ms"]) == ("trimmed", None)
    assert list(csv.reader(usage("-o", "csv", "--from", "2023-11-14").splitlines()))[1:] == [
        ["2023-11-15", "b", "cpu", "3600.000", "1.000000", "hours"],
        ["2023-11-14", "(gap)", "uncounted-time", "86400.000", "24.000000", "hours"],
        ["2023-11-15", "(gap)", "uncounted-time", "29601.000", "8.222500", "hours"],
    ]
    assert not LogQuery(FolderLog(tmp_path)).usage(first=date(2023, 11, 16)).gaps


def test_trim_passes_no_reader_unasked_and_views_fill_what_it_passed(kafka, redis, pool, tmp_path):
    settings, where = KafkaSettings(kafka.brokers, pool), ("--brokers", kafka.brokers)
    trim = ("trim", *where, "--pool", pool, "--export", tmp_path / "copy", "--yes", "-o", "json")

    def run_views(*arguments):
        with start_views(kafka.brokers, pool, redis.url, tmp_path, *arguments) as process:
            try:
                eventually(lambda: shown_round(query) == cluster.scheduler.ledger.round, 300)
            finally:
                process.terminate()

    with (
        closing(KafkaLog(settings, create=True)) as log,
        closing(RedisQuery(redis.url, pool)) as query,
    ):
        cluster = Cluster(log, snapshot_work=100)
        start(cluster)
        run_views()
        change_hands(cluster)
        export(log, tmp_path / "copy")
        for group, offset in [("slow", 0), ("done", log.span(Topic.DECISIONS).end)]:
            with closing(Consumer(settings.consumer_config(settings.name(group)))) as consumer:
                place = TopicPartition(settings.name(Topic.DECISIONS), 0, offset)
                consumer.commit(offsets=[place], asynchronous=False)

        refused = fairtide(*trim)
        assert (refused.returncode, next(envelopes(log))[2].number) == (1, 1)
        behind = ["`fairtide views`", f"consumer group '{settings.name('slow')}'"]
        assert json.loads(refused.stdout)["readers_behind"] == behind
        assert json.loads(fairtide(*trim, "--pass-readers").stdout)["trimmed"]
        for _ in range(30):
            cluster.round(node("n"))
        run_views("--fill-from", tmp_path / "copy")
        assert (core_hours(query.usage()), query.usage().gaps) == ({"a": 1, "b": 10}, ())

        export(log, tmp_path / "later")
        plan = plan_trim(log, FolderLog(tmp_path / "later"))
        assert plan.drops
        assert "`fairtide views`" not in readers_behind(settings, log, plan)
        cluster.scheduler.close()
