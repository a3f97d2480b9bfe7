"""Events as the messages that a team's topic takes."""

from collections.abc import Collection
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from fairtide.formats.times import format_time_limit
from fairtide.model.errors import InputError
from fairtide.model.events import (
    DEFAULT_QUEUE,
    BudgetEvent,
    Event,
    GroupEvent,
    OutcomeEvent,
    Phase,
    PodEvent,
)
from fairtide.model.shape import Shape
from fairtide.sdk.outbox import refusal_of
from fairtide.sdk.submissions import (
    SHAPE_FIELDS,
    Answer,
    Budget,
    End,
    Group,
    Job,
    Submission,
    parse_submission,
)
from fairtide.sdk.typed_json import parse_object

# The gateway sets these itself, and a job of a team never counts as best effort.
_LEFT_TO_THE_GATEWAY = ("source", "time_ms", "created_ms", "epoch", "version", "best_effort")
# Left at its default, it is the team's own.
_TEAMS_DEFAULTS = {"queue": DEFAULT_QUEUE, "namespace": "default"}


def message_of(event: Event) -> bytes:
    """Raises `InputError` for what no team may say. The gateway judges what this one is granted."""
    try:
        if getattr(event, "cluster", "") or not isinstance(event, _Sendable):
            raise InputError("a team sends only jobs, with their groups, budgets and outcomes")
        value = msgspec.json.encode(_submission(event))
        parse_submission(parse_object(value))
    except (TypeError, ValueError, OverflowError) as error:
        raise refusal_of(event, error) from None
    return value


_Sendable = PodEvent | OutcomeEvent | GroupEvent | BudgetEvent


def _submission(event: _Sendable) -> Submission:
    if isinstance(event, OutcomeEvent):
        return Answer(**_carried(event, Answer.__struct_fields__))
    if isinstance(event, GroupEvent):
        return Group(**_carried(event, Group.__struct_fields__))
    if isinstance(event, BudgetEvent):
        return Budget(**_carried(event, Budget.__struct_fields__))
    if event.ended:
        failed = event.phase is not Phase.SUCCEEDED
        return End(uid=event.uid, failed=failed, array_size=event.array_size)
    fields = _carried(event, (*Job.__struct_fields__, "shape"))
    shape: Shape = fields.pop("shape")
    fields |= _carried(shape, (*SHAPE_FIELDS, "requests", "time_limit_seconds", "deadline_seconds"))
    # Others are let in on the strength of a deadline, so a team's is enforced as a time limit.
    limits = [fields.pop(key, 0) for key in ("time_limit_seconds", "deadline_seconds")]
    time_limit = format_time_limit(min(filter(None, limits), default=0))
    return Job(**{"requests": {}, **fields}, time_limit=time_limit)


def _carried(record: Struct, allowed: Collection[str]) -> dict[str, Any]:
    """The fields that say something. One that can't be carried is refused, and never dropped."""
    fields = {}
    for name, default in _defaults(type(record)).items():
        value = getattr(record, name)
        if value not in (default, _TEAMS_DEFAULTS.get(name, default)):
            if name not in allowed:
                raise InputError(f"a team can't set {name}")
            fields[name] = value
    return fields


@cache
def _defaults(kind: type[Struct]) -> dict[str, object]:
    return {
        field.name: field.default
        if field.default_factory is msgspec.NODEFAULT
        else field.default_factory()
        for field in msgspec.structs.fields(kind)
        if field.name not in (*_LEFT_TO_THE_GATEWAY, "cluster")
    }
