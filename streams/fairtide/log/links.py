"""How a restored pool's log begins: with void attempts at a *link*, and then the link.

The link is a round that reads and decides nothing. It names the last round of an export and that
round's hash, and holds a snapshot and the usage so far. Offsets begin again at 0.
"""

from contextlib import closing

from fairtide.log.contract import Log, LogError
from fairtide.log.ranges import envelopes
from fairtide.log.rounds import RoundReader, WholeRound
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import CarriedUsage

UNFINISHED = "a restore into it has begun and not finished; run `fairtide restore` again"


def link_record(log: Log) -> RoundRecord | None:
    """The log's first record, if that is an attempt at a link."""
    first = next(envelopes(log), None)
    return first[2] if first and first[2].restored_from else None


def link_of(log: Log) -> WholeRound | None:
    """None if the pool wasn't restored, the restore is unfinished, or the link was trimmed."""
    if link_record(log) is None:
        return None
    with closing(RoundReader(log)) as reader:
        return next(reader.read(), None)


def usage_in(link: WholeRound) -> bytes | None:
    return next((row.data for row in link.rows() if isinstance(row, CarriedUsage)), None)


def refuse_start_before(link: RoundRecord, log: Log, start: int) -> None:
    """Whoever followed the lost pool must learn of it, even if it has missed no decision."""
    if start < link.number:
        whole = link_of(log)
        resume = f"go on after {link.number}:{whole.hash}" if whole else "wait for it to finish"
        raise LogError(
            f"can't start at round {start}: the pool was restored from an export that ends at "
            f"round {link.restored_from}, and all that came later is lost; send again the jobs, "
            f"ends and outcomes since then, each running job with its node, and {resume}"
        )
