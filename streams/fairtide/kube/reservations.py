"""Giving a placed pod's resource claims the devices that the ledger chose, and taking them back.

Each step follows from the claims as they are, so a bridge can go on from wherever another died.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial

from fairtide.formats.claim_users import ClaimKey
from fairtide.formats.devices.allocation import (
    NodeDevices,
    allocation_of,
    are_alike,
    checked,
    result_of,
)
from fairtide.formats.devices.claims import MAX_CONSUMERS, claim_key
from fairtide.formats.devices.extended import Wanted, by_request, claim_name
from fairtide.formats.devices.specs import ALLOCATED_FOR, FINALIZER, ResourceClaim, Result
from fairtide.formats.references import References
from fairtide.kube.api import ApiError
from fairtide.kube.claim_links import mark_for
from fairtide.kube.claim_writer import ClaimWriter
from fairtide.kube.device_holders import DeviceHolders
from fairtide.kube.own_pod import OwnPod
from fairtide.kube.steps import Obstacle, Placement, Step, Todo, Write
from fairtide.model.devices import Grant
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent
from fairtide.model.matching import matches_all

_DONE = Todo(Step.BIND)


def _plain_grants(placement: Placement) -> list[Grant]:
    """Those for extended resources."""
    return [each for each in placement.order.devices if each.request and not each.claim]


def has_resource_claims(placement: Placement) -> bool:
    pod = placement.pod
    return bool(pod.resource_claims or pod.extended_claim or _plain_grants(placement))


def _grants_for(placement: Placement, name: str) -> list[Grant]:
    """Of a claim that the pod's spec names."""
    names = placement.pod.resource_claims
    position = str(names.index(name)) if name in names else None
    return [each for each in placement.order.devices if each.claim == position]


def _marked_for(claim: ResourceClaim) -> str:
    return claim.metadata.annotations.get(ALLOCATED_FOR, "").rpartition("/")[2]


