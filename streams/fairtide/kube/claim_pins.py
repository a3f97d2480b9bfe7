"""The node that a claim's volume is provisioned for: choosing it, and giving it up.

A choice outlasts its placement, since a driver that is told another node midway may leave the
volume on the first. It ends only if the node is closed, or the provisioner fails.
"""

import asyncio
import time
from collections.abc import Iterator, Mapping
from http import HTTPStatus

from fairtide.formats.volumes import SELECTED_NODE, Claim, Volumes
from fairtide.kube.api import Api, ApiError
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.pods import PodTable
from fairtide.kube.work import WorkQueue
from fairtide.model.events import NodeEvent
from fairtide.model.limits import MAX_TERMS
from fairtide.model.rows import PodState
from fairtide.model.shape import NodeAffinity, NodeTerm, Requirement

_AVOID_SECONDS = 600
_RECHECK_SECONDS = 5
_ZONE = "topology.kubernetes.io/zone"
# The ledger's deadline counts from the placement, which is a little earlier.
_OVERDUE_FRACTION = 0.9

_ClaimKey = tuple[str, str]


class ClaimPins:
    """`nodes` has all of the cluster's."""

    def __init__(
        self,
        api: Api,
        desired: DesiredState,
        pods: PodTable,
        nodes: Mapping[str, NodeEvent],
        volumes: Volumes,
        gate: asyncio.Event,
    ) -> None:
        self.queue = WorkQueue("free volume claims", self._handle, gate, workers=1)
        self._api = api
        self._desired = desired
        self._pods = pods
        self._nodes = nodes
        self._volumes = volumes
        self._since_s: dict[tuple[str, str], float] = {}  # by claim uid and node, from the oldest
        self._failures: dict[_ClaimKey, tuple[list[tuple[str, str]], asyncio.TimerHandle]] = {}

    def unbound_claims(self, uid: str) -> Iterator[Claim]:
        """Of a pod that awaits volumes."""
        for key in self._pods.late_claims.get(uid, ()):
            if (claim := self._volumes.claims.get(key)) and not self._volumes.is_bound(claim):
                yield claim

    async def select(self, claim: Claim, node: str | None) -> int:
        """Returns the claim's new version. The write fails if the watch is behind."""
        known = claim.metadata
        path = f"/api/v1/namespaces/{known.namespace}/persistentvolumeclaims/{known.name}"
        change = {"resourceVersion": known.resource_version, "annotations": {SELECTED_NODE: node}}
        written = await self._api.patch(path, {"metadata": change})
        if node:
            self._since_s.pop((known.uid, node), None)
            self._pinned_seconds(known.uid, node)
        return int(written["metadata"]["resourceVersion"])

    def avoid(self, claim: Claim, node: str) -> None:
        """For a while, keep its pods off a node that failed it, and off a zone where two did."""
        key = (claim.metadata.namespace, claim.metadata.name)
        failed = self._forget(key)
        failed.append(
            (node, self._nodes[node].labels.get(_ZONE, "") if node in self._nodes else "")
        )
        timer = asyncio.get_running_loop().call_later(_AVOID_SECONDS, self._stop_avoiding, key)
        self._failures[key] = failed, timer
        zones = [zone for _, zone in failed if zone]
        closed = tuple(sorted({zone for zone in zones if zones.count(zone) > 1}))
        names = tuple(Requirement("metadata.name", "NotIn", (name,)) for name, _ in failed)
        elsewhere = (Requirement(_ZONE, "NotIn", closed),) if closed else ()
        self._volumes.avoided[key] = NodeAffinity((NodeTerm(elsewhere, names[-MAX_TERMS:]),))
        self._pods.read_again("/".join(key))

    def _stop_avoiding(self, key: _ClaimKey) -> None:
        self._forget(key)
        self._pods.read_again("/".join(key))

    def _forget(self, key: _ClaimKey) -> list[tuple[str, str]]:
        self._volumes.avoided.pop(key, None)
        if key not in self._failures:
            return []
        failed, timer = self._failures.pop(key)
        timer.cancel()
        return failed

    def close(self) -> None:
        """Its tables are no longer the cluster's."""
        for key in list(self._failures):
            self._forget(key)

    @property
    def _deadline_seconds(self) -> float:
        return self._desired.standing.policy.binding.volume_deadline_seconds

    def _pinned_seconds(self, claim_uid: str, node: str) -> float:
        now_s, known = time.monotonic(), self._since_s
        forgotten_s = now_s - self._deadline_seconds - _AVOID_SECONDS
        while known and known[oldest := next(iter(known))] < forgotten_s:
            del known[oldest]
        return now_s - known.setdefault((claim_uid, node), now_s)

    async def _handle(self, uid: str) -> None:
        order = self._desired.orders.get(uid)
        if order is None or order.state is PodState.PLACED:
            return
        for claim in list(self.unbound_claims(uid)):
            if not (name := claim.selected_node) or claim.spec.volume_name:
                continue
            node, pinned_s = self._nodes.get(name), self._pinned_seconds(claim.metadata.uid, name)
            is_overdue = pinned_s >= _OVERDUE_FRACTION * self._deadline_seconds
            if node and not node.cordoned and not is_overdue:
                self.queue.add_later(uid, after_s=_RECHECK_SECONDS)
                continue
            try:
                await self.select(claim, None)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
            if is_overdue:
                self.avoid(claim, name)
