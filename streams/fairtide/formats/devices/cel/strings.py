"""The methods of strings in which the library differs from Kubernetes, at the ends of the text."""

from fairtide.formats.devices.cel.values import EvaluationError

_OUT_OF_RANGE = "index out of range"


def substring(text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else end
    if not 0 <= start <= end <= len(text):
        raise EvaluationError(_OUT_OF_RANGE)
    return text[start:end]


def index_of(text: str, part: str, start: int = 0) -> int:
    if not part:
        return start
    if start < 0:
        raise EvaluationError(_OUT_OF_RANGE)
    return text.find(part, start)


def last_index_of(text: str, part: str, start: int | None = None) -> int:
    if start is None:
        return text.rfind(part)
    if not part:
        return start
    if start < 0:
        raise EvaluationError(_OUT_OF_RANGE)
    return text.rfind(part, 0, start + len(part)) if start < len(text) else -1


def split(text: str, separator: str, most_parts: int = -1) -> tuple[str, ...]:
    if most_parts == 0:
        return ()
    if separator:
        return tuple(text.split(separator, max(most_parts - 1, -1)))
    if 0 < most_parts < len(text):
        return (*text[: most_parts - 1], text[most_parts - 1 :])
    return tuple(text)
