"""The tests that waiting pods' claims make of devices and volumes. Nodes list what passes each.

So each new one costs an event for every node that it matches, and there is a limit to them.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

from fairtide.model.errors import InputError
from fairtide.model.limits import MAX_EVENT_BYTES
from fairtide.model.shape import digest_of

MAX_ASKS = 256
MAX_ASKS_OF_A_NAMESPACE = 64
# Of one node's event. The other half is for the node itself, its devices and its volumes.
MAX_ASKED_BYTES = MAX_EVENT_BYTES // 2
MAX_ASKED_BYTES_OF_A_NAMESPACE = MAX_ASKED_BYTES // 4
_ID_CHARACTERS = 12
ENTRY_BYTES = _ID_CHARACTERS + 4  # an id on one device, with its framing
_NO_ROOM = "all that a node's event can hold"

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
        self._sizes: dict[_Ask, int] = {}  # in bytes, on the node where each takes most
        self._pods: Counter[_Ask] = Counter()
        self._by_namespace: dict[str, Counter[_Ask]] = {}

    def __iter__(self) -> Iterator[tuple[_Ask, str]]:
        return iter(self.ids.items())

    def enter(
        self, ask: _Ask, uid: str, namespace: str, size_of: Callable[[_Ask], int] = lambda _: 0
    ) -> str:
        """A pod makes it. Returns its id, or raises `InputError` if there is no room for it."""
        its_namespace = self._by_namespace.get(namespace) or Counter()
        try:
            if ask not in its_namespace and len(its_namespace) >= MAX_ASKS_OF_A_NAMESPACE:
                limit = MAX_ASKS_OF_A_NAMESPACE
                raise InputError(
                    f"its namespace's waiting pods have {limit} other kinds of request"
                )
            size = size_of(ask)
            if ask not in its_namespace or size != self._sizes[ask]:
                self._make_room(ask, size, its_namespace)
        except InputError:
            self.refused.add(uid)
            raise
        self._sizes[ask] = size
        if ask not in self.ids:
            self.ids[ask] = ask_id(ask)
            self.changed.append(ask)
        if ask not in (own := self._of_pod.setdefault(uid, (namespace, set()))[1]):
            own.add(ask)
            self._pods[ask] += 1
            its_namespace[ask] += 1
            self._by_namespace[namespace] = its_namespace
        return self.ids[ask]

    def _make_room(self, ask: _Ask, size: int, its_namespace: Counter[_Ask]) -> None:
        known = self._sizes.get(ask)
        if known is not None and size > known and ask not in self._pods:
            self._drop(ask)  # or, if it is refused, it would stay listed beyond its room
        others = sum(self._sizes[each] for each in its_namespace if each != ask)
        if others and others + size > MAX_ASKED_BYTES_OF_A_NAMESPACE:
            raise InputError(f"its namespace's other requests take their share of {_NO_ROOM}")
        if size == known:
            return
        used = [each for each in self._pods if each != ask]
        if len(used) >= MAX_ASKS:
            raise InputError(f"waiting pods have {MAX_ASKS} other kinds of request")
        if size + sum(self._sizes[each] for each in used) > MAX_ASKED_BYTES:
            raise InputError(f"waiting pods' requests take {_NO_ROOM}")
        for unused in [each for each in self.ids if each != ask and each not in self._pods]:
            sizes = self._sizes | {ask: size}
            if len(sizes) <= MAX_ASKS and sum(sizes.values()) <= MAX_ASKED_BYTES:
                break
            self._drop(unused)

    def _drop(self, ask: _Ask) -> None:
        del self.ids[ask], self._sizes[ask]
        self.changed.append(ask)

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
