"""Sending a policy whenever the pool's differs, and not while an earlier copy is on its way."""

import time
from typing import NamedTuple

from fairtide.formats.policy_objects.names import SOURCE_PREFIX
from fairtide.formats.times import wall_clock_ms
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.orders import Standing
from fairtide.kube.policy_conditions import IN_FORCE, Condition, Reason
from fairtide.kube.work import logger
from fairtide.log.contract import LogError
from fairtide.model.errors import InputError
from fairtide.model.events import PolicyEvent
from fairtide.model.policy import Policy
from fairtide.sdk.outbox import Outbox

_REST_SECONDS = 1.0  # bounds a contest with a program that sends its own
_REST_AFTER_FAILURE_SECONDS = 5.0
_PENDING = Condition(Reason.PENDING, "the scheduler has yet to read the policy")


class _Sent(NamedTuple):
    policy: Policy
    offset: int  # at the least


class PolicySender:
    def __init__(self, producer: EventProducer, cluster: str) -> None:
        self._producer = producer
        self._source = SOURCE_PREFIX + cluster
        self._sent: _Sent | None = None
        self._rest_until = 0.0
        self._last_try = _PENDING

    async def bring_about(self, wanted: Policy, standing: Standing) -> Condition:
        """Call it again for as long as the answer isn't `IN_FORCE`, and after any change."""
        sent, intake = self._sent, standing.policy_intake
        is_repeat = sent is not None and sent.policy.is_same(wanted)
        if sent and intake.position <= sent.offset:
            # Even if the pool has what is wanted, the one on its way is about to replace that.
            return _PENDING if is_repeat else await self._send(wanted)
        if intake.source is not None and wanted.is_same(standing.policy):
            self._sent = None
            return IN_FORCE
        if sent and is_repeat and intake.reject and intake.reject.offset >= sent.offset:
            return Condition(Reason.REJECTED, f"the scheduler rejected it: {intake.reject.cause}")
        source = intake.source or ""
        if source.startswith(SOURCE_PREFIX) and source != self._source:
            return Condition(
                Reason.OTHER_CLUSTER,
                f"the pool's policy is from {source}; to take over, turn that off in its bridge, "
                "and send these objects once with `fairtide submit --policy`",
            )
        return await self._send(wanted, replaces=source)

    async def _send(self, policy: Policy, replaces: str = "") -> Condition:
        if time.monotonic() < self._rest_until:
            return self._last_try
        event = PolicyEvent(
            source=self._source, time_ms=wall_clock_ms(), document=policy.document()
        )
        try:
            ((topic, messages),) = Outbox([event]).runs
            self._sent = _Sent(policy, await self._producer.append_once(topic, messages))
        except (InputError, LogError) as error:
            self._last_try = Condition(Reason.NOT_SENT, str(error))
            self._rest_until = time.monotonic() + _REST_AFTER_FAILURE_SECONDS
            return self._last_try
        other = f", in place of the one from {replaces}" * (replaces not in ("", self._source))
        logger.info("sent the objects' policy, of %d queues%s", len(policy.queues), other)
        self._last_try, self._rest_until = _PENDING, time.monotonic() + _REST_SECONDS
        return _PENDING
