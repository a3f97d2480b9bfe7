"""A pool's keys in Redis, and reaching it.

Users' text is only ever a field, a member or a value, never part of a key's name.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any
from urllib.parse import urlsplit

import redis
from msgspec import Struct
from redis.backoff import NoBackoff
from redis.retry import Retry

from fairtide.log.topics import qualified_name
from fairtide.model.errors import InputError
from fairtide.model.policy import MINUTE_MS
from fairtide.model.rows import Report
from fairtide.views.query import Unreachable

FRAME_INTERVAL_MS = MINUTE_MS
FRAMES_KEPT = 24 * 60
SEPARATOR = b"\xff"  # no UTF-8 text holds it
_LAYOUT = 1  # rises when a release can't read what the last one wrote
_CONNECT_S = 3.0
_ANSWER_S = 15.0


class Key(StrEnum):
    """All are hashes of JSON, but for the first two."""

    HEAD = "head"  # a `Head`
    NAMES = "names"  # a sorted set: each pod's name, the separator, and its id
    TITLES = "titles"  # a pod's lower-case namespace/name, the separator, and its id: its state
    PODS = "pods"
    SETBACKS = "setbacks"
    LINES = "lines"
    COUNTS = "counts"  # by `PodView.fit`
    NODES = "nodes"
    TYPES = "types"
    QUEUES = "queues"
    ROUNDS = "rounds"  # a ring
    FRAMES = "frames"  # a ring
    FRAME_TIMES = "frame-times"
    ACCOUNTS = "accounts"
    DAYS = "days"


class Head(Struct, frozen=True, kw_only=True):
    """The round that all the keys are of."""

    round: int
    time_ms: int
    report: Report
    clusters: tuple[str, ...]  # that pods live in, to find one by its uid
    checked_ms: int  # no later round had been committed by then
    token: str = ""  # of the write, so that a writer knows its own


class Store:
    def __init__(self, url: str, pool: str, prefix: str) -> None:
        self.pool = pool
        self.keys = {key: f"{qualified_name(prefix, pool, 'views')}:{_LAYOUT}:{key}" for key in Key}
        try:
            parts = urlsplit(url)
            # A password with an unescaped delimiter would be taken for the host, and be shown.
            if "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
            self.where = parts.netloc.rpartition("@")[2] or parts.path
            self.client = redis.Redis.from_url(
                url,
                socket_connect_timeout=_CONNECT_S,
                socket_timeout=_ANSWER_S,
                retry=Retry(NoBackoff(), 0),
            )
            self.client.connection_pool.connection_class(
                **self.client.connection_pool.connection_kwargs
            )
        except (TypeError, ValueError):
            raise InputError(
                "--redis must be a URL such as redis://127.0.0.1:6379/0 or "
                "rediss://user:password@host:6380, with any / ? # @ in the password percent-encoded"
            ) from None

    def pipeline(self) -> Any:
        """Commands to send as one transaction."""
        return self.client.pipeline()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn the client's errors into one line."""
        try:
            yield
        except redis.AuthenticationError:
            raise Unreachable(f"Redis at {self.where} refused the user name or password") from None
        except redis.RedisError as error:
            cause = re.sub(r"^Error -?\d+ .*?\. |^Command # .*: ", "", str(error)).rstrip(".")
            if password := self.client.connection_pool.connection_kwargs.get("password"):
                cause = cause.replace(password, "[redacted]")
            raise Unreachable(f"can't use Redis at {self.where}: {cause[:200]}") from None
