"""Schedules a pool on Kafka for a moment, as a later release with a new field might.

python later_release.py BROKERS POOL
"""

import sys
from contextlib import closing

import fairtide.engine
from fairtide.log import schemas
from fairtide.model.changes import Decision


def main(brokers, pool):
    definition_of = schemas.schema_definition

    def definition(kind):
        schema = definition_of(kind)
        if kind is Decision:
            schema["fields"].append({"name": "carbon_grams", "type": "long", "default": 0})
        return schema

    schemas.schema_definition = definition
    Decision.carbon_grams = 0
    fairtide.engine.ENGINE_REVISION += 1

    from pools import job, node, send, settle

    from fairtide.log.kafka import KafkaLog
    from fairtide.log.kafka_settings import KafkaSettings
    from fairtide.processors.scheduler import Scheduler

    with closing(KafkaLog(KafkaSettings(brokers, pool), create=True)) as log:
        scheduler = Scheduler(log)
        send(log, node("n"), job("first"))
        settle(scheduler)


if __name__ == "__main__":
    main(*sys.argv[1:])
