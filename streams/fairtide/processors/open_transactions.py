"""Noticing a producer's open transaction, which hides all later records of its topic."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass

from fairtide.log.contract import Log
from fairtide.log.spans import SpanReader
from fairtide.log.topics import Topic

_LOOK_S = 1.0
_WARN_AFTER_S = 10.0

logger = logging.getLogger("fairtide")


@dataclass
class _Sighting:
    offset: int
    since: float
    is_told: bool = False


class OpenTransactions:
    def __init__(self, log: Log, readers: Mapping[Topic, SpanReader]) -> None:
        self._log = log
        self._readers = readers
        self._open: dict[Topic, _Sighting] = {}
        self._due = 0.0

    def ages_s(self) -> dict[Topic, float]:
        """Since each topic's was first seen; 0 without one."""
        now = time.monotonic()
        ages_s = {topic: now - sighting.since for topic, sighting in self._open.items()}
        return dict.fromkeys(self._readers, 0.0) | ages_s

    def look(self) -> None:
        """Call it often. It asks the log at most once a second, and only about topics that lag."""
        now = time.monotonic()
        if now < self._due:
            return
        self._due = now + _LOOK_S
        lagging = [topic for topic, reader in self._readers.items() if reader.lag()]
        ends = self._log.ends(lagging) if lagging else {}
        for topic, sighting in list(self._open.items()):
            if ends.get(topic) != sighting.offset:
                del self._open[topic]
                if sighting.is_told:
                    logger.info("pool %s: the transaction on %s has ended", self._log.pool, topic)
        for topic, end in ends.items():
            if self._readers[topic].is_written_past(end):
                sighting = self._open.setdefault(topic, _Sighting(end, now))
                if now - sighting.since >= _WARN_AFTER_S and not sighting.is_told:
                    sighting.is_told = True
                    self._warn(topic, end)

    def _warn(self, topic: Topic, offset: int) -> None:
        logger.warning(
            "pool %s: a producer's open transaction at offset %d of %s holds back all later "
            "events there; `kafka-transactions.sh describe-producers` shows whose it is",
            self._log.pool,
            offset,
            topic,
        )
