"""The tests that waiting pods' claims make of devices and volumes. Nodes list what passes each.

So each new one costs an event for every node that it matches, and there is a limit to them.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from fairtide.model.errors import InputError
from fairtide.model.shape import digest_of

MAX_ASKS = 256
MAX_ASKS_OF_A_NAMESPACE = 64
_ID_CHARACTERS = 12

_Ask = TypeVar("_Ask", bound=Hashable)


def ask_id(ask: object) -> str:
    """As shapes and nodes name it."""
    return digest_of(ask)[:_ID_CHARACTERS]


class Asks(Generic[_Ask]):
    """One that no pod makes any more is kept until its place is needed: the next job may."""

    def __init__(self) -> None:
        self.ids: dict[_Ask, str] = {}  # from the oldest
        self.changed: list[_Ask] = []  # those that came or went, for the owner to clear
        self.refused: set[str] = set()  # the pods that found no room for one, by uid
        self._of_pod: dict[str, tuple[str, set[_Ask]]] = {}  # by uid, with the namespace
        self._pods: Counter[_Ask] = Counter()
        self._by_namespace: dict[str, Counter[_Ask]] = {}

    def __iter__(self) -> Iterator[tuple[_Ask, str]]:
        return iter(self.ids.items())

    def enter(self, ask: _Ask, uid: str, namespace: str) -> str:
        """A pod makes it. Returns its id, or raises `InputError` if there are too many."""
        its_namespace = self._by_namespace.get(namespace) or Counter()
        if ask not in its_namespace and len(its_namespace) >= MAX_ASKS_OF_A_NAMESPACE:
            limit = MAX_ASKS_OF_A_NAMESPACE
            self.refused.add(uid)
            raise InputError(f"its namespace's waiting pods have {limit} other kinds of request")
        if ask not in self.ids:
            self._make_room(uid)
            self.ids[ask] = ask_id(ask)
            self.changed.append(ask)
        if ask not in (own := self._of_pod.setdefault(uid, (namespace, set()))[1]):
            own.add(ask)
            self._pods[ask] += 1
            its_namespace[ask] += 1
            self._by_namespace[namespace] = its_namespace
        return self.ids[ask]

    def _make_room(self, uid: str) -> None:
        if len(self.ids) >= MAX_ASKS:
            if not (unused := [ask for ask in self.ids if ask not in self._pods]):
                self.refused.add(uid)
                raise InputError(f"waiting pods have {MAX_ASKS} other kinds of request")
            del self.ids[unused[0]]
            self.changed.append(unused[0])

    def release(self, uid: str) -> None:
        """The pod makes none any more, or is about to be read again."""
        self.refused.discard(uid)
        namespace, own = self._of_pod.pop(uid, ("", ()))
        for ask in own:
            for counts in (self._pods, self._by_namespace[namespace]):
                counts[ask] -= 1
                if not counts[ask]:
                    del counts[ask]
        if own and not self._by_namespace[namespace]:
            del self._by_namespace[namespace]
