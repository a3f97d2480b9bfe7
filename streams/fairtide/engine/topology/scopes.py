"""A unit's topology rules, as scopes: members that lie in one domain, and kinds that are sliced."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairtide.engine.topology.ranks import rank_of
from fairtide.engine.topology.room import Slices
from fairtide.engine.topology.tree import Domain, Tree
from fairtide.ledger.state.objects import Gang, Pod
from fairtide.ledger.state.profiles import Profile
from fairtide.model.shape import TopologyRule


class Kind(NamedTuple):
    """Members that are alike, as far as slices go."""

    pods: list[Pod]  # to be placed, by rank
    placed: list[Pod]  # the gang's others
    slices: Slices

    def gaps(self, tree: Tree, grains: list[int]) -> Iterator[tuple[Domain, int]]:
        """What each broken slice lacks, from the narrowest. Fill one before taking the next."""
        for depth, _ in reversed(self.slices) if self.placed else ():
            counts: dict[Domain, int] = {}
            for pod in (*self.placed, *self.pods):
                if domain := tree.at(pod.node, depth):
                    counts[domain] = counts.get(domain, 0) + 1
            for domain in sorted(counts, key=lambda each: each.id):
                if lack := -counts[domain] % grains[depth]:
                    yield domain, lack


class Scope(NamedTuple):
    """A whole gang, or the members that a rule names. A depth of 0 is a cluster."""

    required: int
    preferred: int  # no wider than what is required
    kinds: list[Kind]  # from the largest
    scopes: "list[Scope]"
    placed: list[Pod]

    def all_kinds(self) -> list[Kind]:
        """With those of the scopes within it, from the largest."""
        return _largest_first([*self.kinds, *(k for each in self.scopes for k in each.kinds)])

    @property
    def is_nested(self) -> bool:
        """Whether more is required than that all lie in one domain."""
        return any(each.required for each in self.scopes) or any(k.slices for k in self.all_kinds())

    def anchor(self, tree: Tree) -> Domain | None:
        """The required domain of the oldest member that has a node in the tree."""
        on_tree = [pod for pod in self.placed if pod.node in tree.leaf_of]
        oldest = min(on_tree, key=lambda pod: (pod.age_ms, pod.id), default=None)
        return tree.at(oldest.node, self.required) if oldest else None


def levels_of(gang: Gang, listed: tuple[str, ...]) -> tuple[str, ...]:
    """A uniform label is one more level, above the others."""
    return (gang.uniform_label, *listed) if gang.uniform_label else listed


def _largest_first(kinds: list[Kind]) -> list[Kind]:
    def bulk(kind: Kind) -> list[int]:
        return [-len(kind.pods) * amount for amount in kind.pods[0].profile.size]

    return sorted(kinds, key=lambda kind: (not kind.slices, bulk(kind), rank_of(kind.pods[0])))


def _by(pods: Iterable[Pod], key: "dict[Profile, object]") -> dict[object, list[Pod]]:
    groups: dict[object, list[Pod]] = {}
    for pod in pods:
        groups.setdefault(key[pod.profile], []).append(pod)
    return groups


def scope_of(gang: Gang, pods: list[Pod], listed: tuple[str, ...]) -> Scope:
    """For these of its members. Where rules differ, the narrowest counts."""
    depths = {level: depth for depth, level in enumerate(levels_of(gang, listed), 1)}
    active = [pod for pod in gang.active if pod.node] if gang.active else []
    profiles = {pod.profile for pod in pods}.union(pod.profile for pod in active)
    names: dict[Profile, object] = {each: each.topology_scope for each in profiles}
    likeness: dict[Profile, object] = {each: each.slice_kind for each in profiles}
    waiting, placed = _by(sorted(pods, key=rank_of), names), _by(active, names)

    def kinds(name: object) -> list[Kind]:
        others, found = _by(placed.get(name, ()), likeness), []
        for key, alike in _by(waiting.get(name, ()), likeness).items():
            rules = () if gang.has_successes else alike[0].profile.shape.topology
            slices = sorted({(depths[r.level], r.slice_size) for r in rules if r.slice_size > 1})
            found.append(Kind(alike, others.get(key, []), tuple(slices)))
        return _largest_first(found)

    def scope(name: object, least: int, scopes: list[Scope], members: list[Pod]) -> Scope:
        rules: list[TopologyRule] = [
            r for r in gang.topology if r.members == name and not r.slice_size
        ]
        required = max([least, *(depths[r.level] for r in rules if not r.preferred)])
        preferred = max([required, *(depths[r.level] for r in rules)])
        return Scope(required, preferred, kinds(name), scopes, members)

    scopes = [scope(name, 0, [], placed.get(name, [])) for name in waiting if name]
    order = _largest_first([each.kinds[0] for each in scopes])
    scopes.sort(key=lambda each: order.index(each.kinds[0]))
    return scope("", int(bool(gang.uniform_label)), scopes, active)
