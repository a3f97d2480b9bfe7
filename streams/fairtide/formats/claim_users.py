"""The live pods that name each claim. A claim that only one names stays out of its shape."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from fairtide.formats.pod_spec import Pod

RESOURCE_CLAIM, VOLUME_CLAIM = "ResourceClaim", "PersistentVolumeClaim"


class ClaimKey(NamedTuple):
    """A claim of either kind."""

    kind: str
    namespace: str
    name: str


class User(NamedTuple):
    """A pod, as far as its claims care."""

    is_own: bool
    is_bound: bool


def uid_of(pod: Pod) -> str:
    """One written by hand may have none."""
    return pod.metadata.uid or f"{pod.metadata.namespace}.{pod.metadata.name}"


def volume_claim_names(pod: Pod) -> Iterator[tuple[str, bool]]:
    """Each volume claim that the pod needs, and whether it is an ephemeral one of its own."""
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None:
            yield volume.persistent_volume_claim.claim_name, False
        elif volume.ephemeral is not None:
            yield f"{pod.metadata.name}-{volume.name}", True


def resource_claim_names(pod: Pod) -> list[str | None]:
    """For each entry of its spec: empty if the claim is yet to be made, None if it needs none."""
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    return [
        each.resource_claim_name or made.get(each.name, "") for each in pod.spec.resource_claims
    ]


def claim_keys(pod: Pod) -> list[ClaimKey]:
    """All that it names, with the one that a scheduler made for its extended resources."""
    namespace, extended = pod.metadata.namespace, pod.status.extended_resource_claim_status
    names = [*resource_claim_names(pod), extended.resource_claim_name if extended else ""]
    keys = [ClaimKey(RESOURCE_CLAIM, namespace, name) for name in names if name]
    keys += [ClaimKey(VOLUME_CLAIM, namespace, name) for name, _ in volume_claim_names(pod)]
    return list(dict.fromkeys(keys))


class ClaimUsers:
    """By pod uid."""

    def __init__(self) -> None:
        self._keys: dict[str, Collection[ClaimKey]] = {}
        self._users: dict[ClaimKey, dict[str, User]] = {}

    def of(self, key: ClaimKey) -> Mapping[str, User]:
        """The pods that name it."""
        return self._users.get(key, {})

    def keys_of(self, uid: str) -> Collection[ClaimKey]:
        """The claims that the pod names."""
        return self._keys.get(uid, ())

    def all_of(self, kind: str) -> set[str]:
        """The pods that name any claim of that kind."""
        return {uid for key, users in self._users.items() if key.kind == kind for uid in users}

    def is_shared(self, key: ClaimKey) -> bool:
        """Whether several do."""
        return len(self.of(key)) > 1

    def carrier(self, key: ClaimKey) -> str:
        """The bound pod of Fairtide's that is charged for its devices, if there is one."""
        users = self.of(key).items()
        return min((uid for uid, user in users if user.is_own and user.is_bound), default="")

    def has_foreign(self, key: ClaimKey) -> bool:
        """Whether another scheduler's pod names it, so that no preemption frees its devices."""
        return not all(user.is_own for user in self.of(key).values())

    def put(self, uid: str, keys: Collection[ClaimKey], user: User) -> list[ClaimKey]:
        """Returns the claims whose other users must be read again. With no keys, it has ended."""
        known = self._keys.pop(uid, ())
        if not (known or keys):
            return []
        before = {key: self._standing(key) for key in (*known, *keys)}
        for key in known:
            del self._users[key][uid]
            if not self._users[key]:
                del self._users[key]
        for key in keys:
            self._users.setdefault(key, {})[uid] = user
            self._keys[uid] = keys
        return [key for key, standing in before.items() if self._standing(key) != standing]

    def _standing(self, key: ClaimKey) -> tuple[int, str]:
        return min(len(self.of(key)), 2), self.carrier(key) if key.kind == RESOURCE_CLAIM else ""
