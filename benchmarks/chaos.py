"""Kill and pause two schedulers, and restart their broker, under load. Then audit the lot.

python benchmarks/chaos.py
python benchmarks/chaos.py --no-fencing --kills 0 --restarts 0    # must fail
"""

import argparse
import os
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tools")]

from servers import BUILD, Kafka  # noqa: E402
from support.chaos import KILL, PAUSE, RESTART, Chaos  # noqa: E402


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100, help="of the leader, with SIGKILL")
    parser.add_argument("--pauses", type=int, default=10, help="of the leader, past its session")
    parser.add_argument("--restarts", type=int, default=5, help="of the broker")
    parser.add_argument("--seed", type=int, default=0, help="of the jobs and the faults' order")
    parser.add_argument(
        "--no-fencing", action="store_true", help="give each scheduler its own transactional id"
    )
    options = parser.parse_args()
    faults = {KILL: options.kills, PAUSE: options.pauses, RESTART: options.restarts}
    folder = BUILD / ("chaos-unfenced" if options.no_fencing else "chaos")
    shutil.rmtree(folder, ignore_errors=True)
    started_s = time.monotonic()

    def progress(done: Counter[str]) -> None:
        if done.total() % 10 == 0:
            tally = ", ".join(f"{done[fault]}/{total} {fault}" for fault, total in faults.items())
            print(f"{time.monotonic() - started_s:4.0f} s: {tally}", flush=True)

    with Kafka(folder / "kafka") as kafka:
        chaos = Chaos(kafka, "chaos", folder, seed=options.seed, fencing=not options.no_fencing)
        try:
            counts = chaos.run(faults, progress)
        except Exception as error:  # noqa: BLE001 (whatever it is, the run has failed)
            print(f"FAILED: {type(error).__name__}: {error}\nThe logs are in {folder}")
            return 1
    for name, count in counts.items():
        print(f"{name:20}{count:>10,}")
    print(
        "No decision was lost or repeated, every job finished, no node was overbooked, and replay "
        f"is clean. {time.monotonic() - started_s:.0f} s; CPU of the clients and the audit "
        f"{sum(os.times()[:2]):.0f} s."
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
