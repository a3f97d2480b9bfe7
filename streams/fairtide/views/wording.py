"""An explanation's sentences."""

from collections.abc import Iterator
from typing import NamedTuple

from fairtide.formats.times import format_moment
from fairtide.model.quantity import (
    Quantities,
    format_amount,
    is_bytes,
    is_flavored,
    parse_quantity,
    unflavored,
)
from fairtide.model.reasons import Cause, Exclusion, Wait
from fairtide.model.rows import LineRow, PodState
from fairtide.views.gang_words import belonging_notes, gang_wait, placeholder_doing
from fairtide.views.query import (
    ExcludedNodes,
    Explanation,
    Gap,
    GapCause,
    NodeCount,
    Obstacles,
    Outlook,
    PodView,
    QueueView,
    Setback,
    Stamp,
)
from fairtide.views.waiting_words import obstacle_sentences, outlook_sentence


class Facts(NamedTuple):
    """All of one round, apart from those that name their own."""

    stamp: Stamp
    pod: PodView
    line: LineRow | None
    queue: QueueView | None
    nodes: NodeCount | None
    outlook: Outlook | None
    obstacles: Obstacles | None
    setback: Setback | None


# Each follows "It can start". `gang_wait` has the rest.
_REMEDIES = {
    Wait.NO_NODE_FITS: "once running pods end, or nodes are added",
    Wait.NEVER_FITS: "only if it asks for less, or a node that can hold it is added",
    Wait.AWAITING_ROOM: "once the terminating pods are gone",
    Wait.QUEUE_LIMIT: "once the policy raises that limit or, if it fits the limit by itself, "
    "once pods under it end",
    Wait.CLASS_CAP: "with another priority class or, if it fits the cap by itself, "
    "once its queue's pods of that class end",
    Wait.SLACK_LIMIT: "once slack_limit_percent is raised or, if it fits the limit by itself, "
    "once its queue's revocable pods end",
    Wait.STATIC_RESERVATION: "once other pods end, or the policy lowers that reservation",
    Wait.ROUND_LIMIT: "in a later round, unless it passes that limit by itself",
    Wait.EVICTION_RATE: "as earlier evictions age, or once max_evictions_per_minute is raised",
    Wait.DISRUPTION_BUDGET: "once that budget allows more evictions, or running pods end",
    Wait.TIME_LIMIT: "with a shorter time limit, or in another queue",
    Wait.TIMED_OUT: "only if it is created anew, perhaps with a longer time limit",
    Wait.UNKNOWN_QUEUE: "once its label fairtide.io/queue names a leaf queue of the policy",
    Wait.NOT_ADMITTED: "with a namespace and priority class that its queue lists, in another "
    "queue, or once the policy admits it",
    Wait.GANG_INCOMPLETE: "once enough of its gang's members have arrived and can start",
    Wait.GANG_MISMATCH: "once they agree on queue, priority and gang settings",
    Wait.GANG_GROUP_MISSING: "once that PodGroup is created",
    Wait.INVALID_TOPOLOGY: "once its topology annotations, or the policy's levels, are corrected",
    Wait.SEARCH_GAVE_UP: "once there is more room, or perhaps if gangs.max_search_steps is raised",
    Wait.BACKING_OFF: "when the pause ends, at {retry}",
    Wait.CLUSTER_NOT_READY: "once that cluster's bridge runs and has listed its nodes and pods",
    Wait.PAUSED: "once an operator resumes scheduling",
    Wait.CATCHING_UP: "once the scheduler has read the backlog",
    Wait.TERMINATING: "only if it is created anew",
    Wait.GATED: "once it has no scheduling gate, and any workload of it is there and not suspended",
    Wait.UNBOUND_VOLUME: "once that claim is bound, and can be used",
    Wait.UNUSABLE_CLAIM: "once that claim, or what it names, is there and can be used",
    Wait.INVALID: "once that is corrected",
    Wait.UNSUPPORTED: "only without that constraint, or under another scheduler",
}
# The nearest miss first. Each follows "It can start".
_NODE_REMEDIES = {
    Exclusion.HELD: "once {detail} has started and its hold is lifted, or with a higher priority",
    Exclusion.POD_ANTI_AFFINITY: "once the pods that it must keep away from end",
    Exclusion.POD_AFFINITY: "once a pod that it must be near runs where there is room",
    Exclusion.SPREAD: "once there is room in a topology domain with fewer of its peers",
    Exclusion.HOST_PORT: "once its host port is free on a node with room",
    Exclusion.VOLUME_IN_USE: "once the pod that uses its ReadWriteOncePod volume ends",
    Exclusion.ATTACH_LIMIT: "once a node with room can attach its volumes",
    Exclusion.DEVICES: "once the devices or volumes that it needs are free on a node with room",
    Exclusion.INSUFFICIENT: "once one of the nodes that it may use has {asked} free",
    Exclusion.FLAVOR: "once its queue may take more of the flavor ({detail})",
    Exclusion.GANG_DOMAIN: "once there is room in the cluster or domain of its gang",
    Exclusion.CORDONED: "once a node that can hold it is uncordoned or added",
    Exclusion.TOO_SMALL: "only if it asks for less than {asked}, or a larger node is added",
    Exclusion.NO_DEVICES: "once a node has devices or volumes that meet its claims",
    Exclusion.NO_TOPOLOGY: "once a node has the label {detail}, and those of the other levels",
    Exclusion.SELECTOR: "once a node matches its selector and affinity, or those are loosened",
    Exclusion.TAINT: "once it tolerates the taint {detail}, or a node without it is added",
    Exclusion.CLUSTER_NOT_READY: "once a bridge has synced a cluster that it can use",
    Exclusion.OTHER_CLUSTER: "once a cluster that it can use has nodes",
}
# A pod without claims needs no volume or certain device, so `Exclusion.DEVICES` would mislead.
SPLIT_OVER_DEVICES = "has enough free in all, but on devices that are partly in use"
_ABOUT_NODES = {Wait.NO_NODE_FITS, Wait.NEVER_FITS}
_HIDE_RULES = {Wait.NO_NODE_FITS, Wait.QUEUE_LIMIT, Wait.STATIC_RESERVATION, Wait.DISRUPTION_BUDGET}


