"""Which rules a random cluster's rounds have reached, as far as their records and books show."""

from collections import Counter

from fairtide.audit.checker import constraints, holds, victims
from fairtide.audit.checker.amounts import WHOLE, amounts
from fairtide.model.changes import Decision, Hold, Kind
from fairtide.model.quantity import GPU
from fairtide.model.reasons import Cause
from fairtide.model.rows import LineRow, ShareRow
from support.random_cluster_devices import PARTITIONS
from support.random_cluster_judge import leaves_held_amounts


class Tally:
    def __init__(self, books):
        self.seen = Counter()
        self._books = books
        self._entitlements = {}
        self._holders = set()  # the units that held nodes as the round began
        self._restarted = set()  # the pods that were placed after losing work

    def note(self, result, earlier_holds):
        """Of a round that the books have taken in."""
        seen = self.seen
        seen["rounds"] += 1
        self._holders = {hold.unit for hold in earlier_holds if hold.nodes}
        for row in result.rows:
            if isinstance(row, LineRow) and not row.deleted:
                seen[f"waits {row.reason}"] += 1
            elif isinstance(row, ShareRow):
                self._entitlements[row.name] = row.entitlement
                seen["bent weight"] += row.weight_factor != 1
        decisions = [change for change in result.changes if isinstance(change, Decision)]
        stopped = [each for each in decisions if each.kind is Kind.PREEMPTED]
        for change in result.changes:
            if isinstance(change, Hold):
                seen[f"hold {change.ended}".strip()] += 1
                seen["hold on a limit"] += bool(change.limits) and not change.ended
                seen["hold overdue"] += change.overdue and not change.ended
            elif not isinstance(change, Decision):
                seen[type(change).__name__.lower()] += 1
        for decision in decisions:
            ways = {decision.reason: True, "in a gang": decision.gang}
            if decision.kind is Kind.PLACED:
                ways |= self._of_placement(decision, earlier_holds)
            elif decision.kind is Kind.PREEMPTED:
                ways |= self._of_preemption(decision, stopped)
            seen.update(f"{decision.kind} {way}".strip() for way, so in ways.items() if so)

    def _of_placement(self, decision, earlier_holds):
        books = self._books
        pod = books.pods[decision.pod_id]
        if pod.past.longest_lost_seconds:
            self._restarted.add(pod.id)
        hold = books.held.get(pod.node, (None,))[0]
        bound = hold in earlier_holds and holds.is_bound_by(books, pod, hold) and not decision.guest
        beside = bound and leaves_held_amounts(books, pod, hold)
        return (
            {
                "after victims": not decision.ready,
                "in a bridged cluster": not decision.job,
                "as a guest": decision.guest,
                "beside held room": beside,
                "as backfill": bound and not beside and pod.run.limit_seconds,
                "with its queue's time limit": pod.run.limit_seconds
                != pod.shape.time_limit_seconds,
                "on a flavor": books.charged(pod) != pod.asked.of_queue,
                "with a deadline": pod.shape.deadline_seconds,
                "protected": pod.run.waited_seconds,
            }
            | self._of_devices(pod, decision)
            | self._of_topology(pod, decision)
        )

    def _of_topology(self, pod, decision):
        rules = pod.shape.topology
        required = [rule for rule in rules if not (rule.preferred or rule.slice_size)]
        sliced = any(rule.slice_size for rule in rules)
        mates = self._books.gangs[pod.gang].active.values() if pod.gang else ()
        joins = any(not mate.placement.startswith(f"{decision.round}-") for mate in mates)
        return {
            "in a required domain": required,
            "in a scope's domain": any(rule.members for rule in required),
            "in a preferred domain": any(rule.preferred for rule in rules),
            "in slices": sliced,
            "in a domain after victims": required and decision.after,
            "in slices after victims": sliced and decision.after,
            "in its running gang's domain": required and joins,
            "in its running gang's slices": sliced and joins,
            "in a placeholder's domain": required and "-h" in decision.plan,
            "in a domain that was held": required and pod.unit in self._holders,
        }

    def _of_devices(self, pod, decision):
        books, grants = self._books, decision.devices
        victims = [books.pods[each.id] for each in decision.after]
        names = {grant.device for grant in grants}
        return {
            "on a fraction": pod.numbers and pod.asked.plain[pod.asked.numbered] < WHOLE,
            "on whole numbered GPUs": pod.numbers and pod.asked.plain[pod.asked.numbered] >= WHOLE,
            "on named devices for a plain request": any(g.request and not g.claim for g in grants),
            "on a part of a named device": any(grant.consumed for grant in grants),
            "on a partition": not names.isdisjoint(PARTITIONS),
            "on a roaming device": any(grant.roaming for grant in grants),
            "with a claim that it shares": any(
                len(books.sharers(pod.node, "claim", grant.shared_as)) > 1 for grant in grants
            ),
            "with claims in a gang": pod.gang and pod.shape.claims,
            "on a victim's device": any(g.device in names for v in victims for g in v.devices),
            "after a victim's attachments": pod.shape.attachments
            and any(victim.shape.attachments for victim in victims),
            "on a victim's exclusive volume": any(
                {*victim.shape.exclusive_volumes} & {*pod.shape.exclusive_volumes}
                for victim in victims
            ),
            "on devices that were held": grants and pod.unit in self._holders,
        }

    def _of_preemption(self, decision, stopped):
        books = self._books
        pod = books.pods[decision.pod_id]
        ways = {"with its owner": any(each.pod_id == pod.owner for each in stopped)}
        if decision.claimant is None:
            return ways
        claimant = books.pods[decision.claimant.id]
        queue = books.policy.queues.get(claimant.event.queue)
        ways["for a reserved flavor"] = decision.reason == Cause.RESERVATION and any(
            "@" in name and name in books.charged(claimant)
            for name in (queue.reservation if queue else ())
        )
        covered = victims.budgets_covering(books, pod)
        ways["despite a budget" if decision.despite_budget else "within a budget"] = covered
        if decision.reason == Cause.RESERVATION:
            ways |= self._of_reservation(claimant)
        elif decision.reason == Cause.FAIR_SHARE and pod.run.started_ms is not None:
            ways |= self._of_fair_share(pod, claimant, stopped)
        return ways

    def _of_reservation(self, claimant):
        books, leaf = self._books, claimant.event.queue
        reserved = [amounts(books.policy.queues[name].reservation) for name in claimant.queues]
        cpu = reserved[-1].get("cpu", amounts(self._entitlements[leaf]).get("cpu", 0))
        borrows = books.allocated[leaf].get("cpu", 0) > cpu
        return {
            "for a GPU beside borrowed CPU": GPU in reserved[-1].keys() & claimant.requests
            and borrows,
            "for a leaf's reservation": reserved[-1] and not reserved[0],
        }

    def _of_fair_share(self, pod, claimant, stopped):
        books, rules = self._books, self._books.policy.preemption
        held = Counter(books.allocated[pod.event.queue])
        for each in stopped:
            if each.queue == pod.event.queue:
                held.update(books.pods[each.pod_id].requests)
        del held["pods"]
        entitled = amounts(self._entitlements[pod.event.queue])

        def is_within(fraction):
            return all(amount <= fraction * entitled.get(name, 0) for name, amount in held.items())

        nodes = books.nodes.values()
        narrow = any(any(constraints.node_objections(books, claimant, node)) for node in nodes)
        is_long = books.now_ms - pod.run.started_ms > rules.long_run_hours * 3_600_000
        return {
            "in a part": narrow and is_within(books.policy.round.protected_fraction_of_fair_share),
            "for a newcomer": is_long
            and not narrow
            and is_within(rules.long_run_protected_fraction),
            "after its protection": pod.run.waited_seconds or pod.id in self._restarted,
        }
