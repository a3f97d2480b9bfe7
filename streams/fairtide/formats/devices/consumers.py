"""The pods that may use each claim. Kubernetes reserves one for only so many."""

from collections.abc import Collection, Iterator
from itertools import islice

from fairtide.formats.claim_users import ClaimKey
from fairtide.model.errors import InputError


class Consumers:
    """By pod uid. A waiting pod counts too, or one round could place more than can be bound."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._admitted: dict[ClaimKey, dict[str, None]] = {}
        self._refused: dict[ClaimKey, dict[str, None]] = {}
        self._keys: dict[str, set[ClaimKey]] = {}

    def enter(self, key: ClaimKey, uid: str, reserved: Collection[str], *, is_bound: bool) -> None:
        """Raises `InputError` if it is full. `reserved` has the pods in its `reservedFor`."""
        self._keys.setdefault(uid, set()).add(key)
        admitted = self._admitted.get(key, {})
        has_place = is_bound or uid in admitted or uid in reserved
        if not has_place and len(admitted.keys() | reserved) >= self._most:
            self._refused.setdefault(key, {})[uid] = None
            raise InputError(f"{self._most} other pods use it, or came first")
        self._admitted.setdefault(key, {})[uid] = None

    def release(self, uid: str) -> None:
        """The pod uses none any more, or is about to be read again."""
        for key in self._keys.pop(uid, ()):
            for index in (self._admitted, self._refused):
                index.get(key, {}).pop(uid, None)
                if not index.get(key):
                    index.pop(key, None)

    def next_in_line(self) -> Iterator[str]:
        """The refused pods for which there may now be a place."""
        for key, refused in self._refused.items():
            yield from islice(refused, max(0, self._most - len(self._admitted.get(key, ()))))
