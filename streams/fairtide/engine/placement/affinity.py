"""Pod affinity and anti-affinity. With `soon`, leaving pods are taken as gone."""

from collections.abc import Iterable, Iterator

from fairtide.ledger.state.objects import LEAVING, Node, Pod, domain_of
from fairtide.ledger.state.selections import Domain, Selection


def any_counts(pods: Iterable[Pod], soon: bool) -> bool:
    """Whether any of the pods is there."""
    for pod in pods:  # noqa: SIM110 (a generator costs three times as much)
        if not soon or pod.presence is not LEAVING:
            return True
    return False


def _wanted(pod: Pod) -> Selection[Pod]:
    selection = pod.terms and pod.terms.near
    assert selection
    return selection


class Affinity:
    """Reads the selector index."""

    def has_company(self, pod: Pod, node: Node, *, soon: bool) -> bool:
        """Whether the pod's affinity holds on the node."""
        terms, is_near = pod.profile.shape.pod_affinity, True
        for term in terms:
            domain = domain_of(node, term.topology_key)
            if domain is None:
                return False
            is_near = is_near and any_counts(self._wanted_in(pod, term.topology_key, domain), soon)
        # The first of a set of pods that want each other has to be able to start.
        return is_near or (
            self._wants_itself(pod)
            and not any(
                any_counts(self._wanted_in_cluster(pod, term.topology_key, node.cluster), soon)
                for term in terms
            )
        )

    def rivals(self, pod: Pod, node: Node) -> Iterator[Pod]:
        """The pods around the node that this one shuns, or that shun it."""
        for selection, exempt, topology_key in pod.terms.apart if pod.terms else ():
            domain = domain_of(node, topology_key)
            if domain and (near := selection.located[topology_key].get(domain)):
                allowed = exempt.located[topology_key].get(domain) if exempt else None
                if allowed is None:
                    yield from near
                elif len(allowed) < len(near):
                    yield from (other for other in near if other not in allowed)
        for selection in pod.selections:
            for topology_key, domains in selection.repelling.items():
                if (domain := domain_of(node, topology_key)) and domain in domains:
                    for exempt, pods in domains[domain].items():
                        if exempt is None or pod not in exempt.pods:
                            yield from pods

    def _wants_itself(self, pod: Pod) -> bool:
        return pod in _wanted(pod).pods

    def _wanted_in(self, pod: Pod, topology_key: str, domain: Domain) -> Iterable[Pod]:
        return _wanted(pod).located[topology_key].get(domain, ())

    def _wanted_in_cluster(self, pod: Pod, topology_key: str, cluster: str) -> Iterable[Pod]:
        located = _wanted(pod).located[topology_key]
        return (other for domain, pods in located.items() if domain[0] == cluster for other in pods)
