"""The options that say which workloads there are, and where their pods are sent."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from fairtide.cli.common.options import SchedulerNameOption
from fairtide.formats.metadata import SCHEDULER_NAME
from fairtide.formats.node_selector import parse_selector, parse_toleration
from fairtide.formats.workloads.opt_in import Destination

KindsOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", readable=False, help="More kinds of workload, as YAML."),
]


@dataclass(frozen=True)
class DestinationOptions:
    scheduler_name: SchedulerNameOption = SCHEDULER_NAME
    node_selector: Annotated[
        str,
        typer.Option(
            metavar="SELECTOR",
            help="Fairtide's nodes. Pods that opt in by label select them, and tolerate "
            "taints of the same key and value.",
        ),
    ] = ""
    toleration: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY[=VALUE][:EFFECT]", help="Another taint that such pods tolerate."),
    ] = None

    def destination(self) -> Destination:
        return Destination(
            scheduler_name=self.scheduler_name,
            node_selector=parse_selector(self.node_selector),
            tolerations=tuple(map(parse_toleration, self.toleration or ())),
        )
