"""Schedules a pool on Kafka for a moment, as another release would have.

python other_release.py BROKERS POOL older|newer
"""

import sys
from contextlib import closing

import fairtide.engine
from fairtide.log import schemas
from fairtide.model.changes import Decision

DROPPED = {"Decision": "score", "NodeEvent": "reclaim", "PodRecord": "hold_lapsed_round"}
ADDED = {"Decision": {"name": "carbon_grams", "type": "long", "default": 0}}


def main(brokers, pool, age):
    definition_of = schemas.schema_definition

    def definition(kind):
        schema, name = definition_of(kind), kind.__name__
        if age == "older":
            schema["fields"] = [f for f in schema["fields"] if f["name"] != DROPPED.get(name)]
        elif name in ADDED:
            schema["fields"].append(ADDED[name])
        return schema

    schemas.schema_definition = definition
    Decision.carbon_grams = 0
    fairtide.engine.ENGINE_REVISION += -1 if age == "older" else 1

    from pools import job, node, send, settle

    from fairtide.log.kafka import KafkaLog
    from fairtide.log.kafka_settings import KafkaSettings
    from fairtide.processors.scheduler import Scheduler

    with closing(KafkaLog(KafkaSettings(brokers, pool), create=True)) as log:
        scheduler = Scheduler(log)
        for events in ([node("n", cpu="2"), job("first")], [job("second")], [job("third")]):
            send(log, *events)
            settle(scheduler)


if __name__ == "__main__":
    main(*sys.argv[1:])
