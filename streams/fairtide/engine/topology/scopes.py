"""A unit's topology rules, as scopes: members that lie in one domain, each with its kinds."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import NamedTuple

from fairtide.engine.topology.kinds import Kind, kind_of, largest_first
from fairtide.engine.topology.ranks import rank_of
from fairtide.engine.topology.tree import Domain, Tree
from fairtide.ledger.state.objects import Gang, Pod

_WHOLE_GANG = ""
_SCOPE, _KIND = attrgetter("profile.topology_scope"), attrgetter("profile.slice_kind")
_AGE = attrgetter("age_ms", "id")


class Scope(NamedTuple):
    """A whole gang, or the members that a rule names. A depth of 0 is a cluster."""

    required: int
    preferred: int  # no wider than what is required
    kinds: list[Kind]  # of the members that are in no inner scope, from the largest
    inner: "list[Scope]"  # from the largest; only a whole gang has any
    placed: list[Pod]  # its members that already have nodes

    def all_kinds(self) -> list[Kind]:
        """With those of the inner scopes, from the largest."""
        inner = (kind for scope in self.inner for kind in scope.kinds)
        return sorted([*self.kinds, *inner], key=largest_first)

    @property
    def main_kind(self) -> Kind:
        """The one whose seats rank domains."""
        return self.all_kinds()[0]

    @property
    def is_nested(self) -> bool:
        """Whether more is required than that all lie in one domain."""
        return any(each.required for each in self.inner) or any(k.slices for k in self.all_kinds())

    @property
    def preferred_depths(self) -> range:
        """Those below the required in which all of it would meet a preference, narrowest first."""
        hopeful = (each for each in (self, *self.inner) if each.preferred > each.required)
        narrowest = 0 if self.placed else max((each.preferred for each in hopeful), default=0)
        return range(narrowest, self.required, -1)

    def anchor(self, tree: Tree) -> Domain | None:
        """The required domain of the oldest placed member that is in one."""
        homes = (tree.at(pod.node, self.required) for pod in sorted(self.placed, key=_AGE))
        return next(filter(None, homes), None)

    def is_kept(self, tree: Tree) -> bool:
        """Whether its pods, which someone else has assumed, lie as the rules require."""
        homes = {tree.at(pod.node, self.required) for kind in self.all_kinds() for pod in kind.pods}
        is_in_one = len(homes) == 1 and None not in homes and self.anchor(tree) in {None, *homes}
        return (
            (is_in_one or not self.required)
            and all(kind.is_in_whole_slices(tree) for kind in self.kinds)
            and all(each.is_kept(tree) for each in self.inner)
        )


def _grouped(pods: Iterable[Pod], key: Callable[[Pod], object]) -> dict[object, list[Pod]]:
    groups: dict[object, list[Pod]] = {}
    for pod in pods:
        groups.setdefault(key(pod), []).append(pod)
    return groups


def scope_of(gang: Gang, pods: list[Pod], levels: tuple[str, ...]) -> Scope:
    """For these of its members. Where rules differ, the narrowest counts."""
    depths = {level: depth for depth, level in enumerate(levels, 1)}
    active = list(gang.active)
    waiting, placed = _grouped(sorted(pods, key=rank_of), _SCOPE), _grouped(active, _SCOPE)

    def kinds(name: object) -> list[Kind]:
        others = _grouped(placed.get(name, ()), _KIND)
        found = [
            kind_of(alike, others.get(key, []), None if gang.has_successes else depths)
            for key, alike in _grouped(waiting.get(name, ()), _KIND).items()
        ]
        return sorted(found, key=largest_first)

    def depths_of(*names: object) -> tuple[int, int]:
        rules = [rule for rule in gang.topology if rule.members in names and not rule.slice_size]
        least = int(bool(gang.uniform_label) and _WHOLE_GANG in names)
        required = max([least, *(depths[rule.level] for rule in rules if not rule.preferred)])
        return required, max([required, *(depths[rule.level] for rule in rules)])

    if len(names := waiting.keys() | placed.keys()) == 1:  # one scope is the whole gang
        return Scope(*depths_of(_WHOLE_GANG, *names), kinds(*names), [], active)
    inner = [
        Scope(*depths_of(name), kinds(name), [], placed.get(name, []))
        for name in waiting
        if name != _WHOLE_GANG
    ]
    inner.sort(key=lambda scope: largest_first(scope.main_kind))
    return Scope(*depths_of(_WHOLE_GANG), kinds(_WHOLE_GANG), inner, active)
