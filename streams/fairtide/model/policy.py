"""Policy: every setting that affects a decision, with its default.

Stored events leave out defaults, so a released default never changes.
"""

import math
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field
from msgspec.structs import asdict

from fairtide.model.conversion import convert
from fairtide.model.errors import InputError, quoted
from fairtide.model.limits import FEW, MANY, MAX_QUEUE_DEPTH, MAX_RESOURCES, Name
from fairtide.model.quantity import GPU, Amounts, is_device, is_flavored, parse_amount, unflavored
from fairtide.model.teams import MAX_TEAMS, check_team

MAX_QUEUES = 10_000
MAX_LEVELS = 16
MAX_FLAVORS = 64
SECOND_MS = 1_000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS

Number = Annotated[float, Meta(ge=0, le=1e12)]
Duration = Annotated[float, Meta(ge=0, le=1e7)]
Deadline = Annotated[float, Meta(ge=0.001, le=1e7)]
TimeLimit = Annotated[float, Meta(ge=0.001, le=1e5)]
Percent = Annotated[float, Meta(ge=0, le=100)]
_PER_RESOURCE = Meta(max_length=MAX_RESOURCES)
Weights = Annotated[dict[Name, Number], _PER_RESOURCE]
Fractions = Annotated[dict[Name, Annotated[float, Meta(ge=0, le=1)]], _PER_RESOURCE]
Quota = Annotated[dict[Name, str | int | float], _PER_RESOURCE]  # YAML reads `cpu: 4` as a number

# Which characters beyond ASCII are letters depends on the release of Python, so all count.
NATIVE_RESOURCE = re.compile(
    r"cpu|memory|pods|ephemeral-storage|hugepages-[\w\x80-\U0010ffff]+|\S+/\S+"
    r"|[a-z0-9-]+(\.[a-z0-9-]+)+"  # a device class, such as gpu.nvidia.com
)
_FLAVOR_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_MAX_JSON_DEPTH = 100
_NOT_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*+"?|[^][{}"]+', re.DOTALL)


@lru_cache(maxsize=4096)
def exact(number: float) -> Fraction:
    """The number as it was written: 0.1 is a tenth."""
    return Fraction(str(number))


@lru_cache(maxsize=4096)
def to_ms(duration: float, unit_ms: int) -> int:
    """A duration of the policy in whole milliseconds."""
    return math.ceil(exact(duration) * unit_ms)


def quota_amounts(quota: Mapping[str, str | int | float]) -> Amounts:
    """A reservation or limit in each resource's unit."""
    return {name: parse_amount(name, str(quota[name])) for name in sorted(quota)}


def names_a_resource(name: str) -> bool:
    """Whether a pod could ask for it, perhaps on a flavor."""
    return any(map(NATIVE_RESOURCE.fullmatch, (name, unflavored(name))))


def _check_resources(**maps: Mapping[str, object]) -> None:
    # A misspelt name would limit nothing, silently.
    for key, resources in maps.items():
        for name in resources:
            if not names_a_resource(name):
                raise InputError(
                    f"{key} names {quoted(name)}, which is no Kubernetes resource "
                    f"(those are cpu, memory, pods, ephemeral-storage, or like {GPU})"
                )


