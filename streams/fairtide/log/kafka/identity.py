"""Noticing that a pool's topics were deleted, or made anew under the same names."""

# The admin client has few annotations, and no list of exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from confluent_kafka import KafkaError, KafkaException, TopicCollection

from fairtide.log.contract import LogError
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic

_CHECK_S = 5.0
_ASK_S = 2.0
_MISSES = 4  # a broker that has just started knows no topic for a moment

logger = logging.getLogger("fairtide")


class TopicIdentity:
    """Holds the topics to the ids that Kafka had given them when this was made."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.change = ""  # in words, once it is certain
        self._admin = Admin(settings)
        self._names = [settings.name(topic) for topic in Topic]
        self._ids = self._admin.ask("describe", self._names, self._describe)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Keeps `change` current, and blames it for a `LogError` that it explains."""
        ended = Event()
        thread = Thread(target=self._watch, args=[ended], daemon=True)
        thread.start()
        try:
            yield
        except LogError:
            ended.set()
            thread.join()
            if change := self.change or self._look()[0]:
                raise LogError(change) from None
            raise
        finally:
            ended.set()

    def _watch(self, ended: Event) -> None:
        misses = 0
        while not self.change and not ended.wait(_CHECK_S):
            change, is_certain = self._look()
            misses = misses + 1 if change else 0
            if is_certain or misses >= _MISSES:
                logger.error("pool %s: %s", self._admin.settings.pool, change)
                self.change = change

    def _look(self) -> tuple[str, bool]:
        """The change, if Kafka shows one, and whether one look is proof of it."""
        try:
            ids = self._describe(_ASK_S)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return "its topics were deleted, and its history with them", False
            self._admin.reconnect()
            return "", False
        if replaced := [name for name in self._names if ids[name] != self._ids[name]]:
            return f"its topics were replaced: {replaced[0]} was deleted and made anew", True
        return "", False

    def _describe(self, timeout_s: float) -> dict[str, str]:
        topics = TopicCollection(self._names)
        answers = self._admin.client.describe_topics(topics, request_timeout=timeout_s)
        return {name: str(answer.result().topic_id) for name, answer in answers.items()}
