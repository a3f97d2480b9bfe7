"""The objects in a file, which no API server has checked."""

from typing import Any

from fairtide.formats.objects import Found, objects_in
from fairtide.formats.policy_objects.names import (
    API_VERSION,
    GROUP,
    PATH_KEY,
    PLURALS,
    POOL,
    POOL_KEY,
    QUEUE,
    pool_of,
    title_of,
)
from fairtide.formats.policy_objects.reading import read_objects
from fairtide.formats.policy_values import suggestion
from fairtide.formats.workloads.kinds import Kinds
from fairtide.model.errors import InputError, quoted
from fairtide.model.policy import Policy

_KEYS = ("apiVersion", "kind", "metadata", "spec", "status")


def are_objects(documents: list[Any]) -> bool:
    """Whether they are Kubernetes objects, rather than a policy with its own keys."""
    return any(isinstance(each, dict) and "kind" in each for each in documents)


def policy_in(documents: list[Any], pool: str | None) -> Policy:
    """The policy of their only pool, or else of `pool`. Other kinds are passed over."""
    ours = [_checked(each) for each in objects_in(documents, "", Kinds(())) if _is_ours(each)]
    by_title: dict[str, Found] = {}
    for each in ours:
        if (earlier := by_title.setdefault(title_of(each.raw), each)) is not each:
            raise each.error(f"it is also defined at {earlier.place()}")
    pools = {pool_of(each.raw): each.raw for each in ours if each.kind == POOL}
    if not pools:
        hint = "" if ours else "; `fairtide import` makes a policy of Kueue's or Volcano's"
        raise InputError(f"these Kubernetes objects make no policy without a {POOL}{hint}")
    for each in ours:
        if (name := pool_of(each.raw)) not in pools:
            raise each.error(f"spec.{POOL_KEY}: there is no {POOL} {quoted(name)}")
    chosen = next(iter(pools)) if len(pools) == 1 else pool
    if chosen not in pools:
        raise InputError(f"it has the objects of several pools ({', '.join(pools)}); give one's")
    queues = [each.raw for each in ours if each.kind == QUEUE and pool_of(each.raw) == chosen]
    reading = read_objects(pools[chosen], queues)
    if reading.policy is None:
        raw, cause = reading.faults[0]
        raise by_title[title_of(raw)].error(cause)
    return reading.policy


def _is_ours(found: Found) -> bool:
    """Either sign is enough, so that a slip in the other doesn't lose a queue."""
    group = str(found.raw.get("apiVersion")).partition("/")[0]
    return group == GROUP or found.kind.lower().startswith("fairtide")


def _checked(found: Found) -> Found:
    raw = found.raw
    if found.kind not in PLURALS:
        raise found.error(f"kind: it is unknown; {suggestion(found.kind, PLURALS)}")
    if raw.get("apiVersion", API_VERSION) != API_VERSION:
        raise found.error(f"apiVersion: expected {API_VERSION}")
    for key in raw:
        if key not in _KEYS:
            raise found.error(f"{key}: unknown key; {suggestion(key, _KEYS)}")
    if not found.metadata("name"):
        raise found.error("metadata: it has no name")
    raw["kind"] = found.kind  # a typed list's items may leave it out
    if not isinstance(spec := raw.setdefault("spec", {}), dict):
        raise found.error("spec: expected keys and values, or {}")
    for key in (POOL_KEY, PATH_KEY) if found.kind == QUEUE else ():
        if key in spec and not (spec[key] and isinstance(spec[key], str)):
            raise found.error(f"spec.{key}: expected a name")
    return found
