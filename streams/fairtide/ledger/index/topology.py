"""The topology index: each selection's pods, and the pods that shun them, by domain."""

from typing import TypeVar

from fairtide.ledger.state.objects import Pod, domain_of
from fairtide.ledger.state.selections import Selection

_K = TypeVar("_K")

_FEWEST_MOVES_KEPT = 64


def file_under(sets: dict[_K, set[Pod]], key: _K, pod: Pod, present: bool) -> None:
    """Enter a pod or take it out, leaving no empty set."""
    pods = sets.get(key)
    if pods is None:
        if present:
            sets[key] = {pod}
    elif present:
        pods.add(pod)
    else:
        pods.discard(pod)
        if not pods:
            del sets[key]


def note_move(selection: Selection[Pod], pod: Pod) -> None:
    """One of the selection's pods counts differently on its node."""
    if selection.moves is not None:
        selection.moves.note(pod.node)
        selection.moves.trim(_FEWEST_MOVES_KEPT + len(selection.pods))


def locate_in(selection: Selection[Pod], pod: Pod, present: bool) -> None:
    """Enter a pod under its node's domains in one selection, or take it out."""
    assert pod.node is not None
    for topology_key, domains in selection.located.items():
        if domain := domain_of(pod.node, topology_key):
            file_under(domains, domain, pod, present)
    note_move(selection, pod)


def locate(pod: Pod, present: bool) -> None:
    """Enter a pod under its node's domains, or take it out."""
    assert pod.node is not None
    for selection in pod.selections:
        locate_in(selection, pod, present)
    for selection, exempt, topology_key in pod.terms.apart if pod.terms else ():
        if domain := domain_of(pod.node, topology_key):
            domains = selection.repelling.setdefault(topology_key, {})
            file_under(domains.setdefault(domain, {}), exempt, pod, present)
            if not domains[domain]:
                del domains[domain]


def index_by(selection: Selection[Pod], topology_key: str) -> None:
    """Keep the selection's pods by this key too."""
    if topology_key not in selection.located:
        domains = selection.located[topology_key] = {}
        for pod in selection.pods:
            if pod.node and (domain := domain_of(pod.node, topology_key)):
                file_under(domains, domain, pod, True)
