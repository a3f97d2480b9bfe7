"""The condition `Ready` of a policy's objects."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from fairtide.formats.metadata import Object
from fairtide.formats.policy_objects.names import QUEUE, path_of, title_of
from fairtide.formats.policy_objects.reading import Fault, Reading
from fairtide.kube.policy_table import edition_of
from fairtide.model.policy import Policy


class Reason(StrEnum):
    IN_FORCE = "InForce"
    PENDING = "Pending"
    INVALID = "Invalid"
    HELD_BACK = "HeldBack"
    INCOMPLETE = "Incomplete"
    OTHER_CLUSTER = "OtherCluster"
    NOT_SENT = "NotSent"
    REJECTED = "Rejected"


class Condition(NamedTuple):
    reason: Reason
    message: str


IN_FORCE = Condition(Reason.IN_FORCE, "the pool's policy has it as it is written")
Conditions = dict[tuple[str, int], Condition]  # by the edition of an object


def held_back(faults: list[Fault]) -> Condition:
    more = f" (and {len(faults) - 1:,} more)" if len(faults) > 1 else ""
    return Condition(Reason.HELD_BACK, f"{title_of(faults[0].raw)}: {faults[0].cause}{more}")


def conditions_of(
    objects: Iterable[Object], reading: Reading, whole: Condition, in_force: Policy
) -> Conditions:
    """A queue that is in force as written stays ready, whatever holds up the `whole` set."""
    conditions = {}
    for raw in objects:
        written = reading.queues.get(path_of(raw)) if raw["kind"] == QUEUE else None
        is_in_force = written is not None and written == in_force.queues.get(path_of(raw))
        conditions[edition_of(raw)] = IN_FORCE if is_in_force else whole
    for raw, cause in reading.faults:
        conditions[edition_of(raw)] = Condition(Reason.INVALID, cause)
    return conditions
