"""Two questions about a round that are answered by trying: could it have done with less, or more?

Both try a move in the checker's books, look at the result, and take the move back.
"""

from contextlib import contextmanager
from fractions import Fraction

from fairtide.audit.checker import constraints, devices, gangs, holds, room, topology
from fairtide.audit.checker.amounts import amounts, total_of
from fairtide.audit.checker.books import ACTIVE, LEAVING
from fairtide.audit.checker.matching import selects, untolerated, wants_node
from fairtide.model.changes import Decision, Hold, Kind
from fairtide.model.reasons import Wait
from fairtide.model.rows import PodState
from support.random_cluster_grants import free_grants, is_particular, takes_devices


@contextmanager
def _running(books, moves, grants):
    """`grants` has, by id, the devices of those that have none now."""
    before = [(pod, pod.state, pod.node, pod.devices) for pod, _ in moves]
    for pod, node_id in moves:
        books.move(pod, PodState.RUNNING, node_id, pod.devices or grants.get(pod.id, ()))
    try:
        yield
    finally:
        for pod, *how in before:
            books.move(pod, *how)


@contextmanager
def _not_awaited(books, spared):
    claimants = [(pod, pod.after) for pod in books.pods.values() if pod.state is PodState.CLAIMING]

    def rewrite(without):
        for pod, after in claimants:
            books.take_out(pod)
            pod.after = after - without
            books.put_in(pod)

    rewrite(spared)
    try:
        yield
    finally:
        rewrite(set())


def _others(books, pod, states):
    """The other pods in these states on known nodes of the pod's cluster, with their nodes."""
    cluster = books.nodes[pod.node].cluster
    for other in books.pods.values():
        node = books.nodes.get(other.node)
        if other is not pod and other.state in states and node and node.cluster == cluster:
            yield other, node


def _affinity_holds(books, pod, states):
    terms, labels = pod.shape.pod_affinity, books.nodes[pod.node].labels
    if any(term.topology_key not in labels for term in terms):
        return False

    def matches(other):
        return all(constraints.term_matches(books, term, pod, other) for term in terms)

    friends = [node for other, node in _others(books, pod, states) if matches(other)]
    return (not friends and matches(pod)) or all(
        any(node.labels.get(term.topology_key) == labels[term.topology_key] for node in friends)
        for term in terms
    )


def _spread_holds(books, pod, states):
    home = books.nodes[pod.node]
    keys = {rule.topology_key for rule in pod.shape.spread}
    if not keys <= home.labels.keys():
        return False
    for rule in pod.shape.spread:
        eligible = {
            node.name: node.labels[rule.topology_key]
            for node in books.nodes.values()
            if node.cluster == home.cluster
            and keys <= node.labels.keys()
            and (not rule.honor_node_affinity or wants_node(pod.shape, node))
            and not (rule.honor_taints and untolerated(pod.shape, node.taints))
        }
        counts = dict.fromkeys(eligible.values(), 0)
        for other, node in _others(books, pod, states):
            if node.name in eligible and other.event.namespace == pod.event.namespace:
                counts[eligible[node.name]] += selects(rule.selector, other.event.labels)
        lowest = min(counts.values()) if len(counts) >= rule.min_domains else 0
        here = counts[home.labels[rule.topology_key]] + selects(rule.selector, pod.event.labels)
        if here - lowest > rule.max_skew:
            return False
    return True


def _at_ease(books, pod, placed=()):
    """Whether the pod has room and keeps its rules on neighbours, before and after others leave."""
    node = books.nodes[pod.node]
    return (
        not any(room.overfills(books, pod))
        and not any(devices.clashes(books, pod, placed))
        and not any(room.takes_nominated_room(books, pod, {}))
        and not any(constraints.neighbour_objections(books, pod, node))
        and all(
            _affinity_holds(books, pod, states) and _spread_holds(books, pod, states)
            for states in (ACTIVE, ACTIVE | LEAVING)
        )
    )


def _within_caps(books, pod, capacity):
    """The queue's limits, its class's cap and the slack limit."""
    mates = [
        other
        for other in books.pods.values()
        if other.state in ACTIVE and other.event.queue == pod.event.queue
        if not other.shape.foreign
    ]
    caps = []
    if its_class := books.policy.priority_classes.get(pod.shape.priority_class):
        alike = [mate for mate in mates if mate.shape.priority_class == pod.shape.priority_class]
        caps += [
            (name, alike, Fraction(str(share)) * capacity.get(name, 0))
            for name, share in its_class.max_fraction_per_queue.items()
        ]
    queue = books.policy.queues.get(pod.event.queue)
    if pod.revocable and queue and queue.slack_limit_percent is not None:
        revocable = [mate for mate in mates if mate.revocable]
        caps += [
            (name, revocable, reserved * Fraction(str(queue.slack_limit_percent)) / 100)
            for name, reserved in amounts(queue.reservation).items()
        ]
    return not any(room.passes_limits(books, pod)) and all(
        total_of(name, map(books.charged, group)) <= cap
        for name, group, cap in caps
        if name in books.charged(pod)
    )


