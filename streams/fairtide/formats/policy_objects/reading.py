"""One pool's objects as a policy, or else which of them are at fault."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import inspect

from fairtide.formats.metadata import Object
from fairtide.formats.policy_objects.names import (
    ANY_QUEUE_KEY,
    PATH_KEY,
    POOL_KEY,
    QUEUE,
    path_of,
    title_of,
)
from fairtide.formats.policy_values import typed
from fairtide.model.conversion import convert
from fairtide.model.errors import InputError, quoted
from fairtide.model.policy import Policy, QueuePolicy, parse_policy

_POLICY, _QUEUE, _FLAG = map(inspect.type_info, (Policy, QueuePolicy, bool))


class Fault(NamedTuple):
    """`cause` starts with the field, such as `spec.limit`."""

    raw: Object
    cause: str


@dataclass
class Reading:
    """It has either a policy or faults."""

    policy: Policy | None = None
    faults: list[Fault] = field(default_factory=list)
    queues: dict[str, QueuePolicy] = field(default_factory=dict)  # those sound in themselves


def read_objects(pool: Object, queues: Sequence[Object]) -> Reading:
    """Each object must have its `kind`, its name, and a mapping as its `spec`."""
    reading = Reading()
    by_path: dict[str, Object] = {}
    written = {}
    for raw in queues:
        path = path_of(raw)
        if (first := by_path.setdefault(path, raw)) is not raw:
            for one, other in ((raw, first), (first, raw)):
                cause = f"spec.{PATH_KEY}: {title_of(other)} is the queue {quoted(path)} too"
                reading.faults.append(Fault(one, cause))
            continue
        try:
            written[path] = typed(_as_text(_without(raw, POOL_KEY, PATH_KEY)), _QUEUE, "spec")
            reading.queues[path] = convert(written[path], QueuePolicy, "spec")
        except InputError as error:
            reading.faults.append(Fault(raw, str(error)))
    try:
        settings = _settings(pool, has_queues=bool(queues))
    except InputError as error:
        reading.faults.append(Fault(pool, str(error)))
    if not reading.faults:
        try:
            reading.policy = parse_policy(settings | {"queues": written})
        except InputError as error:
            reading.faults.append(_blamed(str(error), pool, by_path))
    return reading


def _without(raw: Object, *keys: str) -> Object:
    return {key: value for key, value in raw["spec"].items() if key not in keys}


def _as_text(value: Any) -> Any:
    """As a file's values are read, so that both get the same checks and make equal policies."""
    if isinstance(value, dict):
        return {key: _as_text(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return None if value is None else str(value)


def _settings(pool: Object, *, has_queues: bool) -> Object:
    spec = _as_text(pool["spec"])
    if "queues" in spec:
        raise InputError(f"spec.queues: each queue is a {QUEUE} of its own")
    takes_any = typed(spec.pop(ANY_QUEUE_KEY, "false"), _FLAG, f"spec.{ANY_QUEUE_KEY}")
    if "flavors" in spec:
        spec["flavors"] = _by_name(spec["flavors"])
    settings: Object = typed(spec, _POLICY, "spec")
    # Left set, it would let the deletion of the last queue lift every limit.
    if has_queues and takes_any:
        raise InputError(f"spec.{ANY_QUEUE_KEY}: the pool has a {QUEUE}, so remove this key")
    if not (has_queues or takes_any):
        raise InputError(
            f"spec: no {QUEUE} is of this pool, so any queue would run without limits; "
            f"if that is meant, set {ANY_QUEUE_KEY}: true"
        )
    return settings


def _by_name(flavors: Any) -> Object:
    """They are a list because their order matters, and an API server sorts a mapping's keys."""
    if not isinstance(flavors, list):
        raise InputError("spec.flavors: expected a list, such as [{name: h100, node_labels: ...}]")
    named = {}
    for index, flavor in enumerate(flavors):
        name = flavor.pop("name", None) if isinstance(flavor, dict) else None
        if not name or not isinstance(name, str):
            raise InputError(f"spec.flavors[{index}]: it has no name")
        if name in named:
            raise InputError(f"spec.flavors[{index}]: {quoted(name)} is listed twice")
        named[name] = flavor
    return named


def _blamed(cause: str, pool: Object, queues: dict[str, Object]) -> Fault:
    """The policy's own errors start with the dotted key at fault."""
    named = [path for path in queues if cause.startswith((f"queues.{path}:", f"queues.{path}."))]
    if not named:
        is_of_key = cause.partition(": ")[0].partition(".")[0] in Policy.__struct_fields__
        return Fault(pool, f"spec.{cause}" if is_of_key else f"spec: {cause}")
    path = max(named, key=len)
    return Fault(queues[path], "spec" + cause.removeprefix(f"queues.{path}"))
