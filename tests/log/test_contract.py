"""One suite for every back end."""

import os
from contextlib import closing
from itertools import islice

import pytest

from fairtide.log.contract import (
    MAX_RECORD_BYTES,
    Fenced,
    LogError,
    Message,
    PastEnd,
    Record,
    RecordTooLarge,
    Trimmed,
)
from fairtide.log.folder.log import FolderLog
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from support.memory_log import MemoryLog

PODS, NODES, DECISIONS, ROUNDS = Topic.PODS, Topic.NODES, Topic.DECISIONS, Topic.ROUNDS


trimmable = pytest.mark.parametrize("log", ["memory", "kafka"], indirect=True)


@pytest.fixture(params=["memory", "folder", "grouped", "kafka"])
def log(request, tmp_path, pool):
    if request.param == "memory":
        made = MemoryLog(pool)
    elif request.param == "kafka":
        made = KafkaLog(KafkaSettings(request.getfixturevalue("kafka").brokers, pool), create=True)
    else:
        made = FolderLog.create(tmp_path, pool, group_commits=request.param == "grouped")
    with closing(made):
        yield made
        assert made.verify() == []


def numbered(count, start=0, width=1):
    return [Message(b"%0*d" % (width, number)) for number in range(start, start + count)]


def numbers(records):
    return [int(record.value) for record in records]


def polls_until_caught_up(follower, **caps):
    polls = []
    for _ in range(10_000):
        if follower.caught_up:
            return [poll for poll in polls if poll]
        polls.append(follower.poll(timeout_s=5, **caps))
    pytest.fail("the follower never caught up")


def test_a_new_log_is_empty(log, pool):
    assert log.pool == pool
    assert {log.span(topic) for topic in Topic} == {(0, 0)}
    assert list(log.read(PODS)) == list(log.read_backwards(PODS)) == []
    follower = log.follow({PODS: 0})
    assert follower.caught_up
    assert follower.poll(timeout_s=0.02) == {}


def test_appended_bytes_come_back_in_order(log):
    log.append(PODS, [Message(b"\0\xff", b"key"), Message(b""), Message(b"c", b"")])
    log.append(PODS, [])
    log.append(PODS, [Message(b"d")])
    expected = [Record(0, b"\0\xff", b"key"), Record(1, b""), Record(2, b"c", b""), Record(3, b"d")]
    assert list(log.read(PODS)) == expected
    assert list(log.read(PODS, 1, 3)) == expected[1:3]
    assert list(log.read(PODS, 3, 99)) == expected[3:]
    assert list(log.read(PODS, 50)) == []
    assert log.span(PODS) == (0, 4)
    assert log.ends([NODES, PODS]) == {NODES: 0, PODS: 4}


def test_a_read_stops_at_the_end_that_it_began_with(log):
    log.append(PODS, numbered(3))
    reading = log.read(PODS)
    next(reading)
    log.append(PODS, numbered(3, start=3))
    assert numbers(reading) == [1, 2]


def test_spans_find_each_commits_records(log):
    writer = log.lead()
    spans = []
    for start in (0, 10, 20):
        staged = writer.stage({DECISIONS: numbered(10, start), Topic.LEDGER: []})
        spans.append(staged | writer.commit({ROUNDS: numbered(1, start)}))
    for start, span in zip((0, 10, 20), spans, strict=True):
        assert set(span) == {DECISIONS, ROUNDS}
        assert numbers(log.read(DECISIONS, *span[DECISIONS])) == list(range(start, start + 10))
        assert numbers(log.read(ROUNDS, *span[ROUNDS])) == [start]
    assert numbers(log.read_backwards(ROUNDS)) == [20, 10, 0]
    assert numbers(log.read_backwards(ROUNDS, spans[2][ROUNDS].start)) == [10, 0]


def test_staged_records_are_invisible_until_the_commit(log):
    writer = log.lead()
    follower = log.follow({DECISIONS: 0})
    writer.stage({DECISIONS: numbered(2)})
    assert list(log.read(DECISIONS)) == []
    assert follower.poll(timeout_s=0.2) == {}
    writer.commit({})
    assert numbers(log.read(DECISIONS)) == [0, 1]
    assert numbers(follower.poll(timeout_s=10)[DECISIONS]) == [0, 1]


def test_closing_a_writer_drops_what_it_staged(log):
    writer = log.lead()
    writer.stage({DECISIONS: numbered(2)})
    writer.close()
    with pytest.raises(LogError, match="closed"):
        writer.commit({})
    log.lead().commit({DECISIONS: numbered(1, start=7)})
    assert numbers(log.read(DECISIONS)) == numbers(log.read_backwards(DECISIONS)) == [7]


def test_a_new_leader_fences_the_old(log):
    old = log.lead()
    old.commit({DECISIONS: numbered(1)})
    old.stage({DECISIONS: numbered(1, start=1)})
    new = log.lead()
    with pytest.raises(Fenced):
        old.commit({ROUNDS: numbered(1)})
    new.commit({DECISIONS: numbered(1, start=2)})
    assert numbers(log.read(DECISIONS)) == [0, 2]
    assert list(log.read(ROUNDS)) == []


