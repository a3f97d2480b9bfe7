"""Changing an object's finalizers and one annotation in Kubernetes' binary form.

The server keeps a driver's opaque parameters byte for byte, but JSON loses their spacing. It then
takes any patch of such a claim for a change to its immutable spec.
"""

from collections.abc import Iterator, Sequence

_MAGIC = b"k8s\0"
# Field numbers: of the envelope, of any object, of its metadata, and of a map's entry.
_RAW, _METADATA = 2, 1
_RESOURCE_VERSION, _ANNOTATIONS, _FINALIZERS = 6, 12, 14
_KEY, _VALUE = 1, 2
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def with_metadata(
    encoded: bytes, version: str, finalizers: Sequence[str], key: str, value: str | None
) -> bytes:
    """With no value, the annotation is removed. Every other byte stays."""
    envelope = encoded.removeprefix(_MAGIC)
    raw = _content(envelope, _RAW)
    kept = [
        whole
        for number, content, whole in _fields(_content(raw, _METADATA))
        if number not in (_RESOURCE_VERSION, _FINALIZERS)
        and not (number == _ANNOTATIONS and _content(content, _KEY) == key.encode())
    ]
    kept.append(_field(_RESOURCE_VERSION, version.encode()))
    kept += (_field(_FINALIZERS, each.encode()) for each in finalizers)
    if value is not None:
        entry = _field(_KEY, key.encode()) + _field(_VALUE, value.encode())
        kept.append(_field(_ANNOTATIONS, entry))
    return _MAGIC + _replaced(envelope, _RAW, _replaced(raw, _METADATA, b"".join(kept)))


def _content(message: bytes, wanted: int) -> bytes:
    return next((content for number, content, _ in _fields(message) if number == wanted), b"")


def _replaced(message: bytes, wanted: int, content: bytes) -> bytes:
    fields = _fields(message)
    return b"".join(_field(wanted, content) if n == wanted else whole for n, _, whole in fields)


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each one's number, its content, and all its bytes."""
    end = 0
    while (start := end) < len(message):
        tag, at = _read_varint(message, start)
        if (wire_type := tag & 7) == _VARINT:
            _, end = _read_varint(message, at)
        elif wire_type == _DELIMITED:
            size, at = _read_varint(message, at)
            end = at + size
        else:
            end = at + _FIXED_BYTES[wire_type]
        yield tag >> 3, message[at:end], message[start:end]


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    """With where it ends."""
    number = shift = 0
    while True:
        byte, at = message[at], at + 1
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return number, at


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | _DELIMITED) + _varint(len(content)) + content
