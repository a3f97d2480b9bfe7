"""Which column of a table a title means, and in what unit."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from difflib import SequenceMatcher, get_close_matches
from typing import NamedTuple

from fairtide.model.errors import InputError, quoted

_IGNORE = "start it with # to have it ignored"
# Where a word starts in cpuMilli and in GPUCount. MiB, vCPU and GPUs are one word each.
_NEW_WORD = re.compile(
    r"(?<=[^\W_][a-z])(?<![KMGT]i)(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])(?!.s(?![a-z]))"
)


class Column(NamedTuple):
    """A column that the reader knows."""

    name: str
    required: bool = False
    holds: str = ""  # for messages
    synonyms: str = ""  # a pattern for the other titles that mean it, with `_` between words
    units: Mapping[str, Decimal] = {}  # by a pattern for one word, how much one of it is
    hints: tuple[str, ...] = ()  # a title with one of these words may have been meant as it


class Match(NamedTuple):
    """Where a column is, and the unit that its title gives, if any."""

    position: int
    unit: str = ""  # a pattern for its spellings
    scale: Decimal | None = None


def plain_title(title: str) -> str:
    """Equal for titles that differ only in letter case and in what joins their words."""
    return re.sub(r"[\s_-]+", "_", title.lower())


def _words(title: str) -> list[str]:
    return re.findall(r"[^\W_]+|%", _NEW_WORD.sub(" ", title[:200]).lower())


def _is_called(column: Column, words: Sequence[str]) -> bool:
    pattern = f"{re.escape(column.name)}|{column.synonyms}"
    return bool(words and re.fullmatch(pattern, "_".join(words)))


def _unit(column: Column, title: str) -> str:
    """The unit of a title such as `memory_mib`, `Duration (ms)` or `millicpu`."""
    words = _words(re.sub(r"(?i)^(milli|m)(?=cpu|core|gpu)", r"\1 ", title))
    words = [word for word in words if word != "in"]
    for index, word in enumerate(words):
        for spelling in column.units:
            if re.fullmatch(spelling, word):
                rest = words[:index] + words[index + 1 :]
                if _is_called(column, rest) or (not rest and re.fullmatch(column.synonyms, "")):
                    return spelling
    return ""


def count_known(header: Sequence[str], columns: Sequence[Column]) -> int:
    """How many of the columns a row names, if it is taken as the header."""
    return len({plain_title(each.name) for each in columns}.intersection(map(plain_title, header)))


def match_columns(
    header: Sequence[str], columns: Sequence[Column], error: Callable[[str, str], InputError]
) -> dict[str, Match]:
    """By name, the columns that the header has. `error` takes a column and a cause."""
    absent = {column.name: column for column in columns}
    names = {plain_title(name): name for name in absent}
    matches: dict[str, Match] = {}
    others = {}
    for position, title in enumerate(header):
        name = names.get(plain := plain_title(title), plain)
        if name in matches:
            raise error(name, "the header has it twice")
        if absent.pop(name, None):
            matches[name] = Match(position)
        elif not name.startswith("#"):
            others[position] = title
    for column in list(absent.values()):
        if match := _match_with_unit(column, others, error):
            matches[column.name] = match
            del others[match.position]
            del absent[column.name]
    for title in others.values():
        if cause := _mistake(title, absent):
            raise error(quoted(title), cause)
    for column in absent.values():
        if column.required:
            raise error(column.name, "the header lacks it")
    return matches


def _match_with_unit(
    column: Column, titles: Mapping[int, str], error: Callable[[str, str], InputError]
) -> Match | None:
    units = {at: unit for at, title in titles.items() if (unit := _unit(column, title))}
    if not units:
        return None
    first = min(units)
    for at, title in titles.items():
        if at != first and (at in units or _is_called(column, _words(title))):
            cause = f"{quoted(titles[first])} gives {column.name} too; start one of them with #"
            raise error(quoted(title), cause)
    return Match(first, units[first], column.units[units[first]])


def _mistake(title: str, absent: Mapping[str, Column]) -> str:
    """Why an unknown column can't be passed over: its values would be lost without a word."""
    name, words = plain_title(title[:200]), _words(title)
    singulars = {word.removesuffix("s") for word in re.findall(r"[a-z]+", " ".join(words))}
    near = [absent[each] for each in get_close_matches(name, absent, cutoff=0.75)]
    suspects = [column for column in near if column.required or not _only_unit(column, name)] + [
        column
        for column in absent.values()
        if singulars.intersection((column.name.removesuffix("s"), *column.hints))
        or _is_called(column, words)
    ]
    for column in suspects:
        if _is_called(column, words) or _is_misspelt(column, words):
            condition = f"if it holds {column.holds}, " if column.holds else ""
            return f"no such column; {condition}rename it to {column.name}, or {_IGNORE}"
    if suspects:
        # Its other words may be a unit, or make it another quantity.
        column = suspects[0]
        wanted = f"{column.name}, which holds {column.holds}" if column.holds else column.name
        return f"no such column, and it may not mean {wanted}; add that column, or {_IGNORE}"
    if re.fullmatch(r"\S+\.\S+/\S+|ephemeral_storage|hugepages_\w+", name):
        return "a trace can't hold this resource; start the column with # to have it ignored"
    return ""


def _only_unit(column: Column, name: str) -> bool:
    """Whether their unit is all that the names share, as in wait_seconds and limit_seconds."""
    (stem, _, unit), (other, _, other_unit) = column.name.rpartition("_"), name.rpartition("_")
    return unit == other_unit == "seconds" and SequenceMatcher(None, stem, other).ratio() < 0.75


def _is_misspelt(column: Column, words: Sequence[str]) -> bool:
    meant = column.name.split("_")
    return "".join(words) == "".join(meant) or (
        len(words) == len(meant)
        and all(
            SequenceMatcher(None, a, b).ratio() > 0.75 for a, b in zip(words, meant, strict=True)
        )
    )
