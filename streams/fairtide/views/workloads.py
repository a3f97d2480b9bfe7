"""A workload's pods together: their counts, and which of them tells most."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from fairtide.model.reasons import Wait
from fairtide.model.rows import LineRow, PodState
from fairtide.views.pods import total_of
from fairtide.views.records.explanations import NodeCount
from fairtide.views.records.pods import PodView, RoleView, WorkloadView
from fairtide.views.words.gangs import awaits_handover, short_role
from fairtide.views.workload_names import WorkloadName

_Lines = Mapping[str, LineRow]

_COUNTED_LINES = 8  # for each, a log judges every node
_STOPPED = (PodState.PREEMPTED, PodState.WITHDRAWN)
# Of the pods that wait for nothing but their own handover or deletion, `waiting` comes this late.
_TELLING_STATES = (
    *(PodState.CLAIMING, PodState.PLACED, PodState.RUNNING),
    *(PodState.TERMINATING, PodState.WAITING),
)


def workload_view(
    name: WorkloadName, round_: int, pods: Sequence[PodView], lines: _Lines
) -> WorkloadView:
    """Without its sentences."""
    counted = [pod for pod in pods if not _is_spent_placeholder(pod, lines)]
    by_role: dict[str, list[PodView]] = {}
    for pod in counted:
        by_role.setdefault(pod.role, []).append(pod)
    whole = _role_view("", counted)
    live = [pod for pod in counted if pod.state is not PodState.ENDED]
    return WorkloadView(
        round=round_,
        cluster=name.cluster,
        namespace=name.namespace,
        kind=name.kind,
        name=name.name,
        pods=whole.pods,
        placeholders=whole.placeholders,
        kept=whole.kept,
        kept_nodes=len({pod.node for pod in live if pod.placeholder and pod.node}),
        gangs=len({(pod.gang, pod.run) for pod in live if pod.gang}),
        roles=tuple(_role_view(role, by_role[role]) for role in sorted(by_role)),
    )


def _is_spent_placeholder(pod: PodView, lines: _Lines) -> bool:
    return pod.placeholder and (
        pod.state is PodState.ENDED or _reason(pod, lines) == Wait.PLACEHOLDER
    )


def _role_view(role: str, pods: Sequence[PodView]) -> RoleView:
    return RoleView(
        role=role,
        pods=_by_state(pod for pod in pods if not pod.placeholder),
        placeholders=_by_state(pod for pod in pods if pod.placeholder),
        kept=total_of(pod.requests for pod in pods if pod.placeholder and pod.node),
    )


def _by_state(pods: Iterable[PodView]) -> dict[str, int]:
    counts = Counter(pod.state for pod in pods)
    return {state.value: counts[state] for state in PodState if counts[state]}


def _reason(pod: PodView, lines: _Lines) -> str:
    return lines[pod.line].reason if pod.line in lines else ""


def telling_pod(
    pods: Sequence[PodView], lines: _Lines, count: Callable[[PodView], NodeCount | None]
) -> PodView:
    """One that is being stopped, else one that holds up the others, else any that says enough."""
    pods = sorted(pods, key=lambda pod: (pod.placeholder, pod.pod, pod.id))
    if stopped := [pod for pod in pods if pod.state in _STOPPED]:
        return max(stopped, key=lambda pod: (pod.state is PodState.PREEMPTED, pod.since_ms))
    if waiting := [pod for pod in pods if pod.line in lines and _is_held_up(lines[pod.line])]:
        return _holding_up(waiting, lines, count)
    live = [
        pod
        for pod in pods
        if pod.state is not PodState.ENDED and not _is_spent_placeholder(pod, lines)
    ]
    if live:
        return min(live, key=lambda pod: (pod.placeholder, _TELLING_STATES.index(pod.state)))
    # Pods that only waited are deleted along with the others, and say nothing of why.
    return max(
        pods,
        key=lambda pod: (
            not pod.placeholder,
            pod.last_state not in {None, PodState.WAITING},
            pod.since_ms,
            pod.last_state is PodState.PREEMPTED,
        ),
    )


def last_victim(pods: Iterable[PodView]) -> PodView | None:
    """The latest pod to end while it was being preempted."""
    victims = sorted((p for p in pods if p.last_state is PodState.PREEMPTED), key=lambda p: p.id)
    return max(victims, key=lambda pod: pod.since_ms, default=None)


def _is_held_up(line: LineRow) -> bool:
    is_passing = line.reason in {Wait.PLACEHOLDER, Wait.TERMINATING}
    return not (is_passing or awaits_handover(line.reason, line.detail))


def _holding_up(
    waiting: list[PodView], lines: _Lines, count: Callable[[PodView], NodeCount | None]
) -> PodView:
    """Of the gang that has waited longest, or of the pods that are in none."""
    oldest = min(waiting, key=lambda pod: pod.since_ms)
    members = [pod for pod in waiting if (pod.gang, pod.run) == (oldest.gang, oldest.run)]
    incomplete = [pod for pod in members if _reason(pod, lines) == Wait.GANG_INCOMPLETE]
    if incomplete:
        role = short_role(lines[incomplete[0].line].detail)
        others = [pod for pod in members if _reason(pod, lines) != Wait.GANG_INCOMPLETE]
        members = [pod for pod in others if not role or pod.role == role] or incomplete
    reasons = Counter(_reason(pod, lines) for pod in members)
    reason = max(reasons, key=reasons.__getitem__)
    firsts: dict[str, PodView] = {}
    for pod in members:
        if _reason(pod, lines) == reason:
            firsts.setdefault(pod.line, pod)
    unlike = list(firsts.values())[:_COUNTED_LINES]
    if len(unlike) > 1 and reason in {Wait.NO_NODE_FITS, Wait.NEVER_FITS}:
        # A gang shares its verdict. The member that no node takes even alone is the cause.
        for pod in unlike:
            if (nodes := count(pod)) and not nodes.fitting:
                return pod
    return unlike[0]
