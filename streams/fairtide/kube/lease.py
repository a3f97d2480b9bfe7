"""One pool to a scheduler's name: two that took the same pods for theirs would fight over them."""

import asyncio
import time
from datetime import UTC, datetime
from http import HTTPStatus

from fairtide.formats.metadata import Object
from fairtide.formats.times import parse_time, wall_clock_ms
from fairtide.kube.api import Api, ApiError
from fairtide.kube.work import Complaint, logger
from fairtide.model.errors import InputError

LEASE_NAMESPACE = "kube-system"

_LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{LEASE_NAMESPACE}/leases"
_APPLY_PATCH = "application/apply-patch+yaml"
_DURATION_SECONDS = 15
_RENEW_SECONDS = 3
_POLL_SECONDS = 0.5


def lease_name(scheduler_name: str) -> str:
    return f"fairtide-{scheduler_name}"


class Lease:
    """The bridges of one cluster and pool hold it together."""

    def __init__(self, api: Api, scheduler_name: str, holder: str) -> None:
        self._api = api
        self._scheduler_name = scheduler_name
        self._name = lease_name(scheduler_name)
        self._holder = holder
        self._complain = Complaint(f"hold Lease {LEASE_NAMESPACE}/{self._name}")

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            await self.take()

    async def take(self) -> None:
        """Waits for another holder's lease to lapse. Raises `InputError` if it is renewed."""
        while True:
            try:
                await self._write(await self._await_lapse())
                return
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    self._complain(f"{error}; trying again")
            await asyncio.sleep(_POLL_SECONDS)

    async def _await_lapse(self) -> Object:
        first = lease = await self._read()
        if (holder := self._rival(lease)) is None:
            return lease
        logger.info("waiting to see whether %s still acts as %s", holder, self._scheduler_name)
        lapse_at = time.monotonic() + _DURATION_SECONDS  # its clock may be ahead
        while time.monotonic() < lapse_at and self._rival(lease):
            if lease["spec"] != first["spec"]:
                raise InputError(
                    f"the scheduler name {self._scheduler_name!r} is in use in this cluster by "
                    f"{self._rival(lease)}: choose another --scheduler-name, or stop that bridge"
                )
            await asyncio.sleep(_POLL_SECONDS)
            lease = await self._read()
        return lease

    def _rival(self, lease: Object) -> str | None:
        spec = lease["spec"]
        holder: str = spec.get("holderIdentity", "")
        if holder in ("", self._holder) or "renewTime" not in spec:
            return None
        lapsed = wall_clock_ms() > parse_time(spec["renewTime"]) + 1000 * _DURATION_SECONDS
        return None if lapsed else holder

    async def _read(self) -> Object:
        try:
            return await self._api.get(f"{_LEASES}/{self._name}")
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return {"metadata": {}, "spec": {}}

    async def _write(self, read: Object) -> None:
        """Applied rather than created, so that the right can be limited to this one name."""
        version = read["metadata"].get("resourceVersion", "")
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self._name, "resourceVersion": version},
            "spec": {
                "holderIdentity": self._holder,
                "leaseDurationSeconds": _DURATION_SECONDS,
                "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            },
        }
        query = {"fieldManager": "fairtide-bridge", "force": "true"}
        await self._api.patch(f"{_LEASES}/{self._name}", lease, _APPLY_PATCH, query)
