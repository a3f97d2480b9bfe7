"""What each queue's pods hold in each namespace, and the work that preemptions lose.

Rows give only a queue's total, so this is read from the ledger.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fairtide.core import LedgerView, ReadOnlyPod
from fairtide.log.topics import Topic
from fairtide.model.quantity import PODS, Amounts, add_amounts, is_flavored
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import OWN_PODS_SUFFIX, PodState

Payer = tuple[str, str]  # a queue and a namespace


class _Run(NamedTuple):
    payer: Payer
    node: str
    flavor: str
    charge: Mapping[str, int]
    is_charged: bool  # else it is leaving
    started_ms: int | None
    lost_ms: int  # if it is being preempted: for how long it had run


class Holdings:
    """On a node with a flavor, every resource also counts as `RESOURCE@FLAVOR`."""

    def __init__(self) -> None:
        self.held: dict[Payer, Amounts] = {}
        self.changed: set[Payer] = set()  # this and the next: by the last round
        self.lost: dict[Payer, Amounts] = {}  # times milliseconds
        self._runs: dict[str, _Run] = {}  # by pod id
        self._flavors: dict[str, str] = {}  # by node id, as the runs have them
        self._ledger: LedgerView | None = None

    def take(self, record: RoundRecord, ledger: LedgerView, pod_ids: Iterable[str]) -> None:
        """Move on by a round, which wrote rows for these pods."""
        self.changed, self.lost = set(), {}
        read = {span.topic for span in record.inputs if span.count}
        if ledger is not self._ledger or Topic.POLICY in read:
            self._ledger, self._flavors = ledger, {}
            pod_ids = {*self._runs, *ledger.pods}
        elif Topic.NODES in read and ledger.policy.flavors:
            pod_ids = [*pod_ids, *self._on_relabelled_nodes(ledger)]
        for pod_id in pod_ids:
            pod = ledger.pods.get(pod_id)
            self._replace(pod_id, self._run_of(ledger, pod) if pod else None)

    def _on_relabelled_nodes(self, ledger: LedgerView) -> list[str]:
        nodes = {id_ for id_, flavor in self._flavors.items() if ledger.flavor_of(id_) != flavor}
        for node in nodes:
            del self._flavors[node]
        return [pod_id for pod_id, run in self._runs.items() if run.node in nodes] if nodes else []

    def _run_of(self, ledger: LedgerView, pod: ReadOnlyPod) -> _Run | None:
        if pod.node is None or pod.queue is None:
            return None
        node, lost_ms = pod.node.id, 0
        is_victim = pod.state is PodState.PREEMPTED and not (pod.memory and pod.memory.timed_out)
        if is_victim and pod.started_ms is not None:
            lost_ms = max(0, pod.since_ms - pod.started_ms)
        payer = pod.queue.name.removesuffix(OWN_PODS_SUFFIX), pod.event.namespace
        flavor = ledger.flavor_of(node)
        self._flavors.setdefault(node, flavor)
        return _Run(payer, node, flavor, *ledger.charge(pod.id), pod.started_ms, lost_ms)

    def _replace(self, pod_id: str, run: _Run | None) -> None:
        before = self._runs.pop(pod_id, None)
        if run:
            self._runs[pod_id] = run
        if run == before:
            return
        for each, sign in ((before, -1), (run, 1)):
            if each and each.is_charged:
                self._add(self.held, each, sign)
        # Only once the run is over, since a cluster may refuse the eviction.
        if before and before.lost_ms and not (run and run.started_ms == before.started_ms):
            self._add(self.lost, before, before.lost_ms)

    def _add(self, totals: dict[Payer, Amounts], run: _Run, times: int) -> None:
        amounts = {r: a for r, a in run.charge.items() if r != PODS and not is_flavored(r)}
        if run.flavor:
            amounts |= {f"{name}@{run.flavor}": amount for name, amount in amounts.items()}
        add_amounts(total := totals.setdefault(run.payer, {}), amounts, times)
        self.changed.add(run.payer)
        if not total:
            del totals[run.payer]
