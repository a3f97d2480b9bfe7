"""Which running pods a new policy would preempt, decided in memory.

One round wouldn't tell: evictions are rationed, and revocation has a grace. So the pool is played
forward with no new work, once under each policy, with all decisions carried out at once.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress

from msgspec.structs import replace

from fairtide.engine import Engine
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Pod
from fairtide.log.contract import Log
from fairtide.log.topics import INPUTS
from fairtide.model.changes import Decision, Kind, Ready
from fairtide.model.errors import InputError
from fairtide.model.events import (
    ControlEvent,
    Event,
    Mode,
    Outcome,
    OutcomeEvent,
    PodEvent,
    PolicyEvent,
)
from fairtide.model.policy import MINUTE_MS, to_ms
from fairtide.model.rows import PodState
from fairtide.processors.replica import Replica

_HORIZON_MS = 15 * MINUTE_MS  # beyond the grace for revocation
_MAX_ROUNDS = 200
_REPEAT_MS = MINUTE_MS


def preview_policy(
    log: Log, policy: PolicyEvent, others: Sequence[Event], now_ms: int
) -> list[Decision]:
    """The preemptions that follow from sending the policy, and not from the `others` alone."""
    ledger = _present(log, now_ms)
    now_ms = ledger.now_ms
    records = list(ledger.dump())
    caused = _victims(ledger, [policy, *others], now_ms)
    anyway = _victims(Ledger.load(records), others, now_ms) if caused else {}
    return [decision for pod_id, decision in caused.items() if pod_id not in anyway]


def _present(log: Log, now_ms: int) -> Ledger:
    """The recovered ledger, with the events that no round has read yet."""
    with closing(Replica(log)) as replica:
        replica.catch_up()
    state, ends = replica.state, log.ends(INPUTS)
    state.codec.refresh()
    state.ledger.begin_round(state.ledger.round + 1, max(now_ms, state.ledger.now_ms))
    for topic in INPUTS:
        for record in log.read(topic, state.positions[topic], ends[topic]):
            with suppress(InputError):
                state.ledger.fold(state.codec.decode_event(topic, record.value))
    state.ledger.finish_round()
    return state.ledger


def _victims(ledger: Ledger, events: Iterable[Event], now_ms: int) -> dict[str, Decision]:
    ledger.begin_round(ledger.round + 1, now_ms)
    # A pause only puts preemptions off.
    _fold(ledger, [*events, ControlEvent(time_ms=now_ms, mode=Mode.RUNNING)])
    ledger.finish_round()
    exposed = {pod.id for pod in ledger.pods.by_id.values() if pod.node is not None}
    until_ms = ledger.now_ms + to_ms(ledger.policy.reclaim.grace_minutes, MINUTE_MS) + _HORIZON_MS
    answers = list(_answers(ledger, exposed))
    engine, victims = Engine(ledger), {}
    for _ in range(_MAX_ROUNDS):
        ledger.begin_round(ledger.round + 1, now_ms)
        _fold(ledger, [*_signs_of_life(ledger), *answers])
        result = engine.decide()
        changed = [c for c in result.changes if isinstance(c, Decision | Ready)]
        for change in changed:
            if isinstance(change, Decision) and change.kind is not Kind.PLACED:
                if change.kind is Kind.PREEMPTED and change.pod_id in exposed:
                    victims[change.pod_id] = change
                exposed.discard(change.pod_id)
        if not (answers := list(_answers(ledger, (change.pod_id for change in changed)))):
            if result.next_deadline_ms is None or result.next_deadline_ms > until_ms:
                break
            now_ms = result.next_deadline_ms
    return victims


def _fold(ledger: Ledger, events: Iterable[Event]) -> None:
    for event in events:
        with suppress(InputError):
            ledger.fold(event)


def _signs_of_life(ledger: Ledger) -> Iterator[Event]:
    """Bridges go on sending heartbeats, and nodes go on using what they use."""
    yield from (replace(sync, time_ms=ledger.now_ms) for sync in ledger.versions.syncs.values())
    if ledger.policy.reclaim.enabled:
        for usage in ledger.usage.values():
            if usage.time_ms <= ledger.now_ms - _REPEAT_MS:
                yield replace(usage, time_ms=ledger.now_ms)


def _answers(ledger: Ledger, pod_ids: Iterable[str]) -> Iterator[Event]:
    for pod_id in sorted(set(pod_ids)):
        if answer := _answer(ledger.pods.by_id[pod_id], ledger.now_ms):
            yield answer


def _answer(pod: Pod, now_ms: int) -> Event | None:
    cluster, uid = pod.event.cluster, pod.event.uid
    if pod.event.terminating_ms or (pod.state is PodState.PREEMPTED and not pod.is_job):
        return PodEvent(time_ms=now_ms, cluster=cluster, uid=uid, deleted=True)
    if pod.state is PodState.PLACED:
        decision, outcome = pod.placement, Outcome.BOUND
    elif pod.ending:
        decision, outcome = pod.ending, Outcome.STOPPED
    else:
        return None
    return OutcomeEvent(
        time_ms=now_ms, cluster=cluster, uid=uid, decision=decision, outcome=outcome
    )
