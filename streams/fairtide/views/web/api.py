"""The API's questions. Each one's fields are its parameters, and `answer` gives its result's type.

`openapi.py` describes them from those types and from the docstrings here.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, ClassVar, Self, get_origin

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import fields, replace

from fairtide.model.errors import InputError
from fairtide.model.hints import cause_in_words
from fairtide.model.limits import MAX_TIME_MS
from fairtide.model.reasons import Cause, Ending, Wait
from fairtide.model.rows import PodState
from fairtide.views.query import (
    MAX_DECISIONS,
    MAX_PODS,
    MAX_POINTS,
    MAX_ROUNDS,
    MAX_SEARCH_CHARACTERS,
    MAX_SERIES,
    Query,
)
from fairtide.views.records.explanations import Explanation
from fairtide.views.records.nodes import NodeMap, Nodes
from fairtide.views.records.pods import Members, Pods, Steps
from fairtide.views.records.queues import History, Queues
from fairtide.views.records.rounds import RoundDetail, RoundOrder, Rounds
from fairtide.views.records.stamps import Answer, Overview
from fairtide.views.records.usage import DayName, Grouping, Usage
from fairtide.views.usage.days import parse_day
from fairtide.views.usage.spreadsheet import DAILY, usage_csv
from fairtide.views.usage.sums import parse_grouping
from fairtide.views.web.archive import Archive, Timeline

Source = Query | Archive

_Name = Annotated[str, Meta(max_length=MAX_SEARCH_CHARACTERS)]
_Moment = Annotated[
    str,
    Meta(max_length=64, description="On a log folder, a round, an RFC 3339 time or 2d 09:30."),
]
_Day = Annotated[str, Meta(max_length=64, description="A date in UTC, or a trace's day from 0.")]
_Keys = Annotated[
    str, Meta(max_length=64, description="Any of queue, namespace, flavor and day, with commas.")
]
_RoundNumber = Annotated[int, Meta(ge=1, le=2**53)]
_Offset = Annotated[int, Meta(ge=0, le=10_000_000)]
_LONGEST_ECHO = 200
_ONLY_THE_LATEST = "at: Redis holds only the latest round; to look back, serve a log folder"


class Failure(StrEnum):
    REDIS = "redis"  # it can't be reached, or doesn't answer
    NO_ROUND = "no-round"
    OTHER = ""


class Problem(Struct, frozen=True, kw_only=True):
    """Why a request has no answer."""

    error: str
    near: tuple[str, ...] = ()  # names to try instead
    cause: Failure = Failure.OTHER


class Download(Struct, frozen=True, kw_only=True):
    """An answer that is a CSV file."""

    name: str
    text: str


class About(Struct, frozen=True, kw_only=True):
    """What is served. Each named reason comes with its sentence."""

    timeline: Timeline | None  # only of a log folder
    waits: dict[str, str]
    causes: dict[str, str]
    gang_causes: dict[str, str]  # the same, as they are put for a gang's member
    endings: dict[str, str]


def query_of(source: Source, moment: str = "") -> Query:
    if isinstance(source, Archive):
        return source.at(moment)
    if moment:
        raise InputError(_ONLY_THE_LATEST)
    return source


class Question(Struct, frozen=True, kw_only=True):
    path: ClassVar[str]

    @classmethod
    def parse(cls, parameters: Iterable[tuple[str, str]]) -> Self:
        lists = {field.name: get_origin(_bare(field.type)) is tuple for field in fields(cls)}
        given: dict[str, list[str]] = {}
        for name, value in parameters:
            if name not in lists:
                known = ", ".join(lists) or "none"
                raise InputError(f"unknown parameter {name[:_LONGEST_ECHO]!r}; known: {known}")
            if name in given and not lists[name]:
                raise InputError(f"parameter {name!r} is given twice")
            given.setdefault(name, []).append(value)
        values = {name: texts if lists[name] else texts[0] for name, texts in given.items()}
        try:
            return msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"bad parameter: {str(error)[-_LONGEST_ECHO:]}") from None

    def answer(self, source: Source) -> Struct:
        raise NotImplementedError


def _bare(annotation: object) -> object:
    return getattr(annotation, "__origin__", annotation)


class AskAbout(Question, frozen=True, kw_only=True):
    """The named reasons and, on a log folder, its timeline."""

    path = "/api/about"

    def answer(self, source: Source) -> About:
        return About(
            timeline=source.timeline() if isinstance(source, Archive) else None,
            waits={each.value: each.sentence for each in Wait},
            causes={each.value: each.sentence for each in Cause},
            gang_causes={each.value: cause_in_words(each, of_a_gang=True) for each in Cause},
            endings={each.value: each.sentence for each in Ending},
        )


class AskOverview(Question, frozen=True, kw_only=True):
    """The round, its age and its report. Cheap enough to poll."""

    path = "/api/overview"
    at: _Moment = ""

    def answer(self, source: Source) -> Overview:
        return query_of(source, self.at).overview()


class AskMoment(Question, frozen=True, kw_only=True):
    """The round that a typed moment means. 15:00 is on the day `shown`; none is past the end."""

    path = "/api/moment"
    at: Annotated[_Moment, Meta(min_length=1)]
    shown: _Moment = ""

    def answer(self, source: Source) -> Answer:
        if not isinstance(source, Archive):
            raise InputError(_ONLY_THE_LATEST)
        return Answer(stamp=source.find(self.at, self.shown))


class AskQueues(Question, frozen=True, kw_only=True):
    """The tree of queues, or the branch of one."""

    path = "/api/queues"
    queue: _Name = ""
    at: _Moment = ""

    def answer(self, source: Source) -> Queues:
        return query_of(source, self.at).queues(self.queue)


class AskHistory(Question, frozen=True, kw_only=True):
    """Queues over time. Those without a history are left out, unless all that were named are."""

    path = "/api/history"
    queue: Annotated[tuple[_Name, ...], Meta(max_length=MAX_SERIES)] = ()
    since_ms: Annotated[int, Meta(ge=0, le=MAX_TIME_MS)] = 0
    points: Annotated[int, Meta(ge=1, le=MAX_POINTS)] = 300

    def answer(self, source: Source) -> History:
        query = query_of(source)
        every = query.history(since_ms=self.since_ms, points=self.points)
        if not self.queue:
            return every
        if named := tuple(each for each in every.series if each.queue in self.queue):
            return replace(every, series=named)
        return query.history(self.queue, since_ms=self.since_ms, points=self.points)


class AskNodeMap(Question, frozen=True, kw_only=True):
    """All nodes, compactly. Each one's lists follow `resources`. `devices` adds `whole`."""

    path = "/api/node-map"
    devices: bool = False
    at: _Moment = ""

    def answer(self, source: Source) -> NodeMap:
        return query_of(source, self.at).node_map(devices=self.devices)


