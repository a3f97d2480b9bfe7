"""The little that the bridge keeps of every Job in the cluster."""

from collections.abc import Callable, Collection

from fairtide.formats.metadata import Object
from fairtide.formats.references import References
from fairtide.kube.jobs import LAST_TIMEOUT
from fairtide.kube.tables import name_key
from fairtide.kube.work import logger
from fairtide.model.errors import InputError


class JobTable:
    """`seen` hears of each Job that has ever timed out.

    `changed` is told a Job's `namespace/name` when its waiting pods must be read again.
    """

    def __init__(
        self,
        references: References,
        seen: Callable[[Object], None],
        changed: Callable[[str], None],
    ) -> None:
        self.timed_out: set[str] = set()  # uids
        self._references = references
        self._seen = seen
        self._changed = changed
        self._uids: dict[str, str] = {}

    def key(self, raw: Object) -> str:
        return name_key(raw)

    def keys(self) -> Collection[str]:
        return self._uids.keys()

    def is_suspended(self, namespace: str, name: str) -> bool:
        terms = self._references.jobs.get((namespace, name))
        return terms is not None and terms.suspended

    def put(self, raw: Object, version: int) -> None:
        key, metadata = name_key(raw), raw["metadata"]
        self.timed_out.discard(self._uids.get(key, ""))
        self._uids[key] = metadata["uid"]
        # Before its pods are read, since they must not inherit the timeout.
        if LAST_TIMEOUT in metadata.get("annotations", ()):
            self.timed_out.add(metadata["uid"])
            self._seen(raw)
        place, jobs = (metadata["namespace"], metadata["name"]), self._references.jobs
        before = jobs.get(place)
        try:
            self._references.add("Job", raw)
        except InputError as error:
            logger.warning("Job %s is left out: %s", key, error)
        if jobs.get(place) != before:  # most changes are to its status
            self._changed(key)

    def drop(self, key: str, version: int) -> None:
        if uid := self._uids.pop(key, None):
            self.timed_out.discard(uid)
            self._references.remove("Job", *key.split("/"))
            self._changed(key)
