"""A snapshot that is encoded a little in each round, since doing it in one would stall the pool."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain

from fairtide.ledger import Ledger, snapshot
from fairtide.model.state import StateRecord


class SnapshotDraft:
    """It changes none of the snapshot's bytes, provided that it hears of every round."""

    def __init__(self, ledger: Ledger, encode: Callable[[StateRecord], bytes]) -> None:
        self._encode = encode
        self._ledger = ledger
        self._pods_left = list(ledger.pods.by_id)
        self._pods: dict[str, bytes] = {}  # by id
        self._others_left = snapshot.bulk_records(ledger)
        # By identity: they can't be hashed, but a ledger dumps the very objects that it holds.
        self._others: dict[int, tuple[StateRecord, bytes]] = {}
        self._redo = 0

    def advance(self, count: int) -> bool:
        """Encode so many more records. True once there are fewer than that left."""
        count, self._redo = count + self._redo, 0
        if len(self._pods_left) + len(self._others_left) < count:
            return True
        while count and self._others_left:
            record, count = self._others_left.pop(), count - 1
            self._others[id(record)] = (record, self._encode(record))
        by_id = self._ledger.pods.by_id
        for _ in range(count):
            if pod := by_id.get(self._pods_left.pop()):
                self._pods[pod.id] = self._encode(pod.record())
        return False

    def forget(self, pod_ids: Collection[str]) -> None:
        """A round has touched these pods."""
        for pod_id in pod_ids:
            self._pods.pop(pod_id, None)
        self._pods_left += pod_ids
        self._redo += len(pod_ids)

    def finish(self) -> Iterable[bytes]:
        """The ledger's records as it now stands, encoded."""
        ledger, known = self._ledger, self._pods.get
        by_id = ledger.pods.by_id
        return chain(
            map(self._other, snapshot.before_pods(ledger)),
            (known(id_) or self._encode(by_id[id_].record()) for id_ in sorted(by_id)),
            map(self._encode, snapshot.after_pods(ledger)),
        )

    def _other(self, record: StateRecord) -> bytes:
        known = self._others.get(id(record))
        return known[1] if known else self._encode(record)
