"""The fields of Kueue's objects that are read, in `v1beta1` and `v1beta2`."""

from typing import Any

from msgspec import field

from fairtide.formats.fields import Fields

GROUP = "kueue.x-k8s.io"
NEVER, NOT_STOPPED = "Never", "None"


class ResourceQuota(Fields):
    name: str
    nominal_quota: str
    borrowing_limit: str | None = None
    lending_limit: str | None = None


class FlavorQuotas(Fields):
    name: str
    resources: tuple[ResourceQuota, ...] = ()


class ResourceGroup(Fields):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


class FairSharing(Fields):
    weight: str = "1"


class QuotaSpec(Fields):
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing = field(default_factory=FairSharing)


class CohortSpec(QuotaSpec):
    parent_name: str = ""
    parent: str = ""


class BorrowWithinCohort(Fields):
    policy: str = NEVER


class Preemption(Fields):
    reclaim_within_cohort: str = NEVER
    within_cluster_queue: str = NEVER
    borrow_within_cohort: BorrowWithinCohort = field(default_factory=BorrowWithinCohort)


class FlavorFungibility(Fields):
    when_can_borrow: str = "MayStopSearch"
    when_can_preempt: str = "TryNextFlavor"


class ClusterQueueSpec(QuotaSpec):
    cohort_name: str = ""
    cohort: str = ""
    namespace_selector: Any = None
    queueing_strategy: str = "BestEffortFIFO"
    flavor_fungibility: FlavorFungibility = field(default_factory=FlavorFungibility)
    preemption: Preemption = field(default_factory=Preemption)
    stop_policy: str = NOT_STOPPED


class LocalQueueSpec(Fields):
    cluster_queue: str
    stop_policy: str = NOT_STOPPED
    fair_sharing: FairSharing = field(default_factory=FairSharing)


class FlavorSpec(Fields):
    node_labels: dict[str, str] = {}
    topology_name: str = ""


class Level(Fields):
    node_label: str


class TopologySpec(Fields):
    levels: tuple[Level, ...] = ()
