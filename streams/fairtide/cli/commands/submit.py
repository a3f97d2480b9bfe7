"""`fairtide submit`."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fairtide.cli.common.connection import KafkaOptions
from fairtide.cli.common.sender import sender
from fairtide.cli.common.teams import TeamOption, connect_team
from fairtide.cli.common.topology_check import check_topology
from fairtide.cli.common.workloads import DestinationOptions, KindsOption
from fairtide.cli.render.output import Format, OutputOption, note, print_json, print_table, say
from fairtide.cli.render.policy_notes import note_absent_resources, note_kept_by_objects
from fairtide.formats.manifests import read_manifests
from fairtide.formats.policy_file import read_policy
from fairtide.formats.times import wall_clock_ms
from fairtide.formats.words import counted
from fairtide.formats.workloads.kinds import Kinds, read_kinds
from fairtide.formats.workloads.opt_in import Destination
from fairtide.log.contract import Log, LogError, Unavailable
from fairtide.model.changes import Decision
from fairtide.model.errors import FairtideError, InputError
from fairtide.model.events import (
    DEFAULT_CLUSTER,
    BudgetEvent,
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
from fairtide.model.policy import Policy, parse_policy_document
from fairtide.sdk import Pool
from fairtide.sdk.outbox import Outbox

_ROWS_SHOWN = 30
_NOUNS = {
    PolicyEvent: "policy",
    NodeEvent: "node",
    TopologyEvent: "NUMA layout",
    UsageEvent: "usage report",
    NamespaceEvent: "namespace",
    GroupEvent: "pod group",
    BudgetEvent: "disruption budget",
}


def submit(
    where: KafkaOptions,
    sent_to: DestinationOptions,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...", help="Kubernetes objects as YAML or JSON; - for stdin."
        ),
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Replace the pool's policy with this one.")
    ] = None,
    cluster: Annotated[
        str, typer.Option(metavar="NAME", help="The cluster that the nodes belong to.")
    ] = DEFAULT_CLUSTER,
    kinds: KindsOption = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Send the policy even if it preempts running pods.")
    ] = False,
    team: TeamOption = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Send Kubernetes objects and policy to a pool. If any is malformed, none is sent.

    Fairtide's pods become jobs, as do those that a workload with the label fairtide.io/queue
    would create. Other schedulers' pods only take up room.
    A pod without a uid is known by its namespace and name. Once it has ended, give it another
    name or a uid to run it again: it stays ended for the policy's events.tombstone_minutes.
    A policy that would preempt running pods is sent only with --yes; without, they are listed.
    With --team, jobs go through the gateway, and what it refuses is listed; the rest stand.
    """
    if not cluster or "/" in cluster:
        raise InputError(f"--cluster: {cluster!r} must be a name without a slash")
    if team is not None and policy:
        raise InputError("a team can't replace the policy; give either --team or --policy")
    rules = read_policy(policy, where.pool) if policy else None
    events = _read_events(files or [], rules, cluster, sent_to.destination(), read_kinds(kinds))
    if team is not None:
        _submit_as_team(where, team, events, output)
        return
    outbox = Outbox(sorted(events, key=_sending_order))
    pool, is_new = where.pool, False
    try:  # creating and checking topics takes rights that a submitter needn't have
        log = where.open()
    except InputError:  # the pool is missing; any other cause is raised again here
        log, is_new = where.open(create=True), True
        note(f"pool {pool} is new: its topics were created, and `fairtide run` will schedule it")
        if isinstance(events[0], PolicyEvent):
            note_absent_resources(parse_policy_document(events[0].document), events)
    with Pool(log) as connection:
        victims = [] if is_new else _preview(log, events, yes=yes)
        if victims and output is Format.TABLE:
            _print_victims(victims)
        refused = bool(victims) and not yes
        if not refused:
            connection.emit(outbox)
    if output is Format.JSON:
        sent: Counter[str] = Counter()
        for topic, messages in [] if refused else outbox.runs:
            sent[topic.value] += len(messages)
        print_json({"pool": pool, "sent": sent} | ({"would_preempt": victims} if policy else {}))
    elif not refused:
        say(f"Sent to pool {pool}: {_summary(events)}.")
    if refused:
        raise FairtideError("nothing was sent; add --yes to send the policy and preempt these pods")


