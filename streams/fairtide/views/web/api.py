"""The API's questions. Each one's fields are its parameters, and `answer` gives its result's type.

`openapi.py` describes them from those types and from the docstrings here.
"""

from collections.abc import Iterable
from datetime import date
from typing import Annotated, ClassVar, Self, get_origin

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import fields, replace

from fairtide.model.errors import InputError
from fairtide.model.limits import MAX_TIME_MS
from fairtide.model.reasons import Cause, Ending, Wait
from fairtide.model.rows import PodState
from fairtide.views.query import (
    MAX_PODS,
    MAX_POINTS,
    MAX_ROUNDS,
    MAX_SEARCH_CHARACTERS,
    MAX_SERIES,
    Explanation,
    History,
    NodeMap,
    Nodes,
    Overview,
    Pods,
    Query,
    Queues,
    Rounds,
    Usage,
)
from fairtide.views.web.archive import Archive, Timeline

Source = Query | Archive

_Name = Annotated[str, Meta(max_length=MAX_SEARCH_CHARACTERS)]
_Moment = Annotated[
    str,
    Meta(max_length=64, description="On a log folder, a round, an RFC 3339 time or 2d 09:30."),
]
_LONGEST_ECHO = 200


class Problem(Struct, frozen=True, kw_only=True):
    """Why a request has no answer."""

    error: str
    near: tuple[str, ...] = ()  # names to try instead


class About(Struct, frozen=True, kw_only=True):
    """What is served. Each named reason comes with its sentence."""

    timeline: Timeline | None  # only of a log folder
    waits: dict[str, str]
    causes: dict[str, str]
    endings: dict[str, str]


def query_of(source: Source, moment: str = "") -> Query:
    if isinstance(source, Archive):
        return source.at(moment)
    if moment:
        raise InputError("at: Redis holds only the latest round; to look back, serve a log folder")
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
            endings={each.value: each.sentence for each in Ending},
        )


class AskOverview(Question, frozen=True, kw_only=True):
    """The round, its age and its report. Cheap enough to poll."""

    path = "/api/overview"
    at: _Moment = ""

    def answer(self, source: Source) -> Overview:
        return query_of(source, self.at).overview()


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
    """All nodes, compactly. Each one's lists follow `resources`."""

    path = "/api/node-map"
    at: _Moment = ""

    def answer(self, source: Source) -> NodeMap:
        return query_of(source, self.at).node_map()


class AskNodes(Question, frozen=True, kw_only=True):
    """All nodes in full with the free room by domain, or one by its name or `cluster/name`."""

    path = "/api/nodes"
    node: _Name = ""
    at: _Moment = ""

    def answer(self, source: Source) -> Nodes:
        return query_of(source, self.at).nodes(self.node)


class AskRounds(Question, frozen=True, kw_only=True):
    """The latest rounds, the newest first."""

    path = "/api/rounds"
    limit: Annotated[int, Meta(ge=1, le=MAX_ROUNDS)] = 20
    at: _Moment = ""

    def answer(self, source: Source) -> Rounds:
        return query_of(source, self.at).rounds(self.limit)


class AskPods(Question, frozen=True, kw_only=True):
    """Pods whose `namespace/name`, workload or gang holds the text, or else near matches."""

    path = "/api/pods"
    text: _Name = ""
    state: PodState | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PODS)] = 20
    at: _Moment = ""

    def answer(self, source: Source) -> Pods:
        return query_of(source, self.at).search(self.text, state=self.state, limit=self.limit)


class AskExplain(Question, frozen=True, kw_only=True):
    """Why a pod waits or was preempted, by `namespace/name`, name, id or uid; or a workload."""

    path = "/api/explain"
    pod: Annotated[_Name, Meta(min_length=1)]
    at: _Moment = ""

    def answer(self, source: Source) -> Explanation:
        return query_of(source, self.at).explain(self.pod)


class AskUsage(Question, frozen=True, kw_only=True):
    """Resource-seconds by leaf queue and UTC day, of all queues or of one branch."""

    path = "/api/usage"
    queue: _Name = ""
    first: date = date.min
    last: date = date.max
    at: _Moment = ""

    def answer(self, source: Source) -> Usage:
        return query_of(source, self.at).usage(self.queue, first=self.first, last=self.last)


QUESTIONS: tuple[type[Question], ...] = tuple(Question.__subclasses__())
