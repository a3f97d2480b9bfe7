"""Random clusters with preferences keep the guarantees, and no shortcut changes an answer."""

import pytest

from support.random_cluster import large_case, random_case
from support.random_cluster_run import Run
from support.random_jobs import jobs_case, take_shortcuts_early
from support.random_preferences import take_preference_shortcuts_early, with_preferences


def play_small(seed, monkeypatch):
    take_preference_shortcuts_early(monkeypatch, seed)
    return Run(with_preferences(random_case(seed))).play()


def play_jobs(seed, monkeypatch):
    take_shortcuts_early(monkeypatch, seed)
    take_preference_shortcuts_early(monkeypatch, seed)
    return Run(with_preferences(jobs_case(seed, nodes=8 + seed % 11)), ("reference",)).play()


def play_large(seed, monkeypatch):
    take_preference_shortcuts_early(monkeypatch, seed)
    return Run(with_preferences(large_case(seed)), ("guarantees", "reference")).play()


@pytest.mark.parametrize("seed", range(40))
def test_a_small_cluster_has_every_property(seed, monkeypatch):
    assert play_small(seed, monkeypatch).history


@pytest.mark.parametrize("seed", range(40))
def test_a_cluster_of_jobs_agrees_with_the_reference_mode(seed, monkeypatch):
    assert len(play_jobs(seed, monkeypatch).history) >= 5


@pytest.mark.parametrize("seed", range(2))
def test_a_large_cluster_agrees_with_the_reference_mode(seed, monkeypatch):
    assert play_large(seed, monkeypatch).exercised["placed"] > 40
