"""`--node-selector` and `--toleration`, read as kubectl reads a label selector and a taint."""

import re

from fairtide.model.errors import InputError, quoted
from fairtide.model.shape import Requirement, Toleration

_WORD = r"[^\s=!(),<>]"
_COMMA = re.compile(r",(?![^(]*\))")  # outside parentheses
_PRESENCE = re.compile(rf"(!?)\s*({_WORD}+)")
_COMPARISON = re.compile(rf"({_WORD}+)\s*(==|!=|=|<|>)\s*({_WORD}*)")
_MEMBERSHIP = re.compile(rf"({_WORD}+)\s+(in|notin)\s*\((.*)\)", re.DOTALL)
_TAINT = re.compile(r"([\w./-]+)(?:=([\w.-]*))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?")
_OPERATORS = {
    "=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt",
}  # fmt: skip


def parse_selector(text: str) -> tuple[Requirement, ...]:
    """The server judges the text at the bridge's start, keys and values included."""
    return tuple(_requirement(each.strip()) for each in _COMMA.split(text)) if text.strip() else ()


def _requirement(text: str) -> Requirement:
    if match := _PRESENCE.fullmatch(text):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    if match := _COMPARISON.fullmatch(text) or _MEMBERSHIP.fullmatch(text):
        values = tuple(each.strip() for each in match[3].split(","))
        return Requirement(match[1], _OPERATORS[match[2]], values)
    raise InputError(
        f"--node-selector: {quoted(text)} is not a test of a label, such as pool=batch"
    )


def parse_toleration(text: str) -> Toleration:
    """Without a value or an effect, it tolerates any."""
    if not (match := _TAINT.fullmatch(text.strip())):
        raise InputError(
            f"--toleration: {quoted(text)} is not KEY[=VALUE][:EFFECT], such as a=b:NoSchedule"
        )
    key, value, effect = match.groups()
    return Toleration(key, "Exists" if value is None else "Equal", value or "", effect or "")
