"""What outsiders may read of the ledger's objects. mypy holds them to it, so nothing is copied."""

from collections.abc import Collection
from typing import Protocol

from fairtide.model.devices import Grants
from fairtide.model.events import PodEvent
from fairtide.model.policy import PreemptionPolicy
from fairtide.model.quantity import Quantities
from fairtide.model.rows import PodState
from fairtide.model.shape import Shape
from fairtide.model.state import Memory


class ReadOnlyNode(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def cluster(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def held_for(self) -> str: ...


class ReadOnlyQueue(Protocol):
    @property
    def name(self) -> str: ...


class ReadOnlyLine(Protocol):
    """Waiting pods that the rules can't tell apart. Its `LineRow` says why they wait."""

    @property
    def id(self) -> str: ...


class ReadOnlyGang(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def unit(self) -> str: ...
    @property
    def minimum(self) -> int | None: ...


class ReadOnlyProfile(Protocol):
    """A shape as the policy reads it."""

    @property
    def shape(self) -> Shape: ...
    @property
    def quantities(self) -> Quantities: ...
    @property
    def priority(self) -> int: ...


class ReadOnlyPod(Protocol):
    """`PodRecord` describes the fields that it shares with this."""

    @property
    def id(self) -> str: ...
    @property
    def event(self) -> PodEvent: ...
    @property
    def queue_name(self) -> str: ...
    @property
    def is_job(self) -> bool: ...
    @property
    def profile(self) -> ReadOnlyProfile: ...
    @property
    def gang(self) -> ReadOnlyGang | None: ...
    @property
    def line(self) -> ReadOnlyLine | None: ...
    @property
    def node(self) -> ReadOnlyNode | None: ...
    @property
    def state(self) -> PodState: ...
    @property
    def since_ms(self) -> int: ...
    @property
    def age_ms(self) -> int: ...
    @property
    def started_ms(self) -> int | None: ...
    @property
    def placement(self) -> str: ...
    @property
    def ending(self) -> str: ...
    @property
    def failures(self) -> int: ...
    @property
    def retry_ms(self) -> int: ...
    @property
    def patient_until_ms(self) -> int: ...
    @property
    def memory(self) -> Memory | None: ...
    @property
    def guest(self) -> bool: ...
    @property
    def time_limit_seconds(self) -> int: ...
    @property
    def devices(self) -> Grants: ...
    @property
    def immune_until_ms(self) -> int: ...
    @property
    def work_since_ms(self) -> int: ...
    @property
    def times_out_ms(self) -> int: ...
    def protected_until_ms(self, policy: PreemptionPolicy) -> int: ...
    @property
    def title(self) -> str:
        """`namespace/name`."""

    @property
    def shown_state(self) -> PodState:
        """Its state, with a deletion taking the place of running."""

    @property
    def queue(self) -> ReadOnlyQueue | None:
        """None for another scheduler's pod."""

    @property
    def after(self) -> "Collection[ReadOnlyPod] | None":
        """The victims that it waits for."""

    @property
    def claimants(self) -> "Collection[ReadOnlyPod] | None":
        """Those that wait for it to go."""
