"""The pod selectors in use. Each knows the pods that it matches, by topology domain."""

from typing import Generic, NamedTuple, TypeVar

from fairtide.model.shape import PodTerm, Selector, Spread

_P = TypeVar("_P")  # a pod, which refers to its selections in turn

Domain = tuple[str, str]  # a cluster, and a value of the topology label
Domains = dict[Domain, set[_P]]


class Matcher(NamedTuple):
    """A term's choice of pods, with its own namespace filled in."""

    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class Selection(Generic[_P]):
    """The pods that pass every one of its matchers."""

    __slots__ = ("anchor", "key", "located", "matchers", "pods", "repelling", "users")

    def __init__(self, key: str, matchers: tuple[Matcher, ...]) -> None:
        self.key = key
        self.matchers = matchers
        self.users = 0
        self.pods: set[_P] = set()
        self.located: dict[str, Domains[_P]] = {}  # its pods on nodes, by topology key
        self.repelling: dict[str, Domains[_P]] = {}  # pods whose anti-affinity it is
        # Labels of which every matching pod has one.
        needed = (r for m in matchers for r in m.selector or () if r.operator == "In")
        narrowest = min(needed, key=lambda r: len(r.values), default=None)
        self.anchor = {(narrowest.key, value) for value in narrowest.values} if narrowest else None


class Terms(NamedTuple, Generic[_P]):
    """A pod's own rules about other pods."""

    near: Selection[_P] | None  # the pods that match all its affinity terms
    near_keys: tuple[str, ...]
    apart: tuple[tuple[Selection[_P], str], ...]
    spread: tuple[tuple[Selection[_P], Spread], ...]

    def selections(self) -> list[Selection[_P]]:
        """Each selection, as often as it is used."""
        paired = [selection for selection, _ in (*self.apart, *self.spread)]
        return [self.near, *paired] if self.near else paired


def term_matcher(term: PodTerm, own_namespace: str) -> Matcher:
    """The pods that a term of a pod in this namespace chooses."""
    if not term.namespaces and term.namespace_selector is None:
        return Matcher(term.selector, (own_namespace,))
    return Matcher(term.selector, term.namespaces, term.namespace_selector)
