"""A queue, and what it holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from fairtide.ledger.state.profiles import Blocked, Profile
from fairtide.ledger.state.recent_use import UNBENT
from fairtide.ledger.state.time_limits import TimeLimits
from fairtide.model.policy import (
    QueuePolicy,
    quota_amounts,
)
from fairtide.model.quantity import Amounts, add_amounts
from fairtide.model.reasons import Wait
from fairtide.model.rows import PodState

Totals = defaultdict[str, int]  # may hold zeros, and its order means nothing
ClassKey = tuple[int, str, tuple[str, ...]]  # a priority, a class, and the accelerators asked for


class Queue:
    """A leaf, which pods name, or a parent, whose totals are its children's."""

    __slots__ = (
        "_by_class",
        "_held",
        "_unclassed",
        "allocated",
        "charges",
        "children",
        "granted",
        "guests",
        "label",
        "limit",
        "name",
        "parent",
        "path",
        "pod_counts",
        "policy",
        "position",
        "problem",
        "recent_share",
        "recent_use",
        "reservation",
        "revocable",
        "stall",
        "summed_reservation",
        "time_limits",
        "usage",
        "weight_factor",
        "withheld",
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
        self.guests: dict[str, Amounts] = {}  # their part of it, by `accelerator` as in `held`
        self._held: dict[str, tuple[int, Totals]] = {}  # each with `charges` as it then was
        self.summed_reservation = self.reservation  # with its children's, where it names none
        self.granted = self.reservation  # the same, each plain amount covering its flavors
        self.withheld: Amounts = {}  # its own static reservation, covered likewise
        self.recent_share = 0  # out of `WHOLE_POOL`
        self.recent_use = (0.0, 0.0)  # that, and its use in this step, divided by its weight
        self.weight_factor = UNBENT
        # Leaves only:
        self.time_limits = TimeLimits()
        self.stall: Blocked | None = None  # why no job of it starts until others have stopped
        self.revocable: Totals = defaultdict(int)  # the part of `allocated` that such pods hold
        self.usage: Amounts = {}
        self.pod_counts = dict.fromkeys(PodState, 0)
        self._by_class: dict[ClassKey, Amounts] = {}
        self._unclassed: defaultdict[Profile, int] = defaultdict(int)  # pods yet to be added to it

    def configure(self, policy: QueuePolicy, problem: Blocked | None) -> None:
        """Take the queue's settings."""
        self.policy = policy
        self.problem = problem  # why no pod of it can start
        self.reservation = quota_amounts(policy.reservation)
        self.limit = quota_amounts(policy.limit)

    @property
    def admission(self) -> object:
        """All that its lines take from it."""
        rules = [(q.name, q.policy.namespaces, q.policy.priority_classes) for q in self.path]
        return self.problem, rules, self.time_limits

    def charge(self, profile: Profile, count: int) -> None:
        """Add so many pods' requests to this leaf and its ancestors or, below 0, take them off."""
        for queue in self.path:
            queue.charges += 1
            totals = queue.allocated
            for name, amount in profile.items:
                totals[name] += amount * count
        self._unclassed[profile] += count
        if profile.revocable:
            for name, amount in profile.items:
                self.revocable[name] += amount * count

    def charge_guest(self, profile: Profile, sign: int) -> None:
        """Count a pod that is charged to this leaf as a guest or, with sign -1, no longer."""
        for queue in self.path:
            queue.charges += 1
            queue.add_guests(("", *profile.accelerators), profile.request, sign)

    def add_guests(self, accelerators: Iterable[str], amounts: Amounts, sign: int = 1) -> None:
        """To this queue alone."""
        for accelerator in accelerators:
            add_amounts(self.guests.setdefault(accelerator, {}), amounts, sign)
            if not self.guests[accelerator]:
                del self.guests[accelerator]

    def held(self, accelerator: str = "") -> Totals:
        """What its pods other than guests hold, or only those that ask for an accelerator."""
        if not (accelerator or self.guests):
            return self.allocated
        known = self._held.get(accelerator)
        if known is None or known[0] != self.charges:
            held = defaultdict(int, {} if accelerator else self.allocated)
            for leaf in self.leaves() if accelerator else ():
                for (_, _, accelerators), totals in leaf.by_class().items():
                    if accelerator in accelerators:
                        add_amounts(held, totals)
            add_amounts(held, self.guests.get(accelerator, {}), -1)
            known = self._held[accelerator] = (self.charges, held)
        return known[1]

    def leaves(self) -> Iterator["Queue"]:
        """Itself, or those below it."""
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()

    def by_class(self) -> dict[ClassKey, Amounts]:
        """What this leaf holds."""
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
