"""Changes and rows, as the lines that scenarios expect."""

import msgspec

from fairtide.model.changes import Decision, Figure, Hold, Kind, Ready, SearchMark
from support.scenario_events import RESOURCES, UNITS_MS

_SHORT_NAMES = {name: short for short, name in RESOURCES.items()}


def last_part(name):
    return name.rpartition("/")[2]


def elapsed(time_ms):
    text = ""
    for unit, unit_ms in UNITS_MS.items():
        count, time_ms = divmod(time_ms, unit_ms)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def value(item):
    if isinstance(item, dict):
        named = sorted((_SHORT_NAMES.get(key, key), each) for key, each in item.items())
        return " ".join(f"{key}={each}" for key, each in named) or "none"
    if isinstance(item, msgspec.Struct):
        return "(" + " ".join(value(each) for each in msgspec.structs.astuple(item)) + ")"
    if isinstance(item, tuple):
        return " ".join(map(value, item)) or "none"
    return "none" if item in (None, "") else str(item)


def _decision(decision):
    if decision.kind is Kind.PLACED:
        after = ", ".join(sorted(last_part(victim.id) for victim in decision.after))
        when = "" if decision.ready else f" after {after}" if after else " with its gang"
        devices = "+".join(grant.device for grant in decision.devices)
        where = f"{decision.node}[{devices}]" if devices else decision.node
        return f"place {decision.uid} on {where}{when}{' as a guest' * decision.guest}"
    verb = "preempt" if decision.kind is Kind.PREEMPTED else "withdraw"
    claimant = f" for {last_part(decision.claimant.id)}" if decision.claimant else ""
    despite = " despite its budget" * decision.despite_budget
    return f"{verb} {decision.uid}{claimant}: {decision.reason}{despite}"


def change(item):
    if isinstance(item, Decision):
        return _decision(item)
    if isinstance(item, Ready):
        return f"ready {last_part(item.pod_id)}"
    if isinstance(item, Hold):
        if item.ended:
            return f"end hold for {last_part(item.name)}: {item.ended}"
        kept = [*map(last_part, item.nodes), *(f"limit of {name}" for name in item.limits)]
        return f"hold {', '.join(kept)} for {last_part(item.name)}{' overdue' * item.overdue}"
    if isinstance(item, SearchMark):
        return "search ends" if item.finished else f"search goes on after {item.searched}"
    if isinstance(item, Figure):
        if item.reclaimable is None:
            return f"unpublish {item.node}: {item.cause}"
        return " ".join([f"publish {item.node}:", *map(value, (item.reclaimable, *item.zones))])
    return f"overload of {item.node} {'ends' if item.since_ms is None else 'begins'}"
