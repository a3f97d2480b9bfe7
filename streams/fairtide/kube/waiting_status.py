"""The condition that a pod shows while it waits, for people and for autoscalers."""

from typing import NamedTuple

from fairtide.core import PodExplanation
from fairtide.kube.advice import ADVISED, MORE_NODES_HELP
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.orders import Order
from fairtide.model.hints import WAIT_HINTS
from fairtide.model.reasons import Exclusion, Wait
from fairtide.model.rows import PodState

_UNSCHEDULABLE = "Unschedulable"
_ASK = "Run `fairtide explain` on it to see what would start it."
# These pass within moments, or Kubernetes says so itself.
_UNSPOKEN = frozenset(
    {Wait.CATCHING_UP, Wait.ROUND_LIMIT, Wait.CLUSTER_NOT_READY, Wait.TERMINATING, Wait.GATED}
)
_NODES_THAT = {
    Exclusion.CLUSTER_NOT_READY: "not synced",
    Exclusion.CORDONED: "cordoned",
    Exclusion.TAINT: "with the untolerated taint {}",
    Exclusion.SELECTOR: "not matching its node selector or affinity",
    Exclusion.NO_TOPOLOGY: "without the topology label {}",
    Exclusion.NO_DEVICES: "without devices or volumes that meet its claims",
    Exclusion.TOO_SMALL: "too small in {}",
    Exclusion.GANG_DOMAIN: "outside its gang's domain",
    Exclusion.FLAVOR: "of a flavor that its queue may take no more of ({})",
    Exclusion.INSUFFICIENT: "with insufficient {}",
    Exclusion.DEVICES: "with the devices or volumes that it needs in use",
    Exclusion.ATTACH_LIMIT: "at their limit of attached volumes",
    Exclusion.VOLUME_IN_USE: "unable to mount its ReadWriteOncePod volume, which is in use",
    Exclusion.HOST_PORT: "with a host port in use",
    Exclusion.SPREAD: "against its topology spread",
    Exclusion.POD_AFFINITY: "against its pod affinity",
    Exclusion.POD_ANTI_AFFINITY: "against pod anti-affinity",
    Exclusion.HELD: "held for {}",
}


class Status(NamedTuple):
    reason: str
    message: str
    nominated: str = ""


def status_of(uid: str, order: Order, desired: DesiredState) -> Status | None:
    """None if there is nothing to say yet."""
    if order.state is PodState.CLAIMING:
        message = f"It starts on {order.node} once the pods that must leave first are gone."
        return Status("AwaitingVictims", message, order.node)
    verdict = desired.standing.verdicts.get(order.line)
    if verdict is None or verdict.reason in _UNSPOKEN:
        return None
    wait = Wait(verdict.reason)
    message = f"It waits in queue {order.queue}: {_because(wait, verdict.detail)}."
    message += f" {WAIT_HINTS.get(wait, _ASK)}"
    if wait not in ADVISED:
        return Status(_reason(wait), message)
    if (advice := desired.advice_for(uid, order)) is None:
        return None
    message += f" {_nodes(advice.nodes)}" if advice.nodes else ""
    shortfall = advice.shortfall
    if shortfall is None or uid in shortfall.starting:
        return Status(_UNSCHEDULABLE, message)
    if wait in MORE_NODES_HELP:
        message += f" More nodes wouldn't start it: {_because(shortfall.reason, shortfall.detail)}."
    return Status(_reason(shortfall.reason), message)


def _because(wait: Wait, detail: str) -> str:
    return f"{wait.sentence} ({wait}{f': {detail}' if detail else ''})"


def _reason(wait: Wait) -> str:
    return wait.title().replace("-", "")


def _nodes(judged: PodExplanation) -> str:
    """Of its own cluster."""
    excluded = [each for each in judged.excluded if each.reason in _NODES_THAT]
    total = judged.fitting_nodes + sum(each.nodes for each in excluded)
    causes = "; ".join(
        f"{each.nodes} {_NODES_THAT[each.reason].format(each.detail)}" for each in excluded
    )
    available = f"{judged.fitting_nodes}/{total} nodes are available"
    available += " to it alone" * bool(judged.fitting_nodes) + f": {causes}" * bool(causes) + "."
    return available + f" For its gang, {judged.best_domain}." * bool(judged.best_domain)
