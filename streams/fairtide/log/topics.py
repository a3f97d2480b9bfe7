"""A pool's topics and their names. Each has exactly one partition, so each has one order."""

import re
from enum import StrEnum

from fairtide.model.errors import InputError

DEFAULT_PREFIX = "fairtide"

# No dots, so that a topic's name splits one way only. No underscores or capitals, because Kafka
# takes "_" for "." and some file systems ignore case.
_LABEL = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_LABEL_RULE = "1 to 63 lower-case letters, digits and inner hyphens"
_MAX_PREFIX_LENGTH = 128


class Topic(StrEnum):
    POLICY = "policy"
    CONTROL = "control"
    NODES = "nodes"
    PODS = "pods"
    JOBS = "jobs"
    USAGE = "usage"
    DECISIONS = "decisions"
    ROUNDS = "rounds"
    LEDGER = "ledger"
    REJECTS = "rejects"
    SNAPSHOTS = "snapshots"
    SCHEMAS = "schemas"  # neither input nor output: any producer may append a writer schema


# In the order in which a round folds them.
INPUTS = (Topic.POLICY, Topic.CONTROL, Topic.NODES, Topic.PODS, Topic.JOBS, Topic.USAGE)
OUTPUTS = (Topic.DECISIONS, Topic.ROUNDS, Topic.LEDGER, Topic.REJECTS, Topic.SNAPSHOTS)


def check_pool(pool: str) -> str:
    if not re.fullmatch(_LABEL, pool):
        raise InputError(f"pool name {pool!r} must be {_LABEL_RULE}")
    return pool


def qualified_name(prefix: str, pool: str, name: str) -> str:
    """Name one of a pool's topics, or its transactional id, on a Kafka cluster."""
    if len(prefix) > _MAX_PREFIX_LENGTH or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", prefix):
        raise InputError(
            f"topic prefix {prefix!r} must be at most {_MAX_PREFIX_LENGTH} characters, "
            f"in dotted parts of {_LABEL_RULE}"
        )
    return f"{prefix}.{check_pool(pool)}.{name}"
