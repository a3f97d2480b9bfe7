"""Disruption budgets: how many more of the pods that each covers may be victims."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from fairtide.engine.transaction import Eviction, Transaction
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import PREEMPTED, Pod
from fairtide.model.events import Phase
from fairtide.model.matching import selects
from fairtide.model.reasons import Cause


class Budgets:
    """For one round. Budgets go by their ids."""

    def __init__(self, ledger: Ledger, transaction: Transaction) -> None:
        self.exist = bool(ledger.budgets)
        self.waived_for: tuple[Cause, ...] = ()  # during a trial
        self.refusals = 0
        self._ledger, self._transaction = ledger, transaction
        self._selecting: dict[Pod, list[str]] = {}
        self._exempt: dict[str, frozenset[str]] = {}
        self._taken: defaultdict[str, set[Pod]] = defaultdict(set)  # some may have been put back

    @cached_property
    def _by_namespace(self) -> dict[tuple[str, str], list[str]]:
        ids: dict[tuple[str, str], list[str]] = {}
        for id_, budget in sorted(self._ledger.budgets.items()):
            ids.setdefault((budget.cluster, budget.namespace), []).append(id_)
        return ids

    @cached_property
    def _owed(self) -> Counter[str]:
        """Earlier rounds' victims that aren't evicted yet, and so aren't in a budget's status."""
        return Counter(
            id_
            for node in self._ledger.nodes.by_id.values()
            for pod in node.leaving
            if pod.state is PREEMPTED and not pod.event.terminating_ms
            for id_ in self._covering(pod)
        )

    def selecting(self, pod: Pod) -> list[str]:
        """The budgets that cover the pod while it runs."""
        if pod not in self._selecting:
            event, budgets = pod.event, self._ledger.budgets
            self._selecting[pod] = [
                id_
                for id_ in self._by_namespace.get((event.cluster, event.namespace), ())
                if (selector := budgets[id_].selector) is not None
                and selects(selector, event.labels)
            ]
        return self._selecting[pod]

    def _covering(self, pod: Pod) -> list[str]:
        """The API server evicts a pending pod whatever its budgets say, and so an exempt one
        unless it has several."""
        runs = pod.started_ms is not None and (pod.is_job or pod.event.phase is Phase.RUNNING)
        ids = self.selecting(pod) if runs else []
        return [] if len(ids) == 1 and self._exempts(ids[0], pod) else ids

    def _exempts(self, id_: str, pod: Pod) -> bool:
        if id_ not in self._exempt:
            self._exempt[id_] = frozenset(self._ledger.budgets[id_].exempt)
        return pod.event.uid in self._exempt[id_]

    def _has_left(self, id_: str, count: int) -> bool:
        allowed = self._ledger.budgets[id_].disruptions_allowed - self._owed[id_] - count
        if len(self._taken[id_]) > allowed:
            self._taken[id_] = self._taken[id_] & self._transaction.evicted.keys()
        return len(self._taken[id_]) <= allowed

    def allow(self, pods: Iterable[Pod], cause: Cause) -> bool:
        """Whether all these pods may go. The API server evicts none that two budgets cover."""
        if cause in self.waived_for:
            return True
        covers = [self._covering(pod) for pod in pods]
        counts = Counter(id_ for ids in covers for id_ in ids)
        allowed = all(len(ids) <= 1 for ids in covers) and all(
            self._has_left(id_, count) for id_, count in counts.items()
        )
        self.refusals += not allowed
        return allowed

    def note(self, pod: Pod) -> None:
        """The pod has been evicted in the transaction."""
        for id_ in self._covering(pod):
            self._taken[id_].add(pod)

    def passed_by(self, eviction: Eviction) -> str:
        """The `namespace/name` of a budget that a trial has passed, if it covers this victim."""
        ids = self._covering(eviction.pod)
        passed = (id_ for id_ in ids if len(ids) > 1 or not self._has_left(id_, 0))
        return next(passed, "").partition("/")[2]
