"""Kinds: the members whose seats are counted together, and of whom slices are made."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from fairtide.engine.topology.ranks import rank_of
from fairtide.engine.topology.room import Slices, grain_at
from fairtide.engine.topology.tree import Domain, Tree
from fairtide.ledger.state.objects import Pod
from fairtide.model.matching import HOSTNAME


class Batch(NamedTuple):
    """Pods that go into one domain, in whole slices."""

    pods: list[Pod]
    domain: Domain
    slices: Slices


class Kind(NamedTuple):
    """Members that are alike, as far as slices go."""

    pods: list[Pod]  # to be placed, by rank
    placed: list[Pod]  # the gang's others
    slices: Slices
    alone: bool  # no two of the pods can share a node

    @property
    def mends_slices(self) -> bool:
        """If so, it can use room that is no whole slice, and so isn't counted as seats."""
        return bool(self.slices and self.placed)

    @property
    def wanted(self) -> int:
        """Its pods, with those like them that an elastic gang has to spare at its start."""
        if self.placed or self.slices:
            return len(self.pods)
        return sum(len(line.entries) for line in {pod.line for pod in self.pods} if line)

    def batches(self, tree: Tree, domain: Domain) -> list[Batch] | None:
        """What each broken slice lacks, from the narrowest, then the rest. None if it can't be."""
        batches, left = [], self.pods
        homes = _homes(tree, self.placed) if self.slices else []
        for depth, _ in reversed(self.slices):
            counts = Counter(home.at(depth) for home in homes)
            for broken in sorted(counts, key=lambda each: each.id):
                if lack := -counts[broken] % grain_at(self.slices, depth):
                    if lack > len(left) or (common := broken.overlap(domain)) is None:
                        return None
                    batches.append(Batch(left[:lack], common, slices_below(self.slices, depth)))
                    left, homes = left[lack:], homes + [broken] * lack
        if len(left) % grain_at(self.slices, 0):
            return None
        return [*batches, Batch(left, domain, self.slices)] if left else batches

    def is_in_whole_slices(self, tree: Tree) -> bool:
        """Of its pods, once they are assumed."""
        own, others = _homes(tree, self.pods), _homes(tree, self.placed)
        for depth, size in self.slices:
            counts = Counter(home.at(depth) for home in (*own, *others))
            if any(counts[home.at(depth)] % size for home in own):
                return False
        return True


def kind_of(pods: list[Pod], placed: list[Pod], depths: Mapping[str, int] | None) -> Kind:
    """Without the `depths` of the levels, it has no slices."""
    rules = [rule for rule in pods[0].profile.shape.topology if rule.slice_size > 1]
    slices = sorted({(depths[rule.level], rule.slice_size) for rule in rules}) if depths else ()
    return Kind(pods, placed, tuple(slices), _are_apart({pod.line: pod for pod in pods}.values()))


def largest_first(kind: Kind) -> tuple[object, ...]:
    """Sorts kinds. Those with slices have the least choice, and so come before all others."""
    bulk = [-len(kind.pods) * amount for amount in kind.pods[0].profile.size]
    return not kind.slices, bulk, rank_of(kind.pods[0])


def slices_below(slices: Slices, depth: int) -> Slices:
    """Those of narrower levels."""
    return tuple(each for each in slices if each[0] > depth)


def _homes(tree: Tree, pods: list[Pod]) -> list[Domain]:
    """A pod on a node that has lost a label is in no slice."""
    return [home for pod in pods if (home := tree.at(pod.node, len(tree.levels)))]


def _are_apart(samples: Collection[Pod]) -> bool:
    """Whether a host port, or anti-affinity to one another, keeps each to a node of its own."""
    if set.intersection(*[set(pod.profile.shape.host_ports) for pod in samples]):
        return True
    terms = set.intersection(*[set(pod.terms.apart if pod.terms else ()) for pod in samples])
    return any(
        all(pod in selection.pods and not (exempt and pod in exempt.pods) for pod in samples)
        for selection, exempt, key in terms
        if key == HOSTNAME
    )
