"""The queue tree: the policy's queues, and those that pods name."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.queues import Queue
from fairtide.ledger.state.recent_use import UNBENT, WHOLE_POOL, RecentUses
from fairtide.ledger.state.time_limits import TimeLimits
from fairtide.model.errors import InputError
from fairtide.model.events import DEFAULT_QUEUE
from fairtide.model.policy import (
    MAX_QUEUES,
    Policy,
    QueuePolicy,
    exact,
    queue_name_problem,
)
from fairtide.model.quantity import (
    BATCH_RESOURCES,
    Amounts,
    add_amounts,
    is_flavored,
    summed_over_flavors,
)
from fairtide.model.reasons import Wait
from fairtide.model.rows import OWN_PODS_SUFFIX

_IMPLICIT = QueuePolicy()
_UNLISTED = QueuePolicy(weight=0)


def _summed_reservation(queue: Queue) -> Amounts:
    summed: Amounts = {}
    for child in queue.children:
        add_amounts(summed, child.summed_reservation)
    within = {name: min(amount, queue.limit.get(name, amount)) for name, amount in summed.items()}
    return within | queue.reservation


def _granted(queue: Queue) -> Amounts:
    """A reservation of a flavor is one of the plain resource too."""
    granted = dict(queue.summed_reservation)
    for name, amount in summed_over_flavors(queue.summed_reservation).items():
        below = sum(child.granted.get(name, 0) for child in queue.children)
        least = max(amount, queue.reservation.get(name, below))
        granted[name] = min(least, queue.limit.get(name, least))
    return granted


def _withheld(queue: Queue) -> Amounts:
    if not queue.policy.static:
        return {}
    by_flavor, own = summed_over_flavors(queue.reservation), queue.reservation
    return own | {name: max(amount, own.get(name, 0)) for name, amount in by_flavor.items()}


class QueueTree:
    """Leaves last while they have pods, or are listed. Parents are made anew with each change."""

    def __init__(self, policy: Policy) -> None:
        self.root = Queue("", _IMPLICIT)
        self.leaves: dict[str, Queue] = {}
        self.all: list[Queue] = []  # parents before their children, siblings by name
        self.revision = 0  # rises when the tree changes form, its policy or a weight
        self.touched: set[Queue] = set()  # leaves, by this round's inputs and recorded changes
        self.toward_statics: dict[Queue, set[Queue]] = {}  # children with static queues below
        self.flavor_reservers: dict[str, list[Queue]] = {}  # by `RESOURCE@FLAVOR`
        self.recent_uses = RecentUses(policy.fair_share)
        self._measured_at: object = None
        self.configure(policy)

    def configure(self, policy: Policy) -> list[Queue]:
        """Take a policy's queues. Returns the leaves that may now admit other pods."""
        before = {leaf: leaf.admission for leaf in self.leaves.values()}
        self._listed, self.aliases = policy.queues, policy.queue_aliases()
        self.has_limits = any(queue.limit for queue in self._listed.values())
        self._listed_leaves = self._listed.keys() - {n.rpartition(".")[0] for n in self._listed}
        for label, leaf in list(self.leaves.items()):
            leaf.configure(*self._settings(label))
            if self._is_unused(leaf):
                del self.leaves[label]
        for label in self._listed_leaves - self.leaves.keys():
            self.leaves[label] = Queue(label, *self._settings(label))
        self._refused = sum(leaf.problem is not None for leaf in self.leaves.values())
        self._link()
        self._stale = False
        return [leaf for leaf, admission in before.items() if leaf.admission != admission]

    def check_room_for(self, label: str) -> None:
        """Refuse a pod that would invent one queue too many. Refused names have their own limit."""
        if label in self.leaves or label == DEFAULT_QUEUE:
            return
        if self._settings(label)[1]:
            if self._refused >= MAX_QUEUES:
                raise InputError(
                    f"its queue is unlisted or malformed, and pods already name {MAX_QUEUES:,} "
                    "such queues, which is the limit"
                )
        elif len(self.leaves) - self._refused >= MAX_QUEUES:
            raise InputError(
                f"pods already name {MAX_QUEUES:,} queues, which is the limit; "
                "list the real ones in the policy, and the others no longer count"
            )

    def leaf(self, label: str) -> Queue:
        """The leaf for a pod's queue label. It joins the tree at the next `settle`."""
        leaf = self.leaves.get(label)
        if leaf is None:
            leaf = self.leaves[label] = Queue(label, *self._settings(label))
            self._refused += leaf.problem is not None
            self._stale = True
        return leaf

    def _settings(self, label: str) -> tuple[QueuePolicy, Blocked | None]:
        if label in self._listed_leaves:
            return self._listed[label], None
        if problem := queue_name_problem(label):
            return _UNLISTED, Blocked(Wait.INVALID, problem)
        return (
            (_UNLISTED, Blocked(Wait.UNKNOWN_QUEUE, label)) if self._listed else (_IMPLICIT, None)
        )

    def _is_unused(self, leaf: Queue) -> bool:
        return not (any(leaf.pod_counts.values()) or leaf.label in self._listed_leaves)

    def grow(self) -> None:
        """Join new leaves to the tree."""
        if self._stale:
            self._link()
            self._stale = False

    def settle(self, leaves: set[Queue]) -> None:
        """These leaves' pods have changed. Drop those that only pods named, and that have none."""
        self.touched |= leaves
        for leaf in leaves:
            leaf.by_class()  # or it would keep the profiles of pods that have ended
            if self._is_unused(leaf):
                del self.leaves[leaf.label]
                self._refused -= leaf.problem is not None
                self._stale = True
        self.grow()

    def _link(self) -> None:
        self.root = Queue("", _IMPLICIT)
        parents = {"": self.root}
        for leaf in self.leaves.values():
            if leaf.problem is None:
                self._parent(leaf.label.rpartition(".")[0], parents)
        for label, leaf in self.leaves.items():
            shadowed = label in parents
            leaf.name = label + OWN_PODS_SUFFIX if shadowed else label
            if leaf.problem and leaf.problem.reason is Wait.INVALID:
                leaf.name = f"(invalid) {label}"
            under = label if shadowed else "" if leaf.problem else label.rpartition(".")[0]
            leaf.parent = parents[under]
            leaf.parent.children.append(leaf)
        self.all = list(self._descend(self.root, ()))
        for position, queue in enumerate(self.all):
            queue.position = position
        self._sum_up()
        self.revision += 1
        self.weigh()

    def _sum_up(self) -> None:
        """Work out all that queues take from those above and below them."""
        for leaf in self.leaves.values():
            leaf.time_limits = TimeLimits.of([queue.policy for queue in leaf.path])
            for ancestor in leaf.path[:-1]:
                for name, amount in leaf.allocated.items():
                    ancestor.allocated[name] += amount
                for accelerator, amounts in leaf.guests.items():
                    ancestor.add_guests((accelerator,), amounts)
        for queue in reversed(self.all):
            queue.summed_reservation = _summed_reservation(queue)
            queue.granted = _granted(queue)
            queue.withheld = _withheld(queue)
        self.flavor_reservers = {}
        for queue in self.all:
            for name in filter(is_flavored, queue.reservation):
                self.flavor_reservers.setdefault(name, []).append(queue)
        self.toward_statics = {}
        for static in (queue for queue in self.all if queue.policy.static):
            for parent, child in zip((self.root, *static.path), static.path, strict=False):
                self.toward_statics.setdefault(parent, set()).add(child)

    def weigh(self) -> None:
        """Give each queue its recent use, and the factor on its weights that follows."""
        uses, due = self.recent_uses, {self.root: Fraction(1)}
        for parent in (self.root, *self.all) if uses.bends_weights else ():
            total = sum(exact(child.policy.weight) for child in parent.children) or 1
            due |= {c: due[parent] * exact(c.policy.weight) / total for c in parent.children}
        for queue in self.all:
            self._show_use(queue)
            factor = uses.factor(queue.recent_share, due[queue]) if queue in due else UNBENT
            if factor is not queue.weight_factor and factor != queue.weight_factor:
                queue.weight_factor = factor
                self.revision += 1

    def _show_use(self, queue: Queue) -> None:
        use, weight = self.recent_uses.by_queue.get(queue.name), queue.policy.weight or 1
        queue.recent_share = use.recent if use else 0
        queue.recent_use = (use.recent / weight, use.accrued / weight) if use else (0.0, 0.0)

    def measure(self, capacity: Amounts, capacity_revision: int, now_ms: int) -> None:
        """Note the dominant shares that a round leaves."""
        uses, revisions = self.recent_uses, (self.revision, capacity_revision)
        queues: Iterable[Queue] = {queue for leaf in self.touched for queue in leaf.path}
        if self._measured_at != revisions:
            self._measured_at, queues = revisions, self.all
            for name in uses.by_queue.keys() - {queue.name for queue in queues}:
                uses.note(name, 0, now_ms)
        for queue in queues:
            share, allocated = 0, queue.allocated
            for name, total in capacity.items():
                if name not in BATCH_RESOURCES and "@" not in name:
                    share = max(share, allocated[name] * WHOLE_POOL // total)
            uses.note(queue.name, min(share, WHOLE_POOL), now_ms)
            self._show_use(queue)

    def _parent(self, name: str, parents: dict[str, Queue]) -> Queue:
        if name not in parents:
            queue = parents[name] = Queue(name, self._listed.get(name, _IMPLICIT))
            queue.parent = self._parent(name.rpartition(".")[0], parents)
            queue.parent.children.append(queue)
        return parents[name]

    def _descend(self, parent: Queue, path: tuple[Queue, ...]) -> Iterator[Queue]:
        parent.children.sort(key=lambda queue: (queue.name, queue.label))
        for queue in parent.children:
            queue.path = (*path, queue)
            yield queue
            yield from self._descend(queue, queue.path)
