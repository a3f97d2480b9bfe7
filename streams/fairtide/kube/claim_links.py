"""What must be sent again when a claim changes, or the pods that name it do.

A claim's devices pass between a pod and a stand-in. Whichever gets them is sent before the other
gives them up, so they never look free.
"""

import time
from collections.abc import Callable, Collection, Iterable

from fairtide.formats.claim_users import RESOURCE_CLAIM, VOLUME_CLAIM, ClaimKey, User, claim_keys
from fairtide.formats.devices.claims import MAX_CONSUMERS
from fairtide.formats.devices.specs import ALLOCATED_FOR, ResourceClaim
from fairtide.formats.fields import read_fields
from fairtide.formats.indexes import unindex
from fairtide.formats.metadata import Object, Origin
from fairtide.formats.pod_spec import Pod
from fairtide.formats.references import References
from fairtide.kube.event_producer import Sender
from fairtide.kube.stand_ins import StandIns
from fairtide.model.errors import InputError

# Kubernetes deallocates a claim just after its last pod has ended. A stand-in for that moment would
# oust the pod that the devices were freed for, so that pod is placed, and waits in the bridge.
LAPSE_SECONDS = 30


def mark_for(scheduler_name: str, uid: str) -> str:
    """The value of `ALLOCATED_FOR`."""
    return f"{scheduler_name}/{uid}"


