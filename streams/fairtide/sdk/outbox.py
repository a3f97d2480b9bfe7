"""Events that have been checked and encoded, and not yet sent."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from msgspec import Struct, to_builtins

from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Message
from fairtide.log.topics import Topic
from fairtide.model.conversion import convert
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import Event, PodEvent, PolicyEvent, topic_of
from fairtide.model.policy import parse_policy_document
from fairtide.model.shape import Shape


class Outbox:
    """Raises `InputError` for an event that the scheduler would find malformed or past a limit."""

    def __init__(self, events: Iterable[Event]) -> None:
        codec = Codec()
        checked = []
        kinds: dict[type[Struct], None] = {}
        for event in events:
            topic = Topic(topic_of(event))
            checked.append((topic, _checked(codec, topic, event)))
            kinds[type(event)] = None
        if PodEvent in kinds:
            kinds[Shape] = None
        self.kinds = list(kinds)
        self.runs = [
            (topic, [Message(value) for _, value in run])
            for topic, run in groupby(checked, itemgetter(0))
        ]


def refusal_of(event: Event, cause: Exception) -> InputError:
    """Why it isn't sent, after its kind and name."""
    name = getattr(event, "name", "") or getattr(event, "uid", "")
    subject = type(event).__name__.removesuffix("Event").lower()
    return InputError(f"{subject}{f' {quoted(str(name))}' if name else ''}: {cause}")


def _encoded(event: Event) -> bytes:
    try:
        return encode(event)
    except (AttributeError, KeyError, TypeError):
        convert(to_builtins(event), type(event))  # its error names the field
        raise InputError("a field holds a value of the wrong type") from None


def _checked(codec: Codec, topic: Topic, event: Event) -> bytes:
    try:
        value = _encoded(event)
        codec.decode_event(topic, value)
        if isinstance(event, PolicyEvent):
            parse_policy_document(event.document)
    except (ValueError, TypeError, OverflowError) as error:
        raise refusal_of(event, error) from None
    return value
