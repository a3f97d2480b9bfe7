"""Exclusive placement, as the webhooks of JobSet and LeaderWorkerSet write it."""

from fairtide.formats.workloads.paths import list_at, nested
from fairtide.formats.workloads.workload import Role

_REQUIRED = "spec.affinity.{}.requiredDuringSchedulingIgnoredDuringExecution"


def with_a_domain_to_itself(role: Role, label: str, value: str, topology_key: str) -> Role:
    """Its pods get the label, keep together, and shun those with another value of it."""
    own = {"key": label, "operator": "In", "values": [value]}
    others = [{"key": label, "operator": "Exists"}, own | {"operator": "NotIn"}]
    role = role.amended({"metadata": {"labels": {label: value}}})
    for kind, tests in (("podAffinity", [own]), ("podAntiAffinity", others)):
        path = _REQUIRED.format(kind)
        term = {"topologyKey": topology_key, "labelSelector": {"matchExpressions": tests}}
        role = role.amended(nested(path, [*list_at(role.template, path), term]))
    return role
