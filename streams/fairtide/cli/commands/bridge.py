"""`fairtide bridge`."""

import asyncio
import gc
import logging
import re
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from fairtide.cli.common.connection import KafkaOptions, parse_address
from fairtide.cli.common.options import SchedulerNameOption
from fairtide.cli.common.serving import ProbesOption, log_to_stderr, until_signal
from fairtide.cli.common.workloads import KindsOption
from fairtide.formats.metadata import SCHEDULER_NAME
from fairtide.formats.workloads.kinds import read_kinds
from fairtide.kube.adoption import Adoption
from fairtide.kube.settings import Settings
from fairtide.model.errors import FairtideError, InputError, quoted
from fairtide.model.policy import queue_name_problem
from fairtide.processors.probes import serve_probes

_CLUSTER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
# It becomes a label's value, and part of a Lease's name.
_SCHEDULER_NAME = re.compile(r"(?=.{1,63}$)[a-z0-9]+((-+|\.)[a-z0-9]+)*")

logger = logging.getLogger("fairtide")


def bridge(
    cluster: Annotated[
        str, typer.Option(metavar="NAME", help="The cluster's name, unique in the pool.")
    ],
    where: KafkaOptions,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="By default KUBECONFIG, then ~/.kube/config, then the pod's service account.",
        ),
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="A context other than the current one.")
    ] = None,
    scheduler_name: SchedulerNameOption = SCHEDULER_NAME,
    node_selector: Annotated[
        str, typer.Option(metavar="SELECTOR", help="Use only these nodes, as with kubectl -l.")
    ] = "",
    kinds: KindsOption = None,
    metrics_interval: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            min=0,
            help="Between reads of the metrics API, for nodes without a NodeMetric. 0 is never.",
        ),
    ] = 60,
    require_policy: Annotated[
        bool,
        typer.Option(
            "--require-policy", help="Evict nothing while the pool has been sent no policy."
        ),
    ] = False,
    policy_from_objects: Annotated[
        bool,
        typer.Option(
            "--policy-from-objects",
            help="Keep the pool's policy equal to this cluster's FairtidePool and FairtideQueues. "
            "Implies --require-policy.",
        ),
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Write nothing to the cluster, and adopt other schedulers' pods."
        ),
    ] = False,
    adopt_namespace: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Dry run: adopt only in these. By default, all but kube-system."
        ),
    ] = None,
    adopt_label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY[=VALUE]", help="Dry run: adopt only pods with all of these."),
    ] = None,
    queue_label: Annotated[
        str, typer.Option(metavar="KEY", help="Dry run: this label names an adopted pod's queue.")
    ] = "",
    namespace_queue: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMESPACE=QUEUE",
            help="Dry run: the queue of pods without that label. By default, Kueue's or "
            "Volcano's, else their namespace.",
        ),
    ] = None,
    http: ProbesOption = None,
) -> None:
    """Connect a Kubernetes cluster to a pool until stopped.

    Sends its nodes and pods as events, and binds and evicts as the pool's scheduler decides.
    """
    if not _CLUSTER_NAME.fullmatch(cluster):
        raise InputError(f"--cluster: {cluster!r} must be 1 to 63 letters, digits, '.', '_' or '-'")
    if not _SCHEDULER_NAME.fullmatch(scheduler_name):
        raise InputError(
            f"--scheduler-name: {quoted(scheduler_name)} must be 1 to 63 lowercase letters and "
            "digits, with '-' or '.' between them"
        )
    kafka = where.settings()  # its mistakes show before any request
    adoption = _adoption(adopt_namespace, adopt_label, queue_label, namespace_queue)
    if not dry_run and adoption != Adoption():
        raise InputError("only a dry run adopts pods or maps them to queues: add --dry-run")
    settings = Settings(
        cluster=cluster,
        kubeconfig=kubeconfig,
        context=context,
        scheduler_name=scheduler_name,
        node_selector=node_selector,
        kinds=read_kinds(kinds),
        require_policy=require_policy or policy_from_objects,
        policy_from_objects=policy_from_objects,
        metrics_interval_s=metrics_interval,
        adoption=adoption if dry_run else None,
    )
    address = parse_address("--http", http) if http else None
    if not find_spec("kubernetes_asyncio"):
        raise FairtideError(
            "the bridge needs the Kubernetes client; in a clone: pip install -e '.[kube]'"
        )
    _prepare_process()
    from fairtide.kube.bridge import Bridge
    from fairtide.log.kafka.log import KafkaLog

    service = Bridge(settings, kafka.pool, lambda: KafkaLog(kafka))
    with ExitStack() as stack:
        if address:
            stack.enter_context(serve_probes(*address, [service]))
        asyncio.run(until_signal(service.run()))
    logger.info("stopped")


def _parts(options: list[str] | None) -> list[str]:
    """An option may be repeated, or list its values with commas."""
    return [part.strip() for each in options or () for part in each.split(",") if part.strip()]


def _adoption(
    namespaces: list[str] | None,
    labels: list[str] | None,
    queue_label: str,
    namespace_queues: list[str] | None,
) -> Adoption:
    wanted: dict[str, str | None] = {}
    for text in _parts(labels):
        if not (match := re.fullmatch(r"([\w./-]+)(?:\s*==?\s*([\w.-]*))?", text)):
            raise InputError(f"--adopt-label: {text!r} is not KEY or KEY=VALUE")
        wanted[match[1]] = match[2]
    queues = {}
    for text in _parts(namespace_queues):
        namespace, _, queue = map(str.strip, text.partition("="))
        if not namespace or queue_name_problem(queue):
            raise InputError(f"--namespace-queue: {text!r} is not NAMESPACE=QUEUE")
        queues[namespace] = queue
    return Adoption(
        namespaces=frozenset(_parts(namespaces)),
        labels=wanted,
        queue_label=queue_label,
        queues=queues,
    )


def _prepare_process() -> None:
    log_to_stderr()
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)  # its errors are raised too
    # Imports and lists make many lasting objects, and looking among them for cycles finds none.
    gc.set_threshold(50_000)
