"""Decoding what an API server sends.

It keeps some of a tenant's JSON byte for byte, such as a driver's parameters, and takes more than
msgspec does. One such object must not make a whole list or watch unreadable.
"""

import re

import msgspec

from fairtide.formats.metadata import Object

_MOST_LEVELS = 100
_KEPT_LEVELS = 2 * _MOST_LEVELS  # so a part that has been cut is still too deep
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')
_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(?P<unpaired>\\ud[89a-f]..)|\\.", re.IGNORECASE)


def decode(data: bytes) -> Object:
    """What isn't Unicode is replaced, as Go would do. What is nested too deeply becomes null."""
    try:
        decoded: Object = msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        text = data.decode(errors="replace")
        text = _ESCAPE.sub(lambda found: "\ufffd" if found["unpaired"] else found[0], text)
        decoded = msgspec.json.decode(_cut(text))
    return decoded


def _cut(text: str) -> str:
    kept: list[str] = []
    start = level = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        opens, closes = token.groups()
        if opens and level == _KEPT_LEVELS:
            kept += (text[start : token.start()], "null")
        level += bool(opens) - bool(closes)
        if closes and level == _KEPT_LEVELS:
            start = token.end()
    return "".join(kept if level > _KEPT_LEVELS else (*kept, text[start:]))


def is_too_deep(value: object, levels: int = _MOST_LEVELS) -> bool:
    """Whether `decode` may have cut it, or encoding it might overflow the stack."""
    if not isinstance(value, dict | list):
        return False
    parts = value.values() if isinstance(value, dict) else value
    return not levels or any(is_too_deep(each, levels - 1) for each in parts)
