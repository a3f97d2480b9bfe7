import pytest

from fairtide.core import Core, Witness
from fairtide.model.events import ObjectKind, PodEvent, PolicyEvent
from support.pools import job, node

INVALID = PolicyEvent(time_ms=1, document='{"queues": 1}')


def fail(event, error):
    pytest.fail(f"{event} was rejected: {error}")


def test_events_are_drawn_in_the_new_round_and_a_rejected_one_spoils_no_other():
    core, seen = Core(), []

    def events():
        for event in (node("n"), INVALID, job("a")):
            seen.append(core.ledger.round)
            yield event

    result = core.run_round(5, events(), lambda event, _: seen.append(event))
    assert seen == [1, 1, INVALID, 1]
    assert [change.pod_id for change in result.changes] == ["/a"]


def test_applying_a_round_gives_the_ledger_that_deciding_it_did():
    leader, standby, events = Core(), Core(), [node("n"), job("a"), job("b")]
    changes = leader.run_round(5, events, fail).changes
    standby.apply_round(1, 5, events, fail, changes)
    assert list(standby.ledger.dump()) == list(leader.ledger.dump())
    assert leader.decided_last_round
    leader.apply_round(2, 6, [], fail)
    assert not leader.decided_last_round


def test_the_view_follows_a_ledger_whose_tables_are_rebuilt():
    core = Core()
    ledger = core.ledger
    core.run_round(5, [node("n"), job("a")], fail)
    policy = PolicyEvent(time_ms=6, document='{"reclaim": {"enabled": true}}')
    core.run_round(6, [policy, job("b")], fail)
    assert sorted(ledger.pods) == ["/a", "/b"]
    assert [row.name for row in ledger.node_rows()] == ["n"]


def test_a_witness_gives_each_change_once_and_its_snapshot_first():
    core = Core()
    core.run_round(5, [node("n"), job("a")], fail)
    witness = Witness(core.ledger.dump())
    changed = witness.take_changed()
    assert [kind for kind, _ in changed.objects] == [ObjectKind.NODE]
    assert list(changed.pods) == ["/a"]

    deletion = PodEvent(time_ms=6, cluster="", uid="a", deleted=True)
    witness.apply_round(2, 6, [deletion], fail)
    changed = witness.take_changed()
    assert (changed.objects, changed.endings) == ({}, {"/a": deletion})
    assert changed.pods["/a"].state == "ended"
