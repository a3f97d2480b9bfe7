"""Moves against a rule that keeps a pod waiting, whatever room the nodes have."""

import math
from collections.abc import Iterator
from difflib import SequenceMatcher

from fairtide.engine.advice import steps as do
from fairtide.engine.advice.following import is_scheduling_gate, waiting_with
from fairtide.engine.advice.sizes import smaller_request, starting_count
from fairtide.engine.advice.steps import Constraint, Ladder, Move
from fairtide.engine.fairness.limits import Excess
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.queues import Queue
from fairtide.model.events import Mode, gang_id
from fairtide.model.quantity import format_amount, unflavored
from fairtide.model.reasons import ALONE, Wait

_MOST_RUNGS = 256
_QUEUES_TRIED = 2
_MOST_SEARCH_STEPS = 100_000
_HOUR_SECONDS = 3_600


def passed_limit(leaf: Queue, verdict: Blocked) -> tuple[Queue, str] | None:
    """The queue and resource that the verdict names."""
    for queue in leaf.path if verdict.reason is Wait.QUEUE_LIMIT else ():
        for resource in queue.limit:
            if verdict.detail.partition(", ")[0] == Excess(queue, resource).verdict.detail:
                return queue, resource
    return None


class RuleMoves:
    """For one waiting pod. Each method serves the reasons that `_BY_REASON` gives it."""

    def __init__(self, ledger: Ledger, pod: Pod, verdict: Blocked) -> None:
        assert pod.queue is not None
        self._ledger, self._pod, self._leaf, self._verdict = ledger, pod, pod.queue, verdict

    def __iter__(self) -> Iterator[Move]:
        if self._ledger.mode is not Mode.RUNNING:
            yield [[do.Resume()]]
        if ladders := self._BY_REASON.get(self._verdict.reason):
            yield from ([ladder] for ladder in ladders(self) if ladder)

    def _limit(self) -> Iterator[Ladder]:
        if (passed := passed_limit(self._leaf, self._verdict)) is None:
            return
        (queue, resource), count = passed, starting_count(self._pod)
        plain, limit = unflavored(resource), queue.limit[resource]
        held, each = queue.allocated.get(resource, 0), self._pod.profile.request.get(plain, 0)
        is_alone = self._verdict.detail.endswith(ALONE)
        for left in (limit - held, limit)[: 1 + is_alone]:
            room = {**self._pod.profile.request, plain: left // count}
            if less := smaller_request(self._pod, 1, [room], however_small=is_alone):
                yield [less]
        lines = self._ledger.pods.waiting.lines.values()
        wanted = sum(
            line.key.profile.on("").request.get(plain, 0) * len(line.entries)
            for line in lines
            if queue in line.key.queue.path
        )
        rungs = range(held + each * count, held + wanted, each or wanted or 1)[:_MOST_RUNGS]
        amounts = [amount for amount in (*rungs, held + wanted) if amount > limit]
        yield [do.RaiseLimit(queue.name, resource, format_amount(resource, a)) for a in amounts]

    def _fraction(self, key: tuple[str, ...], fractions: dict[str, float]) -> Ladder:
        resource = self._verdict.detail.removesuffix(ALONE).rpartition(" ")[2]
        higher = (n / 20 for n in range(1, 21) if n / 20 > fractions.get(resource, 1))
        return [do.SetPolicy((*key, resource), fraction) for fraction in higher]

    def _class_cap(self) -> Iterator[Ladder]:
        profile = self._pod.profile
        key = ("priority_classes", profile.shape.priority_class, "max_fraction_per_queue")
        yield [do.DropConstraint(Constraint.PRIORITY)]
        yield self._fraction(key, profile.class_policy.max_fraction_per_queue)

    def _round_limit(self) -> Iterator[Ladder]:
        rules, count = self._ledger.policy.round, starting_count(self._pod)
        if count > rules.max_jobs_per_round:
            yield [do.SetPolicy(("round", "max_jobs_per_round"), count)]
        yield self._fraction(("round", "max_fraction_per_round"), rules.max_fraction_per_round)

    def _slack_limit(self) -> Iterator[Ladder]:
        key, now = ("queues", self._leaf.name, "slack_limit_percent"), self._leaf.policy
        higher = [each for each in range(10, 101, 10) if each > (now.slack_limit_percent or 0)]
        yield [do.SetPolicy(key, percent) for percent in (*higher, None)]

    def _static_reservation(self) -> Iterator[Ladder]:
        for queue in self._ledger.pods.queues.all:
            if self._verdict.detail in queue.withheld and queue not in self._leaf.path:
                yield [do.SetPolicy(("queues", queue.name, "static"), False)]

    def _eviction_rate(self) -> Iterator[Ladder]:
        most = self._ledger.policy.preemption.max_evictions_per_minute or 0
        key = ("preemption", "max_evictions_per_minute")
        yield [do.SetPolicy(key, most + more) for more in range(1, _MOST_RUNGS)]

    def _budget(self) -> Iterator[Ladder]:
        namespace, _, name = self._verdict.detail.partition("/")
        id_ = gang_id(self._pod.event.cluster, namespace, name)
        if budget := self._ledger.budgets.get(id_):
            allowed = budget.disruptions_allowed
            yield [do.AllowDisruptions(id_, allowed + more) for more in range(1, _MOST_RUNGS)]

    def _time_limit(self) -> Iterator[Ladder]:
        yield [do.SetTimeLimit(self._leaf.time_limits.max_seconds)]
        hours = math.ceil(self._pod.profile.shape.time_limit_seconds / _HOUR_SECONDS)
        strictest = min(self._leaf.path, key=lambda q: q.policy.max_time_limit_hours or math.inf)
        yield [do.SetPolicy(("queues", strictest.name, "max_time_limit_hours"), hours)]

    def _timed_out(self) -> Iterator[Ladder]:
        yield [do.Resubmit()]

    def _other_queues(self) -> Iterator[Ladder]:
        """Those that name its namespace, and then those with the most similar names."""
        profile, namespace = self._pod.profile, self._pod.event.namespace

        def unlikeness(leaf: Queue) -> tuple[bool, float, str]:
            is_named = any(namespace in (queue.policy.namespaces or ()) for queue in leaf.path)
            alike = SequenceMatcher(None, leaf.label, self._leaf.label).quick_ratio()
            return not is_named, -alike, leaf.label

        leaves = [
            leaf
            for leaf in self._ledger.pods.queues.leaves.values()
            if not (leaf.problem or leaf.refusal(namespace, profile.class_name, profile.priority))
        ]
        for leaf in sorted(leaves, key=unlikeness)[:_QUEUES_TRIED]:
            yield [do.UseQueue(leaf.label)]

    def _unknown_queue(self) -> Iterator[Ladder]:
        yield from self._other_queues()
        if self._leaf.label not in self._ledger.policy.queues:
            yield [do.SetPolicy(("queues", self._leaf.label), {})]

    def _not_admitted(self) -> Iterator[Ladder]:
        namespace, class_name = self._pod.event.namespace, self._pod.profile.class_name
        if not self._leaf.refusal(namespace, "", 0):
            yield [do.DropConstraint(Constraint.PRIORITY)]
        yield from self._other_queues()
        for queue in self._leaf.path:
            for key, name in (("namespaces", namespace), ("priority_classes", class_name)):
                listed = getattr(queue.policy, key)
                if name and listed is not None and name not in listed:
                    yield [do.SetPolicy(("queues", queue.name, key), (*listed, name))]

    def _incomplete(self) -> Iterator[Ladder]:
        if (lacking := starting_count(self._pod) - len(waiting_with(self._pod))) > 0:
            yield [do.AddMembers(lacking)]

    def _mismatch(self) -> Iterator[Ladder]:
        members = waiting_with(self._pod)
        if len({each.queue for each in members}) > 1:
            yield [do.UseQueue(self._leaf.label)]
        if len({each.profile.priority for each in members}) > 1:
            yield [do.DropConstraint(Constraint.PRIORITY)]

    def _group_missing(self) -> Iterator[Ladder]:
        if (spec := self._pod.event.gang) and (gang := self._pod.gang):
            yield [do.CreateGroup(spec.name, len(gang.members))]

    def _invalid_topology(self) -> Iterator[Ladder]:
        yield [do.DropConstraint(Constraint.TOPOLOGY)]

    def _search_gave_up(self) -> Iterator[Ladder]:
        now = self._ledger.policy.gangs.max_search_steps
        more = (each for each in (_MOST_SEARCH_STEPS // 10, _MOST_SEARCH_STEPS) if each > now)
        yield [do.SetPolicy(("gangs", "max_search_steps"), each) for each in more]

    def _gated(self) -> Iterator[Ladder]:
        for gate in filter(is_scheduling_gate, self._pod.profile.shape.blockers):
            yield [do.RemoveGates(gate.detail)]

    _BY_REASON = {  # noqa: RUF012
        Wait.QUEUE_LIMIT: _limit,
        Wait.CLASS_CAP: _class_cap,
        Wait.ROUND_LIMIT: _round_limit,
        Wait.SLACK_LIMIT: _slack_limit,
        Wait.STATIC_RESERVATION: _static_reservation,
        Wait.EVICTION_RATE: _eviction_rate,
        Wait.DISRUPTION_BUDGET: _budget,
        Wait.TIME_LIMIT: _time_limit,
        Wait.TIMED_OUT: _timed_out,
        Wait.UNKNOWN_QUEUE: _unknown_queue,
        Wait.NOT_ADMITTED: _not_admitted,
        Wait.GANG_INCOMPLETE: _incomplete,
        Wait.GANG_MISMATCH: _mismatch,
        Wait.GANG_GROUP_MISSING: _group_missing,
        Wait.INVALID_TOPOLOGY: _invalid_topology,
        Wait.SEARCH_GAVE_UP: _search_gave_up,
        Wait.GATED: _gated,
    }
