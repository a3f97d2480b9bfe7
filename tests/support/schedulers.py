"""`fairtide run` processes that start at once, forked from one that has done the imports."""

import multiprocessing
import os
import re
import sys
import uuid

from fairtide.cli.app import main
from fairtide.log.kafka import KafkaLog
from fairtide.processors.scheduler import Scheduler

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["fairtide.cli.app", "fairtide.cli.run", "fairtide.sdk", "fairtide.audit.replay"]
)


class SchedulerProcess:
    """`prepare` is called in the new process before the command starts."""

    def __init__(self, brokers, pool, log_file, prepare=None):
        self.log_file = log_file
        log_file.touch()
        arguments = (brokers, pool, log_file, prepare)
        self.process = _FORKS.Process(target=_run, args=arguments, daemon=True)
        self.process.start()

    @property
    def role(self):
        """What it last said that it does: "leading", "standing by" or "recovering"."""
        alive, said = self.process.is_alive(), self.log_file.read_text()
        assert alive, f"a scheduler stopped by itself:\n{said[-2_000:]}"
        return ["recovering", *re.findall("leading|standing by|recovering", said)][-1]

    def signal(self, number):
        os.kill(self.process.pid, number)

    def kill(self):
        self.process.kill()
        self.process.join()


def _run(brokers, pool, log_file, prepare):
    if prepare:
        prepare()
    with log_file.open("a") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
    sys.argv = ["fairtide", "run", "--brokers", brokers, "--pool", pool]
    main()


def for_chaos(session_ms, *, fencing):
    """A short session, and snapshots so frequent that faults hit them."""
    os.environ["FAIRTIDE_KAFKA_SESSION_TIMEOUT_MS"] = str(session_ms)
    Scheduler.__init__.__kwdefaults__["min_snapshot_work"] = 500
    if not fencing:
        lead, own_id = KafkaLog.lead, str(uuid.uuid4())

        def lead_unfenced(log):
            log.transactional_id = own_id
            return lead(log)

        KafkaLog.lead = lead_unfenced
