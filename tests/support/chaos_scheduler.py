"""The `fairtide` command, with snapshots so frequent that faults hit them.

python chaos_scheduler.py fenced|unfenced run ...
"""

import sys
import uuid

from fairtide.cli.app import main
from fairtide.log.kafka.log import KafkaLog
from fairtide.processors.scheduler import Scheduler


def stop_fencing():
    lead, own_id = KafkaLog.lead, str(uuid.uuid4())

    def lead_unfenced(log):
        log.transactional_id = own_id
        return lead(log)

    KafkaLog.lead = lead_unfenced


if __name__ == "__main__":
    Scheduler.__init__.__kwdefaults__["min_snapshot_work"] = 500
    if sys.argv.pop(1) == "unfenced":
        stop_fencing()
    main()
