"""A submitter's open transaction, on real Kafka."""

from contextlib import closing

from confluent_kafka import Producer

from fairtide.log.codec import encode
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.processors import open_transactions
from fairtide.processors.metrics import Metrics
from fairtide.processors.scheduler import Scheduler
from support.pools import eventually, job, node, send


def test_what_it_holds_back_is_counted_and_named(kafka, pool, monkeypatch, caplog):
    monkeypatch.setattr(open_transactions, "_WARN_AFTER_S", 1)
    caplog.set_level("INFO", "fairtide")
    settings = KafkaSettings(kafka.brokers, pool)
    with closing(KafkaLog(settings, create=True)) as log, closing(Scheduler(log)) as scheduler:
        metrics, placed = Metrics(log), []

        def turn():
            send(log, node("n"))  # another topic is always busy
            step = scheduler.step(0.1)
            metrics.observe(scheduler, step)
            placed.append(step.record.report.pods_placed if step else 0)
            return True

        def gauge(name, topic="jobs"):
            labels = {"pool": pool, "topic": topic}
            return metrics.registry.get_sample_value(f"fairtide_input_{name}", labels)

        send(log, job("early"))
        submitter = Producer({"bootstrap.servers": kafka.brokers, "transactional.id": pool})
        submitter.init_transactions(30)
        submitter.begin_transaction()
        submitter.produce(settings.name(Topic.JOBS), encode(job("open")))
        submitter.flush(30)
        send(log, job("later"), job("last"))

        eventually(lambda: turn() and "transaction at offset 1 of jobs holds back" in caplog.text)
        assert (sum(placed), gauge("lag_offsets")) == (1, 3)
        assert gauge("open_transaction_seconds") >= 1
        assert gauge("open_transaction_seconds", "nodes") == 0

        submitter.abort_transaction(30)
        eventually(lambda: turn() and sum(placed) == 3 and not gauge("open_transaction_seconds"))
        assert gauge("lag_offsets") == 0
        assert "the transaction on jobs has ended" in caplog.text
        assert caplog.text.count("holds back") == 1
