"""The order of a gang's members, in which neighbours get neighbouring nodes."""

from fairtide.engine.topology.tree import Tree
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


def trades_for_rank(tree: Tree, assumed: list[Pod]) -> dict[Pod, Pod]:
    """Who should have each pod's place. Only those of one line can trade."""

    def place(pod: Pod) -> tuple[object, ...]:
        assert pod.node is not None
        return tree.leaf_of[pod.node].id, pod.node.id

    lines: dict[object, list[Pod]] = {}
    for pod in assumed:
        lines.setdefault(pod.line, []).append(pod)
    return {
        pod: taker
        for pods in lines.values()
        for pod, taker in zip(sorted(pods, key=place), sorted(pods, key=rank_of), strict=True)
    }
