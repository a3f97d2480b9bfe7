"""The live pods that name each claim. A claim that only one names stays out of its shape."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from fairtide.formats.indexes import unindex
from fairtide.formats.metadata import Object
from fairtide.formats.pod_spec import Pod
from fairtide.formats.workloads.paths import list_at, text_at
from fairtide.model.errors import InputError

RESOURCE_CLAIM, VOLUME_CLAIM = "ResourceClaim", "PersistentVolumeClaim"
_PLACEHOLDERS = "(placeholders)"


class ClaimKey(NamedTuple):
    """A claim of either kind."""

    kind: str
    namespace: str
    name: str


class User(NamedTuple):
    """A pod, as far as its claims care."""

    is_own: bool
    is_bound: bool
    is_placeholder: bool = False  # it stands for any number of a gang's pods


def uid_of(pod: Pod) -> str:
    """One written by hand may have none."""
    return pod.metadata.uid or f"{pod.metadata.namespace}.{pod.metadata.name}"


def placeholders_uid(namespace: str, gang: str) -> str:
    """As a user of claims, a gang's placeholders go by this."""
    return f"{_PLACEHOLDERS}{namespace}/{gang}"


def gang_of_placeholders(uid: str) -> tuple[str, str] | None:
    """The inverse of `placeholders_uid`. None for a pod's uid."""
    namespace, _, gang = uid.removeprefix(_PLACEHOLDERS).partition("/")
    return (namespace, gang) if uid.startswith(_PLACEHOLDERS) else None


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


def template_keys(namespace: str, template: Object) -> Iterator[ClaimKey]:
    """The claims that all the pods of a template would name."""
    with suppress(InputError):  # its placeholders say what is wrong with it
        for kind, entries, field in (
            (RESOURCE_CLAIM, "spec.resourceClaims", "resourceClaimName"),
            (VOLUME_CLAIM, "spec.volumes", "persistentVolumeClaim.claimName"),
        ):
            names = (text_at(each, field) for each in list_at(template, entries))
            yield from (ClaimKey(kind, namespace, name) for name in names if name)


class ClaimUsers:
    """By pod uid."""

    def __init__(self) -> None:
        self.placeholders: set[str] = set()  # the uids of those that name any claim
        self._outdated: set[str] = set()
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
        """Whether several do, or will."""
        users = self.of(key)
        return len(users) > 1 or any(user.is_placeholder for user in users.values())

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
            unindex(self._users, key, uid)
        for key in keys:
            self._users.setdefault(key, {})[uid] = user
            self._keys[uid] = keys
        return [key for key, standing in before.items() if self._standing(key) != standing]

    def expect(self, uid: str, keys: Iterable[ClaimKey], member: str) -> None:
        """A gang's placeholders name these too. `member` is about to be read."""
        known = self.keys_of(uid)
        if new := [key for key in dict.fromkeys(keys) if key not in known]:
            self.placeholders.add(uid)
            user = User(is_own=True, is_bound=False, is_placeholder=True)
            for key in self.put(uid, [*known, *new], user):
                self._outdated |= self.of(key).keys() - {uid, member}

    def expect_none(self, uid: str) -> None:
        """The gang is gone. A pod that was read as a sharer comes to no harm by that."""
        self.placeholders.discard(uid)
        self.put(uid, (), User(is_own=True, is_bound=False))

    def take_outdated(self) -> list[str]:
        """The pods that placeholders have come to share a claim with, which must be read again."""
        outdated, self._outdated = self._outdated, set()
        return sorted(outdated)

    def _standing(self, key: ClaimKey) -> tuple[bool, str]:
        return self.is_shared(key), self.carrier(key) if key.kind == RESOURCE_CLAIM else ""
