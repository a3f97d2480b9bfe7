"""A change of policy, made in place or not, reaches all that a rebuild would."""

from fairtide.ledger.state import queue_tree
from support.scenario_commands import play


def test_a_parent_refuses_the_pods_that_wait_in_its_children():
    printed = play(
        "policy {queues: {p: {}, p.a: {}}}",
        "pod a queue=p.a cpu=1",
        "round",
        "policy {queues: {p: {namespaces: [other]}, p.a: {}}}",
        "round",
    )
    assert printed == ["waiting a: not-admitted"]


def test_an_empty_queue_goes_with_its_listing():
    printed = play(
        "policy {queues: {a: {}, b: {}}}",
        "round",
        "policy {queues: {a: {}}}",
        "round",
        "show queue b considered",
    )
    assert printed == ["no queue b"]


def test_a_queue_stays_for_a_pod_that_came_earlier_in_the_round():
    printed = play(
        "policy {queues: {a: {}, b: {}}}",
        "round",
        "pod p queue=b cpu=1",
        "policy {queues: {a: {}}}",
        "round",
    )
    assert printed == ["waiting p: unknown-queue"]


def test_a_queue_that_becomes_listed_no_longer_counts_as_refused(monkeypatch):
    monkeypatch.setattr(queue_tree, "MAX_QUEUES", 2)
    printed = play(
        "policy {queues: {a: {}}}",
        "pod b queue=b cpu=1",
        "pod c queue=c cpu=1",
        "round",
        "policy {queues: {b: {}}}",
        "pod d queue=d cpu=1",
        "round",
    )
    assert "waiting d: unknown-queue" in printed


def test_a_change_to_preemption_reaches_the_pods_that_are_leaving():
    printed = play(
        "node n1 cpu=1",
        "pod going cpu=1 on=n1 terminating",
        "pod next cpu=1",
        "round",
        "policy {preemption: {eviction_deadline_seconds: 3600}}",
        "round",
        "clock +30m",
        "round",
    )
    assert printed == ["waiting next: awaiting-room"]
