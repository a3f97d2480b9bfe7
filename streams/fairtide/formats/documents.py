"""Files of JSON or YAML documents, read within stated limits."""

import codecs
import gzip
import json
import re
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from os import SEEK_END
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from fairtide.model.errors import InputError, shortened

MEBIBYTE = 2**20
MAX_JSON_BYTES = 1024 * MEBIBYTE
MAX_YAML_BYTES = 128 * MEBIBYTE
STANDARD_INPUT = "-"

_GZIP_MAGIC = b"\x1f\x8b"
_OPENING_BYTES = 4 * MEBIBYTE + 4  # more than a mebibyte of characters, in any encoding
_LONGEST_JSON_TOKEN = 16  # other than a string or a number, which may be cut anywhere

_NOT_SPACE = re.compile(r"\S")
_ESCAPE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))", re.IGNORECASE)
_OPENS_AS_JSON = re.compile(r"\s*[{\[]")


def file_name(path: Path | str) -> str:
    """What messages call the file."""
    return "standard input" if str(path) == STANDARD_INPUT else str(path)


def read_text(path: Path | str, limit_bytes: int, *, unzip: bool = False) -> str:
    """The text of a file, or of standard input for `-`. With `unzip`, it may be gzipped."""
    return _read(path, lambda _: (limit_bytes, _too_large(limit_bytes)), unzip=unzip)


def _too_large(limit_bytes: int) -> str:
    return f"it is larger than the limit of {limit_bytes // MEBIBYTE:,} MiB"


def _read(
    path: Path | str, limit_for: Callable[[bytes], tuple[int, str]], *, unzip: bool = False
) -> str:
    """`limit_for` gives, from the opening of the file, its most bytes and the refusal of more."""
    try:
        with ExitStack() as stack:
            is_input = str(path) == STANDARD_INPUT
            file: IO[bytes] = (
                sys.stdin.buffer if is_input else stack.enter_context(Path(path).open("rb"))
            )
            opening = file.read(_OPENING_BYTES)
            limit_bytes, refusal = limit_for(opening)
            if is_input or not Path(path).is_file():
                # A pipe's size is known only at its end. Until then, a large one waits on disk.
                source, file = file, stack.enter_context(SpooledTemporaryFile(2 * MAX_YAML_BYTES))
                file.write(opening)
                while file.tell() <= limit_bytes and (chunk := source.read(MEBIBYTE)):
                    file.write(chunk)
            if file.seek(0, SEEK_END) > limit_bytes:
                raise InputError(refusal)
            file.seek(0)
            is_zipped = unzip and opening.startswith(_GZIP_MAGIC)
            data = _unzipped(file, limit_bytes) if is_zipped else file.read()
        return data.decode(json.detect_encoding(data))
    except IsADirectoryError:
        raise InputError("it is a folder; name the files in it") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: this is not UTF-8 text") from None


def _unzipped(file: IO[bytes], limit_bytes: int) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=file, mode="rb").read(limit_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("it is a gzip file that is damaged or cut short") from None
    if len(data) > limit_bytes:
        raise InputError(f"unzipped, {_too_large(limit_bytes)}")
    return data


def _limit_of_documents(opening: bytes) -> tuple[int, str]:
    """Only JSON may be huge, so a long file must open as valid JSON before the rest is read."""
    text = codecs.getincrementaldecoder(json.detect_encoding(opening))().decode(opening)
    if not _OPENS_AS_JSON.match(text):
        return MAX_YAML_BYTES, f"as YAML, {_too_large(MAX_YAML_BYTES)}; use JSON"
    try:
        if len(opening) == _OPENING_BYTES:
            _parse_json(text)
    except json.JSONDecodeError as error:
        is_cut = error.msg.startswith("Unterminated") or error.pos > len(text) - _LONGEST_JSON_TOKEN
        if not is_cut:
            raise _not_json(error) from None
    return MAX_JSON_BYTES, _too_large(MAX_JSON_BYTES)


def _not_json(error: json.JSONDecodeError) -> InputError:
    cause = error.msg.removesuffix(" at") if error.pos < len(error.doc) else "it is cut short"
    return InputError(f"line {error.lineno}, column {error.colno}: not valid JSON: {cause}")


def parse_documents(text: str) -> list[Any]:
    """The documents in JSON or YAML text, with numbers left as they were written."""
    json_error = None
    if _OPENS_AS_JSON.match(text):
        try:
            return _parse_json(text)
        except json.JSONDecodeError as error:
            json_error = _not_json(error)
        # YAML may open with a bracket too, but only where someone wrote it by hand.
        if len(text) > MEBIBYTE:
            raise json_error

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
            place = _repeated_key(decoder.raw_decode(text, start.start())[0]).removeprefix(".")
            raise InputError(f"{place}: this key appears twice") from None
        documents.append(document)
    # Python reads half of a surrogate pair, but nothing can write it.
    for escape in _ESCAPE.finditer(text) if "\\u" in text else ():
        if escape[1]:
            raise json.JSONDecodeError("this is half of a character", text, escape.start())
    return documents


def _repeated_key(value: object) -> str:
    """The path of the first key that its object, given as a tuple of pairs, has twice."""
    seen = set()
    children = (
        enumerate(value) if isinstance(value, list) else value if isinstance(value, tuple) else ()
    )
    for key, child in children:
        rest = _repeated_key(child)
        if rest or key in seen:
            return (f"[{key}]" if isinstance(key, int) else f".{shortened(key)}") + rest
        if isinstance(key, str):
            seen.add(key)
    return ""


def read_documents(path: Path | str) -> list[Any]:
    """The documents in a JSON or YAML file. An error starts with the file's name."""
    try:
        return parse_documents(_read(path, _limit_of_documents))
    except RecursionError:
        raise InputError(f"{file_name(path)}: values nest too deeply") from None
    except InputError as error:
        raise InputError(f"{file_name(path)}: {error}") from None
