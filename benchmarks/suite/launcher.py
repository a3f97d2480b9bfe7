"""Run a command, and write what it cost as JSON: launcher.py FILE LIMIT_SECONDS COMMAND...

On Linux a child's peak memory starts at its parent's, so the parent has to be this small.
SIGTERM ends the command early; so does the limit, unless it is 0.
"""

import json
import os
import signal
import sys
import time

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def main() -> None:
    path, limit_s, *command = sys.argv[1:]
    stops, received = {signal.SIGTERM, signal.SIGALRM}, {}

    def stop(number, _):
        received.setdefault(number, time.time())
        os.kill(pid, signal.SIGKILL)

    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    for number in stops:
        signal.signal(number, stop)
    started_s = time.monotonic()
    pid = os.posix_spawn(command[0], command, os.environ, setsigmask=())
    signal.setitimer(signal.ITIMER_REAL, float(limit_s))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
    _, status, usage = os.wait4(pid, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    cost = {
        "status": os.waitstatus_to_exitcode(status),
        "timed_out_at_s": received.get(signal.SIGALRM),
        "wall_s": time.monotonic() - started_s,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_mib": usage.ru_maxrss * _MAXRSS_BYTES / 2**20,
    }
    with open(path, "w") as file:  # noqa: PTH123 (pathlib would make this process larger)
        json.dump(cost, file)


if __name__ == "__main__":
    main()
