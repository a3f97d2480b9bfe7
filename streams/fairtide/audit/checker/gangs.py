"""Guarantee 3: a gang runs with at least its minimum, in one place, or not at all."""

from collections import Counter
from collections.abc import Iterable, Iterator

from fairtide.audit.checker.books import Books, Gang, Pod, group_of
from fairtide.model.changes import Decision, Kind
from fairtide.model.reasons import Cause


def minimum_of(books: Books, pod: Pod) -> int | None:
    """None while the gang's PodGroup hasn't been seen."""
    spec = pod.event.gang
    if spec is None:
        return 1
    group = books.groups.get(group_of(pod.event))
    return spec.minimum or spec.size or (group.minimum if group else None)


def successes_of(books: Books, gang: Gang) -> int:
    """Those that were seen, or those that its group tells of."""
    member = books.pods[next(iter(gang.members))] if gang.members else None
    group = books.groups.get(group_of(member.event)) if member else None
    return max(len(gang.succeeded), group.succeeded if group else 0)


def strength_of(books: Books, gang: Gang) -> int:
    """How many members count toward its minimum."""
    return len(gang.active) + successes_of(books, gang)


def kind_of(pod: Pod) -> object:
    requests, selector = pod.requests.items(), pod.shape.node_selector.items()
    return frozenset(requests), pod.shape.role, frozenset(selector)


def absentees(
    books: Books,
    gang: Gang,
    stopped: Iterable[Pod],
    spared: Iterable[Pod] = (),
    *,
    starts: bool = False,
) -> Iterator[str]:
    """Those without which its active and any spared members are no minimum, however many."""
    active = gang.active | {pod.id: pod for pod in spared}
    member = next(iter(active.values()), None)
    if member is None or successes_of(books, gang) or (spec := member.event.gang) is None:
        return
    group = books.groups.get(group_of(member.event))
    if group and group.roles:
        present = Counter(pod.shape.role for pod in active.values())
        for role, least in sorted(group.roles.items()):
            if present[role] < least:
                yield f"{present[role]} of the {least} that it needs in the role {role}"
        return
    waiting = [books.pods[pod_id] for pod_id in sorted(gang.members & books.waiting)]
    stopped = list(stopped)
    if not (starts or spec.size):  # a new kind that joins a running gang of no size is spare
        running = set(map(kind_of, (*active.values(), *stopped)))
        waiting = [pod for pod in waiting if kind_of(pod) in running]
    absent = [pod for pod in dict.fromkeys((*waiting, *stopped)) if pod.id not in active]
    members = [*active.values(), *absent]
    terms = {(pod.queues[-1], books.priority_of(pod), pod.event.gang) for pod in members}
    is_elastic = (spec.size or len(members)) > (minimum_of(books, member) or 0)
    if is_elastic and len(terms) == 1 and not any(pod.shape.placeholder for pod in members):
        kinds = Counter(kind_of(pod) for pod in members if not pod.event.terminating_ms)
        for pod in absent:
            if not pod.event.terminating_ms and kinds[kind_of(pod)] < max(kinds.values()):
                yield f"no {pod.name}, which is unlike most of its members"


def handover_problems(books: Books, decided: list[tuple[Decision, Pod]]) -> Iterator[str]:
    """Each takes a placeholder, and a pod of its role that waited."""
    handing = [pod for decision, pod in decided if decision.reason == Cause.HANDED_OVER]
    if not handing:
        return
    come = books.waiting | {pod.id for decision, pod in decided if decision.kind is Kind.PLACED}
    takers = Counter(
        (gang, books.pods[pod_id].shape.role)
        for gang in {pod.gang for pod in handing if pod.gang}
        for pod_id in books.gangs[gang].members & come
        if not books.pods[pod_id].shape.placeholder
    )
    for pod in handing:
        takers[pod.gang, pod.shape.role] -= 1
        if not pod.shape.placeholder:
            yield f"{pod.name} hands over its room, but is no placeholder"
        elif takers[pod.gang, pod.shape.role] < 0:
            yield f"{pod.name} hands over its room, but no pod of its role has come"


def heirs_of_placeholders(decided: list[tuple[Decision, Pod]]) -> set[Pod]:
    """The pods placed just where placeholders of their gang, role and queue had as much."""
    kept: dict[tuple[str, ...], list[Pod]] = {}
    heirs = set()
    for decision, pod in decided:
        place = (pod.gang, pod.shape.role, pod.queues[-1], decision.cluster, decision.node)
        if decision.reason == Cause.HANDED_OVER:
            kept.setdefault(place, []).insert(0, pod)
        elif not decision.reason and kept.get(place):
            room = kept[place].pop().requests
            if all(amount <= room.get(name, 0) for name, amount in pod.requests.items()):
                heirs.add(pod)
    return heirs


def _place(books: Books, pod: Pod, label: str) -> tuple[str, str | None] | None:
    node = books.nodes.get(pod.node)
    return (node.cluster, node.labels.get(label) if label else "") if node else None


def start_problems(books: Books, gang: Gang, placed: list[Pod]) -> Iterator[str]:
    """Of its number and its place."""
    minimum = minimum_of(books, placed[0])
    if minimum is None:
        yield "starts before its PodGroup was seen"
    elif (strength := strength_of(books, gang)) < minimum:
        yield f"starts with {strength} members, below its minimum of {minimum}"
    spec = placed[0].event.gang
    label = spec.uniform_label if spec else ""
    places = {_place(books, pod, label) for pod in placed} - {None}
    new = {pod.id for pod in placed}
    earlier = (_place(books, pod, label) for pod in gang.active.values() if pod.id not in new)
    # Relabelled nodes and observed bindings can scatter the earlier members: any of them will do.
    known = (place for place in earlier if place and place[1] is not None)
    first = next(known, None)
    apart = first is not None and first not in places and not any(p in places for p in known)
    if apart and not label:  # a member's cluster is known even when its node no longer is
        homes = (pod.node.partition("/")[0] for pod in gang.active.values() if pod.id not in new)
        apart = not any((cluster, "") in places for cluster in homes)
    if len(places) > 1 or apart:
        yield f"is split across clusters or values of {label}" if label else "spans clusters"
    elif any(place and place[1] is None for place in places):
        yield f"starts on a node without the label {label}"


def remainder_problems(books: Books, gang: Gang) -> Iterator[str]:
    if gang.active:
        # Members that disagree, or lack their PodGroup, have no one minimum: the lowest counts.
        minimums = (minimum_of(books, pod) or 0 for pod in gang.active.values())
        strength = strength_of(books, gang)
        if all(strength < minimum for minimum in minimums):
            yield f"is preempted down to {strength} members, below its minimum"
