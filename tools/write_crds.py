"""Writes the chart's CustomResourceDefinitions again. Run it after changing the policy's types."""

import json
from pathlib import Path

from fairtide.formats.policy_objects.definitions import definitions
from fairtide.formats.policy_objects.writing import as_yaml

FOLDER = Path(__file__).resolve().parent.parent / "deploy" / "helm" / "fairtide" / "crds"
_HEADING = "# Made from the policy's types by tools/write_crds.py.\n"


def files() -> dict[Path, str]:
    unshared = json.loads(json.dumps(definitions()))  # or YAML would have anchors
    return {
        FOLDER / f"{each['spec']['names']['plural']}.yaml": _HEADING + as_yaml([each])
        for each in unshared
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
