"""One membership of a pool's consumer group. Whoever is assigned `rounds` is elected.

Each pool has a group of its own, so one pool's failures and credentials never touch another's. The
assignor is sticky: it leaves the partition with its owner, and gives a free one to the member
whose id sorts first. An id starts with the member's load, so that is the least loaded.

Nothing here may call `describe_consumer_groups`. If its search for the coordinator outlasts its
timeout, librdkafka can abort the process (confluentinc/librdkafka#4605).
"""

# The admin client has few annotations, and no list of exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import re
from threading import Condition

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from fairtide.log.contract import LogError, Unavailable
from fairtide.log.kafka.client import Diagnosis, close_in_time
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic

_DEFAULTS = {
    "session.timeout.ms": "6000",  # the least that a stock broker allows
    "heartbeat.interval.ms": "200",  # a heartbeat's answer is how a standby hears of a vacancy
    # A request to join waits minutes for a frozen coordinator, unless another is found meanwhile.
    "coordinator.query.interval.ms": "2000",
}
_CLIENT_ID = re.compile(r"fairtide-leading-(\d+)")
_ASK_S = 2.0
# A broker that is starting answers a group's requests with these, among many others that pass.
_REFUSALS = {
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.GROUP_MAX_SIZE_REACHED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError._FATAL,
}


class Membership:
    """`load` is how many other pools this process leads. It reads no records.

    One thread uses it, but another may `confirm`.
    """

    def __init__(self, settings: KafkaSettings, load: int, role: str = "scheduler") -> None:
        self.elected = False
        self._id: str | None = None  # kept, since a call on the consumer would wait for its polls
        self._asked = self._sent = self._answered = 0  # the number of a call of `confirm`
        self._confirmed = False
        self._answer = Condition()
        self._group = settings.name(role)
        self._diagnosis = Diagnosis(settings)
        config = settings.consumer_config(self._group, _DEFAULTS) | {
            "client.id": f"fairtide-leading-{load:04}",
            "group.protocol": "classic",  # in the newer one, brokers set a timeout of 45 s
            "on_commit": self._hear,
            "partition.assignment.strategy": "cooperative-sticky",
        }
        self._settings = settings
        self._admin: AdminClient | None = None
        self._consumer = self._diagnosis.connect(Consumer, config)
        self._consumer.subscribe(
            [settings.name(Topic.ROUNDS)], on_assign=self._gain, on_revoke=self._lose
        )

    def poll(self, timeout_s: float) -> None:
        """Bring `elected` up to date. Outages are waited out, and only refusals raise."""
        try:
            if self._sent < self._asked:
                self._sent = self._asked
                # The coordinator takes a commit only from a member of the present generation. This
                # topic hardly grows, so monitors of consumer lag stay quiet.
                question = TopicPartition(self._settings.name(Topic.SCHEMAS), 0, self._sent)
                self._consumer.commit(offsets=[question], asynchronous=True)
            message = self._consumer.poll(timeout_s)
            error = None if message is None else message.error()
        except KafkaException as raised:
            error = raised.args[0]
        if error and error.code() in _REFUSALS:
            raise self._refusal(error)

    def confirm(self) -> bool:
        """Ask the coordinator, by way of `poll`. After a pause, `elected` may be stale."""
        with self._answer:
            self._asked += 1
            answered = self._answer.wait_for(lambda: self._answered == self._asked, _ASK_S)
            return answered and self._confirmed

    def other_loads(self) -> list[int]:
        """Those of the other members, or none in an outage. Every broker is asked."""
        # A client that has been through an outage may never find the brokers again.
        admin, self._admin = self._admin, None
        if admin is None:
            admin = self._diagnosis.connect(AdminClient, self._settings.client_config())
        try:
            groups = admin.list_groups(self._group, timeout=_ASK_S)
        except KafkaException:
            return []
        self._admin, me = admin, self._id
        others = (str(each.client_id) for g in groups for each in g.members if each.id != me)
        return [int(name[1]) for name in map(_CLIENT_ID.fullmatch, others) if name]

    def close(self) -> None:
        """Leave the group, so that the others needn't wait for the session to time out."""
        close_in_time(self._consumer.close)

    def _gain(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign([])
        self._id = consumer.memberid()
        self.elected = self.elected or bool(partitions)

    def _lose(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_unassign([])
        self.elected = self.elected and not partitions

    def _hear(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        with self._answer:
            for each in partitions:
                self._answered = each.offset
                self._confirmed = self.elected and not (error or each.error)
            self._answer.notify()

    def _refusal(self, error: KafkaError) -> LogError:
        explained = self._diagnosis.explain(error, f"join group {self._group}")
        if error.code() == KafkaError.INVALID_SESSION_TIMEOUT:
            return LogError(
                f"{explained}; set FAIRTIDE_KAFKA_SESSION_TIMEOUT_MS to at least the brokers' "
                "group.min.session.timeout.ms"
            )
        return LogError(str(explained)) if isinstance(explained, Unavailable) else explained
