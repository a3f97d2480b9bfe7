"""Reading only some kinds of a round's rows."""

from fairtide.log.codec import Codec
from fairtide.log.rounds import WholeRound
from fairtide.log.schemas import HEADER_BYTES
from fairtide.log.topics import Topic
from fairtide.model.rounds import Fragment
from fairtide.model.rows import Row


class Sieve:
    """Tells a record's type by its header, since decoding is most of the cost of reading."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._kinds: dict[bytes, type] = {}

    def kind_of(self, value: bytes) -> type:
        header = value[:HEADER_BYTES]
        if header not in self._kinds:
            self._kinds[header] = type(self._codec.decode(value))
        return self._kinds[header]

    def rows(self, whole: WholeRound, *kinds: type) -> list[Row]:
        kept = {*kinds, Fragment}
        values = [value for value in whole.values[Topic.LEDGER] if self.kind_of(value) in kept]
        return self._codec.decode_all(values, Row)
