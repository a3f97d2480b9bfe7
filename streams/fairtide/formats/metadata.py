"""What every Kubernetes object has, and where objects come from."""

from dataclasses import dataclass
from typing import Any, TypedDict

from fairtide.formats.fields import Fields
from fairtide.model.events import DEFAULT_CLUSTER
from fairtide.model.limits import Name, Text

Object = dict[str, Any]  # a Kubernetes object, as parsed from JSON or YAML

DEFAULT_NAMESPACE = "default"
SCHEDULER_NAME = "fairtide"  # unless another is chosen


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where objects come from."""

    cluster: str = DEFAULT_CLUSTER
    epoch: int = 0
    bridged: bool = False
    jobs: bool = False  # Fairtide's pods become jobs, which live in no cluster
    source: str = ""
    scheduler_name: str = SCHEDULER_NAME  # that of Fairtide's pods


class Owner(Fields):
    """An entry of `ownerReferences`."""

    uid: Text = ""
    controller: bool = False


class Metadata(Fields):
    """An object's `metadata`. One written by hand may have only a name."""

    name: Name
    namespace: Text = ""
    uid: Text = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[Name, Text] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()

    def __post_init__(self) -> None:
        self.namespace = self.namespace or DEFAULT_NAMESPACE

    @property
    def version(self) -> int:
        """The resource version, or 0 without one that can be compared."""
        text = self.resource_version
        return int(text) if text.isdecimal() and len(text) < 19 else 0

    @property
    def controller(self) -> str:
        """The uid of the owner that controls the object, if any."""
        for owner in self.owner_references:
            if owner.controller:
                return owner.uid
        return ""


class Named(Fields):
    """An object of which only the metadata matters."""

    metadata: Metadata


class Header(TypedDict):
    """The fields that the events of all objects have."""

    source: str
    time_ms: int
    cluster: str
    epoch: int
    version: int


def header(metadata: Metadata, origin: Origin, time_ms: int) -> Header:
    """The first fields of the object's event."""
    return {
        "source": origin.source,
        "time_ms": time_ms,
        "cluster": origin.cluster,
        "epoch": origin.epoch,
        "version": metadata.version,
    }
