"""A scenario's options, as devices, claims and grants. Each function uses up those it knows."""

import re
from typing import NamedTuple

from fairtide.model.devices import Device, Grant
from fairtide.model.quantity import GPU, parse_amount
from fairtide.model.shape import (
    Attachment,
    Claimed,
    DeviceClaim,
    DeviceConstraint,
    DeviceOption,
    DeviceRequest,
    NodeAffinity,
    NodeTerm,
    Requirement,
)
from support.scenario_events import each_of, flag, pairs

_OPTION = re.compile(r"([\w-]+)(?:\*(\d+|all))?(?:@(\w+):(\w+))?")


class Claim(NamedTuple):
    claim: DeviceClaim
    claimed: tuple[Claimed, ...]


def device(name, options):
    """`matches=gpu,half:memory:2Gi` has two selectors, and what the second would consume."""
    found = (each.partition(":") for each in each_of(options, "matches"))
    matches = {selector: pairs(consumed) for selector, _, consumed in found}
    extended, capacity = options.pop("extended", ""), pairs(options.pop("capacity", ""))
    return Device(
        name,
        matches | ({extended: {}} if extended else {}),
        dict.fromkeys(each_of(options, "class"), extended),
        pairs(options.pop("attributes", "")),
        shareable=bool(capacity),
        capacity=capacity,
        counters=pairs(options.pop("counters", "")),
        roaming=flag(options, "roaming"),
    )


def _option(text):
    selector, count, key, value = _OPTION.fullmatch(text).groups()
    nodes = (NodeAffinity((NodeTerm((Requirement(key, "In", (value,)),)),)),) if key else ()
    takes_all = count == "all"
    return DeviceOption(selector, selector, 1 if takes_all else int(count or 1), takes_all, nodes)


def claim(name, options):
    wants = (each.split("|") for each in each_of(options, "wants"))
    requests = tuple(DeviceRequest(tuple(map(_option, each))) for each in wants)
    names = tuple(option.name for request in requests for option in request.options)
    constraints = tuple(
        DeviceConstraint(attribute, names, distinct=kind == "distinct")
        for kind in ("same", "distinct")
        for attribute in each_of(options, kind)
    )
    claimed = ()
    if "class" in options:
        least = options.pop("least", "1")
        amounts = [parse_amount(GPU, each) for each in (least, options.pop("most", least))]
        claimed = (Claimed(options.pop("class"), options.pop("extended", ""), *amounts),)
    return Claim(DeviceClaim(name, requests, constraints, name * flag(options, "shared")), claimed)


def shape_parts(options, claims):
    own = [claims[name] for name in each_of(options, "claims")]
    return {
        "claims": tuple(each.claim for each in own),
        "claimed": tuple(part for each in own for part in each.claimed),
        "attachments": tuple(Attachment(*each.split(":")) for each in each_of(options, "attaches")),
        "exclusive_volumes": tuple(each_of(options, "exclusive")),
    }


def grants(options, claims, node):
    """`has=0` is a GPU by number. A named device is had for the first option that selects it."""
    listed = {each.name: each for each in node.devices} if node else {}
    found = []
    for name in each_of(options, "has"):
        if name.isdecimal():
            found.append(Grant(name))
            continue
        matches, roaming = listed[name].matches, listed[name].roaming
        found.append(
            next(
                Grant(name, each.name, option.name, matches[option.name], each.shared_as, roaming)
                for each in claims
                for request in each.requests
                for option in request.options
                if option.name in matches
            )
        )
    return tuple(found)
