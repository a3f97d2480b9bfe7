"""`fairtide submit`."""

import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from fairtide.cli.connection import (
    BrokersOption,
    KafkaConfigOption,
    PoolOption,
    PrefixOption,
    open_kafka,
)
from fairtide.cli.output import Format, OutputOption, counted, note, print_json, say
from fairtide.formats.manifests import read_manifests
from fairtide.formats.policy_file import read_policy
from fairtide.log.topics import DEFAULT_PREFIX
from fairtide.model.errors import InputError
from fairtide.model.events import (
    DEFAULT_CLUSTER,
    Event,
    GroupEvent,
    NamespaceEvent,
    NodeEvent,
    PodEvent,
    PolicyEvent,
    TopologyEvent,
    UsageEvent,
    topic_of,
)
from fairtide.sdk import Pool
from fairtide.sdk.outbox import Outbox

_SOURCE = "fairtide submit"
_NOUNS = {
    PolicyEvent: "policy",
    NodeEvent: "node",
    TopologyEvent: "NUMA layout",
    UsageEvent: "usage report",
    NamespaceEvent: "namespace",
    GroupEvent: "pod group",
}


def submit(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...", help="Kubernetes objects as YAML or JSON; - for stdin."
        ),
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Replace the pool's policy with this one.")
    ] = None,
    brokers: BrokersOption = None,
    pool: PoolOption = None,
    cluster: Annotated[
        str, typer.Option(metavar="NAME", help="The cluster that the nodes belong to.")
    ] = DEFAULT_CLUSTER,
    prefix: PrefixOption = DEFAULT_PREFIX,
    kafka_config: KafkaConfigOption = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Send Kubernetes objects and policy to a pool. If any is malformed, none is sent.

    Pods with schedulerName: fairtide become jobs. Other schedulers' pods only take up room.
    """
    if not cluster or "/" in cluster:
        raise InputError(f"--cluster: {cluster!r} must be a name without a slash")
    events = _read_events(files or [], policy, cluster)
    outbox = Outbox(sorted(events, key=_sending_order))
    try:  # creating and checking topics takes rights that a submitter needn't have
        log = open_kafka(brokers, pool, prefix, kafka_config)
    except InputError:  # the pool is missing; any other cause is raised again here
        log = open_kafka(brokers, pool, prefix, kafka_config, create=True)
        note(f"pool {pool} is new: its topics were created, and `fairtide run` will schedule it")
    with Pool(log) as connection:
        connection.emit(outbox)
    if output is Format.JSON:
        sent = {topic.value: 0 for topic, _ in outbox.runs}
        for topic, messages in outbox.runs:
            sent[topic] += len(messages)
        print_json({"pool": pool, "sent": sent})
    else:
        say(f"Sent to pool {pool}: {_summary(events)}.")


def _read_events(files: list[Path], policy_file: Path | None, cluster: str) -> list[Event]:
    now_ms = time.time_ns() // 1_000_000
    policy = read_policy(policy_file) if policy_file else None
    manifests = read_manifests(
        files, now_ms=now_ms, cluster=cluster, jobs=True, source=_SOURCE, policy=policy
    )
    for text in manifests.notes:
        note(text)
    events: list[Event] = [*manifests.events]
    if policy:
        events.insert(0, PolicyEvent(source=_SOURCE, time_ms=now_ms, document=policy.document()))
    if not events:
        raise InputError("there is nothing to send: give files of nodes or pods, or --policy")
    return events


def _sending_order(event: Event) -> tuple[int, str, int]:
    """A round may run at any point. So what holds room goes before nodes, and waiting pods last.

    Those go by priority, so that none is placed only to be preempted by the next.
    """
    if isinstance(event, PolicyEvent):
        return 0, "", 0
    if isinstance(event, NodeEvent):
        return 2, "", 0
    if isinstance(event, PodEvent) and event.shape and not (event.node or event.ended):
        return 3, topic_of(event), -event.shape.priority
    return 1, topic_of(event), 0


def _summary(events: list[Event]) -> str:
    # A namespace or group is sent twice: for its cluster's pods, and for jobs.
    nouns = Counter(
        _noun(event)
        for event in events
        if not isinstance(event, NamespaceEvent | GroupEvent) or event.cluster
    )
    return ", ".join(
        "the policy" if noun == "policy" else counted(count, noun) for noun, count in nouns.items()
    )


def _noun(event: Event) -> str:
    if isinstance(event, PodEvent):
        return "other pod" if event.cluster else "job"
    return _NOUNS[type(event)]
