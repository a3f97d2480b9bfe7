"""A log as a workload for the simulator, with what really became of it.

    recording = read_recording(log)
    simulate(recording.workload(policy))      # to compare with `recording.history`

The log is folded by a real ledger, so late, repeated and rejected events count as they did.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from fairtide.audit.replay import Progress
from fairtide.audit.what_if.tracks import Tracks, unversioned
from fairtide.core import Changed, LedgerView, ReadOnlyPod, Witness
from fairtide.log.contract import Log
from fairtide.log.ranges import span_of_rounds
from fairtide.log.rounds import RoundReader
from fairtide.model.errors import FairtideError
from fairtide.model.events import (
    ControlEvent,
    Event,
    Mode,
    NamedEvent,
    NodeEvent,
    ObjectKind,
    PodEvent,
    PolicyEvent,
    SyncEvent,
)
from fairtide.model.policy import SECOND_MS, Policy, parse_policy_document
from fairtide.model.rows import PodState
from fairtide.processors.step import State
from fairtide.simulation.history import History
from fairtide.simulation.workload import Job, Workload

# A simulated bridge never fails. With the longest silence allowed, it needs few heartbeats.
_SILENCE_S = 10_000_000
_HEARTBEAT_MS = _SILENCE_S * SECOND_MS // 10


@dataclass(frozen=True)
class Recording:
    first_round: int
    last_round: int
    end_ms: int
    complete: bool  # every pod had ended by then
    estimated_pods: int  # those whose run time the log doesn't show
    history: History
    events: list[Event]
    jobs: list[Job]
    synced_ms: dict[str, int]  # when each cluster had first been listed whole

    @property
    def opened_ms(self) -> int:
        """When the pool first had nodes that could take work."""
        return min(self.synced_ms.values(), default=self.history.start_ms)

    def workload(self, policy: Policy | None = None) -> Workload:
        """Under this policy throughout, or under those recorded, each from its time."""
        events = [event for event in self.events if not (policy and type(event) is PolicyEvent)]
        if policy:
            events.insert(0, PolicyEvent(time_ms=self.history.start_ms, document=policy.document()))
        if bridged := {e.cluster for e in events if type(e) is NodeEvent and e.bridged}:
            events = [*map(_patient, events), *self._heartbeats(sorted(bridged))]
        until_ms = None if self.complete else self.end_ms
        return Workload(events=events, jobs=self.jobs, until_ms=until_ms)

    def _heartbeats(self, clusters: list[str]) -> Iterator[SyncEvent]:
        """Nodes are listed before their pods, and must not count as idle capacity meanwhile."""
        for cluster in clusters:
            first_ms = self.synced_ms.get(cluster, self.history.start_ms)
            for time_ms in range(first_ms, self.end_ms + 1, _HEARTBEAT_MS):
                for kind in (ObjectKind.NODE, ObjectKind.POD):
                    yield SyncEvent(time_ms=time_ms, cluster=cluster, kind=kind, version=0)


def _patient(event: Event) -> Event:
    if not isinstance(event, PolicyEvent):
        return event
    policy = parse_policy_document(event.document)
    settings = replace(policy.events, cluster_silent_after_seconds=_SILENCE_S)
    return replace(event, document=replace(policy, events=settings).document())


class _Surroundings:
    """What happens whatever the policy: nodes, usage, pauses and other schedulers' pods."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.synced_ms: dict[str, int] = {}
        self._objects: dict[tuple[ObjectKind, str], NamedEvent] = {}
        self._pods: dict[str, PodEvent] = {}
        self._policy: Policy | None = None
        self._mode = Mode.RUNNING

    def take(self, ledger: LedgerView, changed: Changed) -> None:
        now_ms = ledger.now_ms
        if self._policy is None or not ledger.policy.is_same(self._policy):
            self._policy = ledger.policy
            self.events.append(PolicyEvent(time_ms=now_ms, document=ledger.policy.document()))
        for cluster in ledger.clusters() - self.synced_ms.keys():
            if not ledger.is_closed(cluster):
                self.synced_ms[cluster] = now_ms
        if ledger.mode is not self._mode:
            self._mode = ledger.mode
            self.events.append(ControlEvent(time_ms=now_ms, mode=ledger.mode))
        for key, event in changed.objects.items():
            if key[0] is ObjectKind.GROUP:  # each simulated gang has terms of its own
                continue
            if event is None and key in self._objects:
                gone = replace(self._objects.pop(key), deleted=True)
                self.events.append(unversioned(gone, now_ms))
            elif event is not None and self._objects.get(key) != event:
                self._objects[key] = event
                self.events.append(unversioned(event, now_ms))
        for pod in changed.pods.values():
            if pod.profile.shape.foreign:
                self._take_pod(pod, now_ms)

    def _take_pod(self, pod: ReadOnlyPod, now_ms: int) -> None:
        event = pod.event
        if pod.state is PodState.ENDED or not (pod.node or event.nominated_node):
            if self._pods.pop(pod.id, None):
                self.events.append(unversioned(replace(event, deleted=True), now_ms))
        elif self._pods.get(pod.id) != (substance := unversioned(event, 0)):
            self._pods[pod.id] = substance
            self.events.append(unversioned(event, now_ms))


def read_recording(
    log: Log,
    from_round: int | None = None,
    to_round: int | None = None,
    progress: Progress | None = None,
    aliases: Mapping[str, str] | None = None,
) -> Recording:
    """`aliases` are those of the policy to be tried, so that both sides have the same queues."""
    start, end = span_of_rounds(log, from_round, to_round)
    surroundings = _Surroundings()
    with closing(RoundReader(log, start)) as reader:
        reader.codec.refresh()
        rounds = reader.read(end)
        first = next(whole for whole in rounds if whole.record.snapshot)
        witness = Witness(None if first.record.number == 1 else first.snapshot())
        state, ledger = State(reader.codec, witness), witness.ledger
        history = History(first.record.time_ms, entitlements=False)
        tracks = Tracks(history, ledger.charged, aliases)
        for whole in chain([first], rounds):
            if whole.record.time_ms < ledger.now_ms:
                raise FairtideError(
                    f"round {whole.record.number} turned back a clock that was ahead, so the waits "
                    f"and run times before it are wrong; use --from-round {whole.record.number + 1}"
                )
            if whole.record.number > ledger.round:
                state.apply(whole, reader.inputs(whole.record))
            # A backlog takes effect as one, when the round that ends it decides.
            if whole.record.decided or reader.position >= end:
                history.capacity.set(ledger.now_ms, whole.record.report.capacity)
                changed = witness.take_changed()
                surroundings.take(ledger, changed)
                tracks.take(ledger, changed)
            if progress:
                progress(ledger.round, (reader.position - start) / (end - start))
    jobs, groups, estimated_pods = tracks.finish(ledger.now_ms)
    if not jobs:
        raise FairtideError("these rounds hold none of Fairtide's pods, so there is no workload")
    return Recording(
        first_round=first.record.number,
        last_round=ledger.round,
        end_ms=ledger.now_ms,
        complete=tracks.all_ended,
        estimated_pods=estimated_pods,
        history=history,
        events=[*surroundings.events, *groups],
        jobs=jobs,
        synced_ms=surroundings.synced_ms,
    )
