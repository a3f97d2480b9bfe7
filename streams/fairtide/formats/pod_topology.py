"""A pod's topology rules: its own annotations' and its workloads'."""

from collections.abc import Mapping

from fairtide.formats.membership import Membership
from fairtide.formats.metadata import Metadata
from fairtide.formats.pod_spec import PodSpec
from fairtide.formats.requests import Resize, pod_requests
from fairtide.formats.topology import asks_for_topology, topology_rules
from fairtide.formats.workloads.index import Lineage
from fairtide.model.shape import TopologyRule, digest_of


def rules_for(
    annotations: Mapping[str, str], spec: PodSpec, membership: Membership, lineage: Lineage
) -> tuple[TopologyRule, ...]:
    """The nearest annotation of each key counts. Raises `InputError`."""
    for workload in lineage.known:
        if workload.topology:
            annotations = {**workload.topology, **annotations}
    if not asks_for_topology(annotations):
        return ()
    kind = membership.role or digest_of((pod_requests(spec, Resize()), spec.node_selector))[:12]
    # As in Kueue, each Job of a JobSet is a slice unless a size is given.
    job_sets = (each for each in lineage.known if each.kind.kind == "JobSet")
    width = next((role.width for each in job_sets if (role := each.role(membership.role))), 0)
    uniform_label = membership.gang.uniform_label if membership.gang else ""
    rules = topology_rules(annotations, kind, width)
    # A uniform label meets such a rule, without the policy's levels.
    return tuple(each for each in rules if each.level != uniform_label or each.slice_size)


def lacks_a_gang(binding: list[TopologyRule], pod: Metadata, membership: Membership) -> bool:
    """Whether the rules are meant for siblings that Fairtide would place one by one."""
    if membership.gang is not None or membership.is_alone:
        return False
    return any(pod.owner or each.slice_size > 1 for each in binding)
