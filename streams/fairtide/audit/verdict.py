"""What a replay found."""

from enum import StrEnum

import msgspec


class Check(StrEnum):
    """How far a round was verified."""

    CHAIN = "chain"  # what it read has been trimmed: only its hash and its link were checked
    SNAPSHOT = "snapshot"  # also its snapshot's digest; later rounds start from that snapshot
    LINK = "link"  # a restore's: its snapshot and usage follow from the export that it names
    APPLIED = "applied"  # an earlier engine revision made it: chain, digests and invariants
    REDECIDED = "redecided"  # all of those, and it was decided again with the same bytes


class Stretch(msgspec.Struct):
    """Consecutive rounds that got the same check."""

    first_round: int
    last_round: int
    check: Check
    engine_revision: int
    last_hash: str
    program: str | None = None  # of the earlier release that decided them again


class Fault(msgspec.Struct, frozen=True):
    """The first thing that doesn't verify. Damage that no round shows has no round."""

    round: int | None
    difference: str


class Link(msgspec.Struct, frozen=True):
    """The round that a restored pool begins with."""

    round: int
    restored_from: int
    previous_hash: str
    proven: bool = False  # it was compared with the export that it names


class Verdict(msgspec.Struct, kw_only=True):
    """The rounds, counts and hash are those that verified, before any fault."""

    verified: bool = False
    fault: Fault | None = None
    storage_faults: list[str] = []
    stretches: list[Stretch] = []
    links: list[Link] = []
    void_rounds: list[int] = []  # torn attempts, each made again under the same number
    void_messages: int = 0  # that those left in the log, and that no reader acts on
    last_round: int = 0
    last_hash: str = ""
    proven_round: int = 0  # the last whose hash was expected; later ones could be cut or rewritten
    end_proven: bool = False  # that is the last round
    inputs: int = 0
    changes: int = 0
    rejects: int = 0

    def passed(self, number: int, round_hash: str, check: Check, engine_revision: int) -> None:
        self.last_round, self.last_hash = number, round_hash
        last = self.stretches[-1] if self.stretches else None
        if last and (last.check, last.engine_revision) == (check, engine_revision):
            last.last_round, last.last_hash = number, round_hash
        else:
            self.stretches.append(Stretch(number, number, check, engine_revision, round_hash))

    def fail(self, fault: Fault) -> None:
        self.fault, self.verified, self.end_proven = fault, False, False

    def then(self, later: "Verdict") -> "Verdict":
        """This one's rounds, which verified, followed by those after a restore."""
        summed = ("stretches", "links", "void_rounds", "void_messages", "inputs", "changes")
        totals = {name: getattr(self, name) + getattr(later, name) for name in (*summed, "rejects")}
        proven_round = later.proven_round or self.proven_round
        return msgspec.structs.replace(later, proven_round=proven_round, **totals)
