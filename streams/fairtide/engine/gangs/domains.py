"""The domains of which a gang must stay within one, in the order to try them."""

from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from itertools import filterfalse, islice
from typing import Any

from fairtide.engine.placement.fit import FitIndex, anchored_domain, gang_domain
from fairtide.engine.placement.search import Within
from fairtide.engine.units import Unit
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.selections import Domain

ANYWHERE: Sequence[Within] = [None]
# How many of the tightest nodes decide which of a gang's domains are tried first.
_NODES_THAT_RANK_DOMAINS = 256


class RankedDomains(Sequence[Within]):
    """Ranked only when they are read, which must not be during a trial."""

    def __init__(self, fits: FitIndex, pod: Pod, label: str) -> None:
        self.pod, self.label = pod, label
        self._fit = fits.of(pod)
        self._nodes = fits.domains(label)
        self._possible = self._fit.possible_domains(label)

    def ranked(self, skipping: Container[Domain] = ()) -> Iterator[Within]:
        """Those with the tightest nodes, then the others by name. Assume nothing meanwhile."""
        seen = set()
        for node in islice(self._fit.now.nodes(), _NODES_THAT_RANK_DOMAINS):
            domain = gang_domain(node, self.label)
            if domain is not None and domain not in skipping and domain not in seen:
                seen.add(domain)
                yield self._nodes[domain]
        for domain in filterfalse(skipping.__contains__, self._possible):
            if domain not in seen:
                yield self._nodes[domain]

    @cached_property
    def _all(self) -> list[Within]:
        return list(self.ranked())

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]

    def __len__(self) -> int:
        return len(self._possible)


def domains_for(fits: FitIndex, unit: Unit) -> Sequence[Within]:
    """The sets of nodes of which the unit must stay within one."""
    gang = unit.gang
    if gang is None:
        return ANYWHERE
    if gang.active:
        domain = anchored_domain(gang)
        nodes = fits.domains(gang.uniform_label).get(domain) if domain else None
        return [nodes] if nodes else []
    label = gang.uniform_label or _shared_affinity_key(unit.pods)
    if not label and len(fits.clusters_for(unit.pods[0])) == 1:
        return ANYWHERE
    ranked = RankedDomains(fits, max(unit.pods, key=lambda pod: pod.profile.size), label)
    return ranked if fits.shortcuts else list(ranked.ranked())


def _shared_affinity_key(pods: list[Pod]) -> str:
    """A topology key by which all the pods want each other, which confines them as a label does."""
    terms = pods[0].terms
    if terms is None or terms.near is None or len(pods) == 1:
        return ""
    near = terms.near
    alike = all(p.terms and p.terms[:2] == terms[:2] and p in near.pods for p in pods)
    return terms.near_keys[0] if alike and not any(p.node for p in near.pods) else ""
