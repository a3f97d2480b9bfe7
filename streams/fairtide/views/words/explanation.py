"""An explanation's sentences."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.formats.times import moment_in_words
from fairtide.model.hints import CAUSE_HINTS, WAIT_HINTS
from fairtide.model.policy import MINUTE_MS
from fairtide.model.quantity import (
    Quantities,
    format_amount,
    is_bytes,
    is_flavored,
    parse_quantity,
    unflavored,
)
from fairtide.model.reasons import ALONE, Cause, Exclusion, Wait
from fairtide.model.rows import LineRow, PodState
from fairtide.views.records.explanations import Advice, Explanation, NodeCount, Obstacles, Outlook
from fairtide.views.records.pods import PodView, Setback
from fairtide.views.records.queues import QueueView
from fairtide.views.records.stamps import Stamp
from fairtide.views.words.advice import alternative_of, remedy_of
from fairtide.views.words.gangs import belonging_notes, gang_wait, placeholder_doing
from fairtide.views.words.setbacks import setback_clause, setback_details, what_befell
from fairtide.views.words.waiting import obstacle_sentences, outlook_sentence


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
    advice: Advice | None = None


# What keeps it off some nodes, the nearest miss first. More may, so none of this is advice.
_NEAREST_MISSES = {
    Exclusion.HELD: "The free room is kept for {detail}, which has waited long.",
    Exclusion.POD_ANTI_AFFINITY: "The nodes with room are near pods that it must keep away from.",
    Exclusion.POD_AFFINITY: "The nodes with room have none of the pods that it must be near.",
    Exclusion.SPREAD: "The nodes with room would break its topology spread.",
    Exclusion.HOST_PORT: "The nodes with room have its host port in use.",
    Exclusion.VOLUME_IN_USE: "Another pod uses its ReadWriteOncePod volume.",
    Exclusion.ATTACH_LIMIT: "The nodes with room can attach no more volumes.",
    Exclusion.DEVICES: "The devices or volumes that it needs are in use.",
    Exclusion.INSUFFICIENT: "No node that it may use has {asked} free.",
    Exclusion.FLAVOR: "Its queue may take no more of the flavor ({detail}).",
    Exclusion.GANG_DOMAIN: "It must run in the same cluster or domain as its gang.",
    Exclusion.TOO_SMALL: "No node that it may use has {asked}, even when empty.",
    Exclusion.NO_DEVICES: "No node that it may use has devices or volumes that meet its claims.",
    Exclusion.NO_TOPOLOGY: "The nodes that it may use lack the topology label {detail}.",
    Exclusion.SELECTOR: "No node that is open to it matches its node selector and affinity.",
    Exclusion.TAINT: "It doesn't tolerate the taint {detail}.",
    Exclusion.CORDONED: "All the nodes that it could reach are cordoned.",
    Exclusion.CLUSTER_NOT_READY: "The scheduler is out of touch with the clusters that it can use.",
    Exclusion.OTHER_CLUSTER: "No cluster that it can use has nodes.",
}
# A pod without claims needs no volume or certain device, so `Exclusion.DEVICES` would mislead.
SPLIT_OVER_DEVICES = "has enough free in all, but on devices that are partly in use"
_ABOUT_NODES = {Wait.NO_NODE_FITS, Wait.NEVER_FITS}
_HIDE_RULES = {Wait.NO_NODE_FITS, Wait.QUEUE_LIMIT, Wait.STATIC_RESERVATION, Wait.DISRUPTION_BUDGET}
# Not meant to start; or kept by jobs that a rehearsal takes to stop, and that may never.
_WITHOUT_ADVICE = {Wait.PLACEHOLDER, Wait.TERMINATING, Wait.NOT_STOPPING}
_FRACTION_OF_POOL = re.compile(r"\d[\d.e-]*(?= of the pool's)")
_ADVICE_LASTS_MS = 10 * MINUTE_MS
# What a verdict's detail is, where it is only a name.
_DETAILS = {
    Wait.SLACK_LIMIT: "The limit is on {}",
    Wait.STATIC_RESERVATION: "The reservation is of {}",
    Wait.ROUND_LIMIT: "One round's limit: {}",
    Wait.DISRUPTION_BUDGET: "The budget is {}",
    Wait.NOT_STOPPING: "Those jobs {}",
    Wait.TIME_LIMIT: "Its queue allows {}",
    Wait.UNKNOWN_QUEUE: "It names the queue {}",
    Wait.GANG_INCOMPLETE: "Of its gang, {}",
    Wait.GANG_MISMATCH: "They disagree {}",
    Wait.GANG_GROUP_MISSING: "The PodGroup is {}",
    Wait.CLUSTER_NOT_READY: "The cluster is {}",
    Wait.QUEUE_LIMIT: "Queue {}",
    Wait.CLASS_CAP: "In one queue, the class {}",
}


def explanation(facts: Facts) -> Explanation:
    """One plain sentence and what to do. The figures and times go in the notes."""
    pod, setback = facts.pod, facts.setback
    answer = Explanation(
        stamp=facts.stamp, pod=pod, sentence="", nodes=facts.nodes, setback=setback
    )
    was_stopped = {pod.state, pod.last_state} & {PodState.PREEMPTED, PodState.WITHDRAWN}
    if pod.state is PodState.WAITING and facts.line:
        answer = _of_waiting(answer, facts, Wait(facts.line.reason), facts.line.detail)
    elif setback and was_stopped:
        answer = _of_stopped(answer, setback)
    elif pod.placeholder and pod.state is not PodState.WAITING:
        answer = replace(answer, sentence=placeholder_doing(pod), notes=_history(setback))
    else:
        notes = (*_history(setback), *_run_notes(pod, facts.stamp.time_ms))
        answer = replace(answer, sentence=_doing(pod), remedy=_awaited(pod), notes=notes)
    notes = (*answer.notes, *belonging_notes(pod, answer.reason))
    return replace(answer, sentence=f"{pod.pod} {answer.sentence}.", notes=notes)


def _history(setback: Setback | None) -> tuple[str, ...]:
    return (f"It {setback_clause(setback)}.",) if setback else ()


def _awaited(pod: PodView) -> str:
    if pod.state is not PodState.CLAIMING:
        return ""
    victims = ", ".join(pod.after) or "the pods that make room for its gang"
    return f"Nothing to do: it waits for {victims} to stop."


def _of_stopped(answer: Explanation, setback: Setback) -> Explanation:
    state, cause = answer.pod.state, Cause(setback.reason)
    notes = [setback_details(setback)]
    if state is PodState.WITHDRAWN:
        notes.append("It waits again once its bridge or submitter confirms that it never started.")
    elif state is PodState.PREEMPTED and cause is not Cause.TIMED_OUT:
        notes.append(
            "Once it has stopped, a job waits again and keeps its age. A pod is replaced by its "
            "controller, if it has one."
        )
    return replace(
        answer,
        sentence=what_befell(setback),
        reason="" if state is PodState.ENDED else setback.reason,
        remedy=CAUSE_HINTS[cause],
        notes=tuple(notes),
    )


def _of_waiting(answer: Explanation, facts: Facts, wait: Wait, detail: str) -> Explanation:
    stamp, pod, setback, advice = facts.stamp, facts.pod, facts.setback, facts.advice
    sentence, known = _why_it_waits(pod, wait, detail, facts.nodes)
    history = _history(setback)
    if wait is Wait.GANG_INCOMPLETE and setback and setback.gang_mates:
        sentence = f"{what_befell(setback)}; it waits for the other members to come back"
        history = (setback_details(setback),)
    if wait in _WITHOUT_ADVICE or (advice and advice.time_ms < stamp.time_ms - _ADVICE_LASTS_MS):
        advice = None
    obstacles = facts.obstacles if wait in _HIDE_RULES else None
    in_its_way = obstacle_sentences(stamp, pod, obstacles) if obstacles else ()
    notes = [known, *in_its_way, *history, *_waiting_notes(facts, wait)]
    if advice and advice.ways:
        remedy = remedy_of(advice.ways[0])
        if advice.round != stamp.round:
            remedy += f" That was so at {moment_in_words(advice.time_ms)}."
    else:
        hint = WAIT_HINTS.get(wait) or notes.pop(0)
        remedy = hint if wait in _WITHOUT_ADVICE else f"{hint} {_no_promise(advice)}".strip()
    return replace(
        answer,
        sentence=sentence,
        reason=wait.value,
        detail=detail,
        remedy=remedy,
        alternatives=tuple(map(alternative_of, advice.ways[1:] if advice else ())),
        estimate=outlook_sentence(stamp, pod, facts.outlook) if facts.outlook else "",
        notes=() if wait is Wait.PLACEHOLDER else tuple(filter(None, notes)),
        advice=advice,
        outlook=facts.outlook,
        obstacles=obstacles,
    )


def _no_promise(advice: Advice | None) -> str:
    if advice is None:
        return "What would start it hasn't been worked out yet."
    if advice.too_large:
        return "The pool is too large to try out what would start it."
    return "Fairtide found no change that is sure to start it."


def _doing(pod: PodView) -> str:
    since = moment_in_words(pod.since_ms)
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


def _why_it_waits(
    pod: PodView, wait: Wait, detail: str, nodes: NodeCount | None
) -> tuple[str, str]:
    """What follows the pod's name, and a sentence with the figures, if there are any."""
    known = _DETAILS.get(wait, "In detail: {}").format(detail.removesuffix(ALONE))
    if wait in {Wait.CLASS_CAP, Wait.ROUND_LIMIT}:
        known = _FRACTION_OF_POOL.sub(lambda share: f"{float(share[0]) * 100:g}%", known)
    known += ", and it asks for more than that by itself" * detail.endswith(ALONE)
    known = f"{known}." if detail else ""
    if sentence := gang_wait(wait, detail):
        return sentence, known
    why = wait.sentence
    if wait is Wait.BACKING_OFF:
        known = f"The pause ends at {moment_in_words(pod.retry_ms)}."
    elif wait is Wait.AWAITING_ROOM and detail:
        why, known = "the free room goes first to a pod ahead of it", ""
    elif wait in _ABOUT_NODES and nodes and not detail:
        why, known = _of_nodes(pod, wait, nodes)
    return f"waits because {why}", known


