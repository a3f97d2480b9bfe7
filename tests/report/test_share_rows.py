from fairtide.engine import Engine
from fairtide.ledger import Ledger
from fairtide.model.events import NodeEvent, PodEvent, PolicyEvent
from fairtide.model.policy import parse_policy
from fairtide.model.rows import ShareRow
from fairtide.model.shape import Shape


def test_a_weight_of_minus_zero_gives_the_bytes_of_an_ordinary_zero():
    policy = parse_policy({"queues": {"a": {"weight": -0.0}, "b": {}}})
    ledger = Ledger()
    ledger.begin_round(1, 0)
    ledger.fold(PolicyEvent(time_ms=0, document=policy.document()))
    ledger.fold(NodeEvent(time_ms=0, name="n", allocatable={"cpu": "1"}))
    for queue in "ab":
        ledger.fold(PodEvent(time_ms=0, uid=queue, name=queue, queue=queue, shape=Shape()))
    shares = [row.fair_share for row in Engine(ledger).decide().rows if type(row) is ShareRow]
    assert list(map(repr, shares)) == ["0.0", "1.0"]
