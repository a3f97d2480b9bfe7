"""Telling a restored pool of the jobs that were started in its lost rounds."""

from collections.abc import Mapping

from msgspec.structs import replace

from fairtide.core import LedgerView
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import NO_CLUSTER, NodeEvent, PodEvent, object_id
from fairtide.model.teams import RESERVED


def adoptions(
    ledger: LedgerView, nodes_by_uid: Mapping[str, str], source: str, time_ms: int
) -> list[PodEvent]:
    """Each job's own event with its node, unless the pool has it there. All or none."""
    named: dict[str, list[NodeEvent]] = {}
    for id_, node in ledger.nodes.items():
        for name in (id_, node.name) if not node.bridged else ():
            named.setdefault(name, []).append(node)
    events = []
    for uid, name in nodes_by_uid.items():
        if (pod := ledger.pods.get(object_id(NO_CLUSTER, uid))) is None:
            hint = "" if uid.startswith(RESERVED) else ". A team's uid needs --team"
            raise InputError(
                f"the pool has no job with the uid {quoted(uid)}; have it submitted again, and "
                f"see that a scheduler runs{hint}"
            )
        node = _only(named.get(name, []), name)
        if not (pod.node and pod.node.id == object_id(node.cluster, node.name)):
            said = replace(pod.event, source=source, time_ms=time_ms, created_ms=pod.age_ms)
            events.append(replace(said, node=node.name, node_cluster=node.cluster))
    return events


def _only(nodes: list[NodeEvent], name: str) -> NodeEvent:
    if not nodes:
        raise InputError(f"the pool has no node {quoted(name)} that takes jobs; send it again")
    if len(nodes) > 1:
        raise InputError(f"several clusters have a node {quoted(name)}; write CLUSTER/NAME")
    return nodes[0]
