"""The table of kinds: where each has its roles, sizes and suspend switch."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path

import msgspec

from fairtide.formats.documents import MEBIBYTE, file_name, read_text
from fairtide.formats.fields import read_fields, unknown_fields
from fairtide.formats.yaml_text import line_of, parse_yaml
from fairtide.model.errors import InputError, quoted

_WORD = re.compile(r"[A-Za-z][A-Za-z0-9.-]{0,252}")
_KEY = re.compile(r"(?!\d+$)[\w/-]+")
_EXAMPLES = {"kind": "Sweep", "group": "example.com, with no version", "plural": "sweeps"}
_ROLE_PATHS, _ROW_PATHS = (
    ("at", "name_at", "template", "count", "minimum"),
    ("minimum", "suspend", "state"),
)


class RoleSpec(msgspec.Struct, frozen=True, kw_only=True):
    """Where a role is, or a list of them. The other paths start there."""

    at: str
    name: str = ""
    name_at: str = ""
    template: str = "template"
    count: str = ""  # 1 if it is absent
    minimum: str = ""  # all if it is absent
    leader: bool = False  # it takes the workers' priority
    later: bool = False  # its pods are created only once the others run


class Kind(msgspec.Struct, frozen=True, kw_only=True):
    """One row."""

    kind: str
    group: str
    plural: str
    roles: tuple[RoleSpec, ...] = ()
    role_labels: tuple[str, ...] = ()  # the first that a pod has gives its role
    name_label: str = ""  # names a pod's workload, where its owners don't lead there
    run_label: str = ""  # differs between a workload's attempts
    minimum: str = ""  # of all roles together
    suspend: str = ""
    finished: tuple[str, ...] = ()  # conditions or, with `state`, its values
    state: str = ""
    gang: bool = True
    fixed_templates: bool = False  # they can't change once it is created
    watched: bool = True  # by a bridge
    operator: str = "plain"  # whose peculiar rules apply

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}"


class Kinds:
    """Of two rows for one kind, the later counts."""

    def __init__(self, rows: Iterable[Kind]) -> None:
        self._rows = {(row.kind.lower(), row.group): row for row in rows}
        self._by_name: dict[str, Kind] = {}
        for row in self:
            self._by_name.setdefault(row.kind.lower(), row)
        self.by_name_label = {row.name_label: row for row in self if row.name_label}

    def __iter__(self) -> Iterator[Kind]:
        return iter(self._rows.values())

    def find(self, kind: str, api_version: str) -> Kind | None:
        """An object written by hand may lack its API group."""
        if "/" not in api_version:
            return self._by_name.get(kind.lower())
        return self._rows.get((kind.lower(), api_version.rpartition("/")[0]))


@cache
def known_kinds() -> Kinds:
    """Fairtide's own table."""
    return Kinds(_rows(files(__package__).joinpath("kinds.yaml").read_text()))


def read_kinds(path: Path | None) -> Kinds:
    """Fairtide's own table, and the rows of a file. Errors name file, line and key."""
    try:
        added = _rows(read_text(path, MEBIBYTE)) if path else []
        for row in added:
            if problem := _problem(row):
                raise InputError(f"{row.kind}: {problem}")
    except InputError as error:
        raise InputError(f"{file_name(path or '')}: {error}") from None
    return Kinds([*known_kinds(), *added]) if added else known_kinds()


def _rows(text: str) -> list[Kind]:
    documents = (each if isinstance(each, list) else [each] for each in parse_yaml(text))
    rows = []
    for written in (row for document in documents for row in document if row is not None):
        try:
            if unknown := next(unknown_fields(written, Kind, ""), ""):
                raise InputError(f"{unknown[1:]}: there is no such key")
            rows.append(_well_formed(read_fields(written, Kind)))
        except InputError as error:
            line = line_of(written, str(error))
            raise InputError(f"line {line}: {error}" if line else str(error)) from None
    return rows


def _well_formed(row: Kind) -> Kind:
    for key, example in _EXAMPLES.items():
        if not _WORD.fullmatch(name := getattr(row, key)):
            raise InputError(f"{key}: {quoted(name)} is not a name such as {example}")
    paths = {key: getattr(row, key) for key in _ROW_PATHS}
    for index, role in enumerate(row.roles):
        paths |= {f"roles[{index}].{key}": getattr(role, key) for key in _ROLE_PATHS}
    for key, path in paths.items():
        if path.isdecimal():
            raise InputError(
                f"{key}: {quoted(path)} is a number, not a field's path such as replicas"
            )
        if (path or key.endswith(".at")) and not all(map(_KEY.fullmatch, path.split("."))):
            raise InputError(
                f"{key}: {quoted(path)} is not a path such as spec.workers: "
                "only keys with dots between them, and no index, even for a list"
            )
    return row


def _problem(row: Kind) -> str:
    if row.operator not in (operators := sorted({each.operator for each in known_kinds()})):
        return f"operator must be one of {', '.join(operators)}"
    if not row.roles and row.operator == "plain":
        return "it needs roles, to say where its pod templates are"
    if len(row.roles) > 1 or any(role.name_at for role in row.roles):
        if not all(role.name or role.name_at for role in row.roles):
            return "each of its roles needs a name or a name_at"
        if not row.role_labels and row.operator == "plain":
            return "it needs role_labels, to tell which role a pod has"
    return ""
