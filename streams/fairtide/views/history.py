"""Queues over time, as frames: the tree after the last round of each interval."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct

from fairtide.model.quantity import Quantities, parse_quantity
from fairtide.model.rows import PodState
from fairtide.views.board import Board, as_tree
from fairtide.views.query import MAX_POINTS, MAX_SERIES
from fairtide.views.records.queues import Figures, Point, QueueView, Series


class Frame(Struct, frozen=True):
    time_ms: int
    points: dict[str, Point]  # by queue; of very many, those nearest the root
    round: int = 0


@lru_cache(maxsize=1 << 16)
def figure(quantity: str) -> float:
    return float(parse_quantity(quantity))


def figures(quantities: Quantities) -> Figures:
    return {name: figure(text) for name, text in quantities.items()}


def frame_of(queues: Iterable[QueueView], time_ms: int, round_: int) -> Frame:
    tree = as_tree(queues)
    kept = set(sorted((each.name for each in tree), key=lambda name: name.count("."))[:MAX_SERIES])
    points = {
        queue.name: Point(
            time_ms=time_ms,
            round=round_,
            allocated=figures(queue.allocated),
            entitlement=figures(queue.entitlement),
            demand=figures(queue.demand),
            waiting=queue.pods.get(PodState.WAITING, 0),
        )
        for queue in tree
        if queue.name in kept
    }
    return Frame(time_ms, points, round_)


def closing_frame(board: Board, next_round_ms: int, interval_ms: int) -> Frame | None:
    """The board as it stands, if the next round falls in a later interval."""
    last = board.record
    if last is None or last.time_ms // interval_ms >= next_round_ms // interval_ms:
        return None
    return frame_of(board.queue_views(), last.time_ms, last.number)


def goes_back(board: Board, next_round_ms: int) -> bool:
    """Whether the next round corrects a clock that was ahead. Frames after its time are void."""
    return board.record is not None and next_round_ms < board.record.time_ms


def thinned(times_ms: Sequence[int], points: int) -> list[int]:
    """Of rising times the last in each equal interval, leaving room for the present.

    A point holds until the next, so one that is followed by a quiet spell must be kept.
    """
    room = min(points, MAX_POINTS) - 1
    if len(times_ms) <= room or room < 1:
        return list(times_ms[: max(room, 0)])
    interval_ms = (times_ms[-1] - times_ms[0]) // room + 1
    return list({(each - times_ms[0]) // interval_ms: each for each in times_ms}.values())


def as_series(frames: Sequence[Frame], names: Sequence[str]) -> tuple[Series, ...]:
    """A queue that a frame lacks held nothing then."""
    names = names or list(dict.fromkeys(name for frame in frames[::-1] for name in frame.points))
    return tuple(
        Series(
            queue=name,
            points=tuple(
                each.points.get(name) or Point(time_ms=each.time_ms, round=each.round)
                for each in frames
            ),
        )
        for name in names[:MAX_SERIES]
    )
