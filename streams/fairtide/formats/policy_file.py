"""The policy file: one YAML or JSON document, or the Kubernetes objects that make a policy."""

from pathlib import Path

from msgspec import inspect

from fairtide.formats.documents import MEBIBYTE, file_name, read_text
from fairtide.formats.policy_objects.files import are_objects, policy_in
from fairtide.formats.policy_values import typed
from fairtide.formats.yaml_text import line_of, parse_yaml
from fairtide.model.errors import InputError
from fairtide.model.policy import Policy, parse_policy

MAX_POLICY_BYTES = 4 * MEBIBYTE


def read_policy(path: Path | str | None, pool: str | None = None) -> Policy:
    """The policy in a file, or the default one for no file. Errors name file, line and key.

    `pool` chooses, if the file has the objects of several.
    """
    if path is None:
        return Policy()
    try:
        return parse_policy_text(read_text(path, MAX_POLICY_BYTES), pool)
    except InputError as error:
        raise InputError(f"{file_name(path)}: {error}") from None


def parse_policy_text(text: str, pool: str | None = None) -> Policy:
    """The policy in YAML or JSON text."""
    document, *more = documents = parse_yaml(text, blank="") or [None]
    if document is None:
        raise InputError("line 1: the policy is empty; to ask for the defaults, write {}")
    if are_objects(documents):
        return policy_in(documents, pool)
    if more:
        raise InputError(f"a policy is one YAML document, but this has {len(more) + 1}")
    try:
        return parse_policy(typed(document, inspect.type_info(Policy), ""))
    except InputError as error:
        # A section's own checks name their key after the section's path and a colon.
        line = line_of(document, str(error).replace(": ", ".", 1))
        raise InputError(f"line {line}: {error}" if line else str(error)) from None
