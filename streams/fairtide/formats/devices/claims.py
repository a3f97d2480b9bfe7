"""Resource claims: what they add to the pods that name them, and the devices that they have.

An allocated claim's devices count once: against one of Fairtide's bound pods if any uses it, and
otherwise against a stand-in, which is another scheduler's placeholder. While another scheduler's
pod uses them too, a stand-in has them without counting them.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from fairtide.formats.claim_needs import ClaimNeeds
from fairtide.formats.claim_users import (
    RESOURCE_CLAIM,
    ClaimKey,
    ClaimUsers,
    resource_claim_names,
    uid_of,
)
from fairtide.formats.constraints import Constraints
from fairtide.formats.devices.capacity import thousandths
from fairtide.formats.devices.catalog import Catalog
from fairtide.formats.devices.consumers import Consumers
from fairtide.formats.devices.prospects import Scope
from fairtide.formats.devices.requests import Asker, requests_of
from fairtide.formats.devices.specs import (
    ALLOCATED_FOR,
    EXTENDED_RESOURCE_CLAIM,
    ClaimSpec,
    ResourceClaim,
)
from fairtide.formats.markers import UnsupportedError
from fairtide.formats.metadata import Metadata, Object, Origin, Owner
from fairtide.formats.pod_spec import ClaimReference, Pod
from fairtide.model.devices import Grant
from fairtide.model.errors import InputError
from fairtide.model.events import Phase, PodEvent
from fairtide.model.quantity import WHOLE_DEVICE
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, Claimed, DeviceClaim, Shape

MAX_CONSUMERS = 256  # of one claim, in Kubernetes
# Neither can be a name in Kubernetes, so no selector takes a stand-in for a neighbour.
_STAND_IN_NAMESPACE = "(claims)"
_NO_NODE = "(roaming)"

_encode = msgspec.json.Encoder().encode


@lru_cache(maxsize=1 << 10)
def _spec(encoded: bytes, path: str) -> ClaimSpec:
    """The claims of one template have the same."""
    return ClaimSpec(msgspec.json.decode(encoded), path)


def _template_spec(spec: object) -> ClaimSpec:
    """A claim's fields that are written a level too high must not read as an empty claim."""
    if not isinstance(spec, dict):
        return _spec(_encode(spec), "spec")
    inner = _spec(_encode(spec.get("spec")), "spec.spec")
    if strays := [name for name in spec if name not in ("metadata", "spec") and spec[name]]:
        inner = copy(inner)
        inner.unknown = f"spec.{strays[0]} of its template, whose claim belongs under spec.spec"
    return inner


def summed(claimed: Iterable[Claimed]) -> list[Claimed]:
    """One for each class."""
    totals: dict[str, Claimed] = {}
    for each in claimed:
        known = totals.get(each.device_class, Claimed(each.device_class))
        totals[each.device_class] = replace(
            each, least=known.least + each.least, most=known.most + each.most
        )
    return [totals[name] for name in sorted(totals)]


