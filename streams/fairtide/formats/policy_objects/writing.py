"""A policy as objects, and those as YAML."""

import hashlib
import json
import re
from typing import Any

import yaml
from msgspec import inspect

from fairtide.formats.metadata import Object
from fairtide.formats.policy_objects.names import (
    ANY_QUEUE_KEY,
    API_VERSION,
    DEFAULT_POOL,
    PATH_KEY,
    POOL,
    POOL_KEY,
    QUEUE,
)
from fairtide.model.policy import Policy
from fairtide.model.quantity import MAX_QUANTITY

_OBJECT_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]+((-+|\.)[a-z0-9]+)*")
_STEM_CHARACTERS = 200
_DIGEST_CHARACTERS = 8


class _Dumper(yaml.SafeDumper):
    """Also quotes the text that only Kubernetes' YAML would take for a flag or a number."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"([yYnN]|[-+]?(0o)?[\d._]+([eE][-+]?\d+)?)$"), None
)


def objects_of(policy: Policy, pool: str) -> list[Object]:
    """The pool's is last, so that a first `kubectl apply` makes no policy of only some queues."""
    settings = _plain(json.loads(policy.document()), inspect.type_info(Policy))
    queues = settings.pop("queues", {})
    if "flavors" in settings:
        settings["flavors"] = [{"name": name} | each for name, each in settings["flavors"].items()]
    if not queues:
        settings[ANY_QUEUE_KEY] = True
    objects = []
    for path in sorted(queues, key=lambda path: path.split(".")):
        name = _object_name(path, pool)
        place = {POOL_KEY: pool} if pool != DEFAULT_POOL else {}
        place |= {PATH_KEY: path} if name != path else {}
        objects.append(_object(QUEUE, name, place | queues[path]))
    return [*objects, _object(POOL, pool, settings)]


def as_yaml(objects: list[Object]) -> str:
    """A document for each."""
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=100)


def _object(kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _object_name(path: str, pool: str) -> str:
    """It depends on no other queue, so adding one renames none."""
    name = path if pool == DEFAULT_POOL else f"{pool}--{path}"
    if _OBJECT_NAME.fullmatch(name) and "--" not in path and "--" not in pool:
        return name
    words = re.findall("[a-z0-9]+", name.lower()[:_STEM_CHARACTERS])
    digest = hashlib.sha256(f"{pool}/{path}".encode()).hexdigest()[:_DIGEST_CHARACTERS]
    return "-".join((*words, digest))


def _plain(value: Any, kind: inspect.Type) -> Any:
    """With keys in the reference's order, and numbers as people write them."""
    if isinstance(kind, inspect.StructType):
        return {f.name: _plain(value[f.name], f.type) for f in kind.fields if f.name in value}
    if isinstance(kind, inspect.DictType):
        return {key: _plain(entry, kind.value_type) for key, entry in value.items()}
    if isinstance(kind, inspect.UnionType) and not kind.includes_none:
        # Kubernetes takes a quantity only as text or as a whole number.
        is_whole = re.fullmatch("0|[1-9][0-9]*", text := str(value)) and int(text) <= MAX_QUANTITY
        return int(text) if is_whole else text
    return int(value) if isinstance(value, float) and value.is_integer() else value
