"""Features that a kubelet declares, and the pods that need them.

A node's features travel as labels, and a pod's needs as part of its node selector.
"""

from collections.abc import Callable, Iterable

from fairtide.formats.pod_spec import PodSpec
from fairtide.model.node_labels import FEATURE_LABEL_PREFIX


def _restarts_all_containers(spec: PodSpec) -> bool:
    return any(
        rule.action == "RestartAllContainers"
        for container in (*spec.containers, *spec.init_containers)
        for rule in container.restart_policy_rules
    )


def _has_bind_mount_options(spec: PodSpec) -> bool:
    return any(
        mount.bind_mount_options
        for container in (*spec.containers, *spec.init_containers, *spec.ephemeral_containers)
        for mount in container.volume_mounts
    )


# Those by which kube-scheduler 1.37 filters nodes. The others don't follow from a pod's spec.
_IS_NEEDED: dict[str, Callable[[PodSpec], bool]] = {
    "RestartAllContainersOnContainerExits": _restarts_all_containers,
    "UserNamespacesHostNetworkSupport": lambda spec: spec.host_network and not spec.host_users,
    "VolumeBindMountOptions": _has_bind_mount_options,
}


def feature_labels(names: Iterable[str]) -> dict[str, str]:
    """The labels of a node that declares these features."""
    return {FEATURE_LABEL_PREFIX + name: "true" for name in names if name in _IS_NEEDED}


def feature_selector(spec: PodSpec) -> dict[str, str]:
    """The labels of the features that the pod needs."""
    return feature_labels(name for name, is_needed in _IS_NEEDED.items() if is_needed(spec))
