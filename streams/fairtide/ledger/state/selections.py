"""The pod selectors in use. Each knows the pods that it matches, by topology domain."""

from typing import Any, Generic, NamedTuple, TypeVar

from fairtide.ledger.containers.journal import Journal
from fairtide.model.shape import PodTerm, Requirement, Selector, Spread

_P = TypeVar("_P")  # a pod, which refers to its selections in turn

Domain = tuple[str, str]  # a cluster, and a value of the topology label
Domains = dict[Domain, set[_P]]


class Matcher(NamedTuple):
    """A term's choice of pods, with its own namespace filled in."""

    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None

    def without_exemption(self) -> "tuple[Matcher, Requirement | None]":
        """Itself without its last `NotIn`, which is where jobs differ, and that test.

        Kubernetes appends the `NotIn` of `mismatchLabelKeys`, and JobSet writes its own last.
        """
        rest = list(self.selector or ())
        if not (negated := [each for each in rest if each.operator == "NotIn"]):
            return self, None
        rest.remove(negated[-1])
        return self._replace(selector=tuple(rest)), negated[-1]


class Selection(Generic[_P]):
    """Some pods, and where they are."""

    __slots__ = ("__weakref__", "key", "located", "moves", "pods", "repelling")

    def __init__(self, key: str) -> None:
        self.key = key
        self.pods: set[_P] = set()
        self.located: dict[str, Domains[_P]] = {}  # its pods on nodes, by topology key
        # The pods whose anti-affinity it is: by topology key, domain, and whom they exempt.
        self.repelling: dict[str, dict[Domain, dict[Selection[_P] | None, set[_P]]]] = {}
        # The nodes on which its pods came, went or began to leave, once a cache wants to know.
        self.moves: Journal[Any] | None = None

    def follow(self) -> Journal[Any]:
        """The journal of its moves."""
        if self.moves is None:
            self.moves = Journal()
        return self.moves


class AntiAffinity(NamedTuple, Generic[_P]):
    """One term: it shuns a selection's pods, apart from those of them that are exempt."""

    selection: Selection[_P]
    exempt: Selection[_P] | None
    topology_key: str


class Terms(NamedTuple, Generic[_P]):
    """A pod's own rules about other pods."""

    near: Selection[_P] | None  # the pods that match all its affinity terms
    near_keys: tuple[str, ...]
    apart: tuple[AntiAffinity[_P], ...]
    spread: tuple[tuple[Selection[_P], Spread], ...]


def term_matcher(term: PodTerm, own_namespace: str) -> Matcher:
    """The pods that a term of a pod in this namespace chooses."""
    if not term.namespaces and term.namespace_selector is None:
        return Matcher(term.selector, (own_namespace,))
    return Matcher(term.selector, term.namespaces, term.namespace_selector)
