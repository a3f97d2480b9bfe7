"""The orders in force, and the answers given to them."""

from collections.abc import Callable, Iterable

from fairtide.formats.indexes import unindex
from fairtide.formats.times import wall_clock_ms
from fairtide.kube.advice import LineAdvice
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.orders import Order, Standing, Update
from fairtide.model.events import Outcome, OutcomeEvent
from fairtide.model.rows import PodState

_MOST_TIMEOUTS = 10_000  # workloads remembered; those that can't be suspended are never acquitted


class DesiredState:
    """The event loop's copy of what the order reader has found."""

    def __init__(
        self, cluster: str, source: str, producer: EventProducer, count: Callable[[Outcome], None]
    ) -> None:
        self.orders: dict[str, Order] = {}  # by pod uid
        self.standing = Standing()
        self._cluster = cluster
        self._source = source
        self._producer = producer
        self._count = count
        self._done: set[str] = set()  # pods whose present order needs nothing more
        self._lines: dict[str, set[str]] = {}
        self._unadvised: set[str] = set()
        self._plans: dict[str, set[str]] = {}
        self._timeouts: dict[str, dict[str, str]] = {}  # decisions, by workload and pod uid

    def take(self, update: Update) -> set[str]:
        """Returns the pods whose order, or reason to wait, has changed."""
        changed = {uid for uid, order in update.orders.items() if order != self.orders.get(uid)}
        for uid in changed:
            self._replace(uid, update.orders[uid])
        for workload, uid, decision in update.timeouts:
            self._timeouts.setdefault(workload, {})[uid] = decision
        while len(self._timeouts) > _MOST_TIMEOUTS:
            del self._timeouts[next(iter(self._timeouts))]
        before, self.standing = self.standing, update.standing
        for line, verdict in self.standing.verdicts.items():
            if verdict is not before.verdicts.get(line):
                changed.update(self._lines.get(line, ()))
        if (advice := self.standing.advice) is not before.advice:
            changed.update(self._unadvised)
            self._unadvised.clear()
            for line, its_advice in advice.by_line.items():
                if its_advice != before.advice.by_line.get(line):
                    changed.update(self._lines.get(line, ()))
        return changed

    def advice_for(self, uid: str, order: Order) -> LineAdvice | None:
        """For a pod that waits. Until there is any, the next advice counts as a change to it."""
        advice = self.standing.advice
        if order.since_ms <= advice.time_ms and order.line in advice.by_line:
            return advice.by_line[order.line]
        self._unadvised.add(uid)
        return None

    def owed(self, uid: str) -> Order | None:
        """The pod's order, unless it has been dealt with."""
        return None if uid in self._done else self.orders.get(uid)

    def is_placed(self, uid: str) -> bool:
        order = self.orders.get(uid)
        return order is not None and order.state is PodState.PLACED

    def victims(self, plan: str) -> Iterable[str]:
        return sorted(self._plans.get(plan, ()))

    def finish(self, uid: str, order: Order) -> None:
        """Nothing more is to be done about the order, which may have been replaced meanwhile."""
        if _same_task(order, self.orders.get(uid)):
            self._done.add(uid)

    def answer(self, uid: str, order: Order, outcome: Outcome, detail: str = "") -> None:
        self.finish(uid, order)
        self._send(uid, order.decision, outcome, detail)

    def acquit(self, workloads: set[str]) -> None:
        """These have been suspended for good, so their next pods are to start afresh.

        The orders stay owed until their pods go.
        """
        for workload in sorted(self._timeouts.keys() & workloads):
            for uid, decision in self._timeouts.pop(workload).items():
                self._send(uid, decision, Outcome.STOPPED, "its workload is suspended")

    def _send(self, uid: str, decision: str, outcome: Outcome, detail: str) -> None:
        self._count(outcome)
        self._producer.send(
            OutcomeEvent(
                source=self._source,
                time_ms=wall_clock_ms(),
                cluster=self._cluster,
                uid=uid,
                decision=decision,
                outcome=outcome,
                detail=detail,
            )
        )

    def _replace(self, uid: str, order: Order | None) -> None:
        old = self.orders.pop(uid, None)
        if old is not None:
            if not _same_task(old, order):
                self._done.discard(uid)
            for index, key in self._places(old):
                unindex(index, key, uid)
        if order is not None:
            self.orders[uid] = order
            for index, key in self._places(order):
                index.setdefault(key, set()).add(uid)

    def _places(self, order: Order) -> list[tuple[dict[str, set[str]], str]]:
        if order.state is PodState.PREEMPTED:
            return [(self._plans, order.plan)]
        return [(self._lines, order.line)] if order.line else []


def _same_task(order: Order, other: Order | None) -> bool:
    return other is not None and (order.state, order.decision) == (other.state, other.decision)