def _checked_amounts(key: str, quota: Mapping[str, str | int | float]) -> Amounts:
    _check_resources(**{key: quota})
    try:
        return quota_amounts(quota)
    except InputError as error:
        raise InputError(f"{key}.{error}") from None


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A part of the policy. An unknown key is an error."""


class QueuePolicy(Section, frozen=True):
    """One queue."""

    weight: Number = 1.0
    resource_weights: Weights = {}
    reservation: Quota = {}
    limit: Quota = {}
    static: bool = False
    slack_limit_percent: Percent | None = None
    namespaces: Annotated[tuple[Name, ...], MANY] | None = None
    priority_classes: Annotated[tuple[Name, ...], MANY] | None = None
    default_time_limit_hours: TimeLimit | None = None
    max_time_limit_hours: TimeLimit | None = None
    aliases: Annotated[tuple[Name, ...], Meta(max_length=MAX_QUEUES)] = ()  # `[NAMESPACE/]NAME`

    def __post_init__(self) -> None:
        default, most = self.default_time_limit_hours, self.max_time_limit_hours
        if default and most and default > most:
            raise InputError(
                f"default_time_limit_hours ({default:g}) is above max_time_limit_hours ({most:g})"
            )
        _check_resources(resource_weights=self.resource_weights)
        limit = _checked_amounts("limit", self.limit)
        for name, reserved in _checked_amounts("reservation", self.reservation).items():
            if reserved > limit.get(name, reserved):
                raise InputError(
                    f"reservation.{name} ({self.reservation[name]}) is above "
                    f"limit.{name} ({self.limit[name]})"
                )


class ClassPolicy(Section, frozen=True):
    """One priority class. Without a priority, its pods keep their own."""

    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None
    preemptible: bool = True
    max_fraction_per_queue: Fractions = {}

    def __post_init__(self) -> None:
        _check_resources(max_fraction_per_queue=self.max_fraction_per_queue)


class FlavorPolicy(Section, frozen=True):
    """One kind of node: it has each of the labels, with one of its values."""

    node_labels: Annotated[dict[Name, Annotated[tuple[str, ...], MANY]], FEW] = {}

    def __post_init__(self) -> None:
        for label, values in self.node_labels.items():
            if not values:
                raise InputError(f"node_labels.{label} lists no value, so no node could match")


class TeamPolicy(Section, frozen=True):
    """What a team may send through the gateway, to the queue of its name and those below it."""

    namespaces: Annotated[tuple[Name, ...], MANY] = ()
    max_priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = 0
    priority_classes: Annotated[tuple[Name, ...], MANY] = ()
    tolerations: Annotated[tuple[Name, ...], MANY] = ()  # the keys of taints
    host_ports: bool = False
    may_resist_preemption: bool = False
    max_events_per_second: Annotated[int, Meta(ge=1, le=1_000_000)] = 2_000
    max_ledger_mib: Annotated[int, Meta(ge=1, le=2**30)] = 128


class RoundPolicy(Section, frozen=True):
    """The bounds of one round."""

    max_jobs_per_round: Annotated[int, Meta(ge=1, le=1_000_000)] = 50_000
    max_nodes_searched: Annotated[int, Meta(ge=1, le=1_000_000_000)] = 1_000_000
    max_fraction_per_round: Fractions = {}
    protected_fraction_of_fair_share: Number = 1.0
    retry_seconds: Deadline = 1.0
    recheck_minutes: Deadline = 5.0

    def __post_init__(self) -> None:
        _check_resources(max_fraction_per_round=self.max_fraction_per_round)


class PreemptionPolicy(Section, frozen=True):
    """Who may be preempted, and how often."""

    mode: Literal["all", "within-queue", "none"] = "all"
    long_run_hours: Duration = 4.0
    long_run_protected_fraction: Number = 1.25
    backoff_seconds: Duration = 300.0
    max_backoff_seconds: Duration = 86_400.0
    max_evictions_per_minute: Annotated[int, Meta(ge=1)] | None = None
    eviction_deadline_seconds: Deadline = 300.0
    max_grace_seconds: Duration = 3_600.0
    skip_kept_victim_seconds: Duration = 600.0
    nearly_level_fraction: Annotated[float, Meta(ge=0, le=1)] = 0.8
    turnover_minutes: Duration = 10.0
    newcomer_wait_hours: Duration = 1.0
    newcomer_fraction_of_fair_share: Number = 0.8
    lost_run_protection_factor: Annotated[float, Meta(ge=0, le=1_000)] = 2.0
    reservations_override_budgets: bool = False


class FairSharePolicy(Section, frozen=True):
    """How what a queue has used bears on what it gets."""

    half_life_hours: Deadline = 24.0
    history_weight: Annotated[float, Meta(ge=0, le=100)] = 0.0
    step_minutes: Annotated[int, Meta(ge=1, le=1_440)] = 5


class OrderPolicy(Section, frozen=True):
    """Short work first: what a unit's time limit adds to its time of submission."""

    max_counted_hours: Duration = 24.0
    no_limit_counts_as_hours: Duration = 4.0


