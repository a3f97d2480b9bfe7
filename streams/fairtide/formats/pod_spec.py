"""The fields of a pod that scheduling needs. Its environment and commands are never read.

Constraints stay as they were parsed until a new shape is built, when their unknown fields are
looked for.
"""

from typing import Annotated, Any

from msgspec import Meta, field

from fairtide.formats.fields import Fields
from fairtide.formats.metadata import Metadata
from fairtide.model.limits import Seconds, Text

Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
_PortNumber = Annotated[int, Meta(ge=0, le=65535)]


class Port(Fields):
    """A container's port."""

    container_port: _PortNumber = 0
    host_port: _PortNumber = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


class RestartRule(Fields):
    """What is restarted when a container exits."""

    action: str = ""


class Mount(Fields):
    """A container's volume mount."""

    bind_mount_options: tuple[str, ...] = ()


class Container(Fields):
    """A container or init container."""

    name: str = ""
    resources: dict[str, Any] = {}
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Whether, as an init container, it runs for the pod's whole life."""
        return self.restart_policy.lower() == "always"


class ClaimSource(Fields):
    """The claim behind a volume."""

    claim_name: str


class Volume(Fields):
    """A pod's volume. Only those with a claim bear on where it runs."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Fields | None = None


class Mention(Fields):
    """A scheduling gate."""

    name: str = ""


class ClaimReference(Fields):
    """A resource claim of the pod's, in its spec or in its status."""

    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str = ""


class PodSpec(Fields):
    """A pod's `spec`."""

    containers: Annotated[tuple[Container, ...], Meta(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    ephemeral_containers: tuple[Container, ...] = ()
    resources: dict[str, Any] = {}
    overhead: dict[str, str] = {}
    scheduler_name: str = ""
    node_name: Text = ""
    priority: Priority | None = None
    priority_class_name: Text = ""
    preemption_policy: str = ""
    active_deadline_seconds: Seconds = 0
    host_network: bool = False
    host_users: bool = True
    node_selector: dict[str, str] = {}
    affinity: dict[str, Any] = {}
    tolerations: tuple[dict[str, Any], ...] = ()
    topology_spread_constraints: tuple[dict[str, Any], ...] = ()
    scheduling_gates: tuple[Mention, ...] = ()
    scheduling_group: dict[str, Any] = {}
    workload_ref: Fields | None = None
    resource_claims: tuple[ClaimReference, ...] = ()
    volumes: tuple[Volume, ...] = ()


class Granted(Fields):
    """The resources that a running container or pod has now."""

    requests: dict[str, str] = {}


class ContainerStatus(Fields):
    """What a container holds, which differs from its spec during a resize."""

    name: str = ""
    resources: Granted | None = None
    allocated_resources: dict[str, str] = {}


class Condition(Fields):
    """One of a pod's conditions."""

    type: str = ""
    status: str = ""
    reason: str = ""


class PodStatus(Fields):
    """A pod's `status`."""

    phase: str = ""
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Granted | None = None  # of the pod as a whole
    allocated_resources: dict[str, str] = {}
    nominated_node_name: Text = ""
    resource_claim_statuses: tuple[ClaimReference, ...] = ()
    extended_resource_claim_status: ClaimReference | None = None


class Pod(Fields):
    """A pod."""

    metadata: Metadata
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)
