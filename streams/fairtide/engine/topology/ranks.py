"""The order of a gang's members, in which neighbours get neighbouring nodes."""

from fairtide.ledger.state.objects import Pod

# Of a member's group within its gang, and then of the member.
_INDEX_LABELS = (
    "jobset.sigs.k8s.io/job-index",
    "ray.io/replica-index",
    "ray.io/replica-host-index",
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "apps.kubernetes.io/pod-index",
    "kueue.x-k8s.io/pod-group-pod-index",
)


def rank_of(pod: Pod) -> tuple[object, ...]:
    """By the indexes that its controller gives it, or else by the number that ends its name."""
    labels, name = pod.event.labels, pod.event.name
    indexes = (
        [(len(text), text) for key in _INDEX_LABELS if (text := labels.get(key))] if labels else []
    )
    stem = name.rstrip("0123456789")
    return indexes, stem, len(name), name, pod.id