class GangPolicy(Section, frozen=True):
    """Gangs below their minimum, and the search for room for unlike members."""

    repair_timeout_seconds: Deadline = 300.0
    max_search_steps: Annotated[int, Meta(ge=1, le=10**7)] = 10_000


class TopologyPolicy(Section, frozen=True):
    """The network, as node labels."""

    levels: Annotated[tuple[Name, ...], Meta(max_length=MAX_LEVELS)] = ()  # from the widest

    def __post_init__(self) -> None:
        if twice := [level for level in self.levels if self.levels.count(level) > 1]:
            raise InputError(f"levels lists {quoted(twice[0])} twice")


class HoldPolicy(Section, frozen=True):
    """Holds against starvation."""

    wait_minutes: Duration = 10.0
    max_holds: Annotated[int, Meta(ge=0, le=1_000)] = 4
    timeout_hours: Deadline = 24.0
    overdue_hours: Duration = 4.0
    overtaken_hours: Duration = 24.0
    max_protection_hours: Duration = 24.0
    guests: bool = True


class BindingPolicy(Section, frozen=True):
    """Placements that don't bind."""

    deadline_seconds: Deadline = 120.0
    volume_deadline_seconds: Deadline = 600.0
    backoff_seconds: Duration = 2.0
    max_backoff_seconds: Duration = 300.0


def backoff_ms(rules: PreemptionPolicy | BindingPolicy, doublings: int) -> int:
    """A back-off that has doubled so many times, up to its maximum."""
    first_ms = to_ms(rules.backoff_seconds, SECOND_MS)
    return min(first_ms << min(doublings, 40), to_ms(rules.max_backoff_seconds, SECOND_MS))


class ReclaimPolicy(Section, frozen=True):
    """Capacity that is requested but unused."""

    enabled: bool = False
    cpu: Literal["usage", "maxUsageRequest"] = "usage"
    memory: Literal["usage", "request", "maxUsageRequest"] = "usage"
    cpu_threshold_percent: Annotated[float, Meta(ge=0, le=10_000)] = 60.0
    memory_threshold_percent: Annotated[float, Meta(ge=0, le=10_000)] = 65.0
    stale_after_minutes: Deadline = 15.0
    publish_change_percent: Percent = 10.0
    publish_after_seconds: Duration = 300.0
    grace_minutes: Duration = 5.0
    memory_emergency_percent: Percent = 90.0


class NodePolicy(Section, frozen=True):
    """How nodes are counted."""

    tracked_labels: Annotated[tuple[Name, ...], FEW] = (
        "node.kubernetes.io/instance-type",
        "nvidia.com/gpu.product",
    )
    accelerators: Annotated[tuple[Name, ...], FEW] = (GPU, "amd.com/gpu", "google.com/tpu")
    min_held_by_others: Quota = {}
    device_classes: Annotated[dict[Name, Name], FEW] = {}  # the resource that each is charged as

    def resource_of(self, device_class: str, extended_resource: str) -> str:
        """What a class's devices are counted as: never a name that reads as CPU, pods or bytes."""
        name = extended_resource or self.device_classes.get(device_class, device_class)
        return name if is_device(name) and ("." in name or "/" in name) else f"{name}/devices"

    def __post_init__(self) -> None:
        for device_class, resource in self.device_classes.items():
            if "/" not in resource or is_flavored(resource) or not is_device(resource):
                raise InputError(
                    f"device_classes.{device_class} is {quoted(resource)}, "
                    f"but must name a kind of device, such as {GPU}"
                )
        _checked_amounts("min_held_by_others", self.min_held_by_others)


class EventPolicy(Section, frozen=True):
    """How long the ledger waits for events, and how much of them it holds."""

    tombstone_minutes: Deadline = 60.0
    cluster_silent_after_seconds: Deadline = 120.0
    max_ledger_mib: Annotated[int, Meta(ge=1, le=2**30)] = 2_048


