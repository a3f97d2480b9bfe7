"""What the commands that ask about a pool share: where to ask, and saying which round answered."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from fairtide.cli.common.connection import (
    BrokersOption,
    KafkaConfigOption,
    KafkaOptions,
    PoolOption,
    PrefixOption,
    chosen_folder,
    is_variable,
)
from fairtide.cli.common.options import blaming
from fairtide.cli.render.output import Format, note, print_json, say
from fairtide.formats.readable import human_duration
from fairtide.formats.times import format_moment
from fairtide.log.topics import DEFAULT_PREFIX
from fairtide.model.errors import InputError
from fairtide.views.query import Query
from fairtide.views.records.stamps import Answer, Culprit, Stamp
from fairtide.views.words.trouble import trouble_of

_STALE_MS = 10_000
_AnswerT = TypeVar("_AnswerT", bound=Answer)

AllowHostOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A domain name at which the page is reached. Repeatable."),
]
RedisOption = Annotated[
    str | None,
    typer.Option("--redis", metavar="URL", help="The query store, such as redis://127.0.0.1:6379."),
]
AtOption = Annotated[
    str, typer.Option("--at", metavar="TIME|ROUND", help="From a log: as things stood then.")
]


@dataclass(frozen=True, kw_only=True)
class QueryOptions:
    """A pool in Redis, or a log folder."""

    redis: RedisOption = None
    pool: PoolOption = None
    prefix: PrefixOption = DEFAULT_PREFIX
    log: Annotated[
        Path | None, typer.Option("--log", metavar="DIR", help="A log folder, in place of Redis.")
    ] = None

    @contextmanager
    def open(self, at: str = "") -> Iterator[Query]:
        if folder := chosen_folder(self.log, "redis", self.redis):
            from fairtide.log.folder.archive import open_folder
            from fairtide.views.log_query import LogQuery

            with closing(open_folder(folder)) as log:
                with blaming("--at"):
                    query = LogQuery(log, at)
                yield query
            return
        if not (self.redis and self.pool):
            raise InputError("say where to ask: --redis URL and --pool NAME, or --log DIR")
        if at:
            raise InputError("--at needs --log, since Redis holds only the latest round")
        from fairtide.views.redis_query import RedisQuery

        with closing(RedisQuery(self.redis, self.pool, self.prefix)) as live:
            yield live


@dataclass(frozen=True, kw_only=True)
class QueryOrKafkaOptions(QueryOptions):
    """The same, or the pool's log on Kafka, which needs no `views` but takes longer."""

    brokers: BrokersOption = None
    kafka_config: KafkaConfigOption = None

    @contextmanager
    def open(self, at: str = "") -> Iterator[Query]:
        if not self._means_kafka():
            with super().open(at) as query:
                yield query
            return
        from fairtide.views.log_query import LogQuery

        where = KafkaOptions(
            brokers=self.brokers, pool=self.pool, prefix=self.prefix, kafka_config=self.kafka_config
        )
        with closing(where.open()) as log:
            with blaming("--at"):
                query = LogQuery(log, at)
            yield query

    def _means_kafka(self) -> bool:
        """An option wins over a variable, and of variables the quicker sources do."""
        rivals = {name: v for name, v in (("log", self.log), ("redis", self.redis)) if v}
        if not self.brokers or is_variable("brokers", self.brokers):
            return bool(self.brokers) and not rivals
        for name, value in rivals.items():
            if not is_variable(name, value):
                raise InputError(f"give either --{name} or --brokers, not both")
        return True


def show(answer: _AnswerT, output: Format, print_tables: Callable[[_AnswerT], None]) -> None:
    """Print an answer as JSON, or else its round and its tables."""
    warn_if_stale(answer.stamp)
    if output is Format.JSON:
        print_json(answer)
    else:
        say_round(answer.stamp)
        print_tables(answer)


def say_round(stamp: Stamp) -> None:
    age = "" if stamp.age_ms is None else f", {human_duration(stamp.age_ms / 1000)} ago"
    say(f"Pool {stamp.pool}, round {stamp.round} at {format_moment(stamp.time_ms)}{age}")


def warn_if_stale(stamp: Stamp) -> None:
    if stamp.unchecked_ms and stamp.unchecked_ms > _STALE_MS:
        behind = human_duration(stamp.unchecked_ms / 1000)
        note(f"this may be {behind} out of date: `fairtide views` is stopped or behind")
    elif (trouble := trouble_of(stamp)) and trouble.cause is Culprit.SCHEDULER:
        note(trouble.sentence[0].lower() + trouble.sentence[1:].removesuffix("."))
