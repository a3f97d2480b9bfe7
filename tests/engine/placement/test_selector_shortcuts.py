"""The selector index and the shortcuts around it change no answer."""

import pytest

from fairtide.ledger.state.selections import Matcher, term_matcher
from support.random_cluster_run import Run
from support.random_jobs import jobs_case, take_shortcuts_early


def _rules_in_use(pods):
    """Each as the matchers that a pod must all pass."""
    rules = set()
    for pod in pods:
        shape, namespace = pod.profile.shape, pod.event.namespace
        rules.add(tuple(term_matcher(term, namespace) for term in shape.pod_affinity))
        rules.update((term_matcher(term, namespace),) for term in shape.pod_anti_affinity)
        rules.update((Matcher(rule.selector, (namespace,)),) for rule in shape.spread)
    return rules - {()}


class _Run(Run):
    """The reference mode forms its lines from the index too, so that is checked apart."""

    def _judge(self, *_):
        pods, matches = self.ledger.pods.by_id.values(), self.ledger.pods.selectors.matches
        rules = _rules_in_use(pods)
        pairs = {(frozenset(), ())}
        for pod in pods:
            matched = frozenset(rule for rule in rules if all(matches(m, pod) for m in rule))
            pairs.add((matched, pod.selections))
            assert pod.line is None or pod.line.key.selections == pod.selections
        assert len(pairs) == len(dict(pairs)) == len({selections for _, selections in pairs})


def play_small(seed, monkeypatch):
    take_shortcuts_early(monkeypatch, seed)
    return _Run(jobs_case(seed, nodes=8 + seed % 11), ("reference",)).play()


@pytest.mark.parametrize("seed", range(90))
def test_a_small_cluster_agrees_with_the_reference_mode(seed, monkeypatch):
    assert len(play_small(seed, monkeypatch).history) >= 5


@pytest.mark.parametrize("seed", range(2))
def test_a_large_cluster_keeps_the_guarantees_with_and_without_shortcuts(seed):
    run = Run(jobs_case(seed, nodes=60), ("guarantees", "rebuilds", "reference")).play()
    assert run.exercised["placed"] > 20
