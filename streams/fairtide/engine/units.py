"""Units: what a round tries to start, one pod or one gang at a time."""

from collections.abc import Iterator

from fairtide.engine.fit import Fit
from fairtide.engine.neighbours import minds_neighbours
from fairtide.ledger.gangs import Gang
from fairtide.ledger.lines import Line
from fairtide.ledger.pods import Pod
from fairtide.model.quantity import Amounts, add_amounts


def total_request(pods: list[Pod]) -> Amounts:
    """What the pods ask for together."""
    total: Amounts = {}
    for pod in pods:
        add_amounts(total, pod.profile.request)
    return total


class Unit:
    """Pods that start together or not at all."""

    __slots__ = (
        "alike", "fallback", "gang", "kind", "lines", "may_preempt", "pods", "queue", "rank",
        "request", "restrained", "revocable", "seniority", "whole",
    )  # fmt: skip

    def __init__(self, pods: list[Pod], lines: list[Line], *, whole: bool) -> None:
        key = lines[0].key
        self.pods = pods
        self.lines = lines  # that share its verdict
        self.queue = key.queue
        self.gang: Gang | None = key.gang
        self.whole = whole  # it takes its gang to the minimum
        self.fallback: Unit | None = None  # other members that would do, if these don't fit
        # Units of one kind have the same nodes open to them, whatever their queues.
        self.kind: Fit | None = None
        self.alike: Fit | None = None  # the kind of each pod, also of a gang that is so simple
        self.seniority = pods[0].seniority
        self.request = key.profile.request
        self.rank, self.revocable = key.profile.rank, key.profile.revocable
        self.restrained = key.restrained
        self.may_preempt = not (key.patient or key.profile.shape.never_preempts)
        if whole and key.gang is not None:
            self.seniority = (key.gang.age_ms, *min(pod.seniority for pod in pods)[1:])
            self.request = total_request(pods)
            self.rank = min(pod.profile.rank for pod in pods)
            self.revocable = any(pod.profile.revocable for pod in pods)
            self.restrained = any(line.key.restrained for line in lines)
            self.may_preempt = not (
                any(line.key.patient for line in lines)
                or any(pod.profile.shape.never_preempts for pod in pods)
            )

    @property
    def id(self) -> str:
        """As holds name it."""
        return self.gang.unit if self.whole and self.gang else self.pods[0].id

    @property
    def title(self) -> str:
        """`namespace/name` of the gang or the pod."""
        return self.gang.title if self.whole and self.gang else self.pods[0].title

    @property
    def repairs(self) -> bool:
        """Whether it mends a gang that runs below its minimum."""
        return self.whole and self.gang is not None and bool(self.gang.active)

    def advance(self) -> bool:
        """Become the next unit like this one. False if there is none."""
        return False


class LineUnit(Unit):
    """Each pod of a line in turn, from the oldest."""

    __slots__ = ("_rest", "fit")

    def __init__(self, line: Line, fit: Fit, first: Pod, rest: Iterator[Pod]) -> None:
        super().__init__([first], [line], whole=False)
        self.fit = fit
        self._rest = rest
        particular = line.key.gang or line.key.held_as or minds_neighbours(first)
        self.kind = self.alike = None if particular else fit

    def advance(self) -> bool:
        """Move on to the next pod of the line."""
        pod = next(self._rest, None)
        if pod is not None:
            self.pods, self.seniority = [pod], pod.seniority
        return pod is not None


def unplaced(line: Line) -> Iterator[Pod]:
    """The line's pods that this round hasn't booked, from the oldest."""
    return (entry[-1] for entry in line.entries if entry[-1].node is None)


def line_unit(line: Line, fit: Fit) -> LineUnit | None:
    """The line's unplaced pods as a series of units."""
    pods = unplaced(line)
    first = next(pods, None)
    return None if first is None else LineUnit(line, fit, first, pods)
