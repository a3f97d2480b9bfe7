"""Turning a ledger's time back, after rounds ran on a clock that was ahead."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from fairtide.model.events import BaseEvent
from fairtide.model.state import StateRecord


def rewound(records: Iterable[StateRecord], from_ms: int, to_ms: int) -> Iterator[StateRecord]:
    """A dump in which nothing happened after `to_ms`, and each timer has as long left as it had."""

    def corrected(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(corrected(name, each) for each in value)
        if isinstance(value, msgspec.Struct) and not isinstance(value, BaseEvent):
            fields = msgspec.structs.asdict(value)
            return type(value)(**{key: corrected(key, each) for key, each in fields.items()})
        if name.endswith("_ms") and value is not None and value > to_ms:
            return to_ms + max(0, value - from_ms)
        return value

    return (corrected("", record) for record in records)
