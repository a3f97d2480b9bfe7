"""Semantic versions, as Kubernetes' CEL library reads them."""

import re

from fairtide.formats.devices.cel.values import EvaluationError, Semver
from fairtide.model.errors import quoted

_WORDS = r"[-0-9A-Za-z]+(?:\.[-0-9A-Za-z]+)*"
_VERSION = re.compile(rf"(\d+)\.(\d+)\.(\d+)(?:-({_WORDS}))?(?:\+{_WORDS})?", re.ASCII)
_NUMBER = re.compile(r"0|[1-9][0-9]{0,19}")
_LEADING_ZEROS = re.compile(r"\A0+(?=[0-9])")


def parse(text: str, normalize: bool = False) -> Semver:
    if match := _VERSION.fullmatch(_normalized(text) if normalize else text):
        words = match[4].split(".") if match[4] else []
        numbers = [match[1], match[2], match[3], *filter(str.isdigit, words)]
        if all(_NUMBER.fullmatch(number) and int(number) < 2**64 for number in numbers):
            prerelease = tuple((False, int(w)) if w.isdigit() else (True, w) for w in words)
            return Semver(int(match[1]), int(match[2]), int(match[3]), not words, prerelease)
    raise EvaluationError(f"{quoted(text)} is not a semantic version")


def _normalized(text: str) -> str:
    """Without a `v` or leading zeros, and with all three numbers."""
    parts = [*text.removeprefix("v").split(".", 2), "0", "0"][:3]
    # The added zero makes `1.2.-rc` a version, as it is in Kubernetes.
    return ".".join(_LEADING_ZEROS.sub("", f"0{part}") if part[1:] else part for part in parts)
