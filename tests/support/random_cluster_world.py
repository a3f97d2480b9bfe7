"""The world around a random cluster's scheduler: its submitters, its bridge and its controllers."""

import heapq
import zlib
from collections import Counter
from itertools import count

from msgspec.structs import replace

from fairtide.model.changes import Decision, Kind, Ready
from fairtide.model.events import (
    BudgetEvent,
    NodeEvent,
    ObjectKind,
    Outcome,
    OutcomeEvent,
    Phase,
    PodEvent,
    SyncEvent,
)
from fairtide.model.reasons import Cause
from fairtide.model.shape import Requirement
from support.random_cluster import (
    BRIDGED,
    START_MS,
    Budget,
    Conduct,
    Delete,
    Edit,
    Finish,
    Redeliver,
    Relist,
)

_TROUBLES_PER_POD = 2
_DELAYS_S = {"slow": 40, "stuck": 400}
_SUSPENDED_S = 50


class World:
    def __init__(self, conduct):
        self.now_ms = START_MS
        self.calm = False  # once set, every answer is a helpful one
        self._conduct = conduct
        self._troubles = Counter()
        self._serial = count(2)
        self._outbox, self._sent, self._agenda = [], [], []
        self._pods, self._nodes = {}, {}
        self._placements = {}  # by uid: the decision that stands
        self._running = set()
        self._budgets = {}  # by cluster and name, with the figures last sent
        self._list_versions = {ObjectKind.NODE: 1, ObjectKind.POD: 1}

    @property
    def next_ms(self):
        """When the world will next have something to say."""
        return self._agenda[0][0] if self._agenda else None

    def events_until(self, now_ms, actions=()):
        self.now_ms = now_ms
        while self._agenda and self._agenda[0][0] <= now_ms:
            _, _, act, arguments = heapq.heappop(self._agenda)
            act(*arguments)
        for action in actions:
            self._act(action)
        self._review_budgets()
        if actions and self._nodes:
            self._outbox += [
                SyncEvent(time_ms=now_ms, cluster=BRIDGED, kind=kind, version=version)
                for kind, version in self._list_versions.items()
            ]
        events, self._outbox = self._outbox, []
        self._sent += events
        return events

    def answer(self, changes):
        for change in changes:
            if isinstance(change, Ready):
                self._start(self._placements[change.pod_id.partition("/")[2]])
            elif isinstance(change, Decision) and change.kind is Kind.PLACED:
                self._placements[change.uid] = change
                if change.ready:
                    self._start(change)
            elif isinstance(change, Decision):
                self._placements.pop(change.uid, None)
                if change.pending:
                    manner = self._manner(change.uid, "evict")
                    self._later(_DELAYS_S.get(manner, 1), self._stop, change, manner)

    def _review_budgets(self):
        for key, (budget, sent) in list(self._budgets.items()):
            running = sorted(
                pod.uid
                for pod in self._pods.values()
                if (pod.cluster, pod.namespace) == (budget.cluster, "default")
                if budget.app in ("", pod.labels.get("app"))
                if pod.uid in self._running and not pod.terminating_ms
            )
            unready = tuple(uid for uid in running if zlib.crc32(uid.encode()) % 5 == 0)
            allowed = max(0, len(running) - len(unready) - (budget.min_available or 0))
            if (allowed, unready) != sent:
                self._budgets[key] = (budget, (allowed, unready))
                event = BudgetEvent(
                    time_ms=0,
                    cluster=budget.cluster,
                    name=budget.name,
                    selector=(Requirement("app", "In", (budget.app,)),) * bool(budget.app),
                    disruptions_allowed=allowed,
                    exempt=unready,
                    deleted=budget.min_available is None,
                )
                self._send(event)
            if budget.min_available is None:
                del self._budgets[key]

    def _later(self, delay_s, act, *arguments):
        entry = (self.now_ms + delay_s * 1000, next(self._serial), act, arguments)
        heapq.heappush(self._agenda, entry)

    def _manner(self, uid, what):
        self._troubles[uid, what] += 1
        if self.calm or self._troubles[uid, what] > _TROUBLES_PER_POD:
            return "prompt"
        return getattr(self._conduct.get(uid, Conduct()), what)

    def _send(self, event, **changes):
        event = replace(event, **{"time_ms": self.now_ms, "version": next(self._serial), **changes})
        self._outbox.append(event)
        if isinstance(event, PodEvent):
            self._pods[event.uid] = event
            if event.node:
                self._running.add(event.uid)
            if event.ended:
                del self._pods[event.uid]
        elif isinstance(event, NodeEvent) and event.bridged:
            self._nodes[event.name] = event

    def _report(self, decision, outcome):
        cluster = "" if decision.job else decision.cluster
        where = {"cluster": cluster, "uid": decision.uid, "decision": decision.id}
        self._outbox.append(OutcomeEvent(time_ms=self.now_ms, outcome=outcome, **where))

    def _act(self, action):
        if isinstance(action, PodEvent):
            self._send(action, created_ms=self.now_ms - 1000 + len(self._outbox))
        elif isinstance(action, Budget):
            self._budgets[action.cluster, action.name] = (action, None)
        elif isinstance(action, Redeliver):
            self._outbox += self._sent[action.index % max(1, len(self._sent)) :][:1]
        elif not isinstance(action, Finish | Delete | Relist | Edit):
            self._send(action)
        elif (pod := self._pods.get(action.uid)) is None:
            return
        elif isinstance(action, Finish):
            if pod.uid in self._running:
                self._send(pod, phase=action.phase)
        elif isinstance(action, Edit):
            self._send(pod, **action.fields)
        elif isinstance(action, Delete):
            self._delete(pod.uid, action.grace_s if pod.node else 0)
        elif pod.cluster == BRIDGED:
            del self._pods[pod.uid]
            version = self._list_versions[ObjectKind.POD] = next(self._serial)
            for listed in [pod for pod in self._pods.values() if pod.cluster == BRIDGED]:
                self._send(listed, version=version)

    def _delete(self, uid, grace_s, *, recreate=False):
        if (pod := self._pods.get(uid)) is None:
            return
        if grace_s:
            self._send(pod, terminating_ms=pod.terminating_ms or self.now_ms + grace_s * 1000)
            self._later(grace_s, self._delete, uid, 0)
        else:
            self._send(pod, deleted=True)
        if recreate and pod.owner and not pod.terminating_ms:
            self._recreate(pod)

    def _recreate(self, pod):
        if pod.owner.startswith("owner") or pod.owner in self._pods:  # a controller, or a live pod
            heir = f"{pod.uid.partition('r')[0]}r{next(self._serial)}"
            fresh = {"node": "", "phase": Phase.PENDING, "started_ms": 0, "created_ms": self.now_ms}
            self._send(pod, uid=heir, name=heir, devices=(), **fresh)

    def _start(self, placement):
        if (pod := self._pods.get(placement.uid)) and pod.shape.placeholder:
            return
        manner = self._manner(placement.uid, "bind")
        if placement.job and manner != "fails":
            self._running.add(placement.uid)
        elif manner != "silent":
            self._later(_DELAYS_S.get(manner, 1), self._bind, placement, manner)

    def _bind(self, placement, manner):
        pod = self._pods.get(placement.uid)
        if pod is None or self._placements.get(placement.uid) is not placement:
            return
        if manner == "fails":
            self._report(placement, Outcome.FAILED)
            return
        node = placement.node
        if manner == "elsewhere":
            node = min(self._nodes, default=node)
        else:
            self._report(placement, Outcome.BOUND)
        # Of some, the bridge reports the devices too.
        devices = placement.devices if node == placement.node and len(pod.uid) % 2 else ()
        self._send(pod, node=node, phase=Phase.RUNNING, started_ms=self.now_ms, devices=devices)
        if pod.shape.deadline_seconds:
            self._later(pod.shape.deadline_seconds, self._act, Finish(pod.uid, Phase.FAILED))
        if pod.gang:
            self._stage(pod)

    def _stage(self, bound):
        """A leader's workers come once it runs, and a placeholder goes as each of them is bound."""
        mates = [pod for pod in self._pods.values() if pod.gang == bound.gang]
        placeholders = [pod for pod in mates if pod.shape.placeholder]
        if placeholders and bound.shape.role == "worker":
            self._delete(placeholders[-1].uid, 0)
        elif placeholders and not any(pod.uid.startswith("w") for pod in mates):
            for pod in placeholders:
                self._later(zlib.crc32(pod.uid.encode()) % 3 * 20, self._create_for, pod, bound)

    def _create_for(self, placeholder, leader):
        uid, shape = f"w{placeholder.uid}", replace(placeholder.shape, placeholder=False)
        if zlib.crc32(uid.encode()) % 4 == 0:  # a sidecar that nobody knew of
            shape = replace(shape, requests=shape.requests | {"cpu": "2100m"})
        fresh = {"uid": uid, "name": uid, "created_ms": self.now_ms, "owner": leader.owner}
        if uid not in self._pods:
            self._send(placeholder, shape=shape, **fresh)

    def _suspends(self, decision):
        return (
            decision.reason == Cause.TIMED_OUT
            and self._conduct.get(decision.uid, Conduct()).suspends
        )

    def _stop(self, decision, manner):
        pod = self._pods.get(decision.uid)
        if pod is None:
            return
        if manner == "blocked" and decision.kind is Kind.PREEMPTED:
            self._report(decision, Outcome.KEPT)
        elif pod.cluster and pod.node and self._suspends(decision):
            self._delete(pod.uid, len(pod.uid) % 2 * 10)
            self._report(decision, Outcome.STOPPED)
            self._later(_SUSPENDED_S, self._recreate, replace(pod, terminating_ms=0))
        elif pod.cluster and pod.node:
            self._delete(pod.uid, len(pod.uid) % 2 * 10, recreate=True)
        else:
            self._running.discard(pod.uid)
            self._report(decision, Outcome.STOPPED)