def _withheld(reservation, name):
    by_flavor = sum(n for each, n in reservation.items() if each.startswith(f"{name}@"))
    return max(by_flavor, reservation.get(name, 0))


def _leaves_static_reservations(books, pod, capacity):
    for name in books.charged(pod):
        idle = capacity.get(name, 0) - sum(
            held.get(name, 0) for queue, held in books.allocated.items() if "." not in queue
        )
        kept = sum(
            max(0, reserved - books.allocated.get(queue, {}).get(name, 0))
            for queue, policy in books.policy.queues.items()
            if policy.static and queue not in pod.queues
            if (reserved := _withheld(amounts(policy.reservation), name))
        )
        if kept and kept > idle:
            return False
    return True


def leaves_held_amounts(books, pod, hold, states=ACTIVE):
    """Whether the pod leaves, on its node, what the hold keeps from it."""
    if pod.node not in hold.nodes or not holds.is_bound_by(books, pod, hold):
        return True
    kept = amounts(hold.amounts[hold.nodes.index(pod.node)])
    staying = [other for other in books.pods_on(pod.node) if other.state in states]
    return all(
        room.left_beside(books, pod.node, name, staying) >= kept.get(name, 0)
        for name in pod.requests
    )


def _leaves_held_limits(books, pod, hold):
    request = amounts(hold.request)
    return not holds.is_bound_by(books, pod, hold) or all(
        books.allocated[queue][name] + request.get(name, 0) <= limit
        for queue in hold.limits
        if queue in pod.queues
        for name, limit in books.limits.get(queue, {}).items()
        if name in books.charged(pod)
    )


def _groups_to_spare(books, victims):
    """Those that could stay without the others, unless the owner of one of them goes."""
    ids = {pod.id for pod, _ in victims}
    for group in _units_to_spare(books, victims):
        if not any(pod.owner in ids - {each.id for each, _ in group} for pod, _ in group):
            yield group


def _units_to_spare(books, victims):
    """Each victim that may run without the others, and each gang's victims together."""
    by_gang = {}
    for pod, node_id in victims:
        if not pod.gang:
            yield [(pod, node_id)]
            continue
        by_gang.setdefault(pod.gang, []).append((pod, node_id))
        gang = books.gangs[pod.gang]
        others = [each for each, _ in victims if each.gang == pod.gang]
        is_whole = not any(gangs.absentees(books, gang, others, [pod]))
        if is_whole and gangs.strength_of(books, gang) + 1 >= (gangs.minimum_of(books, pod) or 0):
            yield [(pod, node_id)]
    yield from (members for members in by_gang.values() if len(members) > 1)


def _is_crowded(books, pod):
    return any(room.overfills(books, pod)) or any(devices.clashes(books, pod))


def needless_victims(books, changes, report, earlier_holds=(), earlier_grants=None):
    records = [change for change in changes if isinstance(change, Hold) and not change.ended]
    decisions = [change for change in changes if isinstance(change, Decision)]
    victims = [
        (books.pods[decision.pod_id], f"{decision.cluster}/{decision.node}")
        for decision in decisions
        if decision.claimant
    ]
    placed = [books.pods[each.pod_id] for each in decisions if each.kind is Kind.PLACED]
    for group in _groups_to_spare(books, victims):
        capacity = amounts(report.capacity)
        ids = {pod.id for pod, _ in group}
        with _not_awaited(books, ids), _running(books, group, earlier_grants or {}):
            spared = [pod for pod, node_id in group if node_id in books.nodes]
            if not any(_is_crowded(books, pod) for pod in spared) and all(
                _at_ease(books, pod, placed)
                and _within_caps(books, pod, capacity)
                and _leaves_static_reservations(books, pod, capacity)
                and all(
                    leaves_held_amounts(books, pod, hold) and _leaves_held_limits(books, pod, hold)
                    for hold in (*earlier_holds, *records)
                )
                for pod in placed
            ):
                return [pod.name for pod, _ in group]
    return []


def _is_welcome(books, pod, hold):
    """As a guest. None is that has a hold, owns pods, or that a rule on neighbours may be about."""
    shapes = (other.shape for other in books.pods.values())
    return not (
        holds.guest_objections(books, pod, [hold])
        or pod.id in books.holds
        or any(other.owner == pod.id for other in books.pods.values())
        or is_particular(pod)
        or any(shape.pod_affinity or shape.pod_anti_affinity or shape.spread for shape in shapes)
    )


def _is_harmless(books, pod, hold):
    """Whether the pod surely can't clash with the holder on a held node."""
    pods = [each for each in books.pods.values() if hold.unit in (each.id, each.unit)]
    holders = [each.shape for each in pods]
    return pod.node not in hold.nodes or not (
        pod.shape.pod_anti_affinity
        or (takes_devices(books, pod) and any(p.shape.claims or p.asked.plain for p in pods))
        or any(each.attachments and pod.shape.attachments for each in holders)
        or any({*each.exclusive_volumes} & {*pod.shape.exclusive_volumes} for each in holders)
        or any(each.pod_anti_affinity or each.spread or each.host_ports for each in holders)
    )


