"""The queue tree and what each queue holds."""

from collections import defaultdict
from collections.abc import Iterator

from fairtide.ledger.state.profiles import Blocked, Profile
from fairtide.model.errors import InputError
from fairtide.model.events import DEFAULT_QUEUE
from fairtide.model.policy import MAX_QUEUES, Policy, QueuePolicy, queue_name_problem, quota_amounts
from fairtide.model.quantity import Amounts, add_amounts
from fairtide.model.reasons import Wait
from fairtide.model.rows import OWN_PODS_SUFFIX, PodState

_IMPLICIT = QueuePolicy()
_UNLISTED = QueuePolicy(weight=0)

Totals = defaultdict[str, int]  # may hold zeros, and its order means nothing


class Queue:
    """A leaf, which pods name, or a parent, whose totals are its children's."""

    __slots__ = (
        "_by_class", "_unclassed", "allocated", "charges", "children", "label", "limit",
        "name", "parent", "path", "pod_counts", "policy", "position", "problem",
        "reservation", "revocable", "usage",
    )  # fmt: skip

    def __init__(self, label: str, policy: QueuePolicy, problem: Blocked | None = None) -> None:
        self.label = label  # as pods write it
        self.name = label  # unique in the tree
        self.configure(policy, problem)
        self.parent: Queue | None = None
        self.children: list[Queue] = []  # by name
        self.path: tuple[Queue, ...] = (self,)  # from the root's child down to itself
        self.position = 0  # in the tree's `all`
        self.allocated: Totals = defaultdict(int)
        self.charges = 0  # rises with each change to `allocated`
        # Leaves only:
        self.revocable: Totals = defaultdict(int)  # the part of `allocated` that such pods hold
        self.usage: Amounts = {}
        self.pod_counts = dict.fromkeys(PodState, 0)
        self._by_class: dict[tuple[int, str], Amounts] = {}
        self._unclassed: defaultdict[Profile, int] = defaultdict(int)  # pods yet to be added to it

    def configure(self, policy: QueuePolicy, problem: Blocked | None) -> None:
        """Take the queue's settings."""
        self.policy = policy
        self.problem = problem  # why no pod of it can start
        self.reservation = quota_amounts(policy.reservation)
        self.limit = quota_amounts(policy.limit)

    @property
    def admission(self) -> object:
        """All that `problem` and `refusal` rest on."""
        rules = [(q.name, q.policy.namespaces, q.policy.priority_classes) for q in self.path]
        return self.problem, rules

    def charge(self, profile: Profile, sign: int) -> None:
        """Add a pod's request to this leaf and its ancestors or, with sign -1, take it off."""
        items = profile.items if sign > 0 else profile.negated_items
        for queue in self.path:
            queue.charges += 1
            totals = queue.allocated
            for name, amount in items:
                totals[name] += amount
        self._unclassed[profile] += sign
        if profile.revocable:
            for name, amount in items:
                self.revocable[name] += amount

    def by_class(self) -> dict[tuple[int, str], Amounts]:
        """What this leaf holds, by priority and priority class."""
        for profile, count in self._unclassed.items():
            add_amounts(self._by_class.setdefault(profile.class_key, {}), profile.request, count)
            if not self._by_class[profile.class_key]:
                del self._by_class[profile.class_key]
        self._unclassed.clear()
        return self._by_class

    def refusal(self, namespace: str, priority_class: str, priority: int) -> Blocked | None:
        """Why this leaf, or an ancestor, doesn't admit such a pod."""
        for queue in self.path:
            namespaces, classes = queue.policy.namespaces, queue.policy.priority_classes
            if namespaces is not None and namespace not in namespaces:
                return Blocked(Wait.NOT_ADMITTED, f"{queue.name} omits namespace {namespace}")
            if classes is not None and priority_class and priority_class not in classes:
                return Blocked(Wait.NOT_ADMITTED, f"{queue.name} omits class {priority_class}")
            if classes is not None and not priority_class and priority > 0:
                return Blocked(Wait.NOT_ADMITTED, f"{queue.name} wants a class for a priority")
        return None


class QueueTree:
    """The policy's queues, and those that pods name."""

    def __init__(self, policy: Policy) -> None:
        self.root = Queue("", _IMPLICIT)
        self.leaves: dict[str, Queue] = {}
        self.all: list[Queue] = []  # parents before their children, siblings by name
        self.revision = 0  # rises when the tree changes form, or its policy
        self.touched: set[Queue] = set()  # leaves, by this round's inputs and recorded changes
        self.toward_statics: dict[Queue, set[Queue]] = {}  # children with static queues below
        self.configure(policy)

    def configure(self, policy: Policy) -> list[Queue]:
        """Take a policy's queues. Returns the leaves that may now admit other pods."""
        before = {leaf: leaf.admission for leaf in self.leaves.values()}
        self._listed = policy.queues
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
        for leaf in self.leaves.values():
            for ancestor in leaf.path[:-1]:
                for name, amount in leaf.allocated.items():
                    ancestor.allocated[name] += amount
        self.toward_statics = {}
        for static in (queue for queue in self.all if queue.policy.static):
            for parent, child in zip((self.root, *static.path), static.path, strict=False):
                self.toward_statics.setdefault(parent, set()).add(child)
        self.revision += 1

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