def test_an_oversized_record_is_refused_with_its_whole_call(log):
    largest = Message(os.urandom(MAX_RECORD_BYTES - 1), b"k")
    batch = [Message(b"small"), Message(largest.value, b"kk")]
    writer = log.lead()
    with pytest.raises(RecordTooLarge, match="pods: a record of 1,000,001 bytes"):
        log.append(PODS, batch)
    with pytest.raises(RecordTooLarge):
        writer.commit({ROUNDS: numbered(1), DECISIONS: batch})
    log.append(PODS, [largest])
    writer.commit({DECISIONS: [largest]})
    assert (
        list(log.read(PODS)) == list(log.read(DECISIONS)) == [Record(0, largest.value, largest.key)]
    )
    assert list(log.read(ROUNDS)) == []


def test_a_large_batch_commits_and_reads_from_anywhere(log):
    count = 120_000 if isinstance(log, KafkaLog) else 20_000  # past the producer's queue
    span = log.lead().commit({DECISIONS: numbered(count, width=40)})[DECISIONS]
    log.append(PODS, numbered(1))  # a grouped folder writes now
    assert span == (0, count)
    assert numbers(log.read(DECISIONS)) == list(range(count))
    for start in (1, count * 2 // 3, count - 2):
        assert numbers(log.read(DECISIONS, start, start + 2)) == [start, start + 1]
    newest = numbers(islice(log.read_backwards(DECISIONS), 6_000))
    assert newest == list(range(count - 1, count - 6_001, -1))


def test_large_records_read_backwards(log):
    messages = [Message(b"x" * 900_000, b"%d" % number) for number in range(20)]
    log.lead().commit({Topic.SNAPSHOTS: messages + [Message(b"", b"20")] * 20})
    keys = [int(record.key) for record in log.read_backwards(Topic.SNAPSHOTS)]
    assert keys == [20] * 20 + list(range(19, -1, -1))


def test_a_follower_catches_up_and_then_sees_new_records(log):
    writer = log.lead()
    writer.commit({ROUNDS: numbered(3)})
    log.append(PODS, numbered(5))
    follower = log.follow({PODS: 2, ROUNDS: 0})
    assert not follower.caught_up
    assert follower.lag()[PODS] == 3
    polls = polls_until_caught_up(follower)
    assert [n for poll in polls for n in numbers(poll.get(PODS, []))] == [2, 3, 4]
    assert follower.positions == {PODS: 5, ROUNDS: log.span(ROUNDS).end}
    assert follower.lag() == {PODS: 0, ROUNDS: 0}
    log.append(PODS, numbered(1, start=5))
    assert follower.poll(timeout_s=10) == {PODS: [Record(5, b"5")]}
    follower.close()
    with pytest.raises(LogError, match="closed"):
        follower.poll()


@pytest.mark.parametrize("caps", [{"max_records": 7}, {"max_bytes": 700}])
def test_polls_keep_to_their_caps_and_lose_nothing(log, caps):
    for topic in (PODS, NODES):
        log.append(topic, numbered(100, width=100))
    polls = polls_until_caught_up(log.follow({NODES: 0, PODS: 0}), **caps)
    assert max(sum(map(len, poll.values())) for poll in polls) == 7
    assert all(list(poll) in ([NODES, PODS], [NODES], [PODS]) for poll in polls)
    for topic in (PODS, NODES):
        assert [n for poll in polls for n in numbers(poll.get(topic, []))] == list(range(100))


@pytest.mark.parametrize("max_records", [1, 100])
def test_a_flood_starves_no_other_topic(log, max_records):
    log.append(PODS, numbered(20_000))
    log.append(NODES, numbered(50))
    follower = log.follow({PODS: 0, NODES: 0})
    while not follower.positions[NODES]:
        follower.poll(max_records=1, timeout_s=5)
        follower.poll(max_records=0, timeout_s=0.005)  # a pause, for Kafka's first fetch
    flood_start = follower.positions[PODS]
    while follower.positions[NODES] < 50:
        follower.poll(max_records=max_records, timeout_s=5)
    assert follower.positions[PODS] - flood_start <= 51


def test_following_from_past_the_end_is_an_error(log):
    log.append(PODS, numbered(2))
    with pytest.raises(PastEnd, match="pods: offset 3 is past its end, 2"):
        log.follow({NODES: 0, PODS: 3})


@trimmable
def test_a_trimmed_position_is_an_error_and_never_a_jump(log):
    log.append(PODS, numbered(10))
    log.trim(PODS, 4)
    log.trim(PODS, 2)
    assert log.span(PODS) == (4, 10)
    assert numbers(log.read(PODS)) == numbers(log.read_backwards(PODS))[::-1] == [4, 5, 6, 7, 8, 9]
    with pytest.raises(Trimmed, match="offset 3 has been trimmed; history starts at 4"):
        list(log.read(PODS, 3))
    with pytest.raises(Trimmed):
        log.follow({PODS: 3})
    with pytest.raises(PastEnd):
        log.trim(PODS, 11)


@trimmable
def test_a_trim_that_overtakes_a_follower_stops_it(log):
    log.append(PODS, numbered(12_000, width=3_000))
    follower = log.follow({PODS: 0})
    offsets = [follower.poll(max_records=1, timeout_s=10)[PODS][0].offset]
    log.trim(PODS, 11_999)

    def drain():
        for _ in range(100):
            offsets.extend(each.offset for each in follower.poll(timeout_s=5).get(PODS, []))

    for _ in range(2):
        with pytest.raises(Trimmed):
            drain()
    assert offsets == list(range(follower.positions[PODS]))
