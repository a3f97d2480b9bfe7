"""Each mended fault of Faust, and the smoother, on a real broker."""

import asyncio
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from fairtide.log.codec import Codec, encode
from fairtide.log.contract import LogError, Unavailable
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.provision import TopicSpec
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.events import UsageEvent
from fairtide.processors.faust_worker.changelog import ChangelogWriter, read_changelogs
from fairtide.processors.faust_worker.smoother import Smoother
from fairtide.processors.faust_worker.topics import Topics
from fairtide.processors.faust_worker.watchdog import Watchdog
from fairtide.processors.faust_worker.worker import Worker


@pytest.fixture
def settings(kafka, pool):
    settings = KafkaSettings(kafka.brokers, pool)
    Topics(settings).ensure(TopicSpec(settings.name("numbers")))
    return settings


def transact(settings, *transactions):
    """Each is a value, and whether to commit it."""
    producer = Producer(settings.producer_config() | {"transactional.id": settings.pool})
    producer.init_transactions(60)
    for value, commit in transactions:
        producer.begin_transaction()
        producer.produce(settings.name("numbers"), value)
        producer.flush(60)
        (producer.commit_transaction if commit else producer.abort_transaction)(60)


def committed(settings):
    with closing(Consumer(settings.consumer_config(settings.name("test")))) as consumer:
        return consumer.committed([TopicPartition(settings.name("numbers"), 0)], 60)[0].offset


def work(settings, folder, script):
    """Run `script(worker)`, which declares what it needs and returns a coroutine function."""

    async def main():
        worker = Worker(settings, "test", folder, Watchdog())
        await asyncio.wait_for(worker.run(asyncio.Event(), script(worker)), 90)

    asyncio.run(main())


async def take_until(inbox, last):
    events = []
    while not events or events[-1].value != last:
        await asyncio.sleep(0.02)
        events += inbox.take()
    return events


def test_aborted_records_are_never_delivered(settings, tmp_path):
    transact(settings, (b"first", True), (b"aborted", False), (b"last", True))

    def script(worker):
        inbox = worker.inbox("numbers")

        async def process():
            values = [event.value for event in await take_until(inbox, b"last")]
            assert values == [b"first", b"last"]

        return process

    work(settings, tmp_path, script)


def test_one_commit_covers_many_transactions_and_stops_at_what_is_not_done(settings, tmp_path):
    transact(settings, *((b"%d" % number, number % 4 != 1) for number in range(12)))

    def script(worker):
        inbox = worker.inbox("numbers")

        async def process():
            *done, undone = await take_until(inbox, b"11")
            inbox.done(done)
            undone.ack()  # as Faust does to one that it skips
            await worker.app.consumer.commit()
            assert await asyncio.to_thread(committed, settings) == done[-1].message.offset + 1

        return process

    work(settings, tmp_path, script)


def test_a_refused_changelog_write_stops_the_worker_before_its_input_is_committed(
    settings, tmp_path
):
    transact(settings, (b"10", True), (b"5000000", True))
    kept = []

    def script(worker):
        inbox, table = worker.inbox("numbers"), worker.table("sizes")

        async def process():
            shard = worker.shard("numbers", 0, [table])
            await shard.claim()
            for event in await take_until(inbox, b"5000000"):
                try:
                    await shard.write({table: {"size": b"x" * int(event.value)}})
                finally:
                    kept.append(len(table.get("size")))
                    await worker.app.consumer.commit()
                inbox.done([event])

        return process

    with pytest.raises(LogError, match=r"can't write to topic .*test-sizes-changelog"):
        work(settings, tmp_path, script)
    assert (kept, committed(settings)) == ([10, 10], 1)


def test_a_claim_fences_the_last_writer_and_reads_only_what_it_committed(settings):
    names = [settings.name(each) for each in ("first", "second")]
    for name in names:
        Topics(settings).ensure(TopicSpec(name, exactly={"cleanup.policy": "compact"}))
    frozen, successor = (ChangelogWriter(settings, settings.pool, 0) for _ in range(2))
    with closing(frozen), closing(successor):
        frozen.claim(names, lambda: None)
        frozen.write({name: {"kept": b"1", "deleted": b"1"} for name in names})
        frozen.write({name: {"deleted": None} for name in names})
        with pytest.raises(LogError):  # midway, with the first changelog written
            frozen.write({names[0]: {"kept": b"2"}, names[1]: {"kept": b"2" * 5_000_000}})
        assert successor.claim(names, lambda: None) == {name: {"kept": b"1"} for name in names}
        with closing(ChangelogWriter(settings, settings.pool, 0)) as third:
            third.claim(names, lambda: None)
            third.write({names[0]: {"kept": b"3"}})
        with pytest.raises(Unavailable):
            successor.write({names[0]: {"kept": b"stale"}})
    assert read_changelogs(settings, names) == {names[0]: {"kept": b"3"}, names[1]: {"kept": b"1"}}


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_a_changelog_made_by_hand_is_refused_if_its_values_would_expire(settings, tmp_path, policy):
    name = settings.name("test-sizes-changelog")
    Topics(settings).ensure(TopicSpec(name, tuning={"cleanup.policy": policy}))
    with pytest.raises(LogError, match=f"--topic {name} --add-config cleanup.policy=compact$"):
        work(settings, tmp_path, lambda worker: worker.table("sizes"))


def test_samples_become_usage_events_and_bad_ones_stop_nothing(settings, tmp_path, caplog):
    start_ms = int(time.time() - 600) * 1000

    def sample(after_s, cpu):
        return encode(UsageEvent(time_ms=start_ms + after_s * 1000, name="n", total={"cpu": cpu}))

    def usage():
        return [Codec().decode_event(Topic.USAGE, each.value) for each in log.read(Topic.USAGE)]

    def script(worker):
        smoother = Smoother(worker, KafkaLog(settings))
        producer = Producer(settings.producer_config({"compression.type": "zstd"}))
        for key, value in [
            ("default/n", sample(0, "0")),
            ("default/n", b"not Avro"),
            ("default/n", None),
            ("wrong key", sample(1, "999")),
            ("default/n", sample(9999, "999")),
            ("default/n", sample(300, "100")),
        ]:
            producer.produce(settings.name("samples"), value, key)
        producer.flush(60)

        async def process():
            running = asyncio.ensure_future(smoother.run())
            while not running.done() and len(await asyncio.to_thread(usage)) < 2:
                await asyncio.sleep(0.1)
            running.cancel()

        return process

    with closing(KafkaLog(settings, create=True)) as log:
        work(settings, tmp_path, script)
        assert [event.total for event in usage()] == [{"cpu": "0"}, {"cpu": "63213m"}]
    assert "samples dropped" in caplog.text
