"""Run a sweep as a team, through the gateway. Here a job is only printed, and ends at once.

python examples/teams/sweep.py 127.0.0.1:9092 demo vision
"""

import argparse
import sys

import fairtide

parser = argparse.ArgumentParser(description=__doc__)
for name in ("brokers", "pool", "team"):
    parser.add_argument(name)
arguments = parser.parse_args()

RATES = (0.1, 0.01, 0.001)

with fairtide.connect(arguments.brokers, arguments.pool, team=arguments.team) as team:
    left = set(team.submit_array("sweep", len(RATES), {"nvidia.com/gpu": 1}, time_limit="1h"))
    for refusal in team.confirm():
        sys.exit(f"refused: {refusal.cause}")
    for news in team.feed():
        if news.starts and news.uid in left:
            rate = RATES[fairtide.array_index(news.uid)]
            print(f"start {news.decision.pod} on {news.decision.node}, with rate {rate}")
            team.report_end(news.uid)
            left.remove(news.uid)
        elif news.cause:
            print(f"{news.kind}: {news.cause}", file=sys.stderr)
        if not left:
            break