def _of_nodes(pod: PodView, wait: Wait, nodes: NodeCount) -> tuple[str, str]:
    order = list(_NEAREST_MISSES)
    misses = sorted(nodes.excluded, key=lambda each: order.index(Exclusion(each.reason)))
    is_full = any(each.reason == Exclusion.INSUFFICIENT for each in misses)
    if nodes.best_domain and (nodes.fitting or is_full):
        why = "its gang must run close together, and no such place has room now"
        return why, f"For its gang, {pod.gang}, {nodes.best_domain}."
    if nodes.fitting and pod.gang:
        return "its gang starts together, and there isn't room for all of it now", ""
    if nodes.fitting or not misses:
        return wait.sentence if nodes.fitting else "the pool has no nodes", ""
    nearest = misses[0]
    if nearest.sentence == SPLIT_OVER_DEVICES:
        return wait.sentence, "It needs room on single devices: parts of several don't add up."
    short = {r for each in misses if each.reason == nearest.reason for r in each.detail.split(", ")}
    lacking = {name: text for name, text in pod.requests.items() if name in short}
    known = _NEAREST_MISSES[Exclusion(nearest.reason)]
    known = known.format(detail=nearest.detail, asked=listed(lacking) or "room for one more pod")
    if wait is not Wait.NEVER_FITS:
        return wait.sentence, known
    if nearest.reason == Exclusion.TOO_SMALL:
        return "it is too large for every node that it may use", known
    return "no node is open to it", known


