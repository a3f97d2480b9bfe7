"""`fairtide plan`: one round on Kubernetes objects, changing nothing."""

from pathlib import Path
from typing import Annotated

import typer

from fairtide.cli.common.options import blaming
from fairtide.cli.common.workloads import DestinationOptions, KindsOption
from fairtide.cli.render.output import AllOption, Format, OutputOption, note, print_json
from fairtide.cli.render.plan_result import Plan, make_plan
from fairtide.cli.render.plan_tables import print_plan
from fairtide.cli.render.policy_notes import note_absent_resources
from fairtide.formats.documents import STANDARD_INPUT
from fairtide.formats.fields import near_name
from fairtide.formats.manifests import Manifests, read_manifests
from fairtide.formats.policy_file import read_policy
from fairtide.formats.times import parse_time, wall_clock_ms
from fairtide.formats.workloads.kinds import read_kinds
from fairtide.formats.workloads.opt_in import Destination
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent
from fairtide.model.matching import selects


def plan(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            readable=False,
            help="Nodes, pods, workloads and the like, as JSON or YAML; - is standard input.",
        ),
    ],
    sent_to: DestinationOptions,
    policy_file: Annotated[
        Path | None,
        typer.Option("--policy", metavar="FILE", readable=False, help="Queues and other settings."),
    ] = None,
    now: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="The round's time, such as 2027-01-31T09:30:00Z; UTC if it has no zone. "
            "By default, the present.",
        ),
    ] = None,
    node: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Show how this node's reclaimable capacity is found."),
    ] = None,
    kinds: KindsOption = None,
    everything: AllOption = False,
    output: OutputOption = Format.TABLE,
) -> None:
    """Show what one round would place, preempt and leave waiting. Nothing is changed.

    For a live cluster, add the PodGroups and other kinds of workload that it has, such as
    podgroups.scheduling.volcano.sh and pytorchjobs, to these:

    \b
    kubectl get nodes,pods,namespaces,pdb,jobs,priorityclasses,pv,pvc,sc \\
        -A -o json | fairtide plan -

    With volumes, add csinodes, csidrivers and csistoragecapacities. With resource claims, add
    deviceclasses, resourceslices, resourceclaims and resourceclaimtemplates.
    """
    if [str(path) for path in (*files, policy_file, kinds)].count(STANDARD_INPUT) > 1:
        raise InputError("standard input (-) can be read only once")
    with blaming("--now"):
        now_ms = parse_time(now) if now else wall_clock_ms()
    policy = read_policy(policy_file)
    if node is not None and not policy.reclaim.enabled:
        raise InputError(
            "--node shows reclaim, which needs `reclaim: {enabled: true}` in the policy"
        )
    destination = sent_to.destination()
    manifests = read_manifests(
        files,
        now_ms=now_ms,
        policy=policy,
        destination=destination,
        kinds=read_kinds(kinds),
    )
    result = make_plan(manifests.events, policy, now_ms)
    if node is not None:
        _check_node(result, node)
    note_absent_resources(policy, manifests.events)
    _note_lack_of_nodes(manifests, destination)
    for text in manifests.notes:
        note(text)
    if not now and any(each.reclaim and "stale" in each.reclaim.cause for each in result.nodes):
        note("some usage is stale by the present time; --now plans for when the files were saved")
    if output is Format.JSON:
        print_json(result)
    else:
        print_plan(result, node=node, everything=everything)


def _note_lack_of_nodes(manifests: Manifests, destination: Destination) -> None:
    nodes = [each for each in manifests.events if isinstance(each, NodeEvent)]
    if not nodes:
        note("the files have no Node, so nothing can be placed; add `kubectl get nodes -o yaml`")
    elif not any(selects(destination.node_selector, each.labels) for each in nodes):
        note("--node-selector matches no node in the files")


def _check_node(result: Plan, name: str) -> None:
    names = [node.name for node in result.nodes]
    if name not in names:
        near = near_name(name, names, 0.6)
        hint = f"; did you mean {near}?" if near else ""
        raise InputError(f"--node: the files have no node {name!r}{hint}")