class Reservations:
    """`gap` says whether some allocations may be unknown just now."""

    def __init__(
        self,
        writer: ClaimWriter,
        references: References,
        holders: DeviceHolders,
        nodes: Mapping[str, NodeEvent],
        scheduler_name: str,
        gap: Callable[[], str],
        is_placed: Callable[[str], bool],
    ) -> None:
        self._writer = writer
        self._claims = references.resource_claims
        self._catalog = references.catalog
        self._holders = holders
        self._nodes = nodes
        self._mark = partial(mark_for, scheduler_name)
        self._gap = gap
        self._is_placed = is_placed
        self._writing: Counter[str] = Counter()  # by pod uid

    def todo(self, placement: Placement) -> Todo:
        """The earliest step that any of its claims needs. Raises `Obstacle`."""
        pod = placement.pod
        if not has_resource_claims(placement):
            return _DONE
        if self._writing[pod.uid] or self._gap():
            return Todo(Step.CLAIMS, polls=True)
        todos = [self._for_extended(placement)]
        for name in dict.fromkeys(each for each in pod.resource_claims if each is not None):
            grants = _grants_for(placement, name)
            claim = self._claims.claims.get((pod.namespace, name))
            todos.append(self._for_claim(placement, claim, grants) if claim else Todo(Step.CLAIMS))
        step = min(each.step for each in todos)
        due = [each for each in todos if each.step is step]
        writes = {key: write for each in due for key, write in each.writes.items()}
        return Todo(step, writes, any(each.polls for each in due))

    def _for_extended(self, placement: Placement) -> Todo:
        pod, grants = placement.pod, _plain_grants(placement)
        counts = Counter(each.request for each in grants)
        wanted = {name: Wanted(self._catalog.class_for(name), n) for name, n in counts.items()}
        if not all(each.device_class for each in wanted.values()):
            raise Obstacle("the device class of an extended resource is gone")
        name = claim_name(pod.name, pod.uid, wanted) if wanted else ""
        claim = self._claims.claims.get((pod.namespace, name))
        write: Callable[[], Awaitable[None]]
        if name and not claim:
            write = partial(self._writer.create_extended, pod, name, wanted, self._mark(pod.uid))
        elif claim and not (claim.metadata.owner and claim.metadata.owner.uid == pod.uid):
            raise Obstacle(f"resource claim {name} belongs to another pod")
        elif pod.extended_claim != name:
            earlier = self._claims.claims.get((pod.namespace, pod.extended_claim))
            if earlier and earlier.is_reserved_for(pod.uid):
                raise Obstacle("it still has the devices of an earlier placement")
            write = partial(self._writer.name_extended, pod, name, wanted)
        elif claim:
            return self._for_claim(placement, claim, by_request(claim.spec, grants, wanted))
        else:
            return _DONE
        return self._by(Step.CLAIMS, pod.uid, lambda _: write())

    def _for_claim(self, placement: Placement, claim: ResourceClaim, grants: list[Grant]) -> Todo:
        results = [result_of(each, placement.order.node) for each in grants]
        try:
            if claim.metadata.deletion_timestamp:
                raise InputError("it is being deleted")
            if claim.allocation:
                return self._to_join(placement, claim, results)
            return self._to_allocate(placement, claim, results)
        except InputError as error:
            raise Obstacle(f"resource claim {claim.metadata.name}: {error}") from None

    def _to_join(self, placement: Placement, claim: ResourceClaim, results: list[Result]) -> Todo:
        assert claim.allocation is not None
        (pod, order), key, selector = placement, claim_key(claim), claim.allocation.node_selector
        if key[1:] in self._claims.lapsing:
            return Todo(Step.MARKS)
        if selector and not matches_all([selector.affinity()], self._nodes[order.node]):
            raise InputError("it has devices that the node doesn't reach")
        is_in_flight = self._claims.is_in_flight(claim)
        if is_in_flight:
            if not are_alike(results, claim.results):
                raise InputError("it has the devices of another placement")
            if rivals := self._check(placement, claim, results)[1]:
                return self._wait_for(rivals)
        if claim.is_reserved_for(pod.uid):
            return _DONE
        # Or it would be in flight if its other pods ended, with no grants to hold its devices.
        if ALLOCATED_FOR in claim.metadata.annotations and not is_in_flight:
            return self._by(Step.MARKS, key, lambda _: self._writer.unmark(claim))
        if len(claim.reserved_for) >= MAX_CONSUMERS:
            raise InputError(f"{MAX_CONSUMERS} pods use it already")
        return self._by(Step.ALLOCATIONS, key, partial(self._reserve, claim, results))

    def _to_allocate(
        self, placement: Placement, claim: ResourceClaim, results: list[Result]
    ) -> Todo:
        (_, rivals), key = self._check(placement, claim, results), claim_key(claim)
        # The mark must name a placed pod, whose withdrawal then clears it.
        if FINALIZER not in claim.finalizers or not self._is_placed(_marked_for(claim)):
            mark = self._mark(placement.pod.uid)
            return self._by(Step.MARKS, key, lambda _: self._writer.mark(claim, mark))
        if rivals:
            return self._wait_for(rivals)
        return self._by(Step.ALLOCATIONS, key, partial(self._reserve, claim, results))

    def _wait_for(self, rivals: set[ClaimKey]) -> Todo:
        """A promise lasts until its claim changes. If its pod is gone, nothing else changes it."""
        for key in sorted(filter(self._holders.is_promised, rivals)):
            if not self._is_placed(_marked_for(rival := self._claims.claims[key[1:]])):
                return self._by(Step.MARKS, key, lambda _: self._writer.unmark(rival))
        return Todo(Step.ALLOCATIONS, polls=True)

    def _check(
        self, placement: Placement, claim: ResourceClaim, results: list[Result]
    ) -> tuple[NodeDevices, set[ClaimKey]]:
        """The node's devices, and the claims that must give some up first. Raises `InputError`."""
        pod, key, node = placement.pod, claim_key(claim), self._nodes[placement.order.node]
        listed = checked(claim.spec, results, self._catalog, node, pod.uid, pod.namespace)
        rivals = self._holders.rivals(key, results, listed)
        if rivals and (key in rivals or not any(map(self._may_give_way, rivals))):
            raise InputError("its devices have been given to other claims")
        return listed, rivals

    def _may_give_way(self, key: ClaimKey) -> bool:
        claim = self._claims.claims[key[1:]]
        return self._holders.is_promised(key) or self._claims.counts_as_free(claim)

    async def _reserve(
        self, claim: ResourceClaim, results: list[Result], placements: Sequence[Placement]
    ) -> None:
        """Other writes may have come first, so the devices are checked again, with no pause."""
        first, allocation = placements[0], None
        is_current = self._claims.claims.get(claim_key(claim)[1:]) is claim
        if self._gap() or not is_current or first.order.node not in self._nodes:
            return
        if not claim.allocation:
            try:
                listed, rivals = self._check(first, claim, results)
            except InputError:  # the next look at its pods says why
                return
            if rivals:
                return
            allocation = allocation_of(claim.spec, results, self._catalog, listed)
            self._holders.promise(claim_key(claim), results)
        # Pods that were given other devices for it learn so once it has these.
        alike = [each.pod for each in placements if _shares(each, first, claim)]
        room = MAX_CONSUMERS - len(claim.reserved_for)
        await self._writer.reserve(claim, alike[:room], allocation)

    def _by(self, step: Step, key: Hashable, write: Write) -> Todo:
        async def counted(placements: Sequence[Placement]) -> None:
            uids = Counter(each.pod.uid for each in placements)
            self._writing += uids
            try:
                await write(placements)
            finally:
                self._writing -= uids

        return Todo(step, {(step, key): counted})

    def are_reserved(self, pod: OwnPod) -> bool:
        """Whether the pod may use all its claims."""
        names = filter(None, (*pod.resource_claims, pod.extended_claim))
        claims = (self._claims.claims.get((pod.namespace, name)) for name in names)
        return all(claim and claim.is_reserved_for(pod.uid) for claim in claims)

    def left_by(self, pod: OwnPod) -> Iterator[ResourceClaim]:
        """The claims that have been reserved or marked for an unbound pod."""
        for name in filter(None, dict.fromkeys((*pod.resource_claims, pod.extended_claim))):
            if claim := self._claims.claims.get((pod.namespace, name)):
                is_marked = claim.metadata.annotations.get(ALLOCATED_FOR) == self._mark(pod.uid)
                if (is_marked and not claim.allocation) or claim.is_reserved_for(pod.uid):
                    yield claim

    async def undo(self, pod: OwnPod) -> bool:
        """Of a pod that no bind can reach any more. False if it must be tried again."""
        if self._writing[pod.uid]:
            return False
        self._writing[pod.uid] += 1
        try:
            while not self._is_placed(pod.uid) and (claim := next(self.left_by(pod), None)):
                if claim.allocation:
                    await self._writer.release(claim, pod.uid)
                else:  # which also keeps an unanswered allocation from landing
                    await self._writer.unmark(claim)
                if self._claims.claims.get(claim_key(claim)[1:]) is claim:
                    return False
        except ApiError as error:
            if not error.outdated:
                raise
            return False  # the watch is behind
        finally:
            self._writing -= Counter([pod.uid])
        return True


def _shares(placement: Placement, first: Placement, claim: ResourceClaim) -> bool:
    """Whether both were given the same devices for the claim."""

    def given(each: Placement) -> list[Result]:
        grants = _grants_for(each, claim.metadata.name)
        return [result_of(grant, each.order.node) for grant in grants]

    return placement is first or are_alike(given(placement), given(first))
