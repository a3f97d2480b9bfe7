"""YAML as plain values that remember their lines.

Scalars stay as they were written, since only their field knows whether `1.10` or `no` is text.
Values are built from the parser's events, so limits apply before anything is expanded.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from fairtide.model.errors import InputError, quoted

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000
MAX_ALIASED_MIB = 32
MAX_MERGED_KEYS = 2_000_000

_NULLS = frozenset({"~", "null", "Null", "NULL"})
_MERGE_KEY = "<<"
_INDEX = re.compile(r"\[(\d+)\]")


class LinedDict(dict[str, Any]):
    """A mapping, with its own line and that of each key."""

    __slots__ = ("line", "lines")
    line: int
    lines: dict[str, int]


def line_of(value: object, message: str = "") -> int | None:
    """The line of the field whose path, such as `spec.ports[0].name`, starts the message."""
    line = None
    while True:
        if isinstance(value, LinedDict):
            line = line or value.line
            keys = [key for key in value if message.startswith(tuple(key + end for end in ".[: "))]
            if not keys:
                return line
            key = max(keys, key=len)
            line, value, step = value.lines[key], value[key], len(key)
        elif isinstance(value, list) and (index := _INDEX.match(message)):
            value, step = value[int(index[1])], index.end()
            line = value.line if isinstance(value, LinedDict) else line
        else:
            return line
        message = message[step:].removeprefix(".")


def _refusal(event: Any, cause: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {cause}")


class _Anchored(NamedTuple):
    """A value, and its size with every alias in it expanded."""

    value: Any
    values: int
    size_bytes: int
    height: int


class _Builder:
    def __init__(self, text: str, blank: str | None) -> None:
        self.next_event: Any = yaml.CSafeLoader(text).get_event
        self.blank = blank
        self.anchors: dict[str, _Anchored] = {}
        self.values = self.size_bytes = 0
        self.aliased_values = self.aliased_bytes = 0
        self.merged_keys = 0
        self.deepest = 0

    def documents(self) -> Iterator[Any]:
        while (event := self.next_event()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                self.anchors.clear()
                yield self.value(self.next_event(), 0)

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, depth)
        if event.anchor is None:
            return self.written_value(event, depth)
        values, size_bytes, deepest, self.deepest = (
            self.values,
            self.size_bytes,
            self.deepest,
            depth,
        )
        value = self.written_value(event, depth)
        self.anchors[event.anchor] = _Anchored(
            value, self.values - values, self.size_bytes - size_bytes, self.deepest - depth
        )
        self.deepest = max(deepest, self.deepest)
        return value

    def written_value(self, event: Any, depth: int) -> Any:
        self.values += 1
        if isinstance(event, yaml.ScalarEvent):
            text, is_plain = event.value, event.implicit[0]
            self.size_bytes += len(text.encode())
            if is_plain and not text:
                return self.blank
            return None if is_plain and text in _NULLS else text
        self.descend(event, depth + 1)
        if isinstance(event, yaml.MappingStartEvent):
            return self.mapping(event, depth + 1)
        items = []
        while not isinstance(event := self.next_event(), yaml.SequenceEndEvent):
            items.append(self.value(event, depth + 1))
        return items

    def descend(self, event: Any, depth: int) -> None:
        if depth > self.deepest:
            self.deepest = depth
            if depth > MAX_DEPTH:
                raise _refusal(event, f"values may nest at most {MAX_DEPTH} deep")

    def alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            raise _refusal(event, f"alias *{event.anchor} names no value that ends before it")
        value, values, size_bytes, height = self.anchors[event.anchor]
        self.descend(event, depth + height)
        self.values += values
        self.size_bytes += size_bytes
        self.aliased_values += values
        self.aliased_bytes += size_bytes
        if self.aliased_values > MAX_ALIASED_VALUES:
            raise _refusal(event, f"aliases may expand to at most {MAX_ALIASED_VALUES:,} values")
        if self.aliased_bytes > MAX_ALIASED_MIB << 20:
            raise _refusal(event, f"aliases may expand to at most {MAX_ALIASED_MIB} MiB")
        return value

    def mapping(self, start: Any, depth: int) -> LinedDict:
        mapping = LinedDict()
        mapping.line, mapping.lines = start.start_mark.line + 1, {}
        while not isinstance(event := self.next_event(), yaml.MappingEndEvent):
            key = self.value(event, depth)
            if not isinstance(key, str):
                raise _refusal(event, "a key must be text (is this a template, not yet filled in?)")
            if key in mapping:
                raise _refusal(event, f"key {quoted(key)} is already on line {mapping.lines[key]}")
            mapping.lines[key] = event.start_mark.line + 1
            mapping[key] = self.value(self.next_event(), depth)
        if _MERGE_KEY in mapping:
            self.merge(mapping)
        return mapping

    def merge(self, mapping: LinedDict) -> None:
        sources, line = mapping.pop(_MERGE_KEY), mapping.lines[_MERGE_KEY]
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, LinedDict):
                raise InputError(f"line {line}: << can merge only mappings")
            # Merges within merges copy their keys at each level, without any alias.
            self.merged_keys += len(source)
            if self.merged_keys > MAX_MERGED_KEYS:
                raise InputError(f"line {line}: << may merge at most {MAX_MERGED_KEYS:,} keys")
            for key in source:
                if key not in mapping:
                    mapping[key], mapping.lines[key] = source[key], source.lines[key]


def parse_yaml(text: str, blank: str | None = None) -> list[Any]:
    """The documents that aren't empty. An error starts with its line.

    `blank` is the value of a key with nothing after it, which YAML can't tell from `null`.
    """
    try:
        return [each for each in _Builder(text, blank).documents() if each not in (None, blank)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        cause = f"{error.problem}"
        if error.context_mark and error.context_mark.line != line:
            cause += f", {error.context} from line {error.context_mark.line + 1}"
        lines = text.split("\n", line + 1)[max(line - 1, 0) : line + 1]
        if re.match(" *\t", lines[-1] if lines else ""):
            cause = "it is indented with a tab; use spaces"
        elif any("\N{NO-BREAK SPACE}" in written for written in lines):
            cause = "this line or the one before has a no-break space; use plain spaces"
        elif lines and lines[-1].strip():
            cause += f", in {quoted(lines[-1].strip())}"
        raise InputError(f"line {line + 1}: not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position)
        raise InputError(f"line {line + 1}: not valid YAML: {error.reason}") from None
