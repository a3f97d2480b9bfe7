"""Guarantee 1: a placement keeps to the rules on where its pod may run."""

from collections.abc import Iterator
from fractions import Fraction

from fairtide.audit.checker.books import Books, Pod
from fairtide.audit.checker.matching import (
    cordoned_against,
    ports_clash,
    selects,
    untolerated,
    wants_node,
)
from fairtide.model.events import NodeEvent, ObjectKind
from fairtide.model.shape import PodTerm


def cluster_ready(books: Books, node: NodeEvent) -> bool:
    if not node.bridged:
        return True
    nodes = books.versions.syncs.get((ObjectKind.NODE, node.cluster))
    pods = books.versions.syncs.get((ObjectKind.POD, node.cluster))
    if nodes is None or pods is None:
        return False
    silent_ms = books.now_ms - max(nodes.time_ms, pods.time_ms)
    return silent_ms < Fraction(str(books.policy.events.cluster_silent_after_seconds)) * 1000


def node_objections(books: Books, pod: Pod, node: NodeEvent) -> Iterator[str]:
    """What speaks against the node, whatever runs on it."""
    if pod.is_job and node.bridged:
        yield "is a job, but a bridge manages that cluster"
    if pod.event.cluster not in ("", node.cluster):
        yield f"lives in cluster {pod.event.cluster}"
    if not cluster_ready(books, node):
        yield "enters a cluster that isn't synced, or is silent"
    if cordoned_against(pod.shape, node):
        yield "ignores the node's cordon"
    if taint := untolerated(pod.shape, node.taints):
        yield f"doesn't tolerate the taint {taint.key}"
    if not wants_node(pod.shape, node):
        yield "breaks its node selector or affinity"


def term_matches(books: Books, term: PodTerm, owner: Pod, other: Pod) -> bool:
    namespace = other.event.namespace
    if term.namespaces or term.namespace_selector is not None:
        labels = books.namespaces.get(f"{other.event.cluster}/{namespace}", {})
        in_scope = namespace in term.namespaces or selects(
            term.namespace_selector, {**labels, "kubernetes.io/metadata.name": namespace}
        )
    else:
        in_scope = namespace == owner.event.namespace
    return in_scope and selects(term.selector, other.event.labels)


def _domain(books: Books, node: NodeEvent, key: str) -> set[str]:
    if key not in node.labels:
        return set()
    return books.domains[node.cluster, key, node.labels[key]]


def _rivals(books: Books, pod: Pod, node: NodeEvent) -> Iterator[tuple[Pod, str]]:
    if ports := pod.shape.host_ports:
        for other in books.pods_on(pod.node):
            if any(ports_clash(one, two) for one in ports for two in other.shape.host_ports):
                yield other, "shares a host port with"
    for term in pod.shape.pod_anti_affinity:
        for node_id in _domain(books, node, term.topology_key):
            for other in books.pods_on(node_id):
                if term_matches(books, term, pod, other):
                    yield other, "breaks its anti-affinity to"
    for key, wary in books.wary.items():
        for node_id in wary.keys() & _domain(books, node, key):
            for other in wary[node_id].values():
                terms = (t for t in other.shape.pod_anti_affinity if t.topology_key == key)
                if any(term_matches(books, term, other, pod) for term in terms):
                    yield other, "breaks the anti-affinity of"


def neighbour_objections(books: Books, pod: Pod, node: NodeEvent) -> Iterator[str]:
    """What speaks against the pod's neighbours, apart from those that go before it starts."""
    gone = books.awaited(pod)
    found = {
        f"{clash} {other.name}"
        for other, clash in _rivals(books, pod, node)
        if other is not pod and other.id not in gone
    }
    yield from sorted(found)
