"""What can be asked about a pool. Imports no client library.

    query = LogQuery(FolderLog(folder))       # views.log_query; `at="round or time"` looks back
    query = RedisQuery(url, pool)             # views.redis_query
    query.explain("vision/train-7").sentence

Each answer is of one whole round, which its `stamp` names. Answers are the structs in
`records`, and all their text may be a user's. Amounts are Kubernetes quantities unless they are
floats, which count whole units: cores, bytes, devices. Calls block, and any thread may make
them. Failures are `FairtideError`s, whose messages are fit to show.
"""

# ruff: noqa: N818 (the errors are named for what happened, as in `except NotFound`)

from collections.abc import Collection, Sequence
from typing import Protocol

from fairtide.model.errors import FairtideError, InputError
from fairtide.model.rows import PodState
from fairtide.views.records.explanations import Explanation
from fairtide.views.records.nodes import NodeMap, Nodes
from fairtide.views.records.pods import Members, Pods, Steps
from fairtide.views.records.queues import History, Queues
from fairtide.views.records.rounds import RoundDetail, RoundOrder, Rounds
from fairtide.views.records.stamps import Overview
from fairtide.views.records.usage import DayName, Grouping, Usage

MAX_ROUNDS = 1_000
MAX_PODS = 200
MAX_DECISIONS = 1_000
MAX_POINTS = 2_000
MAX_SERIES = 200
MAX_SEARCH_CHARACTERS = 700
States = Collection[PodState]  # none means any


class NotFound(InputError):
    """No pod, queue, node or round has that name. The message lists the `near` matches too."""

    def __init__(self, kind: str, name: str, near: Sequence[str] = (), aside: str = "") -> None:
        hint = f"; did you mean {', '.join(near)}?" if near else f"; {aside}" * bool(aside)
        super().__init__(f"there is no {kind} {name[:MAX_SEARCH_CHARACTERS]!r}{hint}")
        self.near = tuple(near)


class Ambiguous(InputError):
    """Several have that name. Each of `near` names just one."""

    def __init__(self, kind: str, name: str, near: Sequence[str]) -> None:
        super().__init__(f"more than one {kind} is named {name!r}; say which: {', '.join(near)}")
        self.near = tuple(near)


class NotReady(FairtideError):
    """There is no round to show now. Asking again later may work."""


class Unreachable(NotReady):
    """Redis can't be reached."""


class Query(Protocol):
    """A name that nothing has raises `NotFound`, and one that several have `Ambiguous`."""

    def overview(self) -> Overview: ...

    def queues(self, name: str = "") -> Queues:
        """The whole tree, or one queue and those below it."""

    def history(
        self, queues: Sequence[str] = (), *, since_ms: int = 0, points: int = 300
    ) -> History:
        """At most so many points for each of these queues; by default, for up to `MAX_SERIES`.

        Redis keeps a day, by the minute. A log has it all, and the first call reads all of it.
        """

    def node_map(self, *, devices: bool = False) -> NodeMap:
        """All nodes, compactly. To count their wholly free `devices`, a log rebuilds its ledger."""

    def nodes(self, name: str = "") -> Nodes:
        """All nodes in full with their domains, or one by name or id with its pods and devices."""

    def rounds(
        self, limit: int = 20, *, before: int | None = None, order: RoundOrder = RoundOrder.LATEST
    ) -> Rounds:
        """Up to `MAX_ROUNDS`, of those with a lower number than `before`. Redis keeps that many."""

    def round(self, number: int, *, offset: int = 0, limit: int = 100) -> RoundDetail:
        """Up to `MAX_DECISIONS` each of its placements, victims and claimants."""

    def preempted(
        self, text: str = "", *, states: States = (), queue: str = "", limit: int = 20
    ) -> Pods:
        """As `search`, of the pods that were ever preempted. The latest to be so comes first."""

    def members(self, name: str, *, offset: int = 0, limit: int = 50) -> Members:
        """Up to `MAX_PODS` of a workload or gang, which is named as for `explain`."""

    def steps(self, pod: str) -> Steps:
        """The history of a pod, which is named as for `explain`."""

    def search(
        self, text: str = "", *, states: States = (), queue: str = "", limit: int = 20
    ) -> Pods:
        """Up to `MAX_PODS` pods whose title, workload or gang holds the text, in any case.

        A live pod's whole name leaves out the pods that have ended, unless `states` asks for them.
        """

    def explain(self, pod: str, *, advice: bool = True) -> Explanation:
        """A pod by `namespace/name`, name, id or uid. Of namesakes, the live or latest one.

        Failing that, a workload or gang by `[[cluster/]namespace/][kind/]name`. Without `advice`,
        a log spares the search for it, which may take seconds.
        """

    def usage(
        self,
        queue: str = "",
        *,
        first: DayName | None = None,
        last: DayName | None = None,
        by: Sequence[Grouping] = (Grouping.QUEUE,),
        namespace: str | None = None,
    ) -> Usage:
        """Of all queues, or of one and those below it, on these days. A log reads all of itself."""

    def close(self) -> None: ...
