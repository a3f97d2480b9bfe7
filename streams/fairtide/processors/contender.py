"""One process's part in one pool: a warm standby, and the leader while it is elected.

It has no threads and never sleeps, so the fault simulation runs it as it is.
"""

from collections.abc import Callable
from typing import Protocol

from fairtide.log.contract import Fenced, Log, LogError
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler, refuse_later_revision
from fairtide.processors.step import Step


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
    def __init__(self, log: Log, seat: Seat, lead: Callable[..., Scheduler] = Scheduler) -> None:
        self.scheduler: Scheduler | None = None
        self.warm = False  # it has read all rounds, and the log answers
        self._log = log
        self._seat = seat
        self._lead = lead
        self._replica: Replica | None = None
        self._has_stood = False  # with this replica
        self._term = 0

    @property
    def round(self) -> int:
        """The last that it knows of."""
        return self._replica.state.ledger.round if self._replica else 0

    def turn(self, wait_s: float = 0.0) -> Step | None:
        """Commit a round, follow some, or take over.

        After `Fenced`, `Unavailable` or `CommitUnknown` it is a standby, and turns may go on.
        """
        try:
            if self.scheduler and self._seat.term == self._term:
                self._seat.stand()
                return self.scheduler.step(wait_s)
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
        if self._replica is None:
            self._seat.sit_out()
            self._has_stood = False
            self._replica = Replica(self._log)
        if self._has_stood:
            self._seat.stand()  # waiting out an outage is no hang
        if not self.warm or self._replica.reader.has_more():
            for _ in self._replica.follow():
                if self._has_stood:
                    self._seat.stand()
        refuse_later_revision(self._replica.state.last)
        self.warm = self._has_stood = True
        self._seat.stand()
        if (term := self._seat.term) and self._seat.confirm():
            self.scheduler, self._term = self._lead(self._log, replica=self._replica), term

    def _step_down(self) -> None:
        if self.scheduler:
            self.scheduler.close()
            self.scheduler = None
        if self._replica and self._replica.ahead:
            self._replica.close()
            self._replica = None