def explanation(facts: Facts) -> Explanation:
    pod, setback = facts.pod, facts.setback
    reason = detail = remedy = ""
    outlook = obstacles = None
    notes = [f"It {setback_clause(setback)}."] if setback else []
    if pod.state is PodState.WAITING and facts.line:
        reason, detail = facts.line.reason, facts.line.detail
        sentence, remedy = _why_it_waits(pod, Wait(reason), detail, facts.nodes)
        outlook = facts.outlook
        obstacles = facts.obstacles if reason in _HIDE_RULES else None
        in_its_way = obstacle_sentences(facts.stamp, pod, obstacles) if obstacles else ()
        notes = [*in_its_way, *notes, *_waiting_notes(facts, Wait(reason))]
        notes = [] if reason == Wait.PLACEHOLDER else notes
    elif pod.state in {PodState.PREEMPTED, PodState.WITHDRAWN} and setback:
        sentence, reason, notes = setback_clause(setback), setback.reason, []
        remedy = "once it has stopped: a job waits again with its age, and a controller replaces "
        remedy += "its pod"
        if pod.state is PodState.WITHDRAWN:
            remedy = "again once its bridge or submitter confirms that this placement is void"
    elif pod.placeholder and pod.state is not PodState.WAITING:
        sentence = placeholder_doing(pod)
    else:
        sentence = _doing(pod)
        notes += _run_notes(pod, facts.stamp.time_ms)
        if pod.state is PodState.CLAIMING:
            remedy = f"once {', '.join(pod.after) or 'the victims of its gang'} stop"
            remedy += "s" if len(pod.after) == 1 else ""
    return Explanation(
        stamp=facts.stamp,
        pod=pod,
        sentence=f"{pod.pod} {sentence}.",
        reason=reason,
        detail=detail,
        remedy=f"It can start {remedy}." if remedy else "",
        estimate=outlook_sentence(facts.stamp, pod, outlook) if outlook else "",
        notes=(*notes, *belonging_notes(pod, reason)),
        outlook=outlook,
        obstacles=obstacles,
        nodes=facts.nodes,
        setback=setback,
    )


