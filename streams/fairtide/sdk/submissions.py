"""What a team writes to its topic: one JSON object a message.

These types are the list of what a team may say. A field that is added to an event or a shape stays
out of a team's reach until someone has judged it, and named it here.
"""

import re
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from fairtide.formats.policy_values import suggestion
from fairtide.model.conversion import convert
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import GangCount, GangSpec
from fairtide.model.limits import (
    FEW,
    MANY,
    MAX_ARRAY_SIZE,
    MAX_EXEMPT_PODS,
    MAX_RESOURCES,
    Count,
    Labels,
    Name,
    Sentence,
    Text,
)
from fairtide.model.shape import (
    Blocker,
    HostPort,
    NodeAffinity,
    PodTerm,
    PreferredNodes,
    PreferredPods,
    Selector,
    Spread,
    Toleration,
    TopologyRule,
)
from fairtide.sdk.typed_json import fields_as_meant

# With its team's name before it and a member's number after, it is still within an event's limit.
OwnName = Annotated[str, Meta(min_length=1, max_length=190)]
OwnText = Annotated[str, Meta(max_length=190)]
ArraySize = Annotated[int, Meta(ge=0, le=MAX_ARRAY_SIZE)]

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class _Message(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
    tag_field="kind",
):
    def __post_init__(self) -> None:
        for key in ("uid", "name"):
            if _CONTROL.search(text := getattr(self, key, "")):
                raise InputError(f"{key}: {quoted(text)} has a control character")
        if getattr(self, "array_size", 0) and getattr(self, "gang_size", 0):
            raise InputError("give array_size or gang_size, but not both")


class Job(_Message, frozen=True, kw_only=True, tag="job"):
    """A job, an array of `array_size` alike ones, or a gang of `gang_size` that start together."""

    uid: OwnName
    requests: Annotated[dict[Name, str | int | float], Meta(max_length=MAX_RESOURCES)]
    name: OwnText = ""
    queue: Text = ""
    queue_alias: Text = ""
    namespace: Text = ""
    labels: Labels = {}
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = 0
    priority_class: Text = ""
    time_limit: Text = ""
    array_size: ArraySize = 0
    gang_size: GangCount = 0
    gang_minimum: GangCount = 0
    topology_required: Text = ""
    topology_preferred: Text = ""
    topology_slices: Annotated[dict[Name, GangCount], FEW] | Text = ""
    gang: GangSpec | None = None
    gang_run: Text = ""
    role: Text = ""
    owner: OwnText = ""
    workload: OwnText = ""
    never_preempts: bool = False
    node_selector: Labels = {}
    node_affinity: Annotated[tuple[NodeAffinity, ...], FEW] = ()
    tolerations: Annotated[tuple[Toleration, ...], MANY] = ()
    host_ports: Annotated[tuple[HostPort, ...], MANY] = ()
    pod_affinity: Annotated[tuple[PodTerm, ...], FEW] = ()
    pod_anti_affinity: Annotated[tuple[PodTerm, ...], FEW] = ()
    spread: Annotated[tuple[Spread, ...], FEW] = ()
    topology: Annotated[tuple[TopologyRule, ...], FEW] = ()
    preferred_nodes: Annotated[tuple[PreferredNodes, ...], FEW] = ()
    preferred_pods: Annotated[tuple[PreferredPods, ...], FEW] = ()
    preferred_spread: Annotated[tuple[Spread, ...], FEW] = ()
    blockers: Annotated[tuple[Blocker, ...], FEW] = ()


class End(_Message, frozen=True, kw_only=True, tag="end"):
    """A job has ended, and its room is free. With a size, a whole array or gang has."""

    uid: OwnName
    failed: bool = False
    array_size: ArraySize = 0
    gang_size: GangCount = 0


class Cancel(_Message, frozen=True, kw_only=True, tag="cancel"):
    """A job is no longer wanted, and doesn't run. The same as an `end` that has `failed`."""

    uid: OwnName
    array_size: ArraySize = 0
    gang_size: GangCount = 0


class Answer(_Message, frozen=True, kw_only=True, tag="outcome"):
    """What came of a decision, which is named by its `id` on the feed."""

    uid: OwnName
    decision: Name
    outcome: Literal["stopped", "failed", "kept"]
    detail: Sentence = ""


class Group(_Message, frozen=True, kw_only=True, tag="group"):
    """The minimum of a gang whose members give none, and that of each of its roles."""

    name: OwnName
    namespace: Text = ""
    minimum: GangCount = 1
    roles: Annotated[dict[Name, GangCount], MANY] = {}
    succeeded: GangCount = 0
    deleted: bool = False


class Budget(_Message, frozen=True, kw_only=True, tag="budget"):
    """Of the team's running jobs that it selects, so many may be preempted at a time."""

    name: OwnName
    namespace: Text = ""
    labels: Labels | None = None
    selector: Selector | None = None
    disruptions_allowed: Count = 0
    exempt: Annotated[tuple[OwnName, ...], Meta(max_length=MAX_EXEMPT_PODS)] = ()
    deleted: bool = False


class Sync(_Message, frozen=True, kw_only=True, tag="sync"):
    """Asks for a `synced` on the feed, once all before it has been forwarded or refused."""

    token: Text = ""


Submission = Job | End | Cancel | Answer | Group | Budget | Sync

_KINDS: dict[str, type[Submission]] = {
    kind.__struct_config__.tag: kind for kind in get_args(Submission)
}
# The fields of a job that are those of its shape.
SHAPE_FIELDS = (
    "priority",
    "priority_class",
    "role",
    "never_preempts",
    "node_selector",
    "node_affinity",
    "tolerations",
    "host_ports",
    "pod_affinity",
    "pod_anti_affinity",
    "spread",
    "topology",
    "preferred_nodes",
    "preferred_pods",
    "preferred_spread",
    "blockers",
)


def parse_submission(data: dict[str, Any]) -> Submission:
    """From `parse_object`. Raises `InputError`, which starts with the key at fault."""
    written = data.get("kind")
    if not isinstance(written, str):
        raise InputError(f"kind: give one of {', '.join(_KINDS)}")
    if (kind := _KINDS.get(written.strip().lower())) is None:
        raise InputError(f"kind: {quoted(written)} is unknown; {suggestion(written, _KINDS)}")
    fields = {key: entry for key, entry in data.items() if key != "kind"}
    return convert(fields_as_meant(fields, kind), kind, strict=False)