class ClaimLinks:
    """`read_again` is given pods' uids. No stand-in is made until `begin`."""

    def __init__(
        self,
        origin: Origin,
        producer: Sender,
        nodes: Collection[str],
        references: References,
        read_again: Callable[[Iterable[str]], None],
    ) -> None:
        self.stand_ins = StandIns(producer, nodes)
        self.deserted: Callable[[ClaimKey], None] = lambda key: None  # its pods have ended
        self._origin = origin
        self._users = references.users
        self._volumes = references.volumes
        self._claims = references.resource_claims
        self._read_again = read_again
        self._has_begun = False
        self._terms: dict[ClaimKey, object] = {}  # under which each claim's pods were read
        self._carried: set[ClaimKey] = set()  # whose allocations have counted against own pods
        self._lapsing_since_s: dict[ClaimKey, float] = {}
        self._in_pool: dict[tuple[str, str], set[ClaimKey]] = {}  # by driver and pool
        self._pools_of: dict[ClaimKey, set[tuple[str, str]]] = {}

    def begin(self) -> None:
        """All pods have been listed, so it is known whose each claim is."""
        self._has_begun = not self._origin.for_first_release
        for key in list(self._pools_of):
            self.claim_changed(key)

    def keys_in(self, raw: Object) -> Collection[ClaimKey]:
        """The claims of a pod that hasn't ended. Another scheduler's count once it is bound."""
        spec, origin = raw["spec"], self._origin
        has_any = "resourceClaims" in spec or "extendedResourceClaimStatus" in raw.get("status", ())
        for volume in spec.get("volumes", ()):
            has_any = has_any or "persistentVolumeClaim" in volume or "ephemeral" in volume
        if not has_any or origin.for_first_release:
            return ()
        if "nodeName" not in spec and spec.get("schedulerName") != origin.scheduler_name:
            return ()
        try:
            return claim_keys(read_fields(raw, Pod))
        except InputError:  # reading the pod says why
            return ()

    def enter(self, uid: str, keys: Collection[ClaimKey], user: User) -> Collection[ClaimKey]:
        """Before a pod is read, or with no keys dropped. `settle` the result once that is sent."""
        users, known = self._users, self._users.keys_of(uid)
        if not (known or keys) or (known == keys and users.of(next(iter(keys)))[uid] == user):
            return ()
        regrouped = users.put(uid, keys, user)
        touched = dict.fromkeys((*known, *keys))
        for key in touched:
            if (key.kind == RESOURCE_CLAIM and self._review(key)) or key in regrouped:
                self._read_again(other for other in users.of(key) if other != uid)
        return touched

    def settle(self, keys: Iterable[ClaimKey]) -> None:
        """Withdraw the stand-ins that are no longer needed."""
        for key in keys:
            if key.kind == RESOURCE_CLAIM and not self._claims.stand_in(*key[1:], self._origin, 0):
                self.stand_ins.drop(key)

    def claim_changed(self, key: ClaimKey, *, read_anyway: bool = False) -> None:
        """A resource claim has, or is gone."""
        self._file_by_pool(key)
        if self._review(key) or read_anyway:
            self._read_again(self._users.of(key))
        self.settle([key])

    def pools_changed(self, pools: Iterable[tuple[str, str]]) -> None:
        """How a claim's devices are named and charged rests on their slices and classes."""
        for key in sorted({key for pool in pools for key in self._in_pool.get(pool, ())}):
            self.claim_changed(key, read_anyway=True)

    def volume_claim_changed(self, namespace: str, name: str) -> None:
        """Or its volume has. That bears on bound pods only through what they deny to others."""
        claim = self._volumes.claims.get((namespace, name))
        is_exclusive = claim and "ReadWriteOncePod" in claim.spec.access_modes
        if is_exclusive or self._volumes.attach_limits.drivers:
            users = self._users.of(ClaimKey(VOLUME_CLAIM, namespace, name))
            self._read_again(uid for uid, user in users.items() if user.is_bound)

    def expire(self) -> None:
        """A claim that Kubernetes hasn't deallocated in time gets a stand-in after all."""
        for key in [key for key in self._lapsing_since_s if key[1:] in self._claims.lapsing]:
            self.claim_changed(key)

    def _file_by_pool(self, key: ClaimKey) -> None:
        for pool in self._pools_of.pop(key, ()):
            unindex(self._in_pool, pool, key)
        if (claim := self._claims.claims.get(key[1:])) and claim.results:
            self._pools_of[key] = {each.id[:2] for each in claim.results}
            for pool in self._pools_of[key]:
                self._in_pool.setdefault(pool, set()).add(key)

    def _review(self, key: ClaimKey) -> bool:
        """Sends the stand-in that the claim needs. Returns whether its pods must be read again."""
        claim = self._claims.claims.get(key[1:])
        if self._has_begun:
            self._note_lapse(key, claim)
            if event := self._claims.stand_in(*key[1:], self._origin, 0):
                self.stand_ins.put(key, event)
        if claim is None:
            return self._terms.pop(key, None) is not None
        metadata, is_full = claim.metadata, len(claim.reserved_for) >= MAX_CONSUMERS
        terms = (
            (metadata.uid, metadata.owner, metadata.deletion_timestamp),
            (claim.allocation, self._claims.counts_as_free(claim), is_full and claim.reserved_for),
        )
        known, self._terms[key] = self._terms.get(key), terms
        return known != terms

    def _note_lapse(self, key: ClaimKey, claim: ResourceClaim | None) -> None:
        self._claims.lapsing.discard(key[1:])
        if not (claim and claim.allocation):
            self._carried.discard(key)
        elif self._users.carrier(key):
            self._carried.add(key)
        elif self._is_deserted(key, claim):
            self.deserted(key)
            now_s = time.monotonic()
            if now_s < self._lapsing_since_s.setdefault(key, now_s) + LAPSE_SECONDS:
                self._claims.lapsing.add(key[1:])
            return
        elif not self._claims.is_in_flight(claim):
            self._carried.discard(key)
        self._lapsing_since_s.pop(key, None)

    def _is_deserted(self, key: ClaimKey, claim: ResourceClaim) -> bool:
        """Whether it was this pool's, and all the pods that it is reserved for have ended."""
        users, mark = self._users.of(key), claim.metadata.annotations.get(ALLOCATED_FOR)
        uids = [each.uid for each in claim.reserved_for]
        if any(uid in users for uid in uids) or any(user.is_bound for user in users.values()):
            return False
        name = self._origin.scheduler_name
        return any(key in self._carried or mark == mark_for(name, uid) for uid in uids)
