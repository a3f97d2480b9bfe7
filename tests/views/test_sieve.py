"""The sieve tells rows apart by their bytes, so it depends on the order of their fields."""

import pytest

from fairtide.log.codec import Codec, encode, encode_all
from fairtide.model.rows import LineRow, NodeRow, NodeTypeRow, PodRow, PodState, QueueRow, ShareRow
from fairtide.views.reading.sieve import Sieve, is_deleted, text_of

ROWS = {
    NodeRow: lambda name, **rest: NodeRow(cluster="c", name=name, **rest),
    NodeTypeRow: lambda name, **rest: NodeTypeRow(id=name, **rest),
    QueueRow: lambda name, **rest: QueueRow(name=name, **rest),
    ShareRow: lambda name, **rest: ShareRow(name=name, **rest),
    LineRow: lambda name, **rest: LineRow(id=name, **rest),
    PodRow: lambda name, **rest: PodRow(
        id=name, pod="p", queue="q", state=PodState.WAITING, since_ms=1, **rest
    ),
}
NAMES = ["", "a", "é" * 31, "b" * 63, "b" * 64, "b" * 9_000]


@pytest.mark.parametrize("kind", ROWS)
def test_only_the_last_row_of_each_name_is_kept(kind):
    early = [ROWS[kind](name, round=1) for name in NAMES]
    late = [ROWS[kind](name, round=2**20, deleted=True) for name in NAMES]
    sieve = Sieve(Codec())
    raw = sieve.raw(map(encode, early + late), kind)
    assert sieve.decoded(raw.values()) == late
    assert [is_deleted(encode(rows[0])) for rows in (early, late)] == [False, True]
    assert kind is NodeRow or [text_of(name) for _, name in raw] == NAMES


def test_a_row_in_fragments_is_one_row():
    huge = LineRow(round=1, id="huge", detail="x" * 2_000_000)
    messages, sieve = encode_all([huge, ShareRow(round=1, name="a")]), Sieve(Codec())
    assert len(messages) > 2
    assert sieve.decoded(sieve.raw(messages, LineRow).values()) == [huge]
