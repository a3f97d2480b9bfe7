"""A trace's columns for topology, which depend on the policy's levels."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from fairtide.formats.columns import Column, plain_title
from fairtide.formats.job_topology import check_slices, rules_of_term, term_of
from fairtide.formats.table import Table
from fairtide.formats.topology import OWN_KEYS, PREFERRED, REQUIRED, SLICES
from fairtide.model.errors import InputError, quoted
from fairtide.model.matching import HOSTNAME
from fairtide.model.shape import TopologyRule

# What exports put in an empty cell. As names, they would join unrelated nodes in one domain.
NO_VALUE = frozenset({"-", "n/a", "#n/a", "nan", "none", "null", "<none>"})

_TERMS = {
    REQUIRED: ("required?", "the level that a gang must lie within"),
    PREFERRED: ("prefer(r?ed)?", "the level that a gang should lie within"),
    SLICES: ("slices?", "slices such as rack=4"),
}


def level_columns(levels: Sequence[str], others: Sequence[Column]) -> list[Column]:
    """One for each level, beside a nodes file's other columns."""
    taken = {column.name: column.name for column in others}
    columns = []
    for level in levels:
        if (title := plain_title(level)) in taken:
            raise InputError(
                f"the policy's level {quoted(level)} can't be told from the column "
                f"{taken[title]} of a nodes file; rename the level"
            )
        taken[title] = level
        words = re.findall(r"[^\W_]+", _short(level)) if level != HOSTNAME else []
        columns.append(
            Column(
                level,
                holds="each node's domain at that level",
                synonyms="_".join(words) + "(s|_id|_name)?" if words else "",
                hints=tuple(words[-1:]),
            )
        )
    return columns


def rule_columns(levels: Sequence[str]) -> list[Column]:
    """Of a jobs file. Without levels, a title such as `slices` is about something else."""
    noun = "(topology|level)"
    return [
        Column(
            term_of(key),
            holds=holds,
            synonyms=f"(fairtide_io_)?topology_{word}|{word}_topology"
            + f"|({noun}_)?{word}(_{noun}|_size)?" * bool(levels),
            hints=("topology",) if levels else (),
        )
        for key, (word, holds) in _TERMS.items()
    ]


class RuleReader:
    """Reads the rules in a jobs file's current row."""

    def __init__(self, table: Table, levels: Sequence[str]) -> None:
        self._table, self._levels = table, levels
        self._keys = {term_of(key): key for key in OWN_KEYS if table.has(term_of(key))}

    def read(self, pods: int) -> tuple[TopologyRule, ...]:
        """Rules that could never be met are refused here, where the line is known."""
        rules: tuple[TopologyRule, ...] = ()
        for column in self._keys:
            rules += self._read_cell(column)
        try:
            check_slices(rules, pods)
        except InputError as error:
            raise self._table.error(term_of(SLICES), str(error)) from None
        return rules

    def _read_cell(self, column: str) -> tuple[TopologyRule, ...]:
        def parse(cell: str) -> tuple[TopologyRule, ...]:
            if cell.lower() in NO_VALUE:
                return ()
            rules = rules_of_term(self._keys[column], re.sub("[|;]", ",", cell))
            return tuple(replace(rule, level=self._level(rule.level)) for rule in rules)

        return self._table.get(column, parse, ())

    def _level(self, written: str) -> str:
        for spelling in (plain_title, _short):
            meant = [level for level in self._levels if spelling(level) == plain_title(written)]
            if len(meant) == 1:
                return meant[0]
        if self._levels:
            listed = ", ".join(self._levels)
            raise InputError(f"{quoted(written)} isn't one of the policy's levels: {listed}")
        raise InputError(
            f"{quoted(written)} needs a policy that lists it in topology.levels; "
            "or start the column with # to have it ignored"
        )


def _short(level: str) -> str:
    return plain_title(level.rpartition("/")[2])
