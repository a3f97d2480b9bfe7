"""Rounds on a clock that was far ahead, and the round that set it back."""

from contextlib import closing

import pytest

from fairtide.audit.export import export
from fairtide.audit.trim import plan_trim
from fairtide.formats.times import format_time, wall_clock_ms
from fairtide.log.folder.log import FolderLog
from fairtide.model.errors import FairtideError
from fairtide.views.log_query import LogQuery
from fairtide.views.reading import moments
from fairtide.views.records.usage import GapCause
from fairtide.views.web import Archive
from support.pools import end, node
from support.views import DAY_MS, HOUR_MS, Views, core_hours, queued

YEAR_MS = 365 * DAY_MS + 6 * HOUR_MS


@pytest.fixture
def views(redis, pool):
    return Views(redis.url, pool)


def run_ahead(views, ahead_ms, *events):
    """`a` holds a core for two hours. The next hour passes on a clock that is ahead."""
    cluster = views.cluster
    cluster.round(node("n"), queued("a", "a"), queued("steady", "steady"), after_ms=2 * HOUR_MS)
    cluster.round(node("n"), after_ms=2 * HOUR_MS)
    good_ms = cluster.now_ms
    cluster.round(node("n"), *events, after_ms=ahead_ms)
    for _ in range(30):
        cluster.round(node("n"), after_ms=60_000)
        views.step()
    cluster.now_ms = good_ms
    cluster.round(node("n"), after_ms=HOUR_MS)
    return good_ms


@pytest.mark.parametrize("ahead_ms", [YEAR_MS, 2 * HOUR_MS])
@pytest.mark.parametrize("restarts", [False, True])
def test_the_time_that_a_clock_skipped_is_not_billed(views, ahead_ms, restarts):
    good_ms = run_ahead(views, ahead_ms, end("a"), queued("b", "b"))
    views.cluster.round(node("n"), after_ms=4 * HOUR_MS)
    if restarts:
        views.crash()
    views.step()
    for usage in (views.query.usage(), LogQuery(views.cluster.log).usage()):
        assert core_hours(usage) == {"a": 2, "b": 4, "steady": 6}
        assert [(gap.cause, gap.from_ms, gap.until_ms) for gap in usage.gaps] == [
            (GapCause.CLOCK, good_ms, good_ms + HOUR_MS)
        ]


def test_where_no_allocation_changed_meanwhile_there_is_no_gap(views):
    run_ahead(views, YEAR_MS)
    views.step()
    assert (core_hours(views.query.usage()), views.query.usage().gaps) == (
        {"a": 3, "steady": 3},
        (),
    )


def test_a_log_that_starts_on_the_wrong_clock_counts_from_its_correction(views, tmp_path):
    good_ms = run_ahead(views, YEAR_MS, end("a"), queued("b", "b"))
    views.cluster.round(node("n"), after_ms=4 * HOUR_MS)
    export(views.cluster.log, tmp_path, 25)
    with closing(LogQuery(FolderLog(tmp_path))) as query:
        assert core_hours(query.usage()) == {"b": 4, "steady": 4}
        assert [(g.from_ms, g.until_ms) for g in query.usage().gaps] == [(None, good_ms + HOUR_MS)]
    with closing(LogQuery(FolderLog(tmp_path), format_time(good_ms + 2 * HOUR_MS))) as query:
        assert query.overview().stamp.round == 34


def test_a_trim_keeps_the_rounds_that_mending_the_usage_takes(views, tmp_path):
    run_ahead(views, YEAR_MS)
    export(views.cluster.log, tmp_path)
    with pytest.raises(FairtideError, match="after the latest round"):
        plan_trim(views.cluster.log, FolderLog(tmp_path), 30)


def test_a_pool_whose_time_is_still_ahead_is_not_trimmed(views, tmp_path):
    cluster = views.cluster
    cluster.round(node("n"), queued("a", "a"))
    cluster.now_ms = wall_clock_ms() + HOUR_MS
    for _ in range(30):
        cluster.round(node("n"))
    export(cluster.log, tmp_path)
    with pytest.raises(FairtideError, match="is ahead of this machine's"):
        plan_trim(cluster.log, FolderLog(tmp_path))


@pytest.mark.parametrize("ahead_ms", [YEAR_MS, 2 * HOUR_MS])
def test_charts_and_moments_leave_out_the_wrong_times(views, ahead_ms, tmp_path, monkeypatch):
    if ahead_ms == YEAR_MS:  # as in a long log
        monkeypatch.setattr(moments, "_SCANNED_OFFSETS", 2)
    good_ms = run_ahead(views, ahead_ms, end("a"))
    for _ in range(12):
        views.cluster.round(node("n"), after_ms=HOUR_MS // 4)
    views.step()
    true_ms = [good_ms - 2 * HOUR_MS, good_ms, *(good_ms + n * HOUR_MS // 4 for n in range(4, 17))]
    log = LogQuery(views.cluster.log)
    for query in (views.query, log):
        assert [point.time_ms for point in query.history(["steady"]).series[0].points] == true_ms
    for time_ms in true_ms:
        then = LogQuery(views.cluster.log, format_time(time_ms + 1))
        assert then.overview().stamp.time_ms == time_ms
    export(views.cluster.log, tmp_path)
    with closing(Archive(tmp_path)) as archive:
        assert [mark.time_ms for mark in archive.timeline().marks] == true_ms
