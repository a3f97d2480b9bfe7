"""A policy, printed for `kubectl apply` as that of the pool that `--pool` names."""

from fairtide.cli.common.options import blaming
from fairtide.formats.policy_objects.names import DEFAULT_POOL
from fairtide.formats.policy_objects.writing import as_yaml, objects_of
from fairtide.log.topics import check_pool
from fairtide.model.policy import Policy


def print_objects(policy: Policy, pool: str | None) -> None:
    with blaming("--pool"):
        name = check_pool(pool or DEFAULT_POOL)
    print(as_yaml(objects_of(policy, name)), end="")
