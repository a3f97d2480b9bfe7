"""`PodDisruptionBudget`s as events."""

import re
from collections.abc import Iterable, Iterator
from heapq import nsmallest
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, field

from fairtide.formats.claim_users import uid_of
from fairtide.formats.constraints import label_selector
from fairtide.formats.fields import Fields, read_fields, unknown_fields
from fairtide.formats.metadata import Metadata, Object, Origin, header
from fairtide.formats.pod_spec import Pod
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import NO_CLUSTER, BudgetEvent
from fairtide.model.limits import MAX_EXEMPT_PODS
from fairtide.model.matching import selects

_COUNT_OR_PERCENT = re.compile(r"(\d{1,10})(%?)")
_ALWAYS, _IF_HEALTHY = "AlwaysAllow", "IfHealthyBudget"
_Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]


class _Spec(Fields):
    selector: Any = None
    min_available: str | int | None = None
    max_unavailable: str | int | None = None
    unhealthy_pod_eviction_policy: str = ""

    def lets_unready_go(self, healthy: int, needed: int) -> bool:
        return self.unhealthy_pod_eviction_policy == _ALWAYS or healthy >= needed > 0


class _Status(Fields):
    disruptions_allowed: _Int32 | None = None
    observed_generation: int | None = None
    expected_pods: int | None = None
    current_healthy: int = 0
    desired_healthy: int = 0


class _Metadata(Metadata):
    generation: int = 0


class _Budget(Fields):
    metadata: _Metadata
    spec: _Spec
    status: _Status = field(default_factory=_Status)

    @property
    def is_uncounted(self) -> bool:
        """Typed by hand, or by `kubectl create --dry-run`, whose status is all zeros."""
        status = self.status
        if self.metadata.generation or status.observed_generation:
            return False
        allowed = status.disruptions_allowed
        return allowed is None or (allowed, status.expected_pods) == (0, 0)


def budget_event(raw: Object, origin: Origin, now_ms: int) -> BudgetEvent:
    """A budget as its status has it. One whose status lags its spec allows nothing."""
    budget = read_fields(raw, _Budget)
    metadata, status = budget.metadata, budget.status
    lags = (status.observed_generation or 0) < metadata.generation
    fields = header(metadata, origin, now_ms)
    if origin.jobs:
        fields["cluster"] = NO_CLUSTER
    event = BudgetEvent(
        **fields,
        namespace=metadata.namespace,
        name=metadata.name,
        selector=label_selector(budget.spec.selector, "spec.selector"),
        disruptions_allowed=0 if lags else max(0, status.disruptions_allowed or 0),
    )
    try:
        return msgspec.json.decode(msgspec.json.encode(event), type=BudgetEvent)
    except msgspec.ValidationError as error:
        raise InputError(f"spec.selector: it is past Fairtide's limits: {error}") from None


def lets_unready_go(raw: Object) -> bool:
    """Whether the API server evicts its unready pods for nothing, as it does even if it lags."""
    budget = read_fields(raw, _Budget)
    return budget.spec.lets_unready_go(budget.status.current_healthy, budget.status.desired_healthy)


def exempting(event: BudgetEvent, uids: Iterable[str]) -> BudgetEvent:
    """Pods past the limit count against the budget, until others have gone."""
    return msgspec.structs.replace(event, exempt=tuple(nsmallest(MAX_EXEMPT_PODS, uids)))


class Counted(NamedTuple):
    """A budget from a file, and what its author would want to be told."""

    event: BudgetEvent
    note: str = ""


def counted_budget(raw: Object, origin: Origin, now_ms: int, pods: Iterable[Pod]) -> Counted:
    """One without a status gets what the disruption controller would work out from these pods."""
    event, budget = budget_event(raw, origin, now_ms), read_fields(raw, _Budget)
    spec, selected = budget.spec, list(_selected(event, pods))
    unready = [
        uid_of(pod)
        for pod in selected
        if pod.spec.scheduler_name == origin.scheduler_name and _runs_unready(pod)
    ]
    if not budget.is_uncounted:
        return Counted(exempting(event, unready) if lets_unready_go(raw) else event)
    for path in unknown_fields(raw["spec"], _Spec, "spec"):
        raise InputError(f"{path}: unknown field")
    if (rule := spec.unhealthy_pod_eviction_policy) not in ("", _ALWAYS, _IF_HEALTHY):
        raise InputError(
            f"spec.unhealthyPodEvictionPolicy: {quoted(rule)} is not {_ALWAYS} or {_IF_HEALTHY}"
        )
    healthy, total = sum(map(_is_healthy, selected)), len(selected)
    if spec.max_unavailable is not None:
        if spec.min_available is not None:
            raise InputError("spec: give minAvailable or maxUnavailable, not both")
        needed = max(0, total - _scaled(spec.max_unavailable, total, "spec.maxUnavailable"))
    elif spec.min_available is not None:
        needed = _scaled(spec.min_available, total, "spec.minAvailable")
    else:
        needed = total
    allowed = max(0, healthy - needed)
    note = (
        f"PodDisruptionBudget {event.namespace}/{event.name} has no status, so it was counted from "
        f"the pods given: it selects {total:,}, of which {healthy:,} are ready and {allowed:,} "
        "may be evicted"
    )
    if unready and spec.lets_unready_go(healthy, needed):
        event = exempting(event, unready)
        note += f", besides {len(event.exempt):,} running but not ready"
    if phaseless := sum(bool(pod.spec.node_name and not pod.status.phase) for pod in selected):
        note += f"; it doesn't shield the {phaseless:,} on nodes without `status.phase: Running`"
    if spec.max_unavailable is not None or "%" in str(spec.min_available):
        note += (
            "; on a cluster, maxUnavailable and percentages allow nothing for a Job's or bare pods"
        )
    return Counted(msgspec.structs.replace(event, disruptions_allowed=allowed), note)


def _selected(budget: BudgetEvent, pods: Iterable[Pod]) -> Iterator[Pod]:
    for pod in pods if budget.selector is not None else ():
        if (
            pod.metadata.namespace == budget.namespace
            and pod.status.phase.lower() not in ("succeeded", "failed")
            and selects(budget.selector or (), pod.metadata.labels)
        ):
            yield pod


def _is_healthy(pod: Pod) -> bool:
    """A running pod that was typed without conditions is taken to be ready."""
    ready = [each.status.lower() for each in pod.status.conditions if each.type == "Ready"]
    running = pod.status.phase.lower() == "running"
    return not pod.metadata.deletion_timestamp and (ready == ["true"] if ready else running)


def _runs_unready(pod: Pod) -> bool:
    running = pod.status.phase.lower() == "running"
    return running and not pod.metadata.deletion_timestamp and not _is_healthy(pod)


def _scaled(written: str | int, total: int, path: str) -> int:
    """A count, or a percentage of the total, rounded up."""
    amount = _COUNT_OR_PERCENT.fullmatch(str(written).strip())
    if amount is None or (amount[2] and int(amount[1]) > 100):
        raise InputError(f"{path}: {quoted(str(written))} is not a count such as 2, or 0% to 100%")
    return -(-int(amount[1]) * total // 100) if amount[2] else int(amount[1])