class Policy(Section, frozen=True):
    """The whole policy."""

    queues: Annotated[dict[Name, QueuePolicy], Meta(max_length=MAX_QUEUES)] = {}
    priority_classes: Annotated[dict[Name, ClassPolicy], MANY] = {}
    flavors: Annotated[dict[Name, FlavorPolicy], Meta(max_length=MAX_FLAVORS)] = {}  # in order
    teams: Annotated[dict[Name, TeamPolicy], Meta(max_length=MAX_TEAMS)] = {}
    scarcity: Weights = {}
    round: RoundPolicy = field(default_factory=RoundPolicy)
    preemption: PreemptionPolicy = field(default_factory=PreemptionPolicy)
    fair_share: FairSharePolicy = field(default_factory=FairSharePolicy)
    order: OrderPolicy = field(default_factory=OrderPolicy)
    gangs: GangPolicy = field(default_factory=GangPolicy)
    topology: TopologyPolicy = field(default_factory=TopologyPolicy)
    holds: HoldPolicy = field(default_factory=HoldPolicy)
    binding: BindingPolicy = field(default_factory=BindingPolicy)
    reclaim: ReclaimPolicy = field(default_factory=ReclaimPolicy)
    nodes: NodePolicy = field(default_factory=NodePolicy)
    events: EventPolicy = field(default_factory=EventPolicy)

    def __post_init__(self) -> None:
        _check_resources(scarcity=self.scarcity)
        for name in self.queues:
            if problem := queue_name_problem(name):
                raise InputError(f"queues.{name}: {problem}")
            parent = name.rpartition(".")[0]
            if parent and parent not in self.queues:
                raise InputError(f"queues.{name}: its parent, {quoted(parent)}, is not listed")
        self._check_aliases()
        self._check_teams()
        for name in self.flavors:
            if not _FLAVOR_NAME.fullmatch(name):
                raise InputError(f"flavors.{name}: a name is up to 63 letters, digits, - and _")

    def _check_aliases(self) -> None:
        parents, taken = {name.rpartition(".")[0] for name in self.queues}, dict[str, str]()
        for name, queue in self.queues.items():
            if queue.aliases and name in parents:
                raise InputError(f"queues.{name}.aliases: only a leaf takes pods")
            for alias in queue.aliases:
                is_a_leaf = alias in self.queues and alias not in parents
                other = taken.setdefault(alias, alias if is_a_leaf else name)
                if other != name:
                    raise InputError(f"queues.{name}.aliases: {quoted(alias)} means {other} too")

    def _check_teams(self) -> None:
        for name in self.teams:
            try:
                check_team(name)
            except InputError as error:
                raise InputError(f"teams.{name}: {error}") from None
            if self.queues and name not in self.queues:
                raise InputError(f"teams.{name}: a team is named after a queue, and this is none")

    def queue_aliases(self) -> dict[str, str]:
        """The leaf that each names."""
        return {alias: name for name, queue in self.queues.items() for alias in queue.aliases}

    def flavored_resources(self) -> Iterator[tuple[str, str, str]]:
        """Each `RESOURCE@FLAVOR` that it names, after the section and the key that do."""
        maps: list[tuple[str, str, Mapping[str, object]]] = [
            ("", "scarcity", self.scarcity),
            ("round.", "max_fraction_per_round", self.round.max_fraction_per_round),
            ("nodes.", "min_held_by_others", self.nodes.min_held_by_others),
        ]
        for name, queue in self.queues.items():
            keys = ("reservation", "limit", "resource_weights")
            maps += [(f"queues.{name}.", key, getattr(queue, key)) for key in keys]
        for name, each in self.priority_classes.items():
            fractions = each.max_fraction_per_queue
            maps.append((f"priority_classes.{name}.", "max_fraction_per_queue", fractions))
        for section, key, resources in maps:
            yield from ((section, key, name) for name in resources if is_flavored(name))

    def check_flavors(self) -> None:
        """Only of a new policy: the first release took `@` as a part of a resource's name."""
        for section, key, resource in self.flavored_resources():
            if (flavor := resource.partition("@")[2]) not in self.flavors:
                listed = ", ".join(self.flavors) or "none"
                raise InputError(
                    f"{section}{key}.{resource}: the flavor {quoted(flavor)} is unknown; "
                    f"flavors lists {listed}"
                )
        for name in filter(is_flavored, self.nodes.accelerators):
            raise InputError(f"nodes.accelerators: write {quoted(name)} without its flavor")
        for name, queue in self.queues.items():
            limit, reserved = quota_amounts(queue.limit), quota_amounts(queue.reservation)
            for resource in filter(is_flavored, reserved):
                whole = unflavored(resource)
                if reserved[resource] > limit.get(whole, reserved[resource]):
                    raise InputError(
                        f"queues.{name}: reservation.{resource} ({queue.reservation[resource]}) "
                        f"is above limit.{whole} ({queue.limit[whole]})"
                    )

    def is_same(self, other: "Policy") -> bool:
        """Equal, with the flavors in the same order."""
        return self == other and list(self.flavors) == list(other.flavors)

    def document(self) -> str:
        """The policy as an event carries it: JSON, without the values that are defaults.

        So a scheduler of an earlier release takes any policy that needs no later key.
        """
        return self._encoded(_without_defaults(self))

    def full_document(self) -> str:
        """The policy as JSON, with every default filled in."""
        return self._encoded(self)

    def _encoded(self, value: object) -> str:
        """Keys are sorted, but for the flavors, whose order matters."""
        data = msgspec.to_builtins(value, order="deterministic")
        if not self.teams:  # snapshots hold this document, and are hashed
            data.pop("teams", None)
        if flavors := data.pop("flavors", None):
            data["flavors"] = {name: flavors[name] for name in self.flavors}
        return msgspec.json.encode(data).decode()


