"""The manifest of a log folder. Replacing it is what commits."""

import os
from pathlib import Path
from typing import Annotated

import msgspec

from fairtide.log.contract import Damaged
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
_MAX_MANIFEST_BYTES = 1 << 20

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Extent(msgspec.Struct, frozen=True):
    """The committed part of one topic's file."""

    first_offset: _Count
    next_offset: _Count
    records: _Count
    length_bytes: _Count
    crc32: _Count


class Manifest(msgspec.Struct, frozen=True):
    format_version: int
    pool: str
    sync_marker: str  # in hex; every file has it, so a rewritten or foreign file shows
    closed: bool  # no writer is at work, and none died: there is no uncommitted tail
    topics: dict[Topic, Extent]


class _Versioned(msgspec.Struct):
    format_version: int


def topic_path(folder: Path, topic: Topic) -> Path:
    return folder / f"{topic}.avro"


def load_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_NAME
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_MANIFEST_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        if topic_path(folder, Topic.ROUNDS).exists():
            raise Damaged(f"{path} is missing") from None
        raise InputError(f"{folder} is not a log folder: it has no {MANIFEST_NAME}") from None
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    if len(text) > _MAX_MANIFEST_BYTES:
        raise Damaged(f"{path} is larger than the limit of {_MAX_MANIFEST_BYTES >> 20} MiB")
    try:
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version != FORMAT_VERSION:
            raise InputError(
                f"{folder} has log format version {version}, and this release reads "
                f"version {FORMAT_VERSION}; use a newer Fairtide"
            )
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"{path} can't be read: {error}") from None
    if missing := [topic for topic in Topic if topic not in manifest.topics]:
        raise Damaged(f"{path} lacks {', '.join(missing)}")
    return manifest


def save_manifest(folder: Path, folder_descriptor: int, manifest: Manifest) -> None:
    draft = folder / f"{MANIFEST_NAME}.new"
    with draft.open("wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / MANIFEST_NAME)
    os.fsync(folder_descriptor)
