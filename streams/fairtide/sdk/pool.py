"""A connection to one pool."""

from collections.abc import Generator, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import overload

from fairtide.formats.times import wall_clock_ms
from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.folder.log import FolderLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.side_topics import FEED
from fairtide.log.topics import DEFAULT_PREFIX
from fairtide.model.errors import InputError
from fairtide.model.events import (
    DEFAULT_CLUSTER,
    Event,
    NodeEvent,
    PolicyEvent,
)
from fairtide.model.policy import parse_policy
from fairtide.model.shape import Taint
from fairtide.sdk.outbox import Outbox
from fairtide.sdk.submitter import Resources, Submitter, quantities
from fairtide.sdk.subscription import Round, subscribe
from fairtide.sdk.team import Team


@overload
def connect(
    brokers: str,
    pool: str,
    *,
    prefix: str = ...,
    kafka_config: str | PathLike[str] | None = ...,
    create: bool = ...,
) -> "Pool": ...
@overload
def connect(
    brokers: str,
    pool: str,
    *,
    team: str,
    prefix: str = ...,
    kafka_config: str | PathLike[str] | None = ...,
) -> Team: ...
def connect(
    brokers: str,
    pool: str,
    *,
    team: str | None = None,
    prefix: str = DEFAULT_PREFIX,
    kafka_config: str | PathLike[str] | None = None,
    create: bool = False,
) -> "Pool | Team":
    """Connect to a pool on Kafka. With `create`, make its topics if no scheduler has yet.

    As a `team`, go through the gateway, which takes rights only to the team's topic and the feed.

    TLS, SASL and other librdkafka properties come from the file, and `FAIRTIDE_KAFKA_*` variables.
    """
    from fairtide.log.kafka.log import KafkaLog

    settings = KafkaSettings.load(
        brokers, pool, prefix, Path(kafka_config) if kafka_config else None
    )
    if team is None:
        return Pool(KafkaLog(settings, create=create))
    if create:
        raise InputError("a team creates no topics: the gateway does, for the policy's teams")
    return Team(KafkaLog(settings, home=FEED), team)


def open_folder(folder: str | PathLike[str]) -> "Pool":
    """Open a log folder, such as `fairtide simulate --log` writes."""
    return Pool(FolderLog(Path(folder)))


class Pool(Submitter):
    """A pool, for those who may write its own topics and read its rounds."""

    def __init__(self, log: Log, source: str = "sdk") -> None:
        super().__init__(log, source)
        self._codec = Codec(log)
        self._registered: set[type] = set()

    def emit(self, events: Iterable[Event] | Outbox) -> None:
        """Send events, each to its topic, in order. If any is malformed, none is sent.

        A call costs a round trip for each change of topic, so pass many events at once. After a
        `LogError` some may have been sent; sending them again is harmless.
        """
        outbox = events if isinstance(events, Outbox) else Outbox(events)
        if not self._registered.issuperset(outbox.kinds):
            self._codec.register(outbox.kinds)
            self._registered.update(outbox.kinds)
        for topic, messages in outbox.runs:
            self._log.append(topic, messages)

    def rounds(
        self, start: int | None = None, *, after: tuple[int, str] | None = None, follow: bool = True
    ) -> Generator[Round, None, None]:
        """Each round that decided something, once it is known to be whole, in order and once.

        `start` is the first round number wanted. 0 means the earliest that the log holds, and None
        the next to be committed. With `follow` this waits for new rounds, through outages too;
        without, it ends at the present.

        To resume, pass `after=(number, hash)` of the last round handled. If the log no longer has
        that round, as after a restore from a backup, this raises `LogError`. So does a `start`
        past the next round, but a number alone can't show that it has been used again.
        """
        return subscribe(self._log, start, follow=follow, after=after)

    def set_policy(self, policy: Mapping[str, object]) -> None:
        """Replace the whole policy. The keys are those of the policy file."""
        document = parse_policy(dict(policy)).document()
        self.emit([PolicyEvent(source=self.source, time_ms=wall_clock_ms(), document=document)])

    def add_node(
        self,
        name: str,
        allocatable: Resources,
        *,
        cluster: str = DEFAULT_CLUSTER,
        labels: Mapping[str, str] | None = None,
        taints: Iterable[Taint] = (),
        cordoned: bool = False,
    ) -> None:
        """Add a node that takes jobs, or replace all that is known of it."""
        node = NodeEvent(
            source=self.source,
            time_ms=wall_clock_ms(),
            cluster=cluster,
            name=name,
            allocatable=quantities(allocatable),
            labels=dict(labels or {}),
            taints=tuple(taints),
            cordoned=cordoned,
        )
        self.emit([node])
