"""What every Kubernetes object has, and where objects come from."""

import re
from dataclasses import dataclass
from typing import Any, TypedDict

from fairtide.formats.fields import Fields
from fairtide.model.events import DEFAULT_CLUSTER
from fairtide.model.limits import Name, Text

Object = dict[str, Any]  # a Kubernetes object, as parsed from JSON or YAML

DEFAULT_NAMESPACE = "default"
QUEUE_LABEL = "fairtide.io/queue"
QUEUED = "fairtide.io/queued"  # labels a pod that a dry run makes up for work that has none yet
SCHEDULER_NAME = "fairtide"  # unless another is chosen

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)


def is_label_value(text: str) -> bool:
    """Whether an API server takes it, and it isn't empty."""
    return _LABEL_VALUE.fullmatch(text) is not None


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where objects come from."""

    cluster: str = DEFAULT_CLUSTER
    epoch: int = 0
    bridged: bool = False
    jobs: bool = False  # Fairtide's pods become jobs, which live in no cluster
    for_first_release: bool = False  # 0.1.0 leads, which knows no time limits, budgets or roles
    source: str = ""
    scheduler_name: str = SCHEDULER_NAME  # that of Fairtide's pods


class Owner(Fields):
    """An entry of `ownerReferences`."""

    api_version: str = ""
    kind: str = ""
    name: Text = ""
    uid: Text = ""
    controller: bool = False

    @property
    def is_pod(self) -> bool:
        """As a Spark driver is."""
        return self.kind.lower() == "pod" and "/" not in self.api_version

    @property
    def is_job(self) -> bool:
        """Other API groups have Jobs too."""
        return self.kind.lower() == "job" and self.api_version in ("", "batch/v1")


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
    def owner(self) -> Owner | None:
        """The owner that controls the object, else a pod that owns it, and so takes it along."""
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return next((owner for owner in self.owner_references if owner.is_pod), None)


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
