"""Run seeds of the fault simulation, and count what they went through.

python benchmarks/fault_seeds.py --seeds 10000
python benchmarks/fault_seeds.py --first 123 --seeds 1    # repeats one seed
"""

import argparse
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.fault_simulation import World

_TRACEBACKS = 3
_PROGRESS_EVERY = 250


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10_000, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()

    counts: Counter[str] = Counter()
    failed = 0
    cpu_s, wall_s = time.process_time(), time.monotonic()
    for seed in range(options.first, options.first + options.seeds):
        try:
            counts += World(seed).play()
        except Exception as error:  # noqa: BLE001 (a crash is a failure to report, like the others)
            failed += 1
            print(f"seed {seed}: {error!r:.200}", flush=True)
            if failed <= _TRACEBACKS:
                traceback.print_exc()
        if (seed + 1) % _PROGRESS_EVERY == 0:
            print(f"up to seed {seed}: {failed} failed", file=sys.stderr, flush=True)
    cpu_s, wall_s = time.process_time() - cpu_s, time.monotonic() - wall_s

    for name, count in sorted(counts.items()):
        print(f"{name:32}{count:>10,}")
    print(
        f"\n{options.seeds:,} seeds, {failed:,} failed; {wall_s:.0f} s, of which CPU {cpu_s:.0f} s "
        f"({cpu_s * 1000 / options.seeds:.0f} ms a seed)"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
