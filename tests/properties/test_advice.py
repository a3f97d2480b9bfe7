"""Any advice that `explain` gives, when followed, starts the pod.

`ADVICE_CASES=3000` runs more cases, and `ADVICE_FIRST` says from which seed.
"""

import json
import os
from collections import Counter, defaultdict
from random import Random
from typing import get_args

import msgspec

from fairtide.core import Core, steps
from fairtide.model.events import NodeEvent
from fairtide.model.rows import LineRow
from fairtide.views.words.advice import advice_of
from support.advice_follower import Follower
from support.random_cluster import random_case
from support.random_cluster_run import Run

FIRST = int(os.environ.get("ADVICE_FIRST", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("ADVICE_CASES", "150")))
ASKED_OF_EACH_REASON = len(SEEDS) // 75
ASKED_MORE = {"cordoned": 2, "paused": 2, "disruption-budget": 3}  # their steps come up in no other


class RecordedRun(Run):
    """Keeps each pod that waits after each round, by its reason, with a snapshot of the pool."""

    def __init__(self, case):
        super().__init__(case, properties=())
        self.waits, self._reasons = defaultdict(list), {}

    def _judge(self, number, now_ms, events, result):
        self._reasons.update({r.id: r.reason for r in result.rows if isinstance(r, LineRow)})
        snapshot, pods = list(self.ledger.dump()), self.ledger.pods.by_id
        nodes = [each for each in snapshot if isinstance(each, NodeEvent)]
        for pod_id in sorted(pods):
            if line := pods[pod_id].line:
                reason = self._reasons[line.id]
                is_shut_out = reason == "never-fits" and any(n.cordoned for n in nodes)
                self.waits["cordoned" if is_shut_out else reason].append((snapshot, pod_id))


def ways_for(snapshot, pod_id):
    """As the API gives them."""
    ledger = Core(snapshot).ledger
    found = ledger.search_for_ways(pod_id).finish()
    advice = advice_of(found, ledger.round, ledger.now_ms, in_gang=bool(ledger.pods[pod_id].gang))
    return json.loads(msgspec.json.encode(advice))["ways"]


def test_any_advice_when_followed_starts_the_pod():
    actions, reasons, advised, false, followed = Counter(), Counter(), [], [], 0
    for seed in SEEDS:
        waits, random = RecordedRun(random_case(seed)).play().waits, Random(seed)
        # Pods as they come, to see how many get advice, and a quota of each reason.
        rare = [
            each
            for each in sorted(waits)
            if reasons[each] < ASKED_OF_EACH_REASON * ASKED_MORE.get(each, 1)
        ]
        reasons.update(rare)
        asked = [(False, *random.choice(waits[each])) for each in rare]
        if waits and seed % 4 == 0:
            asked.append((True, *random.choice([each for of in waits.values() for each in of])))
        for is_typical, snapshot, pod_id in asked:
            ways = ways_for(snapshot, pod_id)
            advised += [bool(ways)] * is_typical
            for way in ways:
                followed += 1
                actions.update(step["action"] for step in way["steps"])
                if not Follower(snapshot, pod_id).starts(way["steps"]):
                    false.append((seed, pod_id, way))
    print(f"advised {sum(advised)} of {len(advised)} typical pods")
    print(f"followed {followed} ways; asked {reasons}; steps {actions}")
    assert not false, false
    assert actions.keys() == {each.__struct_config__.tag for each in get_args(steps.Step)}
    assert sum(advised) > 0.7 * len(advised)


def test_a_pod_that_nobody_helps_does_not_start():
    """Or the follower would pass any advice."""
    for seed in range(10):
        for snapshot, pod_id in RecordedRun(random_case(seed)).play().waits["never-fits"][-1:]:
            assert not Follower(snapshot, pod_id).starts([{"action": "wait"}])
