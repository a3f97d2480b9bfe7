"""Files of JSON or YAML documents, read within stated limits."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from fairtide.model.errors import InputError

MEBIBYTE = 2**20
MAX_JSON_BYTES = 1024 * MEBIBYTE
MAX_YAML_BYTES = 128 * MEBIBYTE
STANDARD_INPUT = "-"

_NOT_SPACE = re.compile(r"\S")
_ESCAPE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))", re.IGNORECASE)
_OPENS_AS_JSON = re.compile(r"\s*[{\[]")


def file_name(path: Path | str) -> str:
    """What messages call the file."""
    return "standard input" if str(path) == STANDARD_INPUT else str(path)


def _too_large(limit_bytes: int) -> InputError:
    return InputError(f"it is larger than the limit of {limit_bytes // MEBIBYTE:,} MiB")


def read_text(path: Path | str, limit_bytes: int) -> str:
    """The text of a file, or of standard input for `-`."""
    try:
        if str(path) == STANDARD_INPUT:
            data = sys.stdin.buffer.read(limit_bytes + 1)
        elif Path(path).stat().st_size > limit_bytes:
            raise _too_large(limit_bytes)
        else:
            with Path(path).open("rb") as file:
                data = file.read(limit_bytes + 1)
        if len(data) > limit_bytes:
            raise _too_large(limit_bytes)
        return data.decode(json.detect_encoding(data))
    except IsADirectoryError:
        raise InputError("it is a folder; name the files in it") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: this is not UTF-8 text") from None


def parse_documents(text: str) -> list[Any]:
    """The documents in JSON or YAML text, with numbers left as they were written."""
    json_error = None
    if _OPENS_AS_JSON.match(text):
        try:
            return _parse_json(text)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at") if error.pos < len(text) else "it is cut short"
            json_error = InputError(
                f"line {error.lineno}, column {error.colno}: not valid JSON: {cause}"
            )
        # YAML may open with a bracket too, but only where someone wrote it by hand.
        if len(text) > MEBIBYTE:
            raise json_error
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"as YAML, {_too_large(MAX_YAML_BYTES)}; use JSON")

    from fairtide.formats.yaml_text import parse_yaml

    try:
        return parse_yaml(text)
    except InputError as error:
        raise json_error or error from None


class _RepeatedKeyError(Exception):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _RepeatedKeyError
    return mapping


def _parse_json(text: str) -> list[Any]:
    decoder = json.JSONDecoder(
        object_pairs_hook=_unique_keys, parse_float=str, parse_int=str, parse_constant=str
    )
    documents, position = [], 0
    while start := _NOT_SPACE.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except _RepeatedKeyError:
            decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str)
            raise InputError(_repeated_key(decoder.raw_decode(text, start.start())[0])) from None
        documents.append(document)
    # Python reads half of a surrogate pair, but nothing can write it.
    for escape in _ESCAPE.finditer(text) if "\\u" in text else ():
        if escape[1]:
            raise json.JSONDecodeError("this is half of a character", text, escape.start())
    return documents


def _repeated_key(value: object, path: str = "") -> str:
    """Names the first key that its object, given as a tuple of pairs, has twice."""
    if isinstance(value, list):
        children = [(f"{path}[{index}]", item) for index, item in enumerate(value)]
    elif isinstance(value, tuple):
        children = [(f"{path}.{key}".removeprefix("."), item) for key, item in value]
    else:
        return ""
    seen = set()
    for place, child in children:
        if place in seen:
            return f"{place}: this key appears twice"
        if found := _repeated_key(child, place):
            return found
        seen.add(place)
    return ""


def read_documents(path: Path | str) -> list[Any]:
    """The documents in a JSON or YAML file. An error starts with the file's name."""
    try:
        return parse_documents(read_text(path, MAX_JSON_BYTES))
    except RecursionError:
        raise InputError(f"{file_name(path)}: values nest too deeply") from None
    except InputError as error:
        raise InputError(f"{file_name(path)}: {error}") from None
