"""Options that several commands take together, and errors that name their option."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer

from fairtide.model.errors import InputError

SchedulerNameOption = Annotated[
    str, typer.Option(metavar="NAME", help="The schedulerName of the pods that are Fairtide's.")
]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command for Typer, with each dataclass among its parameters spread into its fields."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            kind: Any = parameter.annotation
            fields = inspect.signature(kind).parameters
            groups[name] = kind, fields
            parameters += (each.replace(kind=each.KEYWORD_ONLY) for each in fields.values())
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command)
    def call(**values: Any) -> None:
        for name, (kind, fields) in groups.items():
            values[name] = kind(**{field: values.pop(field) for field in fields})
        command(**values)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


@contextmanager
def blaming(flag: str) -> Iterator[None]:
    """Bad input in here is this option's."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None
