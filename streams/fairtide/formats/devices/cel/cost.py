"""The cost of an evaluation, in steps. A step takes about as long as visiting one node."""

import re

TOO_COSTLY = "costs too much"
MOST_STEPS = 40_000

_PATTERN_TOKEN = re.compile(
    r"""\\Q.*?(?:\\E|\Z)
    | \\[pPx]\{[^}]{0,32}\} | \\[pP]?.
    | \[\^?\]?(?:\[:\^?[a-z]{1,6}:\]|\\.|[^\]\\])*+\]?
    | \{(\d{1,9})(?:,(\d{0,9}))?\}
    | \(\?[-imsU]*\)
    | .""",
    re.DOTALL | re.VERBOSE | re.ASCII,
)
_UNICODE_CLASS = re.compile(r"\\[pP]")
_WIDE_RANGE = re.compile(r"-(?:\\x|\\[0-7]|[^\x00-\x7f])")
_UNICODE_CLASS_SIZE = 800


class TooCostlyError(Exception):
    """Ends the evaluation: unlike other errors, `||` and `&&` don't absorb it."""


class Meter:
    """Counts one evaluation's steps. Work is charged before it is done."""

    def __init__(self) -> None:
        self.steps = 0

    def charge(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MOST_STEPS:
            raise TooCostlyError


def pattern_size(pattern: str) -> int:
    """Roughly how many instructions RE2 makes of a pattern. It unrolls counted repetitions."""
    enclosing: list[int] = []
    size = last = 0
    for token in _PATTERN_TOKEN.finditer(pattern):
        text = token[0]
        if text == "(":
            enclosing.append(size)
            size = last = 0
        elif text == ")" and enclosing:
            last = size + 2
            size = enclosing.pop() + last
        elif token[1]:
            copies = max(int(token[1]), int(token[2] or 0))
            added = min(last * copies, MOST_STEPS)
            size, last = size + added, last + added
        else:
            atom = _atom_size(text)
            size += atom
            # A repetition reaches past flags and empty quotes, to the atom before them.
            last = last + atom if text.startswith(("(?", "\\Q")) else atom
    return size + sum(enclosing)


def _atom_size(text: str) -> int:
    if len(text) == 1:
        return 8 if text == "." else 1
    wide = len(_UNICODE_CLASS.findall(text)) + len(_WIDE_RANGE.findall(text))
    negated = text.startswith(("[^", "\\D", "\\S", "\\W"))
    length = len(text.encode())
    return (
        (1 + length // 8 if text[0] == "[" else length) + 8 * negated + wide * _UNICODE_CLASS_SIZE
    )