def _waiting_notes(facts: Facts, wait: Wait) -> Iterator[str]:
    pod, queue = facts.pod, facts.queue
    if held := " and ".join(_held_for(pod)):
        yield f"It has waited long, so a hold keeps {held} for it, unless higher priority comes."
    if not pod.never_preempts and wait in _HIDE_RULES:
        yield from _restraints(pod, facts.stamp.time_ms)
    elif wait is Wait.NO_NODE_FITS:
        yield "Its preemptionPolicy is Never, so it stops no other pod and waits for free room."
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
            f"It is a guest in room that is held for {pod.guest_of}, and is stopped as soon as "
            "that can start."
        )
    if pod.times_out_ms:
        yield f"It times out at {moment_in_words(pod.times_out_ms)}."
    if pod.protected_until_ms > now_ms:
        yield f"It is protected from fair share until {moment_in_words(pod.protected_until_ms)}."
    if pod.kept_until_ms > now_ms:
        until = moment_in_words(pod.kept_until_ms)
        yield f"Its eviction was refused, and isn't tried again until {until}."


def _restraints(pod: PodView, now_ms: int) -> Iterator[str]:
    if pod.patient_until_ms:
        yield (
            "The last pods that it preempted were slow to stop, so it preempts no others until "
            f"{moment_in_words(pod.patient_until_ms)}; it can still take room that comes free."
        )
    if until := pod.restrained_until_ms:
        least = f", and at least until {moment_in_words(until)}" if until > now_ms else ""
        yield (
            "Having been preempted, it takes room only from lower priorities. That lasts until a "
            f"pod ends or the nodes or policy change{least}."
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