class ResourceClaims:
    """The latest of each claim and template, by namespace and name."""

    KINDS = frozenset({RESOURCE_CLAIM, "ResourceClaimTemplate"})

    def __init__(self, catalog: Catalog, users: ClaimUsers, *, bridged: bool) -> None:
        self.claims: dict[tuple[str, str], ResourceClaim] = {}
        self.consumers = Consumers(MAX_CONSUMERS)
        # A bridge sets these two.
        self.unseen = ""  # why some allocations may be unknown, so that no device counts as free
        self.lapsing: set[tuple[str, str]] = set()  # Kubernetes is about to deallocate them
        self._templates: dict[tuple[str, str], ClaimSpec] = {}
        self._catalog, self._users, self._bridged = catalog, users, bridged

    def add(self, kind: str, metadata: Metadata, raw: Object) -> None:
        """Keep an object of one of `KINDS`, in place of any earlier one of its name."""
        key, spec = (metadata.namespace, metadata.name), raw.get("spec")
        if kind == RESOURCE_CLAIM:
            self.claims[key] = ResourceClaim(metadata, raw, _spec(_encode(spec), "spec"))
        else:
            self._templates[key] = _template_spec(spec)

    def remove(self, kind: str, namespace: str, name: str) -> None:
        """Forget one, if it is known."""
        (self.claims if kind == RESOURCE_CLAIM else self._templates).pop((namespace, name), None)

    def is_in_flight(self, claim: ResourceClaim) -> bool:
        """Whether a bridge allocated it for pods that aren't bound yet, as the ledger said to."""
        if not (self._bridged and ALLOCATED_FOR in claim.metadata.annotations):
            return False
        users = self._users.of(claim_key(claim))
        consumers = [users.get(each.uid) for each in claim.reserved_for]
        return any(user and user.is_own for user in consumers) and not any(
            user.is_bound for user in users.values()
        )

    def counts_as_free(self, claim: ResourceClaim) -> bool:
        """Whether it is in flight, or its pods have just ended."""
        key = (claim.metadata.namespace, claim.metadata.name)
        return key in self.lapsing or self.is_in_flight(claim)

    def add_needs(self, pod: Pod, needs: ClaimNeeds) -> None:
        """Of one of Fairtide's pods. A claim goes by its position, so that pods stay alike."""
        names = resource_claim_names(pod)
        for position, (entry, name) in enumerate(zip(pod.spec.resource_claims, names, strict=True)):
            try:
                if name is not None:
                    self._add_claim(pod, str(position), entry, name, needs)
            except InputError as error:
                is_unknown = isinstance(error, UnsupportedError)
                title = entry.resource_claim_name or entry.name
                reason = Wait.UNSUPPORTED if is_unknown else Wait.UNUSABLE_CLAIM
                needs.demands.append(Blocker(reason, f"resource claim {title}: {error}"))
        if (status := pod.status.extended_resource_claim_status) and pod.spec.node_name:
            claim = self.claims.get((pod.metadata.namespace, status.resource_claim_name or ""))
            needs.devices += self._grants(claim, "", pod.spec.node_name) if claim else ()
        needs.claimed = summed(needs.claimed)

    def _add_claim(
        self, pod: Pod, position: str, entry: ClaimReference, name: str, needs: ClaimNeeds
    ) -> None:
        namespace, node = pod.metadata.namespace, pod.spec.node_name
        claim = self.claims.get((namespace, name))
        if self.unseen and not node:
            raise InputError(self.unseen)
        if claim and entry.resource_claim_name:
            reserved = [each.uid for each in claim.reserved_for]
            self.consumers.enter(claim_key(claim), uid_of(pod), reserved, is_bound=bool(node))
        if claim and claim.allocation and (node or not self.counts_as_free(claim)):
            if not node:
                self._check_usable(pod, entry, claim)
            self._add_allocated(pod, position, claim, needs)
            return
        if claim and not node:
            self._check_usable(pod, entry, claim)
        template = entry.resource_claim_template_name
        spec = claim.spec if claim else self._templates.get((namespace, template))
        if spec is None:
            raise InputError(
                f"template {template} hasn't been seen" if template else "it hasn't been seen"
            )
        if name and name in resource_claim_names(pod)[: int(position)]:
            return
        requests, constraints, claimed = requests_of(spec, self._catalog, _asker(pod))
        is_shared = self._users.is_shared(ClaimKey(RESOURCE_CLAIM, namespace, name))
        # A pod that finds its claim's devices given takes none, but which pod will is unknown.
        needs.claimed += [replace(each, least=0) for each in claimed] if is_shared else claimed
        if requests and not node:
            shared_as = f"{namespace}/{name}" if is_shared else ""
            needs.claims.append(DeviceClaim(position, requests, constraints, shared_as))

    def _check_usable(self, pod: Pod, entry: ClaimReference, claim: ResourceClaim) -> None:
        uid, owner = pod.metadata.uid, claim.metadata.owner or Owner()
        if claim.metadata.deletion_timestamp:
            raise InputError("it is being deleted")
        if entry.resource_claim_template_name and uid and owner.uid not in ("", uid):
            raise InputError("it belongs to another pod")

    def _add_allocated(
        self, pod: Pod, position: str, claim: ResourceClaim, needs: ClaimNeeds
    ) -> None:
        assert claim.allocation is not None
        carrier, node = self._users.carrier(claim_key(claim)), pod.spec.node_name
        if claim.metadata.name in resource_claim_names(pod)[: int(position)]:
            return
        if node:
            needs.devices += self._grants(claim, position, node)
            needs.claimed += self._claimed(claim) if carrier == uid_of(pod) else ()
            return
        if claim.allocation.node_selector:
            needs.demands.append(claim.allocation.node_selector.affinity())
        if not carrier:  # it may come to be
            needs.claimed += [replace(each, least=0) for each in self._claimed(claim)]

    def _grants(self, claim: ResourceClaim, position: str, node: str) -> Iterator[Grant]:
        key = claim_key(claim)
        is_shared = self._users.is_shared(key) or not self._users.carrier(key)
        for result in claim.results:
            listed = self._catalog.find(result.id)
            yield Grant(
                listed.name if listed else result.id.name_on(node),
                position,
                result.request or "-",
                result.consumed_capacity,
                f"{key.namespace}/{key.name}" if is_shared else "",
                roaming=listed is not None and not listed.node,
            )

    def _claimed(self, claim: ResourceClaim) -> Iterator[Claimed]:
        for result in claim.results:
            option, listed = claim.spec.option(result.request), self._catalog.find(result.id)
            name = (option and option.device_class_name) or result.driver
            least = most = WHOLE_DEVICE
            if listed and listed.facts.allow_multiple_allocations:
                least, most = thousandths(listed.capacities, result.consumed_capacity)
            known = self._catalog.classes.get(name)
            resource = known.extended_resource if known else ""
            yield Claimed(name, resource, 0 if listed and not listed.node else least, most)

    def stand_in(self, namespace: str, name: str, origin: Origin, now_ms: int) -> PodEvent | None:
        """For a claim that has devices, which would outlast all of Fairtide's pods."""
        claim = self.claims.get((namespace, name))
        if not (claim and claim.results) or self.counts_as_free(claim):
            return None
        carrier = self._users.carrier(claim_key(claim))
        if carrier and not self._users.has_foreign(claim_key(claim)):
            return None
        node = self._node_of(claim)
        # Its pod's requests count an extended resource.
        is_counted = carrier or EXTENDED_RESOURCE_CLAIM in claim.metadata.annotations
        claimed = [] if is_counted else summed(self._claimed(claim))
        return PodEvent(
            source=origin.source,
            time_ms=now_ms,
            cluster=origin.cluster,
            epoch=origin.epoch,
            version=claim.metadata.version,
            uid=f"claim:{claim.metadata.uid or f'{namespace}.{name}'}",
            namespace=_STAND_IN_NAMESPACE,
            name=f"{namespace}.{name}",
            shape=Shape(foreign=True, placeholder=True, claimed=tuple(claimed)),
            phase=Phase.RUNNING,
            node=node,
            devices=tuple(self._grants(claim, "", node)),
        )

    def _node_of(self, claim: ResourceClaim) -> str:
        """Where a device that isn't listed would be, were its slice to come back."""
        assert claim.allocation is not None
        listed = (self._catalog.find(result.id) for result in claim.results)
        selector = claim.allocation.node_selector
        named = (
            test.values[0]
            for term in (selector.affinity().terms if selector else ())
            for test in term.fields
            if test.operator == "In" and test.values
        )
        return next((each.node for each in listed if each and each.node), next(named, _NO_NODE))


def _asker(pod: Pod) -> Asker:
    spec = pod.spec
    affinities = Constraints(spec, {}).node_affinity() if spec.affinity else ()
    scope = Scope(tuple(sorted(spec.node_selector.items())), affinities)
    return Asker(uid_of(pod), pod.metadata.namespace, scope)


def claim_key(claim: ResourceClaim) -> ClaimKey:
    return ClaimKey(RESOURCE_CLAIM, claim.metadata.namespace, claim.metadata.name)
