"""Writing rounds to Redis, each write as one transaction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

import msgspec
from msgspec.structs import replace
from redis import Redis, WatchError

from fairtide.views.live.store import JOINER, SEPARATOR, SORTED_SETS, Head, Key, Store
from fairtide.views.records.pods import PodView
from fairtide.views.workload_names import names_of, searched_texts

_FIELDS_IN_A_COMMAND = 1_000

_T = TypeVar("_T")


class Listing(NamedTuple):
    """What a pod is found by."""

    id: str
    pod: str
    workload: str
    gang: str


class Update:
    """Fields to set or, with `None`, to delete."""

    def __init__(self) -> None:
        self.fields: dict[Key, dict[Any, bytes | None]] = defaultdict(dict)

    def put(self, key: Key, field: str, value: object) -> None:
        self.fields[key][field] = None if value is None else msgspec.json.encode(value)

    def put_pod(self, pod: PodView) -> Listing:
        """Returns what `drop_pod` takes."""
        self.put(Key.PODS, pod.id, pod)
        listing = Listing(pod.id, pod.pod, pod.workload, pod.gang)
        self._index(listing, pod.state.encode())
        return listing

    def drop_pod(self, listing: Listing) -> None:
        self.put(Key.PODS, listing.id, None)
        self._index(listing, None)

    def _index(self, pod: Listing, state: bytes | None) -> None:
        ending = SEPARATOR + pod.id.encode()
        texts = searched_texts(pod.pod, pod.workload, pod.gang)
        self.fields[Key.TITLES][JOINER.join(map(str.encode, texts)) + ending] = state
        self.fields[Key.NAMES][pod.pod.rpartition("/")[2].encode() + ending] = state
        for each in names_of(pod):
            self.fields[Key.MEMBERS][each.name.encode() + ending] = state


class Publisher:
    """Writes only while Redis holds its token.

    A worker calls `claim`, then proves on Kafka that it hasn't been fenced, and then `refill`s. So
    one that was replaced fails that proof, or else has lost its claim to its successor's.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._token = uuid4().hex.encode()
        self._left: tuple[bytes, int] | None = None  # the head, and how many keys there were

    def claim(self) -> None:
        self._left = None
        self._store.use(lambda client: client.set(self._store.keys[Key.WRITER], self._token))

    def amend(self, head: Head, update: Update) -> bool:
        """Write what has changed, unless Redis isn't as this publisher's last write left it."""
        left, self._left = self._left, None
        return bool(left) and self._store.use(lambda c: self._transact(c, head, update, left))

    def refill(self, head: Head, everything: Update) -> bool:
        """Replace all, unless the claim has been lost."""
        self._left = None
        return self._store.use(lambda client: self._transact(client, head, everything, None))

    def _transact(
        self, client: Redis, head: Head, update: Update, left: tuple[bytes, int] | None
    ) -> bool:
        keys = self._store.keys
        pipeline: Any = client.pipeline()
        with pipeline:
            pipeline.watch(*keys.values())
            token, found = pipeline.mget(keys[Key.WRITER], keys[Key.HEAD])
            if token != self._token or (left and (found, pipeline.exists(*keys.values())) != left):
                return False
            pipeline.multi()
            if not left:
                pipeline.unlink(*(name for key, name in keys.items() if key is not Key.WRITER))
            try:
                self._write(pipeline, head, update)
            except WatchError:
                return False
        return True

    def _write(self, pipeline: Any, head: Head, update: Update) -> None:
        for key, fields in update.fields.items():
            name, is_set = self._store.keys[key], key in SORTED_SETS
            for gone in _slices(field for field, value in fields.items() if value is None):
                (pipeline.zrem if is_set else pipeline.hdel)(name, *gone)
            for kept in _slices(item for item in fields.items() if item[1] is not None):
                if is_set:
                    pipeline.zadd(name, {member: 0 for member, _ in kept})
                else:
                    pipeline.hset(name, mapping=dict(kept))
        encoded = msgspec.json.encode(replace(head, token=uuid4().hex))
        pipeline.set(self._store.keys[Key.HEAD], encoded)
        pipeline.exists(*self._store.keys.values())
        self._left = encoded, pipeline.execute()[-1]


def _slices(items: Iterable[_T]) -> Iterator[list[_T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _FIELDS_IN_A_COMMAND)), [])
