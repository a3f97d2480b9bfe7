"""`fairtide import`."""

from pathlib import Path
from typing import Annotated

import typer
import yaml

from fairtide.cli.common.policy_objects import print_objects
from fairtide.cli.render.output import note
from fairtide.formats.imports.importer import imported_from


def import_policy(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            readable=False,
            help="Kueue's or Volcano's objects, as JSON or YAML; - is standard input.",
        ),
    ],
    objects: Annotated[
        bool, typer.Option("--objects", help="Print it as FairtideQueues and a FairtidePool.")
    ] = False,
    pool: Annotated[
        str | None, typer.Option(metavar="NAME", help="The objects' pool, if it isn't `default`.")
    ] = None,
) -> None:
    """Print a policy that stands for Kueue's or Volcano's queues.

    It reads ClusterQueues, Cohorts, LocalQueues, ResourceFlavors and Topologies; Volcano's Queues;
    priority classes; and Namespaces, for selectors. What has no equal is listed on standard error.
    """
    imported = imported_from(files)
    if objects:
        print_objects(imported.policy, pool)
    else:
        print(yaml.safe_dump(imported.written, sort_keys=False, default_flow_style=None), end="")
    for each in imported.notes:
        note(each)
