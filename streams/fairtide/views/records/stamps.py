"""The round that an answer is of, and whether a live pool may have moved on."""

from enum import StrEnum

from msgspec import Struct

from fairtide.model.rows import Report


class Stamp(Struct, frozen=True, kw_only=True):
    """The round that an answer is of. An idle pool writes no rounds, so age alone is no fault."""

    pool: str
    round: int
    time_ms: int
    age_ms: int | None = None  # of the round; absent for a log
    unchecked_ms: int | None = None  # for how long later rounds may have gone unseen; likewise
    stalled_ms: int | None = None  # for how long the next round had been due by then; likewise


class Answer(Struct, frozen=True, kw_only=True):
    stamp: Stamp


class Culprit(StrEnum):
    SCHEDULER = "scheduler"
    VIEWS = "views"


class Trouble(Struct, frozen=True, kw_only=True):
    """Why a live pool's round may not show it as it is now."""

    cause: Culprit
    for_ms: int
    sentence: str


class Overview(Answer, frozen=True, kw_only=True):
    """The round as a whole. Cheap enough to poll."""

    report: Report
    trouble: Trouble | None = None
