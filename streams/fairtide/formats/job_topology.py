"""The topology of a job without annotations: the same terms, as arguments or a trace's cells."""

import math
from collections.abc import Iterable, Mapping

from fairtide.formats.topology import SLICES, topology_rules
from fairtide.model.errors import InputError, quoted
from fairtide.model.shape import TopologyRule


def term_of(annotation: str) -> str:
    """Its name as an argument or a column: `topology_required`."""
    return annotation.rpartition("/")[2].replace("-", "_")


def rules_of_term(annotation: str, value: str | Mapping[str, int]) -> tuple[TopologyRule, ...]:
    """What a pod with that annotation would have. Raises `InputError`."""
    term, example = term_of(annotation), "rack=4" if annotation == SLICES else "rack"
    if annotation == SLICES and isinstance(value, Mapping):
        value = ",".join(f"{level}={size}" for level, size in value.items())
    if not isinstance(value, str):
        raise InputError(f"{term} is {quoted(str(value))}, not text such as {example}")
    try:
        rules = topology_rules({annotation: value}, "")
    except InputError as error:
        raise InputError(str(error).replace(annotation, term)) from None
    if any(set(rule.level) & set("=,") for rule in rules):
        example += ",kubernetes.io/hostname=2" * (annotation == SLICES)
        raise InputError(f"{term} is {quoted(value)}, not such as {example}")
    return rules


def check_slices(rules: Iterable[TopologyRule], members: int, minimum: int = 0) -> None:
    """Raises `InputError` if a gang of so many alike members would wait for ever."""
    grain = math.lcm(*(rule.slice_size for rule in rules if rule.slice_size))
    if members % grain:
        raise InputError(f"slices of {grain:,} don't divide its size of {members:,}")
    if grain > 1 and 0 < minimum < members:
        raise InputError("a gang with slices needs all its members as its minimum")
