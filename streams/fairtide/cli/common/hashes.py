"""The option by which a user says what hash a round must have."""

import re
from typing import Annotated

import typer

from fairtide.model.errors import InputError

_EXPECTATION = re.compile(r"0*([1-9][0-9]{0,17}):([0-9a-f]{64})")

ExpectOption = Annotated[
    list[str] | None,
    typer.Option(
        "--expect",
        metavar="ROUND:HASH",
        help="A hash that an earlier replay printed. It exposes a rewritten or cut-off log.",
    ),
]


def expected_hashes(texts: list[str]) -> dict[int, str]:
    hashes: dict[int, str] = {}
    for text in texts:
        if not (match := _EXPECTATION.fullmatch(text.strip().lower())):
            raise InputError(f"--expect: {text!r} is not a round, a colon and 64 hex digits")
        if hashes.setdefault(int(match[1]), match[2]) != match[2]:
            raise InputError(f"--expect gives round {match[1]} two hashes")
    return hashes