def _without_defaults(value: object) -> object:
    if isinstance(value, dict):
        return {name: _without_defaults(entry) for name, entry in value.items()}
    if not isinstance(value, Section):
        return value
    defaults = asdict(type(value)())
    return {k: _without_defaults(v) for k, v in asdict(value).items() if v != defaults[k]}


def queue_name_problem(name: str) -> str:
    """What is wrong with a queue's dotted path, if anything."""
    parts = name.split(".")
    if not all(parts):
        return "a queue's dotted path may have no empty part"
    if any(part.startswith("(") for part in parts):
        return "names in parentheses are kept for queues that Fairtide makes up"
    if len(parts) > MAX_QUEUE_DEPTH:
        return f"queues nest at most {MAX_QUEUE_DEPTH} deep"
    return ""


_NAMED_SECTIONS = ("queues", "priority_classes", "flavors", "teams")


def parse_policy(data: Any) -> Policy:
    """A policy from parsed YAML or JSON. An error starts with the dotted key at fault.

    A queue or class may be only a name. Elsewhere, None is a value only where it is the default.
    """
    policy = _converted(data)
    policy.check_flavors()
    return policy


def _converted(data: Any) -> Policy:
    if isinstance(data, dict):
        data = data | {
            key: {name: {} if entry is None else entry for name, entry in data[key].items()}
            for key in _NAMED_SECTIONS
            if isinstance(data.get(key), dict)
        }
    return convert(data, Policy)


def parse_policy_document(document: str) -> Policy:
    """The policy that an event carries. There, a null section or key of a queue is left out."""
    try:
        return _converted(_without_nulls(_parse_json(document)))
    except InputError:
        # Or the depth of the caller's stack would choose between two causes.
        steps = (1 if bracket in "[{" else -1 for bracket in _NOT_BRACKETS.sub("", document))
        if max(accumulate(steps), default=0) > _MAX_JSON_DEPTH:
            raise InputError(f"the policy nests more than {_MAX_JSON_DEPTH} deep") from None
        raise


def _parse_json(document: str) -> Any:
    try:
        return msgspec.json.decode(document)
    except (msgspec.DecodeError, RecursionError):
        raise InputError("the policy is not JSON") from None


def _without_nulls(data: Any) -> Any:
    def given(section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        return {key: value for key, value in section.items() if value is not None}

    data = {} if data is None else given(data)
    for key in _NAMED_SECTIONS:
        if isinstance(data, dict) and isinstance(data.get(key), dict):
            data[key] = {name: given(entry) for name, entry in data[key].items()}
    return data
