"""What the commands that run until stopped have in common."""

import logging
import time
from typing import Annotated

import typer

ProbesOption = Annotated[
    str | None,
    typer.Option(
        "--http",
        metavar="HOST:PORT",
        help="Serve /metrics, /healthz and /readyz. A port alone means loopback; [::], everywhere.",
    ),
]


def log_to_stderr(level: str = "INFO") -> None:
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(level=level, format="%(asctime)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ")