def _doing(pod: PodView) -> str:
    since = format_moment(pod.since_ms)
    return {
        PodState.WAITING: f"has waited since {since}",
        PodState.CLAIMING: f"is placed on {pod.node}, and waits for other pods to leave",
        PodState.PLACED: f"was placed on {pod.node} at {since}, and is being bound",
        PodState.RUNNING: f"has been running on {pod.node} since {since}",
        PodState.TERMINATING: f"is being deleted from {pod.node}",
        PodState.PREEMPTED: f"was preempted from {pod.node} at {since}",
        PodState.WITHDRAWN: f"had its placement on {pod.node} withdrawn at {since}",
        PodState.ENDED: f"ended at {since}, and holds nothing",
    }[pod.state]


def setback_clause(setback: Setback) -> str:
    what = "was preempted from" if setback.kind == "preempted" else "lost its placement on"
    claimant = f" for {setback.claimant}" if setback.claimant else ""
    claimant += f" of queue {setback.claimant_queue}" if setback.claimant_queue else ""
    cause = Cause(setback.reason).sentence
    return f"{what} {setback.node} at {format_moment(setback.time_ms)}{claimant}, because {cause}"


def _why_it_waits(
    pod: PodView, wait: Wait, detail: str, nodes: NodeCount | None
) -> tuple[str, str]:
    if words := gang_wait(pod, wait, detail):
        return words
    why = wait.sentence + (f" ({detail})" if detail else "")
    remedy = _REMEDIES[wait].format(retry=format_moment(pod.retry_ms))
    if wait is Wait.AWAITING_ROOM and detail:  # the room that they leave is another's first
        remedy = "once the pod ahead of it has started, if room is left or more comes free"
    if wait not in _ABOUT_NODES or nodes is None or detail:
        return f"waits because {why}", remedy
    if nodes.best_domain and (nodes.fitting or any(map(_is_full, nodes.excluded))):
        why = f"its gang, {pod.gang}, doesn't fit its topology now: {nodes.best_domain}"
        remedy = "once enough pods there end, or if it asks for a wider level"
    elif nodes.fitting and pod.gang:
        why = f"its gang, {pod.gang}, doesn't fit as a whole now"
        remedy = "once there is room for its gang's minimum at the same time"
    elif not nodes.fitting and not nodes.excluded:
        why, remedy = "the pool has no nodes", "once nodes are added"
    elif not nodes.fitting:
        order = list(_NODE_REMEDIES)
        nearest = min(nodes.excluded, key=lambda each: order.index(Exclusion(each.reason)))
        lacking = {r: q for r, q in pod.requests.items() if r in nearest.detail.split(", ")}
        asked = listed(lacking) or "one pod's room"
        remedy = _NODE_REMEDIES[Exclusion(nearest.reason)]
        if nearest.sentence == SPLIT_OVER_DEVICES:
            remedy = "once enough is free on single devices, since parts of several don't add up"
        remedy = remedy.format(detail=nearest.detail, asked=asked)
    return f"waits because {why}", remedy


def _is_full(nodes: ExcludedNodes) -> bool:
    return nodes.reason == Exclusion.INSUFFICIENT


