"""A policy in the making, and what has to be said about it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from fairtide.formats.fields import read_fields, unknown_fields
from fairtide.formats.objects import Found
from fairtide.model.errors import InputError
from fairtide.model.policy import names_a_resource
from fairtide.model.quantity import Amounts, format_amounts, parse_amount

_Spec = TypeVar("_Spec")
_NAMED_IN_A_NOTE = 5


class Draft:
    """`policy` has the policy file's own keys."""

    def __init__(self) -> None:
        self.policy: dict[str, Any] = {}
        self._subjects: dict[str, dict[str, None]] = {}  # by what is said of them
        self._paths: Counter[str] = Counter()

    def section(self, name: str) -> dict[str, Any]:
        """One of the policy's, to be filled in."""
        section: dict[str, Any] = self.policy.setdefault(name, {})
        return section

    def note(self, subject: Found | str, text: str) -> None:
        """Something that is lost or changed. Objects of which the same is said share a line."""
        title = subject if isinstance(subject, str) else title_of(subject)
        self._subjects.setdefault(text, {})[title] = None

    def notes(self) -> list[str]:
        """In the order that they were first made."""
        return [f"{listed(subjects)}: {text}" for text, subjects in self._subjects.items()]

    def spec(self, found: Found, kind: type[_Spec]) -> _Spec:
        """The object's `spec`. Each field that `kind` lacks is noted."""
        written = found.raw.get("spec") or {}
        try:
            spec = read_fields(written, kind, "spec")
        except InputError as error:
            raise found.error(error) from None
        for path in unknown_fields(written, kind, "spec"):
            self.note(found, f"{path} has no equal, and is left out")
        return spec

    def amount(self, found: Found, resource: str, quantity: str) -> int | None:
        """None, with a note, for a name that no pod could ask for."""
        if not names_a_resource(resource):
            self.note(
                found, f"{resource} is no resource that pods ask for, so its quota is left out"
            )
            return None
        try:
            return parse_amount(resource, quantity)
        except InputError as error:
            raise found.error(f"spec: {error}") from None

    def add_queue(self, parent: str, name: str) -> str:
        """Returns its path, in which a dot would start a level."""
        path = ".".join(filter(None, (parent, name.replace(".", "-"))))
        while path in self.section("queues"):
            self._paths[path] += 1
            path += f"-{self._paths[path] + 1}"
        self.section("queues")[path] = {}
        return path

    def set_quota(self, path: str, reservation: Amounts, limit: Mapping[str, int]) -> None:
        """Set those of the queues above it first: a limit that one of them implies is left out."""
        queues, own = self.section("queues"), dict(limit)
        for depth in range(1, path.count(".") + 1):
            above = queues[path.rsplit(".", depth)[0]].get("limit", {})
            for name in own.keys() & above.keys():
                if own[name] >= parse_amount(name, str(above[name])):
                    del own[name]
        reserved = {name: amount for name, amount in reservation.items() if amount}
        for key, amounts in (("reservation", reserved), ("limit", own)):
            if amounts:
                quantities = format_amounts(amounts).items()
                queues[path][key] = {n: int(q) if q.isdecimal() else q for n, q in quantities}


def title_of(found: Found) -> str:
    """Such as `LocalQueue ml/main`."""
    name = "/".join(filter(None, map(found.metadata, ("namespace", "name"))))
    return f"{found.kind} {name}".strip()


def listed(names: Iterable[str]) -> str:
    """The first few, and how many more."""
    first, more = (every := list(names))[:_NAMED_IN_A_NOTE], len(every) - _NAMED_IN_A_NOTE
    return ", ".join(first) + (f" and {more:,} more" if more > 0 else "")


def parents_first(parents: Mapping[str, str], what: str) -> list[str]:
    """The names, each after its parent. Raises `InputError` for a circle."""
    paths = {}
    for name in parents:
        path = [name]
        while parent := parents.get(path[0]):
            if parent in path:
                raise InputError(f"the {what} {listed(path)} are each other's parents")
            path.insert(0, parent)
        paths[name] = path
    return sorted(parents, key=paths.__getitem__)
