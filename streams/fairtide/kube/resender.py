"""Offering the ledger again what it rejected, as it does while it is at a limit of size."""

from collections.abc import Callable, Iterable
from itertools import islice

from fairtide.kube.work import Complaint

_MOST_AT_ONCE = 500


class Resender:
    """For one kind of object. They take turns, so that some that never fit can't block the rest."""

    def __init__(self, kind: str, send_again: Callable[[str], None]) -> None:
        self._send_again = send_again
        self._lacking: list[str] = []  # at the last review, with the next to be sent first
        self._complain = Complaint(f"get every {kind} into the ledger")

    def review(self, lacking: Iterable[str]) -> None:
        """Call it only once the ledger has read all that was sent up to the last review."""
        now = dict.fromkeys(lacking)
        rejected = dict.fromkeys(key for key in self._lacking if key in now)
        if rejected:
            self._complain(f"the scheduler has rejected {len(rejected):,}; trying again")
        due = list(islice(rejected, _MOST_AT_ONCE))
        for key in due:
            self._send_again(key)
            del rejected[key], now[key]
        self._lacking = [*(rejected | now), *due]