class AskNodes(Question, frozen=True, kw_only=True):
    """All nodes in full with the free room by domain, or one with its pods and devices."""

    path = "/api/nodes"
    node: _Name = ""
    at: _Moment = ""

    def answer(self, source: Source) -> Nodes:
        return query_of(source, self.at).nodes(self.node)


class AskRounds(Question, frozen=True, kw_only=True):
    """The latest rounds or those that preempted most, of those with a number below `before`."""

    path = "/api/rounds"
    limit: Annotated[int, Meta(ge=1, le=MAX_ROUNDS)] = 20
    before: _RoundNumber | None = None
    order: RoundOrder = RoundOrder.LATEST
    at: _Moment = ""

    def answer(self, source: Source) -> Rounds:
        return query_of(source, self.at).rounds(self.limit, before=self.before, order=self.order)


class AskRound(Question, frozen=True, kw_only=True):
    """One round, with a page each of its placements, victims and claimants."""

    path = "/api/round"
    number: _RoundNumber
    offset: _Offset = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_DECISIONS)] = 100

    def answer(self, source: Source) -> RoundDetail:
        return query_of(source).round(self.number, offset=self.offset, limit=self.limit)


class AskPods(Question, frozen=True, kw_only=True):
    """Pods whose `namespace/name`, workload or gang holds the text, or else near matches.

    With `preempted`, only those that were ever preempted, the latest first. `queue` is a branch.
    """

    path = "/api/pods"
    text: _Name = ""
    state: Annotated[tuple[PodState, ...], Meta(max_length=len(PodState))] = ()
    queue: _Name = ""
    preempted: bool = False
    limit: Annotated[int, Meta(ge=1, le=MAX_PODS)] = 20
    at: _Moment = ""

    def answer(self, source: Source) -> Pods:
        query = query_of(source, self.at)
        find = query.preempted if self.preempted else query.search
        return find(self.text, states=self.state, queue=self.queue, limit=self.limit)