def _waiting_notes(facts: Facts, wait: Wait) -> Iterator[str]:
    pod, queue = facts.pod, facts.queue
    if held := " and ".join(_held_for(pod)):
        yield f"It has waited long, so a hold keeps {held} from work of no higher priority."
    if not pod.never_preempts:
        yield from _restraints(pod, facts.stamp.time_ms)
    elif wait is Wait.NO_NODE_FITS:
        yield "Its preemptionPolicy is Never, so it takes no victims and waits for free room."
    if wait is Wait.NO_NODE_FITS and facts.nodes and facts.nodes.nominees:
        nominees = ", ".join(facts.nodes.nominees)
        yield f"Room that another scheduler has nominated for {nominees} counts as taken."
    if queue and wait in {Wait.NO_NODE_FITS, Wait.QUEUE_LIMIT}:
        names = [name for name in pod.requests if name in queue.entitlement]
        quotas = sorted(queue.entitlement.keys() & {*queue.reservation, *queue.limit})
        names += [name for name in quotas if is_flavored(name) and unflavored(name) in pod.requests]
        if names:
            holding = listed({name: queue.allocated.get(name, "0") for name in names})
            due = listed({name: queue.entitlement[name] for name in names})
            yield f"Its queue, {queue.name}, holds {holding}; it is entitled to {due}."


def _held_for(pod: PodView) -> Iterator[str]:
    if pod.held_nodes:
        nodes = "1 node" if pod.held_nodes == 1 else f"{pod.held_nodes:,} nodes"
        yield f"{listed(pod.held_on_nodes)} on {nodes}" if pod.held_on_nodes else nodes
    if pod.held_limits:
        limits = "limit" if len(pod.held_limits) == 1 else "limits"
        amounts = listed(pod.held_under_limits) or "room"
        yield f"{amounts} under the {limits} of {', '.join(pod.held_limits)}"


def _run_notes(pod: PodView, now_ms: int) -> Iterator[str]:
    if pod.guest_of:
        yield (
            f"It is a guest in room that is held for {pod.guest_of}, and is stopped once only "
            "guests are in that holder's way."
        )
    if pod.times_out_ms:
        yield f"It times out at {format_moment(pod.times_out_ms)}."
    if pod.protected_until_ms > now_ms:
        yield f"It is protected from fair share until {format_moment(pod.protected_until_ms)}."
    if pod.kept_until_ms > now_ms:
        until = format_moment(pod.kept_until_ms)
        yield f"Its eviction was refused, and isn't tried again until {until}."


def _restraints(pod: PodView, now_ms: int) -> Iterator[str]:
    if pod.patient_until_ms:
        yield (
            "Its last victims were slow to go, so it preempts no others until "
            f"{format_moment(pod.patient_until_ms)}; it can still take room that comes free."
        )
    if until := pod.restrained_until_ms:
        after = f"{format_moment(until)} has passed and " if until > now_ms else ""
        yield (
            "Having been preempted, it takes room only from lower priorities until "
            f"{after}a pod ends or the nodes or policy change."
        )


def listed(quantities: Quantities) -> str:
    return ", ".join(f"{_rounded(name, text)} {name}" for name, text in quantities.items())


def _rounded(resource: str, quantity: str) -> str:
    value = parse_quantity(quantity)
    if not is_bytes(resource):
        return f"{float(value):.3f}".rstrip("0").removesuffix(".")
    if value >= 2**30:
        return f"{float(value) / 2**30:.1f}".removesuffix(".0") + "Gi"
    return format_amount(resource, int(value))


def gap_sentence(gap: Gap) -> str:
    until = format_moment(gap.until_ms)
    span = f"before {until}"
    if gap.from_ms is not None:
        span = f"from {format_moment(gap.from_ms)} to {until}"
    if gap.cause is GapCause.CLOCK:
        return f"usage {span} is not counted: the scheduler's clock was ahead"
    rounds = f"{gap.after_round + 1} to {gap.before_round - 1}"
    return f"usage {span} is not counted: it takes an export of rounds {rounds}"