def _submit_as_team(where: KafkaOptions, team: str, events: list[Event], output: Format) -> None:
    if any(isinstance(event, NamespaceEvent) for event in events):
        note("namespaces are left out: their labels are not a team's to set")
    # A group comes twice: for a cluster's pods, and for jobs.
    own = [
        event
        for event in sorted(events, key=_sending_order)
        if not isinstance(event, NamespaceEvent)
        and not (isinstance(event, GroupEvent) and event.cluster)
    ]
    if not own:
        raise InputError("there is nothing to send: give files of pods or workloads")
    names = {getattr(event, "uid", "") or getattr(event, "name", "") for event in own}
    with connect_team(where, team) as connection:
        connection.emit(own)
        refusals = [each for each in connection.confirm() if each.uid in names]
    if output is Format.JSON:
        refused = [{"uid": each.uid, "cause": each.cause} for each in refusals]
        print_json({"pool": where.pool, "team": team, "sent": len(own), "refused": refused})
    else:
        nouns = Counter(map(_noun, own))
        summary = ", ".join(counted(count, noun) for noun, count in nouns.items())
        say(f"Sent to pool {where.pool} as team {team}: {summary}.")
        if refusals:
            rows = [(each.uid, each.cause) for each in refusals[:_ROWS_SHOWN]]
            print_table(("refused", "cause"), rows)
        if len(refusals) > _ROWS_SHOWN:
            say(f"... and {len(refusals) - _ROWS_SHOWN:,} more; --output json lists them")
    if refusals:
        raise FairtideError(f"the gateway refused {len(refusals):,} of {len(own):,}")


def _preview(log: Log, events: list[Event], *, yes: bool) -> list[Decision] | None:
    """The preemptions that the policy among the events would cause; None if they can't be known."""
    policy, *others = events
    if not isinstance(policy, PolicyEvent):
        return []
    from fairtide.audit.preview import preview_policy

    try:
        see_nodes = partial(note_absent_resources, parse_policy_document(policy.document))
        return preview_policy(log, policy, others, policy.time_ms, see_nodes, note_kept_by_objects)
    except Unavailable:
        raise
    except LogError as error:
        cause = f"can't tell what the policy would preempt, which takes reading the pool: {error}"
        if not yes:
            raise FairtideError(f"{cause}. Nothing was sent; --yes sends it unchecked") from None
        note(cause)
        return None


def _print_victims(victims: list[Decision]) -> None:
    queues = Counter(victim.queue for victim in victims)
    by_queue = ", ".join(f"{count:,} of {name}" for name, count in queues.most_common())
    say(f"The policy would preempt {counted(len(victims), 'running pod')}: {by_queue}.")
    rows = [
        (each.pod, each.queue, each.node, each.reason, each.claimant.pod if each.claimant else "-")
        for each in victims[:_ROWS_SHOWN]
    ]
    print_table(("pod", "queue", "node", "cause", "for"), rows)
    if hidden := len(victims) - len(rows):
        say(f"... and {hidden:,} more; --output json lists them")


def _read_events(
    files: list[Path],
    policy: Policy | None,
    cluster: str,
    destination: Destination,
    kinds: Kinds,
) -> list[Event]:
    now_ms, source = wall_clock_ms(), sender("submit")
    manifests = read_manifests(
        files,
        now_ms=now_ms,
        cluster=cluster,
        jobs=True,
        source=source,
        policy=policy,
        destination=destination,
        kinds=kinds,
    )
    for text in manifests.notes:
        note(text)
    events: list[Event] = [*manifests.events]
    check_topology(events, policy)
    if policy:
        events.insert(0, PolicyEvent(source=source, time_ms=now_ms, document=policy.document()))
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