class AskMembers(Question, frozen=True, kw_only=True):
    """The pods of a workload or gang, which is named `[[cluster/]namespace/][kind/]name`."""

    path = "/api/members"
    name: Annotated[_Name, Meta(min_length=1)]
    offset: _Offset = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_PODS)] = 50
    at: _Moment = ""

    def answer(self, source: Source) -> Members:
        return query_of(source, self.at).members(self.name, offset=self.offset, limit=self.limit)


class AskSteps(Question, frozen=True, kw_only=True):
    """The history of a pod, by `namespace/name`, name, id or uid."""

    path = "/api/steps"
    pod: Annotated[_Name, Meta(min_length=1)]
    at: _Moment = ""

    def answer(self, source: Source) -> Steps:
        return query_of(source, self.at).steps(self.pod)


class AskExplain(Question, frozen=True, kw_only=True):
    """Why a pod waits or was preempted, by `namespace/name`, name, id or uid; or a workload.

    On a log folder, `advice=false` spares the search for what would start it.
    """

    path = "/api/explain"
    pod: Annotated[_Name, Meta(min_length=1)]
    advice: bool = True
    at: _Moment = ""

    def answer(self, source: Source) -> Explanation:
        return query_of(source, self.at).explain(self.pod, advice=self.advice)


class _UsageQuestion(Question, frozen=True, kw_only=True):
    by: Annotated[tuple[_Keys, ...], Meta(max_length=len(Grouping))] = ()
    queue: _Name = ""
    namespace: _Name = ""
    first: _Day = ""
    last: _Day = ""
    at: _Moment = ""

    def _usage(self, source: Source, default: tuple[Grouping, ...]) -> Usage:
        by, (first, last) = parse_grouping(self.by) or default, self._period()
        query = (
            source.for_usage(self.at) if isinstance(source, Archive) else query_of(source, self.at)
        )
        return query.usage(
            self.queue, first=first, last=last, by=by, namespace=self.namespace or None
        )

    def _period(self) -> tuple[DayName | None, DayName | None]:
        return _day("first", self.first), _day("last", self.last)


def _day(parameter: str, text: str) -> DayName | None:
    try:
        return parse_day(text)
    except InputError as error:
        raise InputError(f"{parameter}: {error}") from None


class AskUsage(_UsageQuestion, frozen=True, kw_only=True):
    """What pods held in a period, and the work lost to preemption; by default, by queue."""

    path = "/api/usage"

    def answer(self, source: Source) -> Usage:
        return self._usage(source, (Grouping.QUEUE,))


class AskUsageCsv(_UsageQuestion, frozen=True, kw_only=True):
    """The same as `fairtide usage -o csv` prints it; by default, by day and queue."""

    path = "/api/usage.csv"

    def answer(self, source: Source) -> Download:
        usage = self._usage(source, DAILY)
        days = [] if usage.first is None else [str(usage.first), "to", str(usage.last)]
        text = usage_csv(usage, *self._period(), losses=bool(parse_grouping(self.by)))
        return Download(name=f"{'-'.join(['usage', usage.stamp.pool, *days])}.csv", text=text)


QUESTIONS: tuple[type[Question], ...] = tuple(
    question for kind in Question.__subclasses__() for question in kind.__subclasses__() or [kind]
)
