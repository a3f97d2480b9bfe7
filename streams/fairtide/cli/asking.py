"""What the commands that ask about a pool share: where to ask, and saying which round answered."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from fairtide.cli.output import human_duration, note, say
from fairtide.formats.times import format_time
from fairtide.model.errors import InputError
from fairtide.views.query import Query, Stamp

_STALE_MS = 10_000

AllowHostOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A domain name at which the page is reached. Repeatable."),
]
RedisOption = Annotated[
    str | None,
    typer.Option("--redis", metavar="URL", help="The query store, such as redis://127.0.0.1:6379."),
]
FolderOption = Annotated[
    Path | None, typer.Option("--log", metavar="DIR", help="A log folder, in place of Redis.")
]
AtOption = Annotated[
    str, typer.Option("--at", metavar="TIME|ROUND", help="With --log: as things stood then.")
]


@contextmanager
def open_query(
    redis: str | None, pool: str | None, prefix: str, folder: Path | None, at: str
) -> Iterator[Query]:
    """Redis or the folder. Given both, an option wins over a variable."""
    if folder and redis:
        folder_is_variable = folder == Path(os.environ.get("FAIRTIDE_LOG", "\0"))
        if folder_is_variable == (redis == os.environ.get("FAIRTIDE_REDIS")):
            raise InputError("give either --log or --redis, not both")
        folder = None if folder_is_variable else folder
    if folder:
        from fairtide.log.folder import FolderLog
        from fairtide.views.log_query import LogQuery

        with closing(FolderLog(folder)) as log:
            try:
                query = LogQuery(log, at)
            except InputError as error:
                raise InputError(f"--at: {error}") from None
            yield query
        return
    if not (redis and pool):
        raise InputError("say where to ask: --redis URL and --pool NAME, or --log DIR")
    if at:
        raise InputError("--at needs --log, since Redis holds only the latest round")
    from fairtide.views.redis_query import RedisQuery

    with closing(RedisQuery(redis, pool, prefix)) as live:
        yield live


def moment(time_ms: int) -> str:
    """To the second."""
    return format_time(time_ms - time_ms % 1000)


def say_round(stamp: Stamp) -> None:
    age = "" if stamp.age_ms is None else f", {human_duration(stamp.age_ms / 1000)} ago"
    say(f"Pool {stamp.pool}, round {stamp.round} at {moment(stamp.time_ms)}{age}")


def warn_if_stale(stamp: Stamp) -> None:
    if stamp.unchecked_ms and stamp.unchecked_ms > _STALE_MS:
        behind = human_duration(stamp.unchecked_ms / 1000)
        note(f"this may be {behind} out of date: `fairtide views` is stopped or behind")
