"""The gateway's topics. They lie beside a pool's log: no round names them, and no export has them.

Each has one partition, so `KafkaLog` reads and writes them as it does the log's own.
"""

from typing import cast

from fairtide.log.topics import Topic
from fairtide.model.teams import check_team

FEED = cast(Topic, "feed")
CHECKPOINTS = cast(Topic, "gateway")
SUBMIT_PREFIX = "submit."


def team_topic(team: str) -> Topic:
    return cast(Topic, SUBMIT_PREFIX + check_team(team))


def creator_of(topic: Topic) -> str:
    """What to tell someone who finds that it is missing."""
    if topic.startswith(SUBMIT_PREFIX):
        return "`fairtide gateway` creates one for each of the policy's teams"
    if topic in (FEED, CHECKPOINTS):
        return "`fairtide gateway` creates it"
    return "`fairtide run` creates a pool's topics"
