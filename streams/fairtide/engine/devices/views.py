"""A node as a question sees it: now, once leaving pods are gone, or drained further."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from fairtide.ledger.state.objects import LEAVING, Node, Pod


class Drained(NamedTuple):
    """A node as it would be once some of its pods have ended."""

    room: Mapping[str, int]
    stays: Callable[[Pod], bool]  # whether a rival would still be there


View = bool | Drained  # a flag is `soon`


def room_in(view: View, node: Node) -> Mapping[str, int]:
    """What is free there."""
    return view.room if isinstance(view, Drained) else node.soon if view else node.free


def is_there(view: View, pod: Pod) -> bool:
    """Whether a pod on a node counts."""
    return view.stays(pod) if isinstance(view, Drained) else not view or pod.presence is not LEAVING
