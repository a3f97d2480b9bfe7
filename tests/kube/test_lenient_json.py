"""JSON that an API server keeps, and msgspec refuses."""

import msgspec
import pytest

from fairtide.kube.lenient_json import decode, is_too_deep


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (rb"\ud800", "\ufffd"),
        (rb"\uDC00 \ud83d\ude00 \\ud800", "\ufffd \U0001f600 \\ud800"),
        (b"\xff", "\ufffd"),
    ],
)
def test_what_is_not_unicode_is_replaced(written, read):
    assert decode(b'{"text": "%s"}' % written) == {"text": read}


def test_only_the_deep_part_of_an_answer_is_lost():
    deep = b"[" * 5_000 + rb'"]\""' + b"]" * 5_000
    found = decode(b'{"a": %s, "b": {"c": ["[["]}, "d": [%s, %s]}' % (deep, deep, deep))
    assert found["b"] == {"c": ["[["]}
    assert [is_too_deep(each) for each in (found["a"], found["b"], *found["d"])] == [1, 0, 1, 1]


@pytest.mark.parametrize("answer", [b"<html>", b'{"a": [', b"[" * 5_000])
def test_a_broken_answer_is_still_refused(answer):
    with pytest.raises(msgspec.DecodeError):
        decode(answer)
