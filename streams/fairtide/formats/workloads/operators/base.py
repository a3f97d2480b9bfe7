"""What an operator does that the table can't say. A kind that a user adds does none of it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fairtide.formats.metadata import QUEUE_LABEL, Metadata, Object
from fairtide.formats.workloads.kinds import Kind, RoleSpec
from fairtide.formats.workloads.paths import (
    count_at,
    list_at,
    made_at,
    mapping_at,
    text_at,
    value_at,
)
from fairtide.formats.workloads.workload import Role, Workload
from fairtide.model.errors import InputError

Find = Callable[[str, str], Object | None]  # an object in the files, by kind and name


class Listed(NamedTuple):
    """A role as the table reads it, and the part of the workload that has it."""

    role: Role
    part: Object


class PodToCome(NamedTuple):
    """A pod that the operator would create."""

    name: str
    role: Role
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    volumes: dict[str, str] = {}  # the claim of each, in place of its template's of that name


def parts_of(kind: Kind, raw: Object) -> Iterator[tuple[RoleSpec, str, Object]]:
    """Each role that the workload has: its row, its path, and what is there."""
    for spec in kind.roles:
        if isinstance(value_at(raw, spec.at), list):
            list_at(raw, spec.at)
            for index, part in enumerate(value_at(raw, spec.at)):
                if part is not None:
                    yield spec, f"{spec.at}[{index}]", part
        elif mapping_at(raw, spec.at):
            yield spec, spec.at, value_at(raw, spec.at)


def listed_roles(kind: Kind, raw: Object) -> list[Listed]:
    """As the table alone has them."""
    listed = []
    for spec, path, part in parts_of(kind, raw):
        try:
            count = count_at(part, spec.count, 1)
            role = Role(
                name=(text_at(part, spec.name_at) if spec.name_at else spec.name).lower(),
                count=count,
                minimum=min(count, count_at(part, spec.minimum, count)),
                template=mapping_at(part, spec.template),
                at_once=0 if spec.later else count,
                leader=spec.leader,
            )
        except InputError as error:
            raise InputError(f"{path}.{error}") from None
        listed.append(Listed(role, part))
    return listed


def set_queue(labelled: Object, path: str, queue: str | None) -> None:
    """Give the labels at a path the queue's, or take it away."""
    if queue is not None:
        made_at(labelled, path)[QUEUE_LABEL] = queue
    elif QUEUE_LABEL in mapping_at(labelled, path):
        del value_at(labelled, path)[QUEUE_LABEL]


class Operator:
    """It creates each role's pods from its template, and adds nothing that bears on them."""

    def roles(self, raw: Object, listed: list[Listed]) -> list[Role]:
        """The roles as the operator understands them."""
        return [each.role for each in listed]

    def role_of(self, kind: Kind, pod: Metadata) -> str:
        """The name of a pod's role."""
        return next((pod.labels[key] for key in kind.role_labels if key in pod.labels), "").lower()

    def has_labelled(self, pod: Metadata) -> bool:
        """Whether a pod's `name_label` is this operator's, since others may write the same."""
        return True

    def succeeded(self, raw: Object) -> int:
        """How many pods it won't run again even if they are deleted, up to its size."""
        return 0

    def cleans_up(self, pod: Metadata) -> bool:
        """Whether the workload's deletion waits for this pod to run."""
        return False

    def may_suspend(self, raw: Object) -> bool:
        """Whether setting its switch does no harm."""
        return True

    def child(self, raw: Object, find: Find) -> Object | None:
        """The workload that it creates, if it has no pod templates of its own."""
        return None

    def pod_count(self, workload: Workload, raw: Object) -> int:
        """How many of the first of `pods` it would create."""
        return sum(role.count for role in workload.roles)

    def pods(self, workload: Workload, raw: Object) -> Iterator[PodToCome]:
        """Those that it would have at once."""
        for role in workload.roles:
            stem = "-".join(filter(None, (workload.name, role.name)))
            labels = dict.fromkeys(workload.kind.role_labels[:1], role.name)
            yield from (PodToCome(f"{stem}-{index}", role, labels) for index in range(role.count))

    def templates(self, kind: Kind, raw: Object) -> Iterator[Object]:
        """The parts of it whose `metadata` reaches its pods, to be changed in place."""
        for spec, _, part in parts_of(kind, raw):
            if mapping_at(part, spec.template):
                yield value_at(part, spec.template)

    def pass_on(self, kind: Kind, raw: Object, queue: str | None) -> None:
        """Change it so that its pods get the queue's label, or none."""
        for template in self.templates(kind, raw):
            set_queue(template, "metadata.labels", queue)

    def passed_on(self, kind: Kind, raw: Object) -> str | None:
        """The queue that `pass_on` has given it."""
        labels = (mapping_at(each, "metadata.labels") for each in self.templates(kind, raw))
        return next((str(each[QUEUE_LABEL]) for each in labels if QUEUE_LABEL in each), None)
