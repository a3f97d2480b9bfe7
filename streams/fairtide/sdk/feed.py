"""The messages of a pool's feed: one JSON object each, told apart by `kind`."""

from typing import Any, Literal

import msgspec

from fairtide.model.changes import Decision

READY = "ready"  # the kind of a placement that is said again, once it may start


def decision_fields(decision: Decision, time_ms: int, round_hash: str) -> dict[str, Any]:
    """A decision as the feed and `fairtide watch` have it."""
    return msgspec.structs.asdict(decision) | {"time_ms": time_ms, "round_hash": round_hash}


class _Notice(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    time_ms: int


class _ToTeam(_Notice, frozen=True, kw_only=True):
    team: str
    topic_id: str  # of the team's topic, which tells it from an earlier one of the same name
    offset: int  # in that topic


class Refused(_ToTeam, frozen=True, kw_only=True, tag="refused"):
    """The team's message at `offset` had no effect. Only the scheduler's refusal has a round."""

    by: Literal["gateway", "scheduler"]
    cause: str
    uid: str  # or the name of a group or budget; empty if the message has none that can be read
    team_uid: str
    round: int = 0
    round_hash: str = ""


class Synced(_ToTeam, frozen=True, kw_only=True, tag="synced"):
    """All before the team's `sync` at `offset` has been forwarded, or refused by the gateway."""

    token: str


class Throttled(_ToTeam, frozen=True, kw_only=True, tag="throttled"):
    """The team is past its rate. Its messages from `offset` on wait, and none is dropped."""

    cause: str


class Expired(_ToTeam, frozen=True, kw_only=True, tag="expired"):
    """Kafka deleted the team's messages from `offset` up to `end_offset` before they were read."""

    end_offset: int
    cause: str


class Gap(_Notice, frozen=True, kw_only=True, tag="gap"):
    """The rounds between `after_round` and `round` were trimmed, and the feed may lack them."""

    after_round: int
    round: int
    round_hash: str
    cause: str


class Restored(_Notice, frozen=True, kw_only=True, tag="restored"):
    """With `round`, the pool went back to its state after `restored_from_round`."""

    restored_from_round: int
    round: int
    round_hash: str
    cause: str


class Mark(_Notice, frozen=True, kw_only=True, tag="mark"):
    """Says nothing. A gateway writes one as it takes over."""


Notice = Refused | Synced | Throttled | Expired | Gap | Restored | Mark


class Heading(msgspec.Struct, frozen=True, gc=False):
    """What a message of any kind may have, even of one that a later release adds."""

    kind: str
    time_ms: int = 0
    team: str = ""
    team_uid: str = ""
    topic_id: str = ""
    offset: int = -1
    round: int = 0
    round_hash: str = ""
    cause: str = ""
    token: str = ""


read_heading = msgspec.json.Decoder(Heading).decode