def _nominated(books, node_id, name):
    here = (n for n in books.nominees if f"{n.event.cluster}/{n.event.nominated_node}" == node_id)
    return total_of(name, map(room.nominated_by, here))


def _flavor_is_open(books, pod, capacity):
    """A pod waits for room elsewhere while a limit keeps it off a flavor."""
    flavored = books.charged(pod).keys() - pod.asked.of_queue.keys()
    return not flavored or (
        _within_caps(books, pod, capacity)
        and _leaves_static_reservations(books, pod, capacity)
        and all(_leaves_held_limits(books, pod, hold) for hold in books.holds.values())
        and flavored.isdisjoint(books.policy.round.max_fraction_per_round)
    )


def _fits_free_room(books, pod, lends, capacity):
    node, load = books.nodes[pod.node], books.loads[pod.node]
    space = {"pods": len(load.pods), **room.capacity(books, pod.node)}
    return (
        all(
            load.ours[name]
            + _nominated(books, pod.node, name)
            + max(load.others.get(name, 0), books.least_held_by_others(pod.node, name))
            <= space.get(name, 0)
            for name in pod.requests
        )
        and not any(constraints.node_objections(books, pod, node))
        and not (pod.shape.topology and topology.missing_labels(books, pod.node))
        and _at_ease(books, pod)
        and _flavor_is_open(books, pod, capacity)
        and all(
            (
                leaves_held_amounts(books, pod, hold, ACTIVE | LEAVING)
                and _is_harmless(books, pod, hold)
            )
            or (lends and _is_welcome(books, pod, hold))
            for hold in books.holds.values()
        )
    )


def _first_fit(books, pods, node_ids, lends, capacity):
    """Nodes for all of the pods, which are alike, so that the first choice is as good as any."""
    if not pods:
        return []
    for node_id in node_ids:
        if (grants := free_grants(books, pods[0], node_id)) is None:
            continue
        with _running(books, [(pods[0], node_id)], {pods[0].id: grants}):
            if _fits_free_room(books, pods[0], lends, capacity):
                rest = _first_fit(books, pods[1:], node_ids, lends, capacity)
                return None if rest is None else [node_id, *rest]
    return None


def _unit_and_domains(books, pod, node_ids):
    """The pods that must start with this one, and the sets of nodes that they may share."""
    if not pod.gang:
        return [pod], [node_ids]
    gang, label = books.gangs[pod.gang], pod.event.gang.uniform_label
    if (minimum := gangs.minimum_of(books, pod)) is None:
        return [], []
    if not pod.revocable and any(member.revocable for member in gang.active.values()):
        return [], []  # it may wait so as not to have them revoked again
    lacking = max(1, minimum - gangs.strength_of(books, gang))
    unit = [books.pods[member] for member in sorted(gang.members & books.waiting)]
    alike = all((m.shape, m.event.labels) == (pod.shape, pod.event.labels) for m in unit)
    if not alike or len(unit) < lacking or pod.shape.role:
        return [], []
    if lacking > 1 and pod.shape.claims:
        return [], []  # one member's choice of devices may leave the next none

    rules = {rule for member in gang.members for rule in books.pods[member].shape.topology}
    if rules != set(pod.shape.topology) or any(rule.slice_size for rule in rules):
        return [], []  # `test_topology.py` holds slices against brute force
    levels = books.policy.topology.levels
    depth = max((levels.index(r.level) + 1 for r in rules if not r.preferred), default=0)
    keys = [*filter(None, [label]), *levels[:depth]]

    def place(node_id):
        node = books.nodes.get(node_id)
        return node and (node.cluster, *map(node.labels.get, keys))

    taken = {place(member.node) for member in gang.active.values()}
    places = {where for where in map(place, node_ids) if None not in where and taken <= {where}}
    return unit[:lacking], [[n for n in node_ids if place(n) == where] for where in sorted(places)]


def overlooked_room(checker, changes=(), report=None):
    """A unit that waits though it fits: in free room, beside held amounts, or as a guest."""
    books = checker.books
    node_ids, capacity = sorted(books.nodes), amounts(report.capacity if report else {})
    # Guests come last, when others may have used or held a limit, or been promised the room.
    lends = Wait.AWAITING_ROOM not in map(checker.reasons.of, books.waiting) and not any(
        change.limits if isinstance(change, Hold) else change.kind is Kind.PLACED
        for change in changes
        if isinstance(change, Hold | Decision)
    )
    for pod_id in sorted(books.waiting):
        if checker.reasons.of(pod_id) in (Wait.NO_NODE_FITS, Wait.NEVER_FITS):
            unit, domains = _unit_and_domains(books, books.pods[pod_id], node_ids)
            for domain in domains:
                if found := _first_fit(books, unit, domain, lends, capacity):
                    return f"{books.pods[pod_id].name} on {', '.join(found)}"
    return ""
