from collections import Counter

import pytest

from fairtide.log import commits
from fairtide.log.rounds import RoundReader
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler
from support.fault_simulation import FAULTS, World
from support.faulty_log import Broker, Transactions


def test_a_sample_of_seeds_passes_and_meets_every_fault():
    counts = sum((World(seed).play() for seed in range(40)), Counter())
    assert {*FAULTS, "fenced", "torn rounds", "preempted", "claims", "gangs"} <= set(counts)
    assert counts["overlapped rounds"] > counts["torn while the next was decided"] > 0
    assert {
        "records of orphans",
        "completed commits",
        "repeated rounds",
        "times turned back",
    } <= set(counts)


def test_a_seed_repeats_its_run():
    first, second = World(7), World(7)
    assert first.play() == second.play()
    assert first.submitter.rounds == second.submitter.rounds


def without_fencing(patch):
    patch.setattr(Broker, "fence", Broker.settle)


def without_reading_back(patch):
    commit = Scheduler._commit

    def trusting(self, step):
        self._read_back = False
        commit(self, step)
        self._read_back = True

    patch.setattr(Scheduler, "_commit", trusting)


def keeping_an_uncommitted_round(patch):
    patch.setattr(Replica, "ahead", property(lambda _: False, lambda *_: None), raising=False)


def adopting_leftovers(patch):
    patch.setattr(Transactions, "abort_leftovers", lambda _: None)


def leaving_orphans(patch):
    patch.setattr(commits, "void_orphans", lambda *_, **__: None)


def deciding_a_shown_round_anew(patch):
    patch.setattr(RoundReader, "shown", property(lambda _: None, lambda *_: None), raising=False)


def trusting_its_clock(patch):
    patch.setattr(Transactions, "broker_time_ms", lambda _: None)


@pytest.mark.parametrize(
    "weaken",
    [
        without_fencing,
        without_reading_back,
        keeping_an_uncommitted_round,
        adopting_leftovers,
        leaving_orphans,
        deciding_a_shown_round_anew,
        trusting_its_clock,
    ],
)
def test_it_catches_a_scheduler_that_lacks_a_safeguard(weaken, monkeypatch):
    weaken(monkeypatch)
    with pytest.raises(Exception, match="round"):
        [World(seed).play() for seed in range(60)]
