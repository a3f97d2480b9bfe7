from fairtide.ledger.containers.agenda import Agenda


def test_items_come_due_in_order_and_once():
    agenda = Agenda()
    for item, time_ms in (("b", 20), ("a", 10), ("c", 20), ("d", 5)):
        agenda.move(item, None, time_ms)
    agenda.move("d", 5, 30)
    assert (agenda.next_ms, agenda.take(20), agenda.take(29)) == (10, ["a", "b", "c"], [])
    agenda.move("d", 30, None)
    assert agenda.next_ms is None


def test_a_deadline_that_keeps_moving_leaves_nothing_behind():
    agenda = Agenda()
    agenda.move("first", None, 1)
    agenda.move("moving", None, 2)
    for time_ms in range(2, 10_000):
        agenda.move("moving", time_ms, time_ms + 1)
    assert len(agenda._times_ms) < 100
    assert (agenda.take(9_999), agenda.next_ms) == (["first"], 10_000)
