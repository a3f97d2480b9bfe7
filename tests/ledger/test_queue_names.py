"""A flood of invented queue names keeps no real queue out."""

import pytest

from fairtide.ledger import Ledger
from fairtide.model.errors import InputError
from fairtide.model.events import PodEvent, PolicyEvent
from fairtide.model.shape import Shape

MOST = 5


@pytest.fixture
def ledger(monkeypatch):
    monkeypatch.setattr("fairtide.ledger.state.queue_tree.MAX_QUEUES", MOST)
    ledger = Ledger()
    ledger.begin_round(1, 1)
    return ledger


def submit(ledger, *queues):
    for queue in queues:
        ledger.fold(PodEvent(time_ms=1, uid=queue, name="job", queue=queue, shape=Shape()))


def problem(ledger, queue):
    submit(ledger, queue)
    blocked = ledger.pods.by_id[f"/{queue}"].queue.problem
    return blocked and blocked.reason


def test_default_always_has_room(ledger):
    submit(ledger, *(f"q{number}" for number in range(MOST)))
    with pytest.raises(InputError, match="list the real ones in the policy"):
        submit(ledger, "one-more")
    assert problem(ledger, "default") is None


def test_malformed_names_have_a_limit_of_their_own(ledger):
    submit(ledger, *(f"empty..part{number}" for number in range(MOST)))
    with pytest.raises(InputError, match="unlisted or malformed"):
        submit(ledger, "empty..again")
    assert problem(ledger, "research") is None


def test_listed_queues_and_unlisted_names_leave_each_other_room(ledger):
    listed = ", ".join(f'"q{number}": {{}}' for number in range(MOST))
    ledger.fold(PolicyEvent(time_ms=1, document=f'{{"queues": {{{listed}}}}}'))
    assert [problem(ledger, f"typo{number}") for number in range(MOST)] == ["unknown-queue"] * MOST
    with pytest.raises(InputError, match="unlisted or malformed"):
        submit(ledger, "another-typo")
    assert problem(ledger, "q0") is None
    ledger.fold(PodEvent(time_ms=1, uid="typo0", deleted=True))
    ledger.finish_round()
    assert problem(ledger, "another-typo") == "unknown-queue"
