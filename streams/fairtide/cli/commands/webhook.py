"""`fairtide webhook`."""

import asyncio
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from fairtide.cli.common.connection import parse_address
from fairtide.cli.common.serving import log_to_stderr, until_signal
from fairtide.cli.common.workloads import DestinationOptions, KindsOption
from fairtide.formats.workloads.kinds import read_kinds
from fairtide.model.errors import FairtideError


def webhook(
    tls_cert: Annotated[
        Path, typer.Option(metavar="FILE", help="Its certificate, read again when it changes.")
    ],
    tls_key: Annotated[Path, typer.Option(metavar="FILE", help="That certificate's key.")],
    sent_to: DestinationOptions,
    https: Annotated[
        str,
        typer.Option(metavar="HOST:PORT", help="A port alone means loopback; [::], everywhere."),
    ] = "9443",
    kinds: KindsOption = None,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="To read namespaces' labels; by default, as the bridge."),
    ] = None,
) -> None:
    """Send workloads that have the label fairtide.io/queue to Fairtide, until stopped.

    The API server calls it at /mutate, as a mutating admission webhook, or at /take-over for
    namespaces that are taken over from Kueue or Volcano.
    """
    destination, table = sent_to.destination(), read_kinds(kinds)
    address = parse_address("--https", https)
    if not find_spec("kubernetes_asyncio"):
        raise FairtideError(
            "the webhook needs the Kubernetes client; in a clone: pip install -e '.[kube]'"
        )
    log_to_stderr()
    from fairtide.kube.credentials import Credentials
    from fairtide.kube.webhook.server import Certificate, serve

    certificate, credentials = Certificate(tls_cert, tls_key), Credentials(kubeconfig, None)
    asyncio.run(until_signal(serve(address, certificate, credentials, destination, table)))
