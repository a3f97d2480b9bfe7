"""The sentences about when a waiting pod should start, and what stands in its way."""

from collections.abc import Iterator

from fairtide.core import Obstacle, Rule
from fairtide.formats.times import moment_in_words
from fairtide.views.records.explanations import Obstacles, Outlook
from fairtide.views.records.pods import PodView
from fairtide.views.records.stamps import Stamp

_PROTECTIONS = {
    Rule.PREEMPTED_BEFORE: "that run is protected until {until}, having been preempted before",
    Rule.WAITED_LONG: "that run is protected until {until}, having waited long to start",
    Rule.EVICTION_REFUSED: "that eviction was refused, and isn't tried again until {until}",
    Rule.NEARLY_LEVEL: "the two queues are nearly level, and are left to even out as pods end",
    Rule.PREEMPTION_MODE: "preemption.mode forbids that; `{detail}` would allow it",
    Rule.EVICTIONS_PAUSED: "an operator has paused evictions",
}


def _as_of(stamp: Stamp, found: Outlook | Obstacles, sentence: str) -> str:
    if found.round == stamp.round:
        return sentence[0].upper() + sentence[1:]
    return f"As of {moment_in_words(found.time_ms)}, {sentence}"


def outlook_sentence(stamp: Stamp, pod: PodView, outlook: Outlook) -> str:
    subject = "its gang" if pod.gang else "it"
    place = f"number {outlook.place:,} of {outlook.waiting:,} in its queue's line"
    if outlook.start_by_ms is None:
        return _as_of(stamp, outlook, f"{subject} is {place}; time limits give no start time.")
    return _as_of(
        stamp,
        outlook,
        f"it should start by {moment_in_words(outlook.start_by_ms)}, going by time limits, unless "
        f"new work or a new hold goes ahead of it. {subject.capitalize()} is {place}.",
    )


def obstacle_sentences(stamp: Stamp, pod: PodView, obstacles: Obstacles) -> Iterator[str]:
    for each in obstacles.found:
        is_own = bool(pod.gang) or each.claimant == pod.pod
        who = "it" if is_own else f"the first pod like it, {each.claimant},"
        yield _as_of(stamp, obstacles, _sentence(each, who, stamp.time_ms))


def _sentence(obstacle: Obstacle, who: str, now_ms: int) -> str:
    name, until = obstacle.name, moment_in_words(obstacle.until_ms or 0)
    if obstacle.rule is Rule.HOLD:
        return _of_hold(obstacle, who, now_ms)
    if obstacle.rule is Rule.LIMIT_HOLD:
        return f"{who} needs room under the limit of {obstacle.detail} that is held for {name}."
    if obstacle.rule is not Rule.LONG_RUN:
        why = _PROTECTIONS[obstacle.rule].format(until=until, detail=obstacle.detail)
    elif obstacle.until_ms is None:
        why = "that is a long run, which is protected while its queue isn't far above its share"
    else:
        why = f"that is a long run, which it can take only from {until}, after a longer wait"
    return f"{who} could start by preempting {name}, but {why}."


def _of_hold(obstacle: Obstacle, who: str, now_ms: int) -> str:
    if not obstacle.has_room:
        return f"{who} could start as other pods leave, but that room is held for {obstacle.name}."
    if obstacle.until_ms is None:
        backfill = "Nobody can tell when the holder starts, so no short job may go first"
    elif obstacle.until_ms <= now_ms:
        backfill = "The holder is about to start, so no short job may go first"
    else:
        until = moment_in_words(obstacle.until_ms)
        backfill = f"A job may go first only if its time limit ends by {until}"
    guest = f" It can't be a guest there, because {obstacle.no_guest}." if obstacle.no_guest else ""
    return f"{who} would fit in room that is held for {obstacle.name}. {backfill}.{guest}"
