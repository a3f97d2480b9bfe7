"""Which pods, queues and nodes a text means, and the names that are like it."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice

from fairtide.model.errors import InputError
from fairtide.model.events import object_id
from fairtide.model.rows import OWN_PODS_SUFFIX, NodeRow, PodState
from fairtide.views.query import MAX_SEARCH_CHARACTERS, Ambiguous, NotFound, States
from fairtide.views.records.pods import PodView
from fairtide.views.workload_names import (
    Member,
    names_of,
    searched_texts,
)

NEAR_MATCHES = 5


def near_names(name: str, names: Iterable[str], separator: str) -> list[str]:
    """The names most like this one, in whole or by their last part."""
    by_spelling: dict[str, list[str]] = {}
    for each in names:
        spelling = each if separator in name else each.rpartition(separator)[2]
        by_spelling.setdefault(spelling.lower(), []).append(each)
    close = get_close_matches(name[:MAX_SEARCH_CHARACTERS].lower(), by_spelling, NEAR_MATCHES, 0.7)
    return list(dict.fromkeys(n for each in close for n in by_spelling[each]))[:NEAR_MATCHES]


def near_workloads(text: str, pods: Iterable[Member]) -> list[str]:
    """The titles of these pods' workloads that are most like the text, or else of their gangs."""
    titles = {name.title for pod in pods for name in islice(names_of(pod), 1)}
    return near_names(text.rpartition("/")[2], sorted(titles), "/")


def is_named(pod_id: str, title: str, text: str) -> bool:
    """Whether the text is a pod's id, uid, `namespace/name` or name."""
    if not (pod_id.endswith(text) or title.endswith(text)):  # quick, since all pods may be asked
        return False
    return text in {pod_id, pod_id.partition("/")[2], title, title.partition("/")[2]}


def is_in(state: PodState, states: States) -> bool:
    return not states or state in states


def is_within(queue: str, branch: str) -> bool:
    """Whether a queue is that one, or below it. All are below no name."""
    label = branch.removesuffix(OWN_PODS_SUFFIX)
    if label != branch:
        return queue == label
    return not branch or f"{queue}.".startswith(f"{branch}.") or branch == f"(invalid) {queue}"


def named_node(rows: Iterable[NodeRow], name: str) -> NodeRow:
    """By its name or id."""
    by_id = {object_id(row.cluster, row.name): row for row in rows}
    ids = sorted(id_ for id_, row in by_id.items() if name in {id_, row.name})
    if not ids:
        raise NotFound("node", name, near_names(name, by_id, "/"))
    if len(ids) > 1:
        raise Ambiguous("node", name, ids[:NEAR_MATCHES])
    return by_id[ids[0]]


def matching(pods: Iterable[PodView], text: str, states: States) -> Iterator[PodView]:
    for pod in pods:
        texts = searched_texts(pod.pod, pod.workload, pod.gang)
        if is_in(pod.state, states) and any(text in each for each in texts):
            yield pod


def checked_text(text: str) -> str:
    if len(text) > MAX_SEARCH_CHARACTERS:
        raise InputError(f"a pod's name has at most {MAX_SEARCH_CHARACTERS} characters")
    return text.strip().encode(errors="replace").decode()
