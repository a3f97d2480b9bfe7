import json
from fractions import Fraction

import pytest
import yaml

from fairtide.model.errors import InputError
from fairtide.model.policy import (
    HOUR_MS,
    Policy,
    QueuePolicy,
    exact,
    parse_policy,
    parse_policy_document,
    quota_amounts,
    to_ms,
)


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("queus: {}", "", "unknown key `queus`"),
        ("queues: {a: {wieght: 2}}", "queues.a", "unknown key `wieght`"),
        ("queues: {a: {weight: -1}}", "queues.a.weight", "at least 0"),
        ("queues: {a: {weight: .nan}}", "queues.a.weight", "at least 0"),
        ("queues: {a: {weight: .inf}}", "queues.a.weight", "at most"),
        ("queues: {a: {slack_limit_percent: 101}}", "queues.a.slack_limit_percent", "at most 100"),
        ("queues: {a: {limit: {cpu: lots}}}", "queues.a", "limit.cpu: 'lots' is not"),
        ("queues: {a: {limit: {gpu: 4}}}", "queues.a", "limit names 'gpu'"),
        ("queues: {a: {reservation: {cpu: -1}}}", "queues.a", "reservation.cpu"),
        (
            "queues: {a: {reservation: {memory: 1Gi}, limit: {memory: 1G}}}",
            "queues.a",
            "reservation.memory (1Gi) is above limit.memory (1G)",
        ),
        ("queues: {a: {}, a.b.c: {}}", "queues.a.b.c", "its parent, 'a.b', is not listed"),
        ("queues: {a..b: {}}", "queues.a..b", "no empty part"),
        ("queues: {a.b.c.d.e.f.g.h.i: {}}", "queues.a.b.c.d.e.f.g.h.i", "at most 8 deep"),
        ("queues: {a: {weight: }}", "queues.a.weight", "expected a number, not nothing"),
        ("queues: {a: {limit: }}", "queues.a.limit", "expected a mapping, not nothing"),
        ("preemption:", "preemption", "expected a mapping, not nothing"),
        ("queues: [a, b]", "queues", "expected a mapping, not a list"),
        ("priority_classes: {x: {priority: 2147483648}}", "priority_classes.x.priority", "at most"),
        (
            "priority_classes: {x: {max_fraction_per_queue: {cpu: 50}}}",
            "priority_classes.x.max_fraction_per_queue",
            "at most 1",
        ),
        ("scarcity: {ram: 0}", "scarcity", "'ram', which is no Kubernetes resource"),
        ("round: {max_jobs_per_round: 0}", "round.max_jobs_per_round", "at least 1"),
        ("preemption: {mode: some}", "preemption.mode", "'some'"),
        ("binding: {deadline_seconds: 0}", "binding.deadline_seconds", "at least 0.001"),
        ("reclaim: {cpu: request}", "reclaim.cpu", "'request'"),
        ("nodes: {min_held_by_others: {cpu: x}}", "nodes", "min_held_by_others.cpu"),
    ],
)
def test_a_bad_policy_is_refused_naming_the_key(text, place, cause):
    with pytest.raises(InputError) as refusal:
        parse_policy(yaml.safe_load(text))
    assert str(refusal.value).startswith(place)
    assert cause in str(refusal.value)


@pytest.mark.parametrize("document", ["", "queues: {}", '{"scarcity": {"cpu": 1e999}}'])
def test_a_document_that_is_not_json_is_refused(document):
    with pytest.raises(InputError, match=r"^the policy is not JSON$"):
        parse_policy_document(document)


@pytest.mark.parametrize("depth", [101, 900, 100_000])
@pytest.mark.parametrize("closed", [True, False])
def test_a_deep_document_has_one_cause_however_much_stack_is_left(depth, closed):
    with pytest.raises(InputError, match=r"^the policy nests more than 100 deep$"):
        parse_policy_document('{"]\\"}":' * depth + "1" + "}" * depth * closed)


def test_a_stored_document_keeps_the_meaning_of_its_nulls():
    assert parse_policy_document("null") == Policy()
    document = '{"queues": {"a": null, "b": {"weight": null, "limit": null}}, "round": null}'
    assert parse_policy_document(document) == Policy(queues={name: QueuePolicy() for name in "ab"})


def test_the_document_names_only_what_is_no_default_and_reads_back():
    given = {"queues": {"a": {"limit": {"cpu": "4"}}, "b": {}}, "preemption": {"mode": "none"}}
    policy = parse_policy(given | {"holds": {"max_holds": 4}})
    assert json.loads(policy.document()) == given
    assert parse_policy_document(policy.document()) == policy


def test_the_full_document_has_the_defaults_filled_in_and_reads_back():
    policy = parse_policy({"queues": {"a": {"limit": {"cpu": "4"}}}})
    document = json.loads(policy.full_document())
    assert document["queues"]["a"]["weight"] == 1
    assert document["preemption"]["long_run_hours"] == 4
    assert parse_policy_document(policy.full_document()) == policy


def test_the_order_of_keys_does_not_reach_the_document():
    one = parse_policy({"queues": {"a": {"limit": {"cpu": 1, "memory": 2}}, "b": {}}})
    other = parse_policy({"queues": {"b": {}, "a": {"limit": {"memory": 2, "cpu": 1}}}})
    assert one.document() == other.document()


def test_numbers_mean_what_was_written():
    assert exact(0.1) == Fraction(1, 10)
    assert to_ms(1.1, HOUR_MS) == 3_960_000
    assert quota_amounts({"cpu": 1.1, "memory": 1e18}) == {"cpu": 1100, "memory": 10**18}
