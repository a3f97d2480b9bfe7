"""Where a gateway stands in `rounds` and in each team's topic, and how a successor finds out."""

from contextlib import closing
from typing import NamedTuple

import msgspec

from fairtide.log.contract import Log, LogError, Message, Span
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.side_topics import CHECKPOINTS, FEED
from fairtide.log.topics import Topic
from fairtide.model.teams import RESERVED
from fairtide.sdk.feed import read_heading

WHOLE = -1  # in place of a count of events: nothing more comes of the message

_KEY = b"checkpoint"
_ANSWERS = ("refused", "synced", "expired")  # each is all that comes of a team's message
_BREAKS = ("gap", "restored")


class Origin(NamedTuple):
    """Of a forwarded event, whose key it is in `jobs`."""

    team: str
    topic_id: str
    offset: int
    member: int  # which of the message's events it is

    def key(self) -> bytes:
        return f"{RESERVED}{self.team} {self.topic_id} {self.offset} {self.member}".encode()

    @classmethod
    def of(cls, key: bytes | None) -> "Origin | None":
        """None for an event that was written directly."""
        parts = (key or b"").decode(errors="replace").split(" ")
        if len(parts) != len(cls._fields) or not parts[0].startswith(RESERVED):
            return None
        try:
            return cls(parts[0].removeprefix(RESERVED), parts[1], int(parts[2]), int(parts[3]))
        except ValueError:
            return None


class Place(msgspec.Struct, omit_defaults=True):
    """In a team's topic. `done` counts the events forwarded of messages at or after `offset`."""

    offset: int = 0
    done: dict[int, int] = {}


class RoundsPlace(msgspec.Struct, omit_defaults=True):
    """The last round read. `done` counts the feed's messages of later ones."""

    offset: int = -1
    number: int = 0
    hash: str = ""
    done: dict[int, dict[str, int]] = {}  # by round, and then by `part_of_round`

    def count(self, number: int, part: str) -> None:
        counts = self.done.setdefault(number, {})
        counts[part] = counts.get(part, 0) + 1

    def move_to(self, offset: int, number: int, round_hash: str) -> dict[str, int]:
        """Returns how much of that round is on the feed already."""
        self.offset, self.number, self.hash = offset, number, round_hash
        if self.done:  # a torn attempt's number is used again, so the round's own counts stay
            self.done = {each: counts for each, counts in self.done.items() if each >= number}
        return self.done.get(number, {})


def part_of_round(round_hash: str, *, is_break: bool = False) -> str:
    """A break is counted apart from the round after it, which may have been said without one."""
    return f"before {round_hash}" if is_break else round_hash


class Checkpoint(msgspec.Struct, kw_only=True):
    """All that was written before the two offsets is accounted for in the places."""

    feed_offset: int
    jobs_offset: int
    rounds: RoundsPlace = msgspec.field(default_factory=RoundsPlace)
    teams: dict[str, Place] = {}  # by a team's name and its topic's id

    def place(self, team: str, topic_id: str) -> Place:
        return self.teams.setdefault(f"{team} {topic_id}", Place())

    def message(self) -> Message:
        return Message(msgspec.json.encode(self), _KEY)


def last_checkpoint(log: Log, end: int | None = None) -> Checkpoint | None:
    with closing(log.read_backwards(CHECKPOINTS, end)) as records:
        record = next((each for each in records if each.key == _KEY), None)
    try:
        return msgspec.json.decode(record.value, type=Checkpoint) if record else None
    except msgspec.DecodeError as error:
        raise LogError(f"the gateway's last checkpoint can't be read: {error}") from None


def add_tails(checkpoint: Checkpoint, log: Log, feed_end: int, jobs_end: int) -> None:
    """Account for what was written after the checkpoint, up to these ends."""
    for record in log.read(FEED, *_tail(log, FEED, checkpoint.feed_offset, feed_end)):
        heading = read_heading(record.value)
        if heading.round_hash:
            part = part_of_round(heading.round_hash, is_break=heading.kind in _BREAKS)
            checkpoint.rounds.count(heading.round, part)
        elif heading.kind in _ANSWERS:
            checkpoint.place(heading.team, heading.topic_id).done[heading.offset] = WHOLE
    for record in log.read(Topic.JOBS, *_tail(log, Topic.JOBS, checkpoint.jobs_offset, jobs_end)):
        if origin := Origin.of(record.key):
            counts = checkpoint.place(origin.team, origin.topic_id).done
            if counts.get(origin.offset) != WHOLE:
                counts[origin.offset] = origin.member + 1
    checkpoint.feed_offset, checkpoint.jobs_offset = feed_end, jobs_end


def _tail(log: Log, topic: Topic, start: int, end: int) -> Span:
    """All of a topic that has been made anew since."""
    return Span(max(start if start <= end else 0, log.span(topic).start), end)


def rounds_position(settings: KafkaSettings) -> int | None:
    """The offset in `rounds` after the last that is safely on the feed; None without a gateway."""
    if not Admin(settings).partitions(settings.name(CHECKPOINTS)):
        return None
    with closing(KafkaLog(settings)) as log:
        checkpoint = last_checkpoint(log)
    return checkpoint.rounds.offset + 1 if checkpoint else 0
