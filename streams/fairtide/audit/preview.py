"""Which running pods a new policy would preempt, decided in memory.

One round wouldn't tell: evictions are rationed, and revocation has a grace. So the pool is played
forward with no new work, once under each policy, with all decisions carried out at once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain

from msgspec.structs import replace

from fairtide.core import Core, LedgerView, ReadOnlyPod
from fairtide.log.contract import Log
from fairtide.log.topics import INPUTS
from fairtide.model.changes import Decision, Kind, Ready
from fairtide.model.errors import InputError
from fairtide.model.events import (
    ControlEvent,
    Event,
    Mode,
    NodeEvent,
    Outcome,
    OutcomeEvent,
    PodEvent,
    PolicyEvent,
)
from fairtide.model.policy import MINUTE_MS, to_ms
from fairtide.model.reasons import Cause
from fairtide.model.rows import PodState
from fairtide.processors.replica import Replica
from fairtide.processors.step import State

_HORIZON_MS = 15 * MINUTE_MS  # beyond the grace for revocation
_MAX_ROUNDS = 200
_REPEAT_MS = MINUTE_MS


def preview_policy(
    log: Log,
    policy: PolicyEvent,
    others: Sequence[Event],
    now_ms: int,
    see_nodes: Callable[[Iterable[NodeEvent]], None] | None = None,
    see_replaced: Callable[[PolicyEvent], None] | None = None,
) -> list[Decision]:
    """The preemptions that follow from sending the policy, and not from the `others` alone.

    `see_nodes` is given the nodes that the pool would then have, and `see_replaced` its
    present policy.
    """
    core = _present(log, now_ms)
    now_ms = core.ledger.now_ms
    if see_replaced is not None:
        see_replaced(core.ledger.policy_event)
    records = list(core.ledger.dump())
    caused = _victims(core, [policy, *others], now_ms)
    if see_nodes is not None:
        see_nodes(core.ledger.nodes.values())
    anyway = _victims(Core(records), others, now_ms) if caused else {}
    return [decision for pod_id, decision in caused.items() if pod_id not in anyway]


def _present(log: Log, now_ms: int) -> Core:
    """The recovered ledger, with the events that no round has read yet."""
    with closing(Replica(log)) as replica:
        replica.catch_up()
    state, ledger = replica.state, replica.state.ledger
    unread = _unread(log, state)
    state.core.apply_round(ledger.round + 1, max(now_ms, ledger.now_ms), unread, _pass_over)
    return state.core


def _unread(log: Log, state: State) -> Iterator[Event]:
    ends = log.ends(INPUTS)
    state.codec.refresh()
    for topic in INPUTS:
        for record in log.read(topic, state.positions[topic], ends[topic]):
            with suppress(InputError):
                yield state.codec.decode_event(topic, record.value)


def _victims(core: Core, events: Iterable[Event], now_ms: int) -> dict[str, Decision]:
    ledger = core.ledger
    resume = ControlEvent(time_ms=now_ms, mode=Mode.RUNNING)  # a pause only puts preemptions off
    core.apply_round(ledger.round + 1, now_ms, [*events, resume], _pass_over)
    exposed = {pod.id for pod in ledger.pods.values() if pod.node is not None}
    until_ms = ledger.now_ms + to_ms(ledger.policy.reclaim.grace_minutes, MINUTE_MS) + _HORIZON_MS
    answers = list(_answers(ledger, exposed))
    victims = {}
    for _ in range(_MAX_ROUNDS):
        result = core.run_round(now_ms, chain(_signs_of_life(ledger), answers), _pass_over)
        changed = [c for c in result.changes if isinstance(c, Decision | Ready)]
        for change in changed:
            if isinstance(change, Decision) and change.kind is not Kind.PLACED:
                # No policy changes the limit of a run that is going.
                taken = change.kind is Kind.PREEMPTED and change.reason != Cause.TIMED_OUT
                if taken and change.pod_id in exposed:
                    victims[change.pod_id] = change
                exposed.discard(change.pod_id)
        if not (answers := list(_answers(ledger, (change.pod_id for change in changed)))):
            if result.next_deadline_ms is None or result.next_deadline_ms > until_ms:
                break
            now_ms = result.next_deadline_ms
    return victims


def _pass_over(event: Event, error: InputError) -> None:
    """The scheduler would reject the event too."""


def _signs_of_life(ledger: LedgerView) -> Iterator[Event]:
    """Bridges go on sending heartbeats, and nodes go on using what they use."""
    now_ms = ledger.now_ms
    signs: list[Event] = [replace(sync, time_ms=now_ms) for sync in ledger.syncs.values()]
    if ledger.policy.reclaim.enabled:
        due = (usage for usage in ledger.usage.values() if usage.time_ms <= now_ms - _REPEAT_MS)
        signs += (replace(usage, time_ms=now_ms) for usage in due)
    yield from signs  # listed once the round has begun, and before any is folded


def _answers(ledger: LedgerView, pod_ids: Iterable[str]) -> Iterator[Event]:
    for pod_id in sorted(set(pod_ids)):
        if answer := _answer(ledger.pods[pod_id], ledger.now_ms):
            yield answer


def _answer(pod: ReadOnlyPod, now_ms: int) -> Event | None:
    cluster, uid = pod.event.cluster, pod.event.uid
    if pod.event.terminating_ms or (pod.state is PodState.PREEMPTED and not pod.is_job):
        return PodEvent(time_ms=now_ms, cluster=cluster, uid=uid, deleted=True)
    if pod.state is PodState.PLACED and not pod.profile.shape.placeholder:
        decision, outcome = pod.placement, Outcome.BOUND
    elif pod.ending:
        decision, outcome = pod.ending, Outcome.STOPPED
    else:
        return None
    return OutcomeEvent(
        time_ms=now_ms, cluster=cluster, uid=uid, decision=decision, outcome=outcome
    )
