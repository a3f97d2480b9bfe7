"""Each queue's entitlement and shares, as rows."""

from functools import lru_cache

from fairtide.ledger.state.objects import WAITING
from fairtide.ledger.state.queue_tree import QueueTree
from fairtide.ledger.state.queues import Queue
from fairtide.ledger.state.recent_use import UNBENT, WHOLE_POOL
from fairtide.ledger.state.shares import FINE, Allotment
from fairtide.model.quantity import BATCH_RESOURCES, PODS, Amounts, format_ratio, is_flavored
from fairtide.model.rows import ShareRow

_SHARE_DIGITS = 6


@lru_cache(maxsize=4_096)
def _rounded(share: float) -> float:
    return round(share, _SHARE_DIGITS) + 0.0  # never -0.0, which the cache would take for 0.0


def _factor(queue: Queue) -> float:
    return 1.0 if queue.weight_factor is UNBENT else float(queue.weight_factor)


def _fair_shares(tree: QueueTree) -> dict[Queue, float]:
    """Each active queue's weight over its active siblings', down the tree."""
    active = {
        queue
        for leaf in tree.leaves.values()
        if leaf.allocated[PODS] or leaf.pod_counts[WAITING]
        for queue in leaf.path
    }
    shares, weights = {tree.root: 1.0}, {q: q.policy.weight * _factor(q) for q in active}
    for parent in (tree.root, *tree.all):
        if parent.children and parent in shares:
            children = [child for child in parent.children if child in active]
            # Summed in the order of the names, so every machine rounds alike.
            total = 0.0
            for child in children:
                total += weights[child]
            for child in children:
                shares[child] = shares[parent] * weights[child] / total if total else 0.0
    return shares


def share_rows(
    tree: QueueTree, entitlements: dict[str, Allotment], capacity: Amounts, *, brief: bool
) -> dict[str, ShareRow]:
    """By name, in the tree's order, with no round yet."""
    fair_shares, rows = _fair_shares(tree), {}
    resources = [
        (name, parts, 0 if name in BATCH_RESOURCES or is_flavored(name) else capacity[name])
        for name, parts in entitlements.items()
    ]
    for queue in tree.all:
        entitlement, slack, adjusted, actual = {}, {}, 0.0, 0.0
        for name, parts, total in resources:
            numerator, denominator = parts.entitlement[queue.position]
            if not brief:
                entitlement[name] = format_ratio(name, numerator, denominator)
                if queue in parts.slack:
                    slack[name] = format_ratio(name, *parts.slack[queue])
            if total:
                if numerator * FINE > (want := parts.wants[queue.position]) * denominator:
                    numerator, denominator = want, FINE
                if (share := numerator / (denominator * total)) > adjusted:
                    adjusted = share
                if (share := queue.allocated[name] / total) > actual:
                    actual = share
        rows[queue.name] = ShareRow(
            round=0,
            name=queue.name,
            entitlement=entitlement,
            slack_entitlement=slack,
            fair_share=_rounded(fair_shares.get(queue, 0.0)),
            adjusted_fair_share=_rounded(adjusted),
            actual_share=_rounded(actual),
            recent_share=0.0 if brief else _rounded(queue.recent_share / WHOLE_POOL),
            weight_factor=_factor(queue),
        )
    return rows
