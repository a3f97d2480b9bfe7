"""One process's part in one pool: a warm standby, and the leader while it is elected.

It has no threads and never sleeps, so the fault simulation runs it as it is.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Protocol

from fairtide.log.commits import settle_leftovers
from fairtide.log.contract import Damaged, Fenced, Log, LogError, OpenTransaction
from fairtide.processors.leader_clock import monotonic_ms
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler, refuse_later_revision
from fairtide.processors.step import Step

_LEAD = partial(Scheduler, steady_ms=monotonic_ms)


class Seat(Protocol):
    """A place in an election."""

    @property
    def term(self) -> int:
        """0 unless elected, as far as is known here. Each win has a new number."""

    def stand(self) -> None:
        """Be a candidate. One that stops saying so counts as hung, and is voted out."""

    def sit_out(self) -> None:
        """Be no candidate until the next `stand`."""

    def confirm(self) -> bool:
        """Ask the authority whether the term still lasts."""

    def resign(self) -> None:
        """End the term at once."""


class Contender:
    def __init__(self, log: Log, seat: Seat, lead: Callable[..., Scheduler] = _LEAD) -> None:
        self.scheduler: Scheduler | None = None
        self.warm = False  # it has read all rounds, and the log answers
        self._log = log
        self._seat = seat
        self._lead = lead
        self._replica: Replica | None = None
        self._has_stood = False  # with this replica
        self._is_held_back = False  # by an open transaction, when it last read
        self._known_round = 0  # the last that it has seen committed
        self._term = 0

    @property
    def round(self) -> int:
        """The last that it knows of."""
        return self._replica.state.ledger.round if self._replica else 0

    @property
    def awaits_restore(self) -> bool:
        return self._replica is not None and self._replica.awaits_restore

    def turn(self, wait_s: float = 0.0) -> Step | None:
        """Commit a round, follow some, or take over.

        After `Fenced`, `Unavailable` or `CommitUnknown` it is a standby, and turns may go on.
        """
        try:
            if self.scheduler and self._seat.term == self._term:
                self._seat.stand()
                step = self.scheduler.step(wait_s)
                self._known_round = self.scheduler.confirmed_round
                return step
            self._step_down()
            self._stand_by()
        except LogError as error:
            if isinstance(error, Fenced):
                self._seat.resign()
            self.warm = False
            self._step_down()
            raise
        return None

    def close(self) -> None:
        self.warm = False
        self._step_down()
        if self._replica:
            self._replica.close()

    def _stand_by(self) -> None:
        # Reading comes before standing, so a process that can't read the log deposes nobody.
        try:
            replica = self._follow()
        except OpenTransaction:
            # Unless its markers were lost: then nobody can read on until a winner ends it.
            self._is_held_back = True
            if self._won_term():
                with closing(self._log.lead()) as writer:
                    settle_leftovers(self._log, writer)
            raise
        self.warm, self._is_held_back = True, False
        if replica.awaits_restore:  # to lead would fence the restore
            self._seat.sit_out()
            self._has_stood = False
        elif term := self._won_term():
            self.scheduler = self._lead(self._log, replica=replica, pulse=self._seat.stand)
            self._term = term

    def _follow(self) -> Replica:
        if self._replica is None and not self._is_held_back:
            self._seat.sit_out()
            self._has_stood = False
        self._pulse()  # waiting out an outage is no hang
        replica = self._replica = self._replica or Replica(self._log, pulse=self._pulse)
        if not self.warm or replica.reader.has_more():
            for _ in replica.follow():
                self._pulse()
        refuse_later_revision(replica.state.last)
        if self.round < self._known_round:
            raise Damaged(
                f"its topics were replaced, or restored from a backup: they reached round "
                f"{self._known_round}, and end at round {self.round}"
            )
        self._known_round = self.round
        return replica

    def _won_term(self) -> int:
        self._has_stood = True
        self._seat.stand()
        term = self._seat.term
        return term if term and self._seat.confirm() else 0

    def _pulse(self) -> None:
        if self._has_stood:
            self._seat.stand()

    def _step_down(self) -> None:
        if self.scheduler:
            self.scheduler.close()
            self.scheduler = None
        if self._replica and self._replica.ahead:
            self._replica.close()
            self._replica, self.warm = None, False
