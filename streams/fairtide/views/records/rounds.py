"""Rounds, and what each decided."""

from enum import StrEnum

from msgspec import Struct

from fairtide.model.changes import PodRef
from fairtide.model.quantity import Quantities
from fairtide.model.rows import Report
from fairtide.views.records.stamps import Answer


class RoundView(Struct, frozen=True, kw_only=True):
    number: int
    time_ms: int
    hash: str
    events: int
    rejects: int
    snapshot: bool
    timings_us: dict[str, int]  # fold, decide, encode; a simulation may record none
    report: Report


class RoundOrder(StrEnum):
    LATEST = "latest"
    PREEMPTED = "preempted"  # only those that preempted, the most pods first


class Rounds(Answer, frozen=True, kw_only=True):
    rounds: tuple[RoundView, ...]
    more: bool
    first_round: int  # this and the next: of the oldest that is known
    first_time_ms: int


class DecidedPod(Struct, frozen=True):
    id: str
    pod: str  # namespace/name
    queue: str
    node: str  # id
    gang: str
    priority: int
    requests: Quantities


class Placement(DecidedPod, frozen=True, kw_only=True):
    devices: tuple[str, ...]
    ready: bool  # it needn't wait for pods to leave
    guest: bool  # in held room
    victims: int  # that must leave its own node first


class Victim(DecidedPod, frozen=True, kw_only=True):
    kind: str  # preempted or withdrawn
    reason: str  # a `Cause`
    claimant: PodRef | None


class Claimant(Struct, frozen=True, kw_only=True):
    """A pod for which others were stopped."""

    id: str
    pod: str
    queue: str
    gang: str
    victims: int


class RoundTotals(Struct, frozen=True, kw_only=True):
    placements: int
    victims: int
    claimants: int


class RoundDetail(Answer, frozen=True, kw_only=True):
    """One round, with a page of each of its lists."""

    round: RoundView
    kept: bool  # false if Redis no longer has its decisions, or never had room for them
    totals: RoundTotals
    placements: tuple[Placement, ...]
    victims: tuple[Victim, ...]
    claimants: tuple[Claimant, ...]  # those with the most victims first
