"""Long-running `fairtide` commands, of any release, none of which may end by itself."""

import os
import re
import subprocess
from itertools import count

from support.pools import FAIRTIDE

_STOP_TIMEOUT_S = 60


class Daemon:
    def __init__(self, command, log_file, variables):
        self.name, self.log_file = log_file.stem, log_file
        self.output_file = log_file.with_suffix(".out")
        self.ended_on_purpose = False
        with log_file.open("w") as stderr, self.output_file.open("w") as stdout:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=stdout, stderr=stderr, env=os.environ | variables
            )

    @property
    def said(self):
        return self.log_file.read_text()

    @property
    def role(self):
        """What a scheduler last said that it does: "leading", "standing by" or "recovering"."""
        roles = re.findall("(?:leading|standing by)(?= after round)|recovering", self.said)
        return roles[-1] if roles else "recovering"

    def stop(self):
        self.ended_on_purpose = True
        self.process.terminate()
        status = self.process.wait(_STOP_TIMEOUT_S)
        assert status == 0, f"{self.name} stopped with status {status}:\n{self.said[-2_000:]}"

    def kill(self):
        self.ended_on_purpose = True
        self.process.kill()
        self.process.wait()


class Daemons:
    """Those of one pool. Each writes NAME-NUMBER.log and .out in `folder`."""

    def __init__(self, brokers, pool, folder):
        self.where = ["--brokers", brokers, "--pool", pool]
        self.folder = folder
        self.started = []
        self._numbers = count(1)

    def start(self, command, *arguments, program=(FAIRTIDE,), **properties):
        """Keywords are Kafka properties."""
        name = f"{command}-{next(self._numbers)}"
        variables = {
            f"FAIRTIDE_KAFKA_{key.upper()}": str(value) for key, value in properties.items()
        }
        variables["TMPDIR"] = str(self.folder)  # for the tables of `views`
        line = [*program, command, *self.where, *arguments]
        self.started.append(Daemon(line, self.folder / f"{name}.log", variables))
        return self.started[-1]

    def check(self):
        for each in self.started:
            if not each.ended_on_purpose and (status := each.process.poll()) is not None:
                raise AssertionError(f"{each.name} exited with {status}:\n{each.said[-2_000:]}")

    def close(self):
        for each in self.started:
            each.kill()
