"""A pool's keys in Redis, and reaching it.

Users' text is only ever a field, a member or a value, never part of a key's name.
"""

import re
from collections.abc import Callable
from enum import StrEnum
from threading import Lock
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis
from msgspec import Struct
from redis.backoff import NoBackoff
from redis.exceptions import ClusterCrossSlotError, MovedError, ReadOnlyError, RedisClusterException
from redis.retry import Retry

from fairtide.log.topics import qualified_name
from fairtide.model.errors import InputError
from fairtide.model.policy import MINUTE_MS, NodePolicy
from fairtide.model.rows import Report
from fairtide.views.query import Unreachable

FRAME_INTERVAL_MS = MINUTE_MS
FRAMES_KEPT = 24 * 60
SEPARATOR = b"\xff"  # no UTF-8 text holds it
JOINER = b"\xfe"  # nor this, so no search matches across it
COVERAGE = "coverage"  # a field of `positions`
ALL_PODS = ""  # a field of `advice`, in a pool that is too large for any
_LAYOUT = 1  # rises when a release can't read what the last one wrote
_CONNECT_S = 3.0
_ANSWER_S = 15.0
_FAILURES = (redis.RedisError, RedisClusterException)
_AFTER_FAILOVER = (MovedError, ReadOnlyError, redis.ConnectionError)

_T = TypeVar("_T")


class Key(StrEnum):
    """All are hashes of JSON, but for the first five."""

    HEAD = "head"  # a `Head`
    WRITER = "writer"  # the token of the one publisher that may write
    NAMES = "names"  # a sorted set: each pod's name, the separator, and its id
    MEMBERS = "members"  # likewise, with the name of its workload, and with that of its gang
    TITLES = "titles"  # a pod's `searched_texts`, the separator, and its id: its state
    PODS = "pods"
    SETBACKS = "setbacks"
    LINES = "lines"
    COUNTS = "counts"  # by `PodView.fit`
    OUTLOOKS = "outlooks"  # by pod
    OBSTACLES = "obstacles"  # by line
    STEPS = "steps"  # by pod: a `Trail`
    ADVICE = "advice"  # by pod, or under `ALL_PODS`
    NODES = "nodes"
    OCCUPANCIES = "occupancies"  # by node
    UNUSED_DEVICES = "unused-devices"  # of the nodes whose free amounts don't tell
    TYPES = "types"
    QUEUES = "queues"
    ROUNDS = "rounds"  # a ring
    DECISIONS = "decisions"  # by round
    FRAMES = "frames"  # a ring
    FRAME_TIMES = "frame-times"
    ACCOUNTS = "accounts"
    DAYS = "days"
    NAMESPACE_ACCOUNTS = "namespace-accounts"
    NAMESPACE_DAYS = "namespace-days"
    POSITIONS = "positions"  # how far `rounds` has been read, and the `Coverage` of usage


SORTED_SETS = frozenset({Key.NAMES, Key.MEMBERS})


class Head(Struct, frozen=True, kw_only=True):
    """The round that all the keys are of."""

    round: int
    time_ms: int
    report: Report
    clusters: tuple[str, ...]  # that pods live in, to find one by its uid
    checked_ms: int  # no later round had been committed by then
    levels: tuple[str, ...] = ()  # of the policy's topology
    accelerators: tuple[str, ...] = NodePolicy().accelerators
    stalled_ms: int = 0  # for how long the next round had been due when it was checked
    token: str = ""  # of the write, so that a writer knows its own


class Store:
    """One Redis server, or the node of a Redis Cluster that has the pool's keys."""

    def __init__(self, url: str, pool: str, prefix: str, answer_s: float = _ANSWER_S) -> None:
        self.pool, self._answer_s = pool, answer_s
        self._url, self._stem = url, qualified_name(prefix, pool, "views")
        self.keys = _keys(self._stem)  # settled once connected
        self._lock = Lock()
        self._client: redis.Redis | None = None
        self._cluster: Any = None
        try:
            parts = urlsplit(url)
            # A password with an unescaped delimiter would be taken for the host, and be shown.
            if "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
            self.where = parts.netloc.rpartition("@")[2] or parts.path
            self._named = redis.Redis.from_url(url, **_options(answer_s))
            connections = self._named.connection_pool
            connections.connection_class(**connections.connection_kwargs)
        except (TypeError, ValueError):
            raise InputError(
                "--redis must be a URL such as redis://127.0.0.1:6379/0 or "
                "rediss://user:password@host:6380, with any / ? # @ in the password percent-encoded"
            ) from None

    def use(self, action: Callable[[redis.Redis], _T]) -> _T:
        """Do something that may be repeated. The client's errors become one line."""
        try:
            was_connected = self._client is not None
            try:
                return self._attempt(action)
            except _AFTER_FAILOVER:
                if not was_connected:
                    raise
                return self._attempt(action)
        except redis.AuthenticationError:
            raise Unreachable(f"Redis at {self.where} refused the user name or password") from None
        except redis.TimeoutError:
            raise Unreachable(
                f"can't use Redis at {self.where}: it didn't answer in time"
            ) from None
        except _FAILURES as error:
            cause = re.sub(r"^Error -?\d+ .*?\. |^Command # .*: ", "", str(error)).rstrip(".")
            if password := self._named.connection_pool.connection_kwargs.get("password"):
                cause = cause.replace(password, "[redacted]")
            raise Unreachable(f"can't use Redis at {self.where}: {cause[:200]}") from None

    def close(self) -> None:
        self._named.close()
        if self._cluster:
            self._cluster.close()

    def _attempt(self, action: Callable[[redis.Redis], _T]) -> _T:
        # While Redis hangs, those who wait for the one that is connecting give up with it.
        if not self._lock.acquire(timeout=self._answer_s):
            raise redis.TimeoutError
        try:
            client = self._client = self._client or self._connect()
        finally:
            self._lock.release()
        try:
            return action(client)
        except _FAILURES:
            # After a failover the name leads elsewhere, and open connections to a replica.
            self._client = None
            client.connection_pool.disconnect(inuse_connections=False)
            raise

    def _connect(self) -> redis.Redis:
        if self._cluster:
            self._cluster.nodes_manager.initialize()  # any node that it has met will do
        else:
            try:
                self._named.exists(*self.keys.values())
            except ClusterCrossSlotError:
                self._cluster = redis.RedisCluster.from_url(
                    self._url, require_full_coverage=False, **_options(self._answer_s)
                )
                self.keys = _keys(f"{{{self._stem}}}")  # a transaction's keys must share a slot
            else:
                return self._named
        node = self._cluster.get_node_from_key(self.keys[Key.HEAD])
        client: redis.Redis = self._cluster.get_redis_connection(node)
        return client


def _keys(stem: str) -> dict[Key, str]:
    return {key: f"{stem}:{_LAYOUT}:{key}" for key in Key}


def _options(answer_s: float) -> dict[str, Any]:
    return {
        "socket_connect_timeout": _CONNECT_S,
        "socket_timeout": answer_s,
        "retry": Retry(NoBackoff(), 0),
    }
