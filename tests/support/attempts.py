"""Attempts at a round that no scheduler wrote."""

from msgspec.structs import replace

from fairtide.log import commits
from fairtide.log.codec import encode
from fairtide.log.ranges import last_whole_round
from fairtide.log.topics import Topic
from fairtide.model.rounds import round_hash


def commit_attempt(log, decisions, tally):
    """As someone with the scheduler's rights: an attempt at the next round, with no rows."""
    last = last_whole_round(log)
    record = replace(
        last.record,
        number=last.record.number + 1,
        previous_hash=last.hash,
        inputs=tuple(replace(each, start=each.end, count=0) for each in last.record.inputs),
        decisions=tally,
    )
    envelope = replace(last.envelope, record=encode(record), hash=round_hash(encode(record)))
    commits.commit_round(log.lead(), {Topic.DECISIONS: decisions}, envelope, None)
