"""Disruption budgets, counted as the API server counts an eviction."""

from collections.abc import Collection

from fairtide.formats.budgets import lets_unready_go
from fairtide.formats.constraints import label_selector
from fairtide.formats.metadata import Object
from fairtide.formats.times import timestamp_now
from fairtide.kube.api import Api
from fairtide.kube.own_pod import OwnPod
from fairtide.kube.pods import PodTable
from fairtide.model.events import Phase
from fairtide.model.matching import selects


class Budget:
    """A `PodDisruptionBudget`, and what some victims would take from it."""

    def __init__(self, raw: Object, labels: dict[OwnPod, dict[str, str]]) -> None:
        self._metadata, spec, self._status = raw["metadata"], raw["spec"], raw["status"]
        self.title = "{namespace}/{name}".format(**self._metadata)
        self._allowed: int = max(0, self._status.get("disruptionsAllowed", 0))
        unready_go_free = lets_unready_go(raw)
        selector = label_selector(spec.get("selector"), "spec.selector")
        covered = [
            pod
            for pod, its_labels in labels.items()
            if selector is not None and selects(selector, its_labels)
            if pod.ready or not unready_go_free
        ]
        # As when a bridge stopped just after it had charged for them.
        self.paid = {pod for pod in covered if pod.name in self._status.get("disruptedPods", ())}
        self._unpaid = [pod for pod in covered if pod not in self.paid]

    @property
    def excess(self) -> list[OwnPod]:
        """Those that would be refused if all were evicted in turn. A dry run tries each alone."""
        return self._unpaid[self._allowed :]

    async def charge(self, api: Api, pods: Collection[OwnPod]) -> None:
        """Do what an eviction does for these, or a second plan or a drain could spend it again."""
        if names := [pod.name for pod in self._unpaid if pod in pods]:
            status = {
                "disruptionsAllowed": self._allowed - len(names),
                "disruptedPods": dict.fromkeys(names, timestamp_now()),
            }
            await self._write(api, status)

    async def refund(self, api: Api, pods: Collection[OwnPod]) -> None:
        """Have its controller count these again. Until it has, evicting them would pay twice."""
        if names := [pod.name for pod in self.paid if pod in pods]:
            await self._write(api, {"disruptedPods": dict.fromkeys(names)})

    async def _write(self, api: Api, status: Object) -> None:
        unchanged = {"resourceVersion": self._metadata["resourceVersion"]}
        path = f"{_path(self._metadata['namespace'])}/{self._metadata['name']}/status"
        await api.patch(path, {"metadata": unchanged, "status": status})


async def read_budgets(api: Api, pods: PodTable, victims: Collection[OwnPod]) -> list[Budget]:
    """Those of the victims' namespaces."""
    labels: dict[str, dict[OwnPod, dict[str, str]]] = {}
    for pod in victims:
        event = pods.events.get(pod.uid)
        if event and event.phase is Phase.RUNNING:  # budgets don't cover pending pods
            labels.setdefault(pod.namespace, {})[pod] = event.labels
    return [
        Budget(raw, running)
        for namespace, running in labels.items()
        for raw in (await api.get(_path(namespace)))["items"]
    ]


def _path(namespace: str) -> str:
    return f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
