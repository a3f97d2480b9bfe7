"""The annotations by which a pod asks for topology: Fairtide's, and Kueue's."""

from collections.abc import Iterator, Mapping

from fairtide.formats.documents import parse_documents
from fairtide.formats.fields import Fields, read_fields
from fairtide.formats.markers import member_count
from fairtide.formats.metadata import Metadata
from fairtide.model.errors import InputError, quoted
from fairtide.model.shape import TopologyRule

_PREFIX = "fairtide.io/topology"
REQUIRED, PREFERRED, SLICES = (f"{_PREFIX}-{each}" for each in ("required", "preferred", "slices"))
OWN_KEYS = (REQUIRED, PREFERRED, SLICES)

_KUEUE = "kueue.x-k8s.io/podset-"
_KUEUE_REQUIRED, _KUEUE_PREFERRED = _KUEUE + "required-topology", _KUEUE + "preferred-topology"
_KUEUE_SLICE_LEVEL, _KUEUE_SLICE_SIZE = _KUEUE + "slice-required-topology", _KUEUE + "slice-size"
_KUEUE_SLICES, _KUEUE_GROUP = _KUEUE_SLICE_LEVEL + "-constraints", _KUEUE + "group-name"
_ADMITTED_AS = "kueue.x-k8s.io/workload"  # Kueue has picked the nodes of such a pod
_KUEUE_KEYS = (_KUEUE_REQUIRED, _KUEUE_PREFERRED, _KUEUE_SLICE_LEVEL, _KUEUE_SLICES)
_MAX_LEVEL_CHARACTERS = 317  # a label's key, with its prefix
_MAX_SLICES = 16


class _Layer(Fields):
    topology: str
    size: str


def asks_for_topology(annotations: Mapping[str, str]) -> bool:
    """Whether they bind pods to one another, as only a gang's can be."""
    keys = OWN_KEYS if _ADMITTED_AS in annotations else (*OWN_KEYS, *_KUEUE_KEYS)
    return any(key in annotations for key in keys)


def check_keys(metadata: Metadata) -> None:
    """Raises `InputError` for a key of Fairtide's that is misspelt or misplaced."""
    for key in metadata.labels:
        if key in OWN_KEYS and key not in metadata.annotations:
            raise InputError(f"{key} must be an annotation, not a label")
    for key in metadata.annotations:
        if key.lower().startswith(_PREFIX) and key not in OWN_KEYS:
            raise InputError(f"{key} is unknown; topology takes {', '.join(OWN_KEYS)}")


def topology_rules(
    annotations: Mapping[str, str], kind: str, default_slice_size: int = 0
) -> tuple[TopologyRule, ...]:
    """`kind` names the members like this pod, whom alone Kueue's bind. Raises `InputError`."""
    rules = list(_in_one_domain(annotations, REQUIRED, PREFERRED, ""))
    if SLICES in annotations:
        pairs = (each.rpartition("=") for each in annotations[SLICES].split(",") if each.strip())
        layers = [(level, size) for level, _, size in pairs]
        if not (layers and all(level for level, _ in layers)):
            raise InputError(f"{SLICES} is {quoted(annotations[SLICES])}, not such as rack=4")
        rules += _slices(SLICES, layers)
    if _ADMITTED_AS not in annotations:
        members = annotations.get(_KUEUE_GROUP, "").strip()[:_MAX_LEVEL_CHARACTERS] or kind
        rules += _in_one_domain(annotations, _KUEUE_REQUIRED, _KUEUE_PREFERRED, members)
        rules += _kueues_slices(annotations, default_slice_size)
    return tuple(dict.fromkeys(rules))


def _level(key: str, text: str) -> str:
    if not 0 < len(level := text.strip()) <= _MAX_LEVEL_CHARACTERS:
        raise InputError(f"{key} must name a level: a node label, such as rack")
    return level


def _in_one_domain(
    annotations: Mapping[str, str], required: str, preferred: str, members: str
) -> Iterator[TopologyRule]:
    for key in (required, preferred):
        if key in annotations:
            yield TopologyRule(_level(key, annotations[key]), key == preferred, members)


def _slices(key: str, layers: list[tuple[str, str]]) -> list[TopologyRule]:
    if len(layers) > _MAX_SLICES:
        raise InputError(f"{key} has more than {_MAX_SLICES} levels")
    title = f"a size in {key}"
    return [
        TopologyRule(_level(key, level), slice_size=member_count({title: size}, title))
        for level, size in layers
    ]


def _kueues_slices(annotations: Mapping[str, str], default_size: int) -> list[TopologyRule]:
    if _KUEUE_SLICES in annotations:
        try:
            written = next(iter(parse_documents(annotations[_KUEUE_SLICES])), None)
            layers = read_fields(written, tuple[_Layer, ...])
        except InputError as error:
            raise InputError(f"{_KUEUE_SLICES}: {error}") from None
        return _slices(_KUEUE_SLICES, [(each.topology, each.size) for each in layers])
    if _KUEUE_SLICE_LEVEL not in annotations:
        return []
    if not (size := member_count(annotations, _KUEUE_SLICE_SIZE) or default_size):
        raise InputError(f"{_KUEUE_SLICE_LEVEL} needs {_KUEUE_SLICE_SIZE}")
    return [
        TopologyRule(_level(_KUEUE_SLICE_LEVEL, annotations[_KUEUE_SLICE_LEVEL]), slice_size=size)
    ]
