"""Devices that a node has by name, and those that a pod is given.

An existing volume that no claim has yet is a device too: a node reaches it, and one pod gets it.
"""

from typing import Annotated

import msgspec

from fairtide.model.limits import FEW, MANY, Labels, Name, Resources, Text
from fairtide.model.quantity import parse_amounts


class Device(msgspec.Struct, frozen=True, omit_defaults=True):
    """One of a node's. They are tried in their order."""

    name: Name
    # The selectors that take it, each with what it would consume of a shareable device. A plain
    # request for an extended resource has that resource's name as its selector.
    matches: Annotated[dict[Name, Resources], MANY] = {}
    classes: Annotated[dict[Name, Text], FEW] = {}  # each with its extended resource, if any
    attributes: Labels = {}  # those that constraints name
    shareable: bool = False
    capacity: Resources = {}  # of a shareable one
    counters: Resources = {}  # what it takes of the node's while it is in use
    roaming: bool = False  # other nodes reach it too, under the same name

    def __post_init__(self) -> None:
        for quantities in (self.capacity, self.counters, *self.matches.values()):
            if quantities:
                parse_amounts(quantities)


class Grant(msgspec.Struct, frozen=True, gc=False):
    """A device that a pod has, whole or in part."""

    device: Name  # for a GPU that its node only counts: its number, from 0
    claim: Text = ""  # as the shape names it; empty for a plain request
    request: Text = ""  # the claim's option or, for a plain request of a named device, its resource
    consumed: Resources = {}  # of a shareable device
    shared_as: Text = ""  # pods that share a claim have the same grants
    roaming: bool = False

    def __post_init__(self) -> None:
        if self.consumed:
            parse_amounts(self.consumed)


Grants = tuple[Grant, ...]


def device_names(grants: Grants) -> list[str]:
    """Each once."""
    return list(dict.fromkeys(grant.device for grant in grants))
