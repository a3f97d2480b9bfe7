"""Deallocating the claim that a bridge made for a pod's extended resources, once the pod has ended.

Kubernetes 1.34 does so only when the pod is deleted, and a Job keeps its finished pods.
"""

import asyncio
from http import HTTPStatus

from fairtide.formats.claim_users import ClaimKey
from fairtide.formats.devices.claims import ResourceClaims
from fairtide.formats.devices.specs import ALLOCATED_FOR, EXTENDED_RESOURCE_CLAIM, Consumer
from fairtide.kube.api import Api, ApiError
from fairtide.kube.claim_writer import ClaimWriter
from fairtide.kube.work import WorkQueue

_CLAIMS_AT_ONCE = 8


class Sweeper:
    """Its queue is told each claim whose pods seem to have ended."""

    def __init__(
        self, api: Api, writer: ClaimWriter, claims: ResourceClaims, gate: asyncio.Event
    ) -> None:
        self.queue = WorkQueue("free devices", self._handle, gate, workers=_CLAIMS_AT_ONCE)
        self._api = api
        self._writer = writer
        self._claims = claims

    async def _handle(self, key: ClaimKey) -> None:
        claim = self._claims.claims.get(key[1:])
        if claim is None or len(claim.reserved_for) != 1:
            return
        is_own = {ALLOCATED_FOR, EXTENDED_RESOURCE_CLAIM} <= claim.metadata.annotations.keys()
        try:
            if is_own and await self._has_ended(key.namespace, pod := claim.reserved_for[0]):
                await self._writer.release(claim, pod.uid)
        except ApiError as error:  # a change to the claim brings it up again
            if not error.outdated:
                raise

    async def _has_ended(self, namespace: str, pod: Consumer) -> bool:
        """The server is asked, since the watch of pods may be behind that of claims."""
        try:
            raw = await self._api.get(f"/api/v1/namespaces/{namespace}/pods/{pod.name}")
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return True
            raise
        is_over = raw["status"].get("phase") in ("Succeeded", "Failed")
        return is_over or raw["metadata"]["uid"] != pod.uid
