"""Stated limits on what an event may hold. An event past one is rejected."""

from typing import Annotated

from msgspec import Meta

MAX_EVENT_BYTES = 512 * 1024
MAX_RESOURCES = 64
MAX_LABELS = 1_024
MAX_TERMS = 64
MAX_VALUES = 5_000
MAX_DEVICES = 1_024  # of one node, or one pod
MAX_DEVICES_OF_A_CLAIM = 32  # as in Kubernetes
MAX_EXEMPT_PODS = 1_000  # of one disruption budget
MAX_GANG_SIZE = 50_000
MAX_ARRAY_SIZE = 50_000
MAX_ARRAY_NAME_CHARACTERS = 300  # which leaves room for an index
MAX_QUEUE_DEPTH = 8
MAX_RUN_SECONDS = 2**31 - 1  # as Kubernetes bounds a pod's deadline: 68 years
MAX_TIME_MS = 253_402_300_799_999  # the last moment of the year 9999

Text = Annotated[str, Meta(max_length=320)]
Name = Annotated[str, Meta(min_length=1, max_length=320)]
Sentence = Annotated[str, Meta(max_length=1_000)]
TimeMs = Annotated[int, Meta(ge=0, le=MAX_TIME_MS)]
Seconds = Annotated[int, Meta(ge=0, le=MAX_RUN_SECONDS)]
Count = Annotated[int, Meta(ge=0)]
Labels = Annotated[dict[Name, Text], Meta(max_length=MAX_LABELS)]
Resources = Annotated[dict[Name, str], Meta(max_length=MAX_RESOURCES)]
FEW = Meta(max_length=MAX_TERMS)
DEVICES = Meta(max_length=MAX_DEVICES)
MANY = Meta(max_length=MAX_VALUES)
