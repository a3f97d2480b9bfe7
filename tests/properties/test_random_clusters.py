"""Properties of the ledger and the engine, over seeded random clusters with histories.

`benchmarks/random_clusters.py --first SEED --seeds 1` repeats a failure.
"""

from collections import Counter, defaultdict

import pytest

from fairtide.model.reasons import PRODUCER_REASONS, Cause, Wait
from support.random_cluster import large_case, random_case
from support.random_cluster_run import PROPERTIES, BrokenPropertyError, Run
from support.random_cluster_shrink import explain

# The later ones reach rules that the first ones don't.
SEEDS = [*range(160), 161, 189, 192, 203, 213, 222, 247, 250, 273, 1011]
NOT_DRAWN = (Wait.CATCHING_UP, Wait.NOT_STOPPING)  # the clusters have no teams
EXERCISED = [
    *(f"preempted {cause}" for cause in ("priority", "fair-share", "reservation", "yielded")),
    *(f"preempted {cause}" for cause in (Cause.REVOKED, Cause.GANG_RELEASED, "in a gang")),
    *(f"withdrawn {cause}" for cause in (Cause.BIND_FAILED, Cause.BIND_OVERDUE)),
    *(f"withdrawn {cause}" for cause in (Cause.VICTIMS_STAYED, Cause.GANG_WITHDRAWN)),
    f"withdrawn {Cause.HANDED_OVER}",
    *(f"placed {how}" for how in ("in a gang", "after victims", "in a bridged cluster")),
    *("ready", "hold", "hold started", "figure", "overload", "searchmark"),
    *(f"preempted {cause}" for cause in (Cause.TIMED_OUT, Cause.GUEST)),
    *(f"preempted {how}" for how in ("with its owner", "within a budget", "despite a budget")),
    *(f"preempted {how}" for how in ("in a part", "for a newcomer", "after its protection")),
    *(f"preempted for {what}" for what in ("a GPU beside borrowed CPU", "a leaf's reservation")),
    *(f"placed {how}" for how in ("as a guest", "as backfill", "beside held room")),
    *(f"placed {how}" for how in ("with its queue's time limit", "with a deadline", "protected")),
    *("hold on a limit", "hold overdue", "bent weight"),
    *("placed on a flavor", "preempted for a reserved flavor"),
    *(f"placed on {what}" for what in ("a fraction", "whole numbered GPUs", "a partition")),
    *(f"placed on {what}" for what in ("a part of a named device", "a roaming device")),
    *(f"placed on a victim's {what}" for what in ("device", "exclusive volume")),
    *("placed on named devices for a plain request", "placed on devices that were held"),
    *("placed with a claim that it shares", "placed with claims in a gang"),
    *("placed after a victim's attachments", f"withdrawn {Cause.NODE_OVERFULL}"),
    *(f"placed in {whose} domain" for whose in ("a required", "a preferred", "a scope's")),
    *(f"placed in {what} after victims" for what in ("a domain", "slices")),
    *(f"placed in its running gang's {what}" for what in ("domain", "slices")),
    *("placed in a placeholder's domain", "placed in a domain that was held"),
    *(f"waits {reason}" for reason in Wait if reason not in {*NOT_DRAWN, *PRODUCER_REASONS}),
    f"waits {Wait.GATED}",
]


@pytest.fixture(scope="module")
def sample():
    """One pass serves every property: the seeds that break each, and what was exercised."""
    broken, clusters = defaultdict(list), Counter()
    for seed in SEEDS:
        run = Run(random_case(seed))
        try:
            run.play()
        except BrokenPropertyError as error:
            broken[error.name].append(seed)
        except Exception:  # noqa: BLE001 (reported below, with its seed and traceback)
            broken["no-crash"].append(seed)
        clusters.update((+run.exercised).keys())
    return broken, clusters


@pytest.mark.parametrize("name", ["no-crash", *PROPERTIES])
def test_the_property_holds(sample, name):
    if seeds := sample[0][name]:
        pytest.fail(f"seeds {seeds[:20]} fail\n{explain(seeds[0])}", pytrace=False)


@pytest.mark.parametrize("seed", range(3))  # the first has devices
def test_a_large_cluster_keeps_the_guarantees_with_and_without_shortcuts(seed):
    run = Run(large_case(seed), ("guarantees", "rebuilds", "reference", "work-conserving")).play()
    assert run.exercised["placed"] > 40


def test_the_sample_reaches_every_rule(sample):
    assert [name for name in EXERCISED if not sample[1][name]] == []
    for common in ("placed after victims", "placed in a gang", "hold"):
        assert sample[1][common] >= len(SEEDS) // 20
