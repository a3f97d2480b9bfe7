"""The CustomResourceDefinitions, made from the policy's types. See `tools/write_crds.py`."""

import json
from typing import Any

import msgspec
from msgspec import inspect

from fairtide.formats.metadata import Object
from fairtide.formats.policy_objects.names import (
    ANY_QUEUE_KEY,
    DEFAULT_POOL,
    GROUP,
    PATH_KEY,
    PLURALS,
    POOL,
    POOL_KEY,
    QUEUE,
    VERSION,
)
from fairtide.model.limits import Name
from fairtide.model.policy import (
    NATIVE_RESOURCE,
    Fractions,
    Policy,
    QueuePolicy,
    Quota,
    Weights,
)
from fairtide.model.quantity import GPU, MAX_QUANTITY_CHARACTERS

_BY_RESOURCE = [inspect.type_info(each) for each in (Quota, Weights, Fractions)]
_QUANTITY = {
    "x-kubernetes-int-or-string": True,
    "minimum": 0,
    "maxLength": MAX_QUANTITY_CHARACTERS,
    "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3}|[KMGTPE]i|[numkMGTPE])?$",
}
# Go spells code points otherwise. And the API server prices a rule by its length, for each of
# the most priority classes that a pool could have: this one nearly spends its budget.
_RESOURCE = NATIVE_RESOURCE.pattern.replace(r"[\w\x80-\U0010ffff]", ".")
_NAMES_RESOURCES = {
    "rule": f"self.all(name, name.matches(r'^({_RESOURCE})(@.*)?$'))",
    "message": f"a resource is cpu, memory, pods, ephemeral-storage, or like {GPU}",
}
_TEXT, _COUNT = {"type": "string"}, {"type": "integer"}
_READY = '.status.conditions[?(@.type=="Ready")]'


def definitions() -> list[Object]:
    """Both are cluster-scoped, so that no right within a namespace lets a team raise its quota."""
    return [
        _definition(POOL, "ftpool", _pool_spec(), "capacity"),
        _definition(QUEUE, "ftq", _queue_spec(), "entitlement"),
    ]


def _definition(kind: str, short_name: str, spec: Object, room: str) -> Object:
    """`room` is what its status calls the amounts that it may use."""
    columns = {"Pool": f".spec.{POOL_KEY}"} if kind == QUEUE else {}
    columns |= {"Ready": f"{_READY}.status", "Reason": f"{_READY}.reason"}
    columns |= {key.title(): f".status.summary.{key}" for key in (room, "allocation")}
    shown: list[Object] = [
        {"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()
    ]
    shown += [
        {"name": "Waiting", "type": "integer", "jsonPath": ".status.waiting_pods"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "jsonPath": f"{_READY}.message", "priority": 1},
    ]
    schema = _record(spec=spec | {"default": {}}, status=_status(room))
    version = {"name": VERSION, "served": True, "storage": True, "subresources": {"status": {}}}
    version |= {"additionalPrinterColumns": shown, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": PLURALS[kind], "singular": kind.lower()}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURALS[kind]}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": names | {"shortNames": [short_name], "categories": ["fairtide"]},
            "versions": [version],
        },
    }


def _queue_spec() -> Object:
    spec, name = _schema(inspect.type_info(QueuePolicy)), _schema(inspect.type_info(Name))
    # Or applying one pool's objects could take a queue of the same name away from another.
    stays = {"rule": "self == oldSelf", "message": "a queue can't move to another pool"}
    pool = {"description": f"Its {POOL}.", "default": DEFAULT_POOL}
    path = {"description": "Its dotted path in the policy, if that isn't the object's name."}
    place = {POOL_KEY: name | pool | {"x-kubernetes-validations": [stays]}, PATH_KEY: name | path}
    return spec | {"properties": place | spec["properties"]}


def _pool_spec() -> Object:
    keys = _schema(inspect.type_info(Policy))["properties"]
    del keys["queues"]
    flavor = keys["flavors"]["additionalProperties"]
    flavor["properties"] = {"name": _schema(inspect.type_info(Name))} | flavor["properties"]
    keys["flavors"] = {
        "description": "A node has the first flavor that it matches.",
        "type": "array",
        "maxItems": keys["flavors"]["maxProperties"],
        "items": flavor | {"required": ["name"]},
    }
    keys[ANY_QUEUE_KEY] = {
        "description": f"The pool has no {QUEUE}, and every queue that a pod names exists.",
        "type": "boolean",
    }
    return {"description": "The policy of the pool of this name, but for its queues."} | _record(
        **keys
    )


def _status(room: str) -> Object:
    amounts = {"type": "object", "additionalProperties": _TEXT}
    condition = _record(
        **dict.fromkeys(("type", "status", "reason", "message"), _TEXT),
        observedGeneration=_COUNT,
        lastTransitionTime=_TEXT | {"format": "date-time"},
    )
    return _record(
        observedGeneration=_COUNT,
        conditions={"type": "array", "items": condition},
        **{room: amounts, "allocation": amounts},
        waiting_pods=_COUNT,
        summary=_record(**{room: _TEXT, "allocation": _TEXT}),
    )


def _record(**properties: Any) -> Object:
    return {"type": "object", "properties": properties}


def _schema(kind: inspect.Type) -> Object:
    """msgspec's own JSON Schema has references and unions, which Kubernetes refuses."""
    schema: Object
    match kind:
        case inspect.UnionType(includes_none=True):  # the API server drops a null
            return _schema(kind.types[0])
        case inspect.UnionType():
            return dict(_QUANTITY)
        case inspect.StructType():
            fields = {each.name: _default(each) | _schema(each.type) for each in kind.fields}
            schema = {"description": kind.cls.__doc__} | _record(**fields)
        case inspect.DictType():
            schema = {"type": "object", "maxProperties": kind.max_length}
            schema["additionalProperties"] = _schema(kind.value_type)
            schema["x-kubernetes-validations"] = [_NAMES_RESOURCES] * (kind in _BY_RESOURCE) or None
        case inspect.VarTupleType():
            schema = {"type": "array", "maxItems": kind.max_length}
            schema["items"] = _schema(kind.item_type)
        case _:
            schema = _scalar(kind)
    return {key: value for key, value in schema.items() if value is not None}


def _scalar(kind: inspect.Type) -> Object:
    match kind:
        case inspect.StrType():
            return _TEXT | {"minLength": kind.min_length, "maxLength": kind.max_length}
        case inspect.LiteralType():
            return _TEXT | {"enum": list(kind.values)}
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.IntType():
            return _COUNT | {"minimum": kind.ge, "maximum": kind.lt - 1 if kind.lt else kind.le}
        case inspect.FloatType():
            return {"type": "number", "minimum": kind.ge, "maximum": kind.le}
    raise TypeError(f"no schema is known for {kind}")


def _default(field: inspect.Field) -> Object:
    """Only told, for `kubectl explain`: a schema's default would be stored in every object."""
    if field.default in (msgspec.NODEFAULT, None, ()):
        return {}
    return {"description": f"By default {json.dumps(field.default)}."}
