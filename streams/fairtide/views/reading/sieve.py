"""Reading only some of a round's rows. Decoding is most of the cost of reading."""

import re
from collections.abc import Iterable, Iterator

from fairtide.log.codec import Codec
from fairtide.log.schemas import HEADER_BYTES
from fairtide.model.rounds import Fragment
from fairtide.model.rows import NodeRow, PodRow, Row

# Every row starts with its round and `deleted`. Its name or id follows, or a node's two names.
_BEFORE_NAME = re.compile(rb"[\x80-\xff]*[\x00-\x7f][\x00\x01]")
_short_name = re.compile(_BEFORE_NAME.pattern + rb"[\x00-\x7f]").match  # its length is one byte

RawRows = dict[tuple[type, bytes], bytes]  # the latest of each, by its type and encoded name


class Sieve:
    """Tells a row's type by its header, and what it is about by its first fields."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._kinds: dict[bytes, type] = {}

    def rows(self, messages: Iterable[bytes], *kinds: type) -> list[Row]:
        return self.decoded(value for _, value in self._values(messages, kinds))

    def raw(self, messages: Iterable[bytes], *kinds: type) -> RawRows:
        """Not yet decoded, since a later round may replace them."""
        rows: RawRows = {}
        for kind, value in self._values(messages, kinds):
            if kind is not NodeRow and (short := _short_name(value, HEADER_BYTES)):
                start = short.end() - 1
                rows[kind, value[start : start + 1 + (value[start] >> 1)]] = value
            else:
                rows[kind, _name(kind, value)] = value
        return rows

    def pod_rows(self, values: Iterable[bytes]) -> list[PodRow]:
        """Those among any messages of `ledger`. A pod's row is never in fragments."""
        return [
            self._codec.decode(each, PodRow) for each in values if self._kind_of(each) is PodRow
        ]

    def decoded(self, values: Iterable[bytes]) -> list[Row]:
        return self._codec.decode_all(values, Row)

    def _values(
        self, messages: Iterable[bytes], kinds: tuple[type, ...]
    ) -> Iterator[tuple[type, bytes]]:
        known, slices = self._kinds, []
        for message in messages:
            kind, value = known.get(message[:HEADER_BYTES]) or self._kind_of(message), message
            if kind is Fragment:
                slices.append((fragment := self._codec.decode(message, Fragment)).data)
                if not fragment.last:
                    continue
                value, slices = b"".join(slices), []
                kind = self._kind_of(value)
            if kind in kinds:
                yield kind, value

    def _kind_of(self, value: bytes) -> type:
        header = value[:HEADER_BYTES]
        if header not in self._kinds:
            self._kinds[header] = type(self._codec.decode(value))
        return self._kinds[header]


def text_of(name: bytes) -> str:
    """The name or id in a key of `RawRows`, but for a node's."""
    return name[_text_span(name, 0)[0] :].decode()


def is_deleted(value: bytes) -> bool:
    return bool(value[_name_start(value) - 1])


def _name(kind: type, value: bytes) -> bytes:
    start = _name_start(value)
    _, end = _text_span(value, start)
    return value[start : _text_span(value, end)[1] if kind is NodeRow else end]


def _name_start(value: bytes) -> int:
    before = _BEFORE_NAME.match(value, HEADER_BYTES)
    return before.end() if before else len(value) - 1  # a row that is so damaged won't decode


def _text_span(value: bytes, at: int) -> tuple[int, int]:
    """Avro writes twice a string's length before it, seven bits to a byte."""
    doubled = shift = 0
    while (byte := value[at]) & 0x80:
        doubled, shift, at = doubled | (byte & 0x7F) << shift, shift + 7, at + 1
    return at + 1, at + 1 + ((doubled | byte << shift) >> 1)
