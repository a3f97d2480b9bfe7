"""The cluster's resource claims, as the watch has shown them or the bridge has written them."""

from collections.abc import Callable, Collection

from fairtide.formats.claim_users import RESOURCE_CLAIM, ClaimKey
from fairtide.formats.metadata import Object
from fairtide.formats.references import References
from fairtide.kube.claim_links import ClaimLinks
from fairtide.kube.device_holders import DeviceHolders
from fairtide.kube.lenient_json import is_too_deep
from fairtide.kube.tables import name_key
from fairtide.kube.work import logger
from fairtide.model.errors import InputError


class ClaimTable:
    """`changed` is told each of Fairtide's unbound pods that names a claim which has."""

    def __init__(
        self, references: References, links: ClaimLinks, changed: Callable[[str], None]
    ) -> None:
        self.holders = DeviceHolders()
        self._references = references
        self._links = links
        self._changed = changed
        self._versions: dict[str, int] = {}
        self._watched_version = 0

    def key(self, raw: Object) -> str:
        return name_key(raw)

    def keys(self) -> Collection[str]:
        return self._versions.keys()

    def put(self, raw: Object, version: int) -> None:
        self._watched_version = version
        self._take(raw)

    def written(self, raw: Object) -> None:
        """The server's answer to a write. The watch may be past it, and have seen the claim go."""
        if int(raw["metadata"]["resourceVersion"]) > self._watched_version:
            self._take(raw)

    def drop(self, key: str, version: int) -> None:
        self._watched_version = version
        if key in self._versions and self._versions[key] <= version:
            del self._versions[key]
            self._references.remove(RESOURCE_CLAIM, *key.split("/"))
            self._note(key)

    def _take(self, raw: Object) -> None:
        key, version = name_key(raw), int(raw["metadata"]["resourceVersion"])
        if version <= self._versions.get(key, 0):
            return
        self._versions[key] = version
        try:
            if is_too_deep(raw.get("spec")):
                raise InputError("its spec is nested too deeply")
            self._references.add(RESOURCE_CLAIM, raw)
        except InputError as error:
            logger.warning("%s %s can't be used: %s", RESOURCE_CLAIM, key, error)
            self._references.add(RESOURCE_CLAIM, _only_its_devices(raw))
        self._note(key)

    def _note(self, name: str) -> None:
        key = ClaimKey(RESOURCE_CLAIM, *name.split("/"))
        self.holders.see(key, self._references.resource_claims.claims.get(key[1:]))
        self._links.claim_changed(key)
        for uid, user in list(self._references.users.of(key).items()):
            if not (user.is_bound or user.is_placeholder):
                self._changed(uid)


def _only_its_devices(raw: Object) -> Object:
    """Whatever else is wrong with a claim, it has them, and all of each."""
    status = raw.get("status", {})
    for result in status.get("allocation", {}).get("devices", {}).get("results", ()):
        result.pop("consumedCapacity", None)
    # The server takes an owner's name of any length.
    metadata = {**raw["metadata"], "ownerReferences": []}
    return {"metadata": metadata, "spec": {"(unreadable)": True}, "status": status}
