"""Writes the gateway's JSON Schemas again. Run it after changing the types of its messages."""

import json
from pathlib import Path
from typing import Any, Literal

import msgspec

from fairtide.model.changes import Decision, Kind
from fairtide.sdk.feed import READY, Notice
from fairtide.sdk.submissions import Submission

FOLDER = Path(__file__).resolve().parent.parent / "schemas"
_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def _feed() -> dict[str, Any]:
    fields = {each.name: each.type for each in msgspec.structs.fields(Decision)}
    fields |= {"kind": Literal[(*(kind.value for kind in Kind), READY)]}
    fields |= {"time_ms": int, "round_hash": str, "team": str, "team_uid": str}
    decision = msgspec.defstruct("Decision", [*fields.items(), ("array_index", int | None)])
    decision.__doc__ = (
        "A job or pod may start if `ready`, and must stop if `pending`. The kind `ready` repeats "
        "a placement that had to wait for its room. Decision.avsc describes the other keys."
    )
    choices, definitions = msgspec.json.schema_components([decision, *Notice.__args__])
    return {
        "title": "A message of a pool's feed",
        "description": "A later release may add keys and kinds. Skip those that you don't know.",
        "anyOf": choices,
        "$defs": definitions,
    }


def _submission() -> dict[str, Any]:
    choices, definitions = msgspec.json.schema_components(Submission.__args__)
    return {
        "title": "A message of a team's topic",
        "description": "The gateway also judges it by what the policy grants the team.",
        "anyOf": choices,
        "$defs": {
            name: each | {"additionalProperties": False} for name, each in definitions.items()
        },
    }


def files() -> dict[Path, str]:
    schemas = {"feed": _feed(), "submission": _submission()}
    return {
        FOLDER / f"{name}.schema.json": json.dumps({"$schema": _DIALECT} | schema, indent=2) + "\n"
        for name, schema in schemas.items()
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
