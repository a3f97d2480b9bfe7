"""Guarantee 3: a gang that requires a level lies in one domain of it, and so does each slice.

Relabelled nodes and observed bindings can scatter the members that already run, so only new
placements are judged, and the domain of any earlier member will do.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from fairtide.audit.checker.books import Books, Gang, Pod
from fairtide.audit.checker.gangs import kind_of, successes_of
from fairtide.model.changes import Hold

_Path = tuple[str, ...]


def unknown_levels(books: Books, pod: Pod) -> list[str]:
    return [r.level for r in pod.shape.topology if r.level not in books.policy.topology.levels]


def missing_labels(books: Books, node_id: str) -> list[str]:
    labels = books.nodes[node_id].labels if node_id in books.nodes else {}
    return [level for level in books.policy.topology.levels if level not in labels]


def _path(books: Books, node_id: str, level: str, uniform_label: str) -> _Path | None:
    """The node's domain. A gang's uniform label divides every level."""
    node, levels = books.nodes.get(node_id), books.policy.topology.levels
    keys = [*filter(None, [uniform_label]), *levels[: levels.index(level) + 1]]
    if node is None or any(key not in node.labels for key in keys):
        return None
    return node.cluster, *(node.labels[key] for key in keys)


def _uniform_label(pod: Pod) -> str:
    return pod.event.gang.uniform_label if pod.event.gang else ""


def _is_in(pod: Pod, scope: str) -> bool:
    return not scope or any(rule.members == scope for rule in pod.shape.topology)


def _required(books: Books, gang: Gang) -> list[tuple[str, str]]:
    """Each scope and level. One member's rule binds the others."""
    members = [*gang.active.values(), *map(books.pods.__getitem__, gang.members & books.waiting)]
    rules = (r for pod in members if not unknown_levels(books, pod) for r in pod.shape.topology)
    return sorted({(r.members, r.level) for r in rules if not (r.preferred or r.slice_size)})


def _strays(books: Books, level: str, label: str, new: Iterable[str], old: Iterable[str]) -> str:
    """How the new nodes fail to lie in one domain with the old, if they do."""
    paths = {_path(books, node_id, level, label) for node_id in new}
    homes = {_path(books, node_id, level, label) for node_id in old} - {None}
    if None in paths:
        return f"lies on a node that is in no {level}"
    if homes:
        return "" if paths <= homes else f"leaves its {level}"
    return f"lies in more than one {level}" if len(paths) > 1 else ""


def _slice_kind(pod: Pod) -> object:
    rules = pod.shape.topology
    slices = frozenset((r.level, r.slice_size) for r in rules if r.slice_size > 1)
    return pod.shape.role or kind_of(pod), frozenset(r.members for r in rules) - {""}, slices


def _broken_slices(
    books: Books, placed: list[Pod], homes: dict[Pod, str], heirs: set[Pod]
) -> Iterator[str]:
    """A repair must mend every slice of its kind. An heir answers only for its own."""
    kinds: dict[object, list[Pod]] = {}
    for pod in placed:
        if any(r.slice_size > 1 for r in pod.shape.topology) and not unknown_levels(books, pod):
            kinds.setdefault(_slice_kind(pod), []).append(pod)
    for kind, new in kinds.items():
        label = _uniform_label(new[0])
        nodes = [node_id for pod, node_id in homes.items() if _slice_kind(pod) == kind]
        nodes = [node_id for node_id in nodes if not missing_labels(books, node_id)]
        for rule in new[0].shape.topology:
            if rule.slice_size and not rule.preferred:
                counts = Counter(_path(books, node_id, rule.level, label) for node_id in nodes)
                own = {_path(books, pod.node, rule.level, label) for pod in new}
                for path in sorted(filter(None, own if heirs.issuperset(new) else counts)):
                    if counts[path] % rule.slice_size:
                        yield (
                            f"has {counts[path]} in the {rule.level} {path[-1]}, "
                            f"where its slices are of {rule.slice_size}"
                        )


def start_problems(
    books: Books, gang: Gang, placed: list[Pod], heirs: set[Pod], victims: dict[Pod, str]
) -> Iterator[str]:
    """`victims` are its members that claimants took later in the round, with their nodes."""
    homes, newcomers = {pod: pod.node for pod in gang.active.values()}, set(placed)
    if not heirs.issuperset(placed):  # a handover comes after the claims
        homes |= victims
    for scope, level in _required(books, gang):
        new = [pod.node for pod in placed if _is_in(pod, scope)]
        old = [home for pod, home in homes.items() if pod not in newcomers and _is_in(pod, scope)]
        if text := _strays(books, level, _uniform_label(placed[0]), new, old):
            yield f"{text}, with its members called {scope}" if scope else text
    if not successes_of(books, gang):  # the places of those that ended aren't kept
        yield from _broken_slices(books, placed, homes, heirs)


def hold_problems(books: Books, hold: Hold, victims: dict[Pod, str]) -> Iterator[str]:
    """Of nodes that were just granted. A record doesn't say which member each is for."""
    gang = books.gangs.get(hold.unit.removeprefix("gang:"))
    waiting = [books.pods[each] for each in sorted(gang.members & books.waiting)] if gang else []
    if gang is None or not waiting:
        return
    if all(pod.shape.topology for pod in waiting):
        for node_id in hold.nodes:
            for level in missing_labels(books, node_id)[:1]:
                yield f"has {node_id}, which lacks the label {level}"
    homes = {pod: pod.node for pod in gang.active.values()} | victims
    for scope, level in _required(books, gang):
        if all(_is_in(pod, scope) for pod in waiting):
            old = [home for pod, home in homes.items() if _is_in(pod, scope)]
            if text := _strays(books, level, _uniform_label(waiting[0]), hold.nodes, old):
                yield text
