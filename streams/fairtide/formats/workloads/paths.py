"""Reading and writing an object's fields by dotted paths, such as `spec.runPolicy.suspend`."""

from typing import Annotated, Any

from msgspec import Meta

from fairtide.formats.fields import FLAGS, read_fields
from fairtide.formats.metadata import Object
from fairtide.model.errors import InputError

_Count = Annotated[int, Meta(ge=0, lt=2**31)]


def value_at(value: Any, path: str) -> Any:
    """None if it is absent. Letter case doesn't matter, as it doesn't for Kubeflow's roles."""
    for key in path.split("."):
        if not isinstance(value, dict):
            return None
        if key not in value:
            key = next((each for each in value if each.lower() == key.lower()), key)  # noqa: PLW2901
        value = value.get(key)
    return value


def count_at(value: Any, path: str, default: int) -> int:
    """A whole number that isn't negative."""
    found = value_at(value, path) if path else None
    return default if found is None else read_fields(found, _Count, path)


def flag_at(value: Any, path: str) -> bool:
    """False if it is absent."""
    found = value_at(value, path) if path else None
    if found is not None and str(found).lower() not in FLAGS:
        raise InputError(f"{path}: expected true or false")
    return FLAGS.get(str(found).lower(), False)


def text_at(value: Any, path: str) -> str:
    """Empty if it is absent."""
    return read_fields(value_at(value, path) or "", str, path)


def mapping_at(value: Any, path: str) -> Object:
    """Empty if it is absent."""
    return read_fields(value_at(value, path) or {}, Object, path)


def list_at(value: Any, path: str) -> list[Object]:
    """Of mappings. Empty if it is absent."""
    return read_fields(value_at(value, path) or [], list[Object], path)


def made_at(value: Object, path: str) -> Object:
    """The mapping at a path, to be changed in place. What is absent on the way is created."""
    for key in path.split("."):
        if value.get(key) is None:
            value[key] = {}
        if not isinstance(value := value[key], dict):
            raise InputError(f"{path}: expected a mapping")
    return value


def nested(path: str, value: Any) -> Object:
    """A merge patch that sets one field."""
    for key in reversed(path.split(".")):
        value = {key: value}
    patch: Object = value
    return patch


def merged(base: Object, patch: Object) -> Object:
    """Mappings are merged, and anything else is replaced. Neither argument changes."""
    result = dict(base)
    for key, value in patch.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


def copied(value: Any) -> Any:
    """A copy that shares nothing, not even what YAML's aliases did."""
    if isinstance(value, dict):
        return {key: copied(each) for key, each in value.items()}
    return [copied(each) for each in value] if isinstance(value, list) else value
