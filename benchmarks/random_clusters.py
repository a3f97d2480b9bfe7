"""Hold seeded random clusters against every property, and count what they exercised.

python benchmarks/random_clusters.py --seeds 50000
"""

import argparse
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.random_cluster import large_case, random_case
from support.random_cluster_run import PROPERTIES, Run
from support.random_cluster_shrink import explain


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=1_000, help="how many clusters")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--only", nargs="+", choices=PROPERTIES, default=PROPERTIES)
    parser.add_argument("--show", type=int, default=1, help="failures of each kind to shrink")
    parser.add_argument("--large", action="store_true", help="70 to 100 nodes; isn't shrunk")
    parser.add_argument(
        "--ends",
        type=int,
        default=8,
        help="count the clusters that preempt again after each of so many unrelated pods' ends",
    )
    options = parser.parse_args()

    times: Counter[str] = Counter()
    clusters: Counter[str] = Counter()
    failures, recurring = defaultdict(list), defaultdict(list)
    started_s = time.process_time()
    for seed in range(options.first, options.first + options.seeds):
        run = Run((large_case if options.large else random_case)(seed), options.only, options.ends)
        try:
            run.play()
        except Exception as error:  # noqa: BLE001 (a crash is a failure to report, like the others)
            failures[getattr(error, "name", None) or type(error).__name__].append(seed)
        if run.recurring:
            recurring[", ".join(sorted(run.recurring))].append(seed)
        times.update(run.exercised)
        clusters.update((+run.exercised).keys())
    each_ms = (time.process_time() - started_s) * 1000 / options.seeds

    print(f"{'exercised':40}{'times':>10}{'clusters':>10}")
    for name in sorted(clusters):
        print(f"{name:40}{times[name]:>10,}{clusters[name]:>10,}")
    failed = sum(map(len, failures.values()))
    print(f"\n{options.seeds:,} clusters, {each_ms:.1f} CPU ms each, {failed:,} failed")
    for kind, seeds in failures.items():
        print(f"\n{kind}: {len(seeds):,} failed, first seeds {seeds[:20]}")
        for seed in () if options.large else seeds[: options.show]:
            print(explain(seed, options.only, options.ends))
    if options.ends and "settles" in options.only:
        count = sum(map(len, recurring.values()))
        print(f"\n{count:,} preempt again after each of {options.ends} unrelated ends")
    for causes, seeds in recurring.items():
        print(f"\n{causes}: {len(seeds):,}, first seeds {seeds[:20]}")
        for seed in () if options.large else seeds[: options.show]:
            print(explain(seed, options.only, options.ends))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
