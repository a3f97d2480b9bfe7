"""Errors that are shown to users as one line, and the quoting of values in them."""

import re

_MOST_QUOTED_CHARACTERS = 80
_MOST_WORD_CHARACTERS = 700  # room for a namespace and a name, each at its limit
_MOST_MESSAGE_CHARACTERS = 4_000
_LONG_WORD = re.compile(f"(?<![^ ])[^ ]{{{_MOST_WORD_CHARACTERS + 1},}}")
_ESCAPED = re.compile(
    r"[\\'\x00-\x1f\x7f-\xa0\xad\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ud800-\udfff\ufeff]"
)
_SHORT_ESCAPES = {"\\": r"\\", "'": r"\'", "\n": r"\n", "\r": r"\r", "\t": r"\t"}


class FairtideError(Exception):
    """Something went wrong that the message explains. Commands exit with status 1."""


class InputError(FairtideError, ValueError):
    """A file, option or event is malformed. Commands exit with status 2."""

    def __init__(self, message: str = "") -> None:
        # Keys and names, which messages don't quote, can be as long as their file.
        message = shortened(message, _MOST_MESSAGE_CHARACTERS)
        super().__init__(_LONG_WORD.sub(lambda word: shortened(word[0]), message))


def shortened(text: str, most_characters: int = _MOST_QUOTED_CHARACTERS) -> str:
    """The text, without its middle if it is too long."""
    half = most_characters // 2
    return text if len(text) <= most_characters else f"{text[:half]}...{text[-half:]}"


def quoted(text: str) -> str:
    """A user's value for a message: short, and with invisible characters spelt out.

    Causes and details are hashed, and what `repr` escapes depends on the release of Python.
    """
    return f"'{_ESCAPED.sub(_escape, shortened(text))}'"


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return _SHORT_ESCAPES.get(match[0]) or (f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}")
