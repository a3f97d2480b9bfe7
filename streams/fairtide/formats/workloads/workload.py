"""A workload, as Fairtide reads it."""

import msgspec

from fairtide.formats.metadata import Object, Owner
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.paths import list_at, merged, value_at
from fairtide.model.errors import InputError

_MAX_ROLE_CHARACTERS = 320


class Role(msgspec.Struct, frozen=True, kw_only=True):
    """Alike pods of a workload."""

    name: str  # in lower case
    count: int
    minimum: int
    template: Object  # with all that its operator adds
    at_once: int  # so many are created before any pod of its gang runs
    leader: bool = False
    stage: int = 0  # its pods are created only once some of an earlier stage have completed
    width: int = 1  # the pods of each of its Jobs
    may_grow: bool = False  # past its count, while its workload's spec stays the same

    def __post_init__(self) -> None:
        if len(self.name) > _MAX_ROLE_CHARACTERS:
            raise InputError(f"name: a role's name has at most {_MAX_ROLE_CHARACTERS} characters")

    @property
    def is_staged(self) -> bool:
        """Whether some that its gang needs come only once others run."""
        return self.at_once < self.minimum

    @property
    def priority(self) -> tuple[str, str]:
        """Its template's class, and any number written there."""
        written = (
            value_at(self.template, f"spec.{key}") for key in ("priorityClassName", "priority")
        )
        name, number = ("" if each is None else str(each) for each in written)
        return name, number

    def sized(self, count: int, minimum: int | None = None) -> "Role":
        """With other figures. One that comes later still does."""
        least = count if minimum is None else min(minimum, count)
        at_once = count if self.at_once == self.count else 0
        return msgspec.structs.replace(self, count=count, minimum=least, at_once=at_once)

    def later(self) -> "Role":
        """Created only once others run."""
        return msgspec.structs.replace(self, at_once=0)

    def amended(self, patch: Object) -> "Role":
        """With more in its template."""
        return msgspec.structs.replace(self, template=merged(self.template, patch))

    def with_container(self, key: str, name: str, **requests: str) -> "Role":
        """With one more of its `containers` or `initContainers`."""
        container = {"name": name, "resources": {"requests": requests}}
        return self.amended({"spec": {key: [*list_at(self.template, f"spec.{key}"), container]}})


class Workload(msgspec.Struct, frozen=True, kw_only=True):
    """What it means for its pods."""

    kind: Kind
    namespace: str
    name: str
    uid: str
    api_version: str = ""
    owner: Owner | None = None
    roles: tuple[Role, ...] = ()
    minimum: int = 0  # of all roles together, if it gives one
    succeeded: int = 0  # pods that it won't run again, up to as many as it runs at once
    suspended: bool = False
    finished: bool = False
    deleting: bool = False
    gang: bool | None = None  # what its annotation says
    uniform_label: str = ""
    topology: dict[str, str] = {}  # Fairtide's annotations for it, which its pods inherit
    time_limit_seconds: int = 0
    foreign_queue: str = ""  # as Kueue or Volcano names it
    kueue_class: str = ""
    problem: str = ""  # with an annotation of it

    @property
    def title(self) -> str:
        """Such as `Job/train`."""
        return f"{self.kind.kind}/{self.name}"

    @property
    def wants_gang(self) -> bool | None:
        """What its annotations say. A gang's terms on a Job make it one."""
        if self.gang is None and (self.minimum or self.uniform_label or self.topology):
            return True
        return self.gang

    def role(self, name: str) -> Role | None:
        """The role of that name, or its only one."""
        if len(self.roles) == 1:
            return self.roles[0]
        return next((role for role in self.roles if role.name == name), None)

    @property
    def workers(self) -> Role | None:
        """The role whose priority is the whole workload's."""
        return max(
            reversed(self.roles), key=lambda role: (not role.leader, role.count), default=None
        )
