"""A policy's Kubernetes objects, and a policy that sets every key."""

import msgspec
from msgspec import inspect

from fairtide.model.policy import Policy, parse_policy

API_VERSION = "fairtide.io/v1alpha1"
# In no order that sorting would give, and with names that an object can't have.
FLAVORS, PATHS = ("y", "H100", "a100"), ("Big_Team", "big-team", "big_team", "1e3", "a--b", "研究")
_BY_KEY = {
    "reservation": {"cpu": "0.5", "memory": "1Gi", "nvidia.com/gpu@H100": "1"},
    "limit": {"cpu": "4", "hugepages-2Mi": "1Gi", "gpu.nvidia.com": "1500m"},
    "min_held_by_others": {"pods": "2"},
    "device_classes": {"gpu.example.com": "example.com/gpu"},
    "node_labels": {"model": ["no", "007", "1e3"]},
}


def queue(name, **spec):
    metadata = {"name": name}
    return {"apiVersion": API_VERSION, "kind": "FairtideQueue", "metadata": metadata, "spec": spec}


def pool_object(name="default", **spec):
    return queue(name, **spec) | {"kind": "FairtidePool"}


def _unusual(field):
    kind = field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
    match kind:
        case _ if field.name in _BY_KEY:
            return _BY_KEY[field.name]
        case inspect.StructType():
            return _all_keys(kind)
        case inspect.DictType(value_type=inspect.StructType()):
            return dict.fromkeys(
                FLAVORS if field.name == "flavors" else ["n"], _all_keys(kind.value_type)
            )
        case inspect.DictType():
            return {"cpu": 0.25}
        case inspect.VarTupleType():
            return ["ml/b", "a"]
        case inspect.LiteralType():
            return next(each for each in kind.values if each != field.default)
        case inspect.BoolType():
            return not field.default
    return 7 if isinstance(kind, inspect.IntType) else 0.125


def _all_keys(kind):
    return {field.name: _unusual(field) for field in kind.fields}


def policy_with_every_key():
    """None has its default, so none is left out when it is written."""
    written = _all_keys(inspect.type_info(Policy))
    written["queues"] |= {path: {} for path in (*PATHS, "Big_Team.x", "q" * 300)}
    policy = parse_policy(written)
    sections = {key: written[key] for key in written if key != "queues"}
    assert msgspec.json.decode(policy.document()).items() >= sections.items()
    return policy
