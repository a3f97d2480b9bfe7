"""Kill, freeze and cut off three brokers and two schedulers, under load. Then audit the lot.

python benchmarks/chaos.py
python benchmarks/chaos.py --only mixed --faults 30 --seed 7
python benchmarks/chaos.py --only mixed --faults 30 --no-fencing    # must fail
"""

import argparse
import shutil
import signal
import sys
import tempfile
import time
import traceback
from itertools import count
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tools")]

from servers import BUILD, KafkaCluster  # noqa: E402
from support import chaos  # noqa: E402
from support.live_pool import DECISIONS, SIGNS_OF_LIFE  # noqa: E402

MAX_SILENCE_S = 30
MAX_SILENCE_AFTER_A_LOST_MARKER_S = 65


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("turns", "mixed"), help="make just one of the two runs")
    parser.add_argument("--faults", type=int, default=300, help="how many the mixed run has")
    parser.add_argument("--seed", type=int, default=0, help="of the work and the faults' order")
    parser.add_argument(
        "--no-fencing", action="store_true", help="give each scheduler its own transactional id"
    )
    parser.add_argument(
        "--tuned-brokers", action="store_true", help="give the brokers request.timeout.ms=10000"
    )
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its processes are ended
    brokers = chaos.SHORT_REQUEST_TIMEOUT if options.tuned_brokers else {}
    passed = True
    if options.only != "mixed":
        print("Each broker killed and frozen in turn")
        passed &= run(chaos.each_broker_in_turn(), options, brokers, {})
    if options.only != "turns":
        print(f"{options.faults} mixed faults, with seed {options.seed}")
        faults = chaos.mixed(options.faults, options.seed)
        passed &= run(faults, options, brokers | chaos.ALLOW_SHORT_SESSION, chaos.SHORT_SESSION)
    return 0 if passed else 1


def run(
    faults: list[chaos.Fault],
    options: argparse.Namespace,
    broker_properties: dict[str, int],
    scheduler_properties: dict[str, int],
) -> bool:
    folder = Path(tempfile.mkdtemp(prefix="chaos-", dir=BUILD))
    started_s, numbers = time.monotonic(), count(1)

    def progress(fault: chaos.Fault, cause: str, silences_s: dict[str, float]) -> None:
        title = f"{time.strftime('%X')} {next(numbers):3}/{len(faults)} {fault}"
        print_row(title, silences_s, cause if cause == chaos.LOST_MARKER else "")

    print_header("Longest silence, in seconds")
    kafka = KafkaCluster(folder / "kafka", broker_properties)
    fencing = not options.no_fencing
    trial = chaos.Chaos(
        kafka, "chaos", folder, seed=options.seed, fencing=fencing, **scheduler_properties
    )
    try:
        with kafka:
            counts = trial.run(faults, progress)
    except Exception:  # noqa: BLE001 (whatever it is, the run has failed)
        print(f"{traceback.format_exc()}FAILED. The logs are in {folder}\n")
        return False
    finally:
        in_time = report_silences(trial.silences_s)
    for name, total in counts.items():
        print(f"{name:40}{total:>10,}")
    if not in_time:
        print(f"FAILED: all is right, but decisions resumed too late. The logs are in {folder}\n")
        return False
    shutil.rmtree(folder)
    print(
        f"Passed in {time.monotonic() - started_s:.0f} s. No process exited, no decision was lost "
        "or repeated, all work finished, no node was overbooked, usage is right, and replay "
        "verifies.\n"
    )
    return True


def report_silences(by_cause: dict[str, list[dict[str, float]]]) -> bool:
    """Returns whether decisions always resumed in time."""
    print_header("Worst by cause (and how often)")
    in_time = True
    for cause, times in sorted(by_cause.items()):
        worst_s = {sign: max(each[sign] for each in times) for sign in SIGNS_OF_LIFE}
        most_s = MAX_SILENCE_AFTER_A_LOST_MARKER_S if cause == chaos.LOST_MARKER else MAX_SILENCE_S
        is_late = worst_s[DECISIONS] > most_s
        print_row(f"{cause} ({len(times)})", worst_s, f"over {most_s} s" if is_late else "")
        in_time &= not is_late
    return in_time


def print_header(title: str) -> None:
    print(f"{title:40}" + "".join(f"{sign:>10}" for sign in SIGNS_OF_LIFE), flush=True)


def print_row(title: str, silences_s: dict[str, float], remark: str) -> None:
    figures = "".join(f"{silences_s[sign]:10.1f}" for sign in SIGNS_OF_LIFE)
    print(f"{title:40}{figures}  {remark}".rstrip(), flush=True)


if __name__ == "__main__":
    sys.exit(main())
