"""Replay on a real broker."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from fairtide.audit.replay import replay
from fairtide.log.codec import encode
from fairtide.log.contract import Message
from fairtide.log.kafka import cursor as kafka_cursor
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.rounds import OutputSpan, RoundEnvelope
from fairtide.processors.replica import Replica


@pytest.fixture
def log(kafka, pool):
    with closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log:
        yield log


def audit(log, **options):
    with closing(KafkaLog(log.settings)) as reading:
        return replay(reading, **options)


def tear_a_round(log, pool):
    """What a stray abort does: the decisions are lost, and the rest of the round commits."""
    with closing(Replica(log)) as replica:
        replica.catch_up()
    state, start = replica.state, replica.state.positions[Topic.JOBS]
    log.append(Topic.JOBS, [Message(encode(pool.job("torn")))])
    inputs = {Topic.JOBS: list(log.read(Topic.JOBS, start))}
    step = state.step(inputs, pool.now_ms, schemas_end=state.codec.refresh(), refresh=True)
    batch = {topic: list(map(Message, values)) for topic, values in step.values.items()}
    spans = log.lead().stage({Topic.DECISIONS: batch.pop(Topic.DECISIONS)})
    assert spans
    writer = log.lead()
    spans |= writer.stage(batch)
    envelope = RoundEnvelope(
        record=step.encoded_record,
        hash=step.hash,
        spans={topic.value: OutputSpan(*span) for topic, span in spans.items()},
        snapshot_offset=replica.snapshot.offset,
    )
    writer.commit({Topic.ROUNDS: [Message(encode(envelope))]})


def test_a_live_pool_verifies_with_one_consumer_a_topic_until_a_decision_is_forged(
    log, pool_on, monkeypatch
):
    pool = pool_on(log)
    pool.play_history()
    opened, make = [], kafka_cursor.KafkaCursor.__init__

    def counting(self, settings, topics, topic, *span):
        opened.append(topic)
        make(self, settings, topics, topic, *span)

    with monkeypatch.context() as patch:
        patch.setattr(kafka_cursor.KafkaCursor, "__init__", counting)
        verdict = audit(log)
    assert (verdict.fault, verdict.last_hash) == (None, pool.steps[-1].hash)
    opened.remove(Topic.ROUNDS)  # a look at the first round, which may be a restore's link
    assert len(opened) == len(set(opened))

    verdict = audit(log, progress=lambda n, _: pool.play(pool.job(f"late{n}")), settle_s=5)
    assert (verdict.fault, verdict.last_round) == (None, 6)
    assert audit(log, from_round=11).last_hash == pool.steps[-1].hash

    forged = replace(pool.steps[0].changes[0], pod="default/forged")
    log.append(Topic.DECISIONS, [Message(encode(forged))])
    fault = audit(log).fault
    assert fault.round == 13
    assert "default/forged" in fault.difference
    pool.play(pool.node("n3"), pool.job("after"))
    assert "default/forged" in audit(log).fault.difference


def test_a_torn_round_is_void_only_once_it_has_been_made_again(log, pool_on):
    pool = pool_on(log)
    pool.play(pool.node(), pool.job("a"))
    pool.scheduler.close()
    tear_a_round(log, pool)
    fault = audit(log).fault
    assert fault.round == 2
    assert "lacks decision" in fault.difference

    pool = pool_on(log)
    assert [change.uid for change in pool.play().changes] == ["torn"]
    verdict = audit(log)
    assert (verdict.fault, verdict.void_rounds, verdict.last_round) == (None, [2], 2)
