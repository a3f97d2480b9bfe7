"""Guarantee 3: a gang runs with at least its minimum, in one place, or not at all."""

from collections.abc import Iterator

from fairtide.audit.checker.books import Books, Gang, Pod


def minimum_of(books: Books, pod: Pod) -> int | None:
    """None while the gang's PodGroup hasn't been seen."""
    spec = pod.event.gang
    if spec is None:
        return 1
    return spec.minimum or spec.size or books.groups.get(pod.gang)


def _place(books: Books, pod: Pod, label: str) -> tuple[str, str | None] | None:
    node = books.nodes.get(pod.node)
    return (node.cluster, node.labels.get(label) if label else "") if node else None


def start_problems(books: Books, gang: Gang, placed: list[Pod]) -> Iterator[str]:
    minimum = minimum_of(books, placed[0])
    if minimum is None:
        yield "starts before its PodGroup was seen"
    elif gang.strength < minimum:
        yield f"starts with {gang.strength} members, below its minimum of {minimum}"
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
        if all(gang.strength < minimum for minimum in minimums):
            yield f"is preempted down to {gang.strength} members, below its minimum"
