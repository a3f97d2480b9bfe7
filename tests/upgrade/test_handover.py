"""The documented upgrade of a live pool: readers, then the leader, then producers."""

from contextlib import closing

import pytest

from fairtide.engine import ENGINE_REVISION
from fairtide.log.codec import Codec
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.changes import Figure
from fairtide.model.events import PodEvent
from fairtide.model.policy import MAX_QUEUES
from fairtide.model.shape import Shape
from support.daemons import Daemons
from support.live_pool import BINDS, LivePool
from support.pools import FAIRTIDE, eventually
from support.upgrade import (
    ODD_RESOURCE,
    OldProducer,
    Rounds,
    force_snapshot,
    json_of,
    output_of,
    send_odd_inputs,
    submit_odd_job,
)


def checks(verdict):
    assert verdict["verified"]
    return [(each["engine_revision"], each["check"]) for each in verdict["stretches"]]


def rejected_from_bridges(log, rounds):
    """Each event, with the engine revision that rejected it."""
    codec = Codec(log)
    return [
        (whole.record.engine_revision, codec.decode(record.value))
        for whole in rounds
        for reject in whole.rejects()
        if reject.topic == Topic.PODS
        for record in log.read(Topic.PODS, reject.offset, reject.offset + 1)
    ]


def test_a_pool_under_load_is_upgraded_without_losing_a_decision(
    old_release, kafka, pool, tmp_path
):
    old = (old_release.program,)
    with LivePool(kafka.brokers, pool, tmp_path) as live:
        start, where = live.daemons.start, live.daemons.where

        # Everything is of the old release, but for two of the three subscribers.
        leader = start("run", program=old)
        live.wait_for("the old leader", lambda: leader.role == "leading")
        old_bridge = start("bridge", *live.bridge_options, program=old)
        old_views = start("views", *live.views_options, program=old)
        log = live.enter_context(closing(live.connect()))
        rounds = live.enter_context(closing(Rounds(log)))
        producer = live.enter_context(closing(OldProducer(old_release, kafka.brokers, pool)))
        live.emit = producer.emit
        live.start_load()
        live.start_watch(old)
        live.wait_for("the old bridge to bind", lambda: live.seen_s[BINDS])
        live.wait_for("the old views", lambda: "filled Redis" in old_views.said)
        malformed = send_odd_inputs(producer, log, rounds, "before")
        force_snapshot(log, rounds)

        # New readers start from an old snapshot, and follow old rounds through further ones.
        standby = start("run")
        old_bridge.stop()
        start("bridge", *live.bridge_options)
        old_views.stop()
        views = start("views", *live.views_options)
        live.wait_for("the new standby", lambda: standby.role == "standing by")
        live.wait_for("the new views", lambda: "filled Redis" in views.said)
        for tag in ("first", "second"):
            malformed += send_odd_inputs(producer, log, rounds, tag)
            force_snapshot(log, rounds)
            live.wait_for_life()
        malformed += send_odd_inputs(producer, log, rounds, "last")  # in no old snapshot
        live.wait_for_life()
        assert (leader.role, standby.role) == ("leading", "standing by")

        leader.stop()
        live.wait_for("the new leader", lambda: standby.role == "leading")
        live.wait_for_life()

        # An old scheduler can't come back, and deposes nobody by trying.
        with pytest.raises(AssertionError, match="fields that this release doesn't know"):
            output_of(old_release.program, "run", *where)

        # Old producers go on, and then new ones.
        malformed += send_odd_inputs(producer, log, rounds, "after")
        live.wait_for_life()
        live.emit = live.client.emit
        live.wait_for_life()
        live.drain()

        # What the old release ran twice stays in history, and the new one runs once.
        placements = {tag: len(rounds.decisions(f"again-{tag}")) for tag in ("last", "after")}
        assert placements == {"last": 2, "after": 1}
        assert "ahead-last" in {each.cluster for each in rounds.changes(Figure) if each.reclaimable}
        assert standby.said.count(": leading") == 1
        verdict, counts = live.judge()

        assert not rejected_from_bridges(log, rounds)
    # And the job that the new leader would not run again.
    assert verdict.rejects == malformed + 1
    assert counts["preempted"]

    output_of(FAIRTIDE, "export", *where, tmp_path / "export")
    before, after = old_release.engine_revision, ENGINE_REVISION
    exported = json_of(FAIRTIDE, "replay", "--log", tmp_path / "export")
    assert checks(exported) == [(before, "applied"), (after, "redecided")]
    by_each = json_of(FAIRTIDE, "replay", *where, f"--decide-with={before}={old_release.program}")
    assert checks(by_each) == [(before, "redecided"), (after, "redecided")]
    assert exported["last_hash"] == by_each["last_hash"] == verdict.last_hash


def test_a_pool_that_invented_queues_have_filled_is_taken_over(old_release, kafka, pool, tmp_path):
    shape = Shape(requests={ODD_RESOURCE: "1"})
    invented = [
        PodEvent(time_ms=1, uid=f"i{n}", name=f"i{n}", queue=f"q{n}", shape=shape)
        for n in range(MAX_QUEUES + 10)
    ]
    with (
        closing(Daemons(kafka.brokers, pool, tmp_path)) as daemons,
        closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log,
        closing(Rounds(log)) as rounds,
        closing(OldProducer(old_release, kafka.brokers, pool)) as producer,
    ):
        leader = daemons.start("run", program=(old_release.program,))
        eventually(lambda: leader.role == "leading")
        standby = daemons.start("run")
        producer.call("set_policy", {"queues": {"listed": {}, "default": {}}})
        producer.call("add_node", "odd", {ODD_RESOURCE: 2})
        producer.emit(invented)
        rounds.wait_to_read_all(Topic.JOBS)
        assert sum(whole.record.rejects.count for whole in rounds) >= 10
        eventually(lambda: daemons.check() or standby.role == "standing by")
        leader.stop()
        producer.call("set_policy", {"queues": {"listed": {}, "default": {}, "later": {}}})
        submit_odd_job(producer, "ordinary", "default")
        submit_odd_job(producer, "newcomer", "later")
        eventually(lambda: daemons.check() or rounds.decisions("ordinary"))
        eventually(lambda: rounds.decisions("newcomer"))
    assert checks(json_of(FAIRTIDE, "replay", *daemons.where)) == [
        (old_release.engine_revision, "applied"),
        (ENGINE_REVISION, "redecided"),
    ]
