"""Writes to resource claims. Each names the version that it was decided on."""

from collections.abc import Callable, Sequence
from http import HTTPStatus

import msgspec

from fairtide.formats.devices.extended import Wanted, requests_for
from fairtide.formats.devices.specs import (
    ALLOCATED_FOR,
    EXTENDED_RESOURCE_CLAIM,
    FINALIZER,
    Consumer,
    ResourceClaim,
)
from fairtide.formats.metadata import Object
from fairtide.kube.api import Api, ApiError
from fairtide.kube.own_pod import OwnPod
from fairtide.kube.protobuf import with_metadata
from fairtide.kube.sight import Sight


class ClaimWriter:
    """`written` is given each claim as the server answered, ahead of the watch."""

    def __init__(self, api: Api, sight: Sight, written: Callable[[Object], None]) -> None:
        self._api = api
        self._sight = sight
        self._written = written

    async def mark(self, claim: ResourceClaim, mark: str) -> None:
        """It is about to be allocated."""
        finalizers = list(dict.fromkeys((*claim.finalizers, FINALIZER)))
        await self._set_marks(claim, finalizers, mark)

    async def unmark(self, claim: ResourceClaim) -> None:
        """The finalizer stays for as long as it is allocated."""
        finalizers = [each for each in claim.finalizers if claim.allocation or each != FINALIZER]
        await self._set_marks(claim, finalizers, None)

    async def reserve(
        self, claim: ResourceClaim, pods: Sequence[OwnPod], allocation: Object | None
    ) -> None:
        """Without an allocation, the pods join the one that it has."""
        joining = (Consumer(resource="pods", name=pod.name, uid=pod.uid) for pod in pods)
        status = {"reservedFor": msgspec.to_builtins([*claim.reserved_for, *joining])}
        await self._set_status(claim, status | ({"allocation": allocation} if allocation else {}))

    async def release(self, claim: ResourceClaim, uid: str) -> None:
        """As Kubernetes does for a pod that has ended."""
        others = [each for each in claim.reserved_for if each.uid != uid]
        status = {"reservedFor": msgspec.to_builtins(others)}
        if not others and FINALIZER in claim.finalizers:
            status |= {"allocation": None, "devices": None}
        await self._set_status(claim, status)

    async def create_extended(
        self, pod: OwnPod, name: str, wanted: dict[str, Wanted], mark: str
    ) -> None:
        """The pod owns it, so it goes when the pod does."""
        requests, _ = requests_for((await self._api.get(pod.path))["spec"], wanted)
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        metadata = {
            "name": name,
            "ownerReferences": [owner | {"controller": True}],
            "annotations": {EXTENDED_RESOURCE_CLAIM: "true", ALLOCATED_FOR: mark},
            "finalizers": [FINALIZER],
        }
        claim = {"metadata": metadata, "spec": {"devices": {"requests": requests}}}
        self._written(msgspec.json.decode(await self._api.post(self._path(pod.namespace), claim)))

    async def name_extended(self, pod: OwnPod, name: str, wanted: dict[str, Wanted]) -> None:
        """Tell the kubelet which containers get its devices or, with no name, that it has none."""
        status = None
        if name:
            _, mappings = requests_for((await self._api.get(pod.path))["spec"], wanted)
            status = {"resourceClaimName": name, "requestMappings": mappings}
        change = {"metadata": pod.preconditions, "status": {"extendedResourceClaimStatus": status}}
        await self._api.patch(f"{pod.path}/status", change)

    def _path(self, namespace: str) -> str:
        return f"{self._sight.claims_path}/namespaces/{namespace}/resourceclaims"

    async def _set_marks(
        self, claim: ResourceClaim, finalizers: list[str], mark: str | None
    ) -> None:
        known, api = claim.metadata, self._api
        path, version = f"{self._path(known.namespace)}/{known.name}", known.resource_version
        marks = {"finalizers": finalizers, "annotations": {ALLOCATED_FOR: mark}}
        try:
            self._written(
                await api.patch(path, {"metadata": {**marks, "resourceVersion": version}})
            )
        except ApiError as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY or not claim.spec.config:
                raise
            encoded = await api.get_protobuf(path)
            marked = with_metadata(encoded, version, finalizers, ALLOCATED_FOR, mark)
            self._written(await api.put_protobuf(path, marked))

    async def _set_status(self, claim: ResourceClaim, status: Object) -> None:
        known = claim.metadata
        path = f"{self._path(known.namespace)}/{known.name}/status"
        change = {"metadata": {"resourceVersion": known.resource_version}, "status": status}
        self._written(await self._api.patch(path, change))
