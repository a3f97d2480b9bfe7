"""Schedules a pool on Kafka for a moment, as a later release might.

python later_release.py BROKERS POOL field|revision
"""

import sys
from contextlib import closing

import fairtide.core
from fairtide.log import schemas
from fairtide.model.changes import Decision


def add_field():
    definition_of = schemas.schema_definition

    def definition(kind):
        schema = definition_of(kind)
        if kind is Decision:
            schema["fields"].append({"name": "carbon_grams", "type": "long", "default": 0})
        return schema

    schemas.schema_definition = definition
    Decision.carbon_grams = 0


def main(brokers, pool, novelty):
    if novelty == "field":
        add_field()
    else:
        fairtide.core.ENGINE_REVISION += 1

    from pools import job, node, send, settle

    from fairtide.log.kafka.log import KafkaLog
    from fairtide.log.kafka.settings import KafkaSettings
    from fairtide.processors.scheduler import Scheduler

    with closing(KafkaLog(KafkaSettings(brokers, pool), create=True)) as log:
        scheduler = Scheduler(log)
        for events in ([node("n"), job("first")], [job("second")]):  # the first has a snapshot
            send(log, *events)
            settle(scheduler)


if __name__ == "__main__":
    main(*sys.argv[1:])
