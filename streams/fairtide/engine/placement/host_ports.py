"""Host ports: no two pods on a node take the same one."""

from collections.abc import Iterator

from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.shape import HostPort

_ANY_ADDRESS = frozenset({"", "0.0.0.0"})


def port_rivals(pod: Pod, node: Node) -> Iterator[Pod]:
    """The node's pods that take a port of this one's."""
    ports = pod.profile.shape.host_ports
    for other in node.port_users if ports else ():
        if any(_clash(a, b) for a in ports for b in other.profile.shape.host_ports):
            yield other


def _clash(one: HostPort, other: HostPort) -> bool:
    return (one.port, one.protocol) == (other.port, other.protocol) and (
        one.address == other.address or not _ANY_ADDRESS.isdisjoint((one.address, other.address))
    )
