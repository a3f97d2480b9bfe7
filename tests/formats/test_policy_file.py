import pytest

from fairtide.formats.policy_file import parse_policy_text, read_policy
from fairtide.model.errors import InputError
from fairtide.model.policy import Policy, QueuePolicy


@pytest.mark.parametrize(
    "text", ["{}", "# none\n---\n{}\n", "queues: {}", Policy().full_document()]
)
def test_a_policy_that_sets_nothing_is_the_default(text):
    assert parse_policy_text(text) == Policy()


def test_a_queue_may_be_only_a_name_and_null_stands_where_it_is_the_default():
    policy = parse_policy_text("queues:\n  a:\n  b: null\n  c: {namespaces: null}\n")
    assert policy == Policy(queues={name: QueuePolicy() for name in "abc"})


def test_each_key_decides_whether_its_value_is_text():
    policy = parse_policy_text("""
queues:
  2027: &team {weight: "2", static: yes, namespaces: [007, no], limit: {memory: 1e9}}
  2027.q1: {<<: *team, weight: .5}
  no:
round: {max_jobs_per_round: 1e3}
preemption: {mode: None}
""")
    team = policy.queues["2027"]
    assert (team.weight, team.static, team.namespaces) == (2, True, ("007", "no"))
    assert team.limit == policy.queues["2027.q1"].limit == {"memory": "1e9"}
    assert (policy.queues["2027.q1"].weight, policy.queues["no"].weight) == (0.5, 1)
    assert (policy.round.max_jobs_per_round, policy.preemption.mode) == (1000, "none")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "queues:\n  a:\n    wieght: 2",
            "line 3: queues.a.wieght: unknown key; did you mean weight?",
        ),
        ("\ngangs: {x: 1}", "line 2: gangs.x: unknown key; expected one of repair_timeout_seconds"),
        ("queues:\n  a: {}\n  a: {}", "line 3: key 'a' is already on line 2"),
        ('{"round": {},\n"round": {}}', "line 2: key 'round' is already on line 1"),
        ("queues:\n  a: {}\n  a.b:\n    weight: -1", "line 4: queues.a.b.weight: -1 is below"),
        ("queues:\n  a: {weight: nan}", "line 2: queues.a.weight: 'nan' is not a plain number"),
        ("queues:\n  a:\n    weight: 1,5", "line 3: queues.a.weight: '1,5' is not a plain number"),
        ("queues:\n  a.b: {}", "line 2: queues.a.b: its parent, 'a', is not listed"),
        ("queues:\n  a:\n    limit:\n      cpu: 4x", "line 4: queues.a: limit.cpu: '4x' is not a"),
        (
            "queues:\n  a:\n    limit: {cpu: 1}\n    reservation: {cpu: 2}",
            "line 4: queues.a: reservation.cpu (2) is above limit.cpu (1)",
        ),
        (
            "queues:\n  a: {limit: {memory: 64}}",
            "line 2: queues.a.limit.memory: '64' would be 64",
        ),
        (
            "nodes: {min_held_by_others: {memory: 512m}}",
            "line 1: nodes.min_held_by_others.memory: '512m' would be 0.512 bytes; give its unit",
        ),
        ("preemption:\n  mode: off", "line 2: preemption.mode: 'off' is unknown; expected one of"),
        *((text, "line 1: the policy is empty") for text in ("", "# none\n", "---\n", "null")),
        ("queues:\n  a:\n    weight:\n", "line 3: queues.a.weight: it has no value"),
        ("queues:\n  a:\n    weight: null\n", "line 3: queues.a.weight: it has no value"),
        ("queues:\n  a:\n    limit:\n    weight: 2", "line 3: queues.a.limit: it has no value"),
        ("queues:\n  a:\n    limit:\n      cpu:", "line 4: queues.a.limit.cpu: it has no value"),
        ("queues:\n  a:\n    namespaces:\n", "line 3: queues.a.namespaces: it has no value"),
        ("queues:\n  a:\n    namespaces:\n    -", "line 3: queues.a.namespaces[0]: it is empty"),
        ("round: {}\nqueues:\n", "line 2: queues: it has no value"),
        ("preemption:\n#  mode: none\n", "line 1: preemption: it has no value"),
        ("preemption:\n  max_evictions_per_minute:", "line 2: preemption.max_evictions_per_minute"),
        (
            "priority_classes:\n  a: {preemptible: }",
            "line 2: priority_classes.a.preemptible: it has",
        ),
        ("queues: [a, b]", "line 1: queues: expected keys and values"),
        ("queues: {}\n---\nround: {}", "a policy is one YAML document, but this has 2"),
    ],
)
def test_a_malformed_policy_is_refused_with_its_line_and_key(tmp_path, text, message):
    path = tmp_path / "policy.yaml"
    path.write_text(text)
    with pytest.raises(InputError) as refusal:
        read_policy(path)
    assert str(refusal.value).startswith(f"{path}: {message}")
