"""Kueue's objects as a policy: Cohorts are parents, ClusterQueues leaves, LocalQueues aliases."""

from collections import defaultdict
from collections.abc import Mapping

from fairtide.formats.constraints import label_selector
from fairtide.formats.imports.draft import Draft, parents_first, title_of
from fairtide.formats.imports.kueue_flavors import FlavorTable
from fairtide.formats.imports.kueue_objects import (
    NEVER,
    NOT_STOPPED,
    ClusterQueueSpec,
    CohortSpec,
    LocalQueueSpec,
    Preemption,
    QuotaSpec,
    TopologySpec,
)
from fairtide.formats.imports.kueue_quotas import Holder
from fairtide.formats.metadata import DEFAULT_NAMESPACE
from fairtide.formats.objects import Found
from fairtide.formats.workloads.paths import mapping_at
from fairtide.model.errors import InputError
from fairtide.model.matching import selects
from fairtide.model.quantity import PODS, parse_quantity

KINDS = ("ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor", "Topology")

_NAME_LABEL = "kubernetes.io/metadata.name"
_MODES = ("none", "within-queue", "all")
_OF_MODE = {
    "none": "no ClusterQueue preempts, so preemption.mode is none; with all, lent quota comes back",
    "within-queue": "no ClusterQueue reclaims, so preemption.mode is within-queue; with all, "
    "lent quota comes back",
    "all": "the mode is all: quota is reclaimed from any priority, and borrowers preempt "
    "each other for priority and fair share",
}


class KueueImport:
    """`objects` has those of each kind, and any Namespaces."""

    def __init__(self, draft: Draft, objects: Mapping[str, list[Found]]) -> None:
        self._draft, self._objects = draft, objects
        self._flavors = FlavorTable(draft, objects["ResourceFlavor"])
        self._queues = {
            each.metadata("name"): (each, draft.spec(each, ClusterQueueSpec))
            for each in sorted(objects["ClusterQueue"], key=title_of)
        }
        self._holders: dict[str, Holder] = {}  # by path, parents first
        self._leaves: dict[str, str] = {}  # the path of each ClusterQueue

    def run(self) -> None:
        """Add all to the draft."""
        cohorts = self._add_cohorts()
        if self._queues:
            text = "its Configuration isn't read; for DRA's mappings, see nodes.device_classes"
            self._draft.note("Kueue", text)
        for name, (found, spec) in self._queues.items():
            parent = cohorts.get(spec.cohort_name or spec.cohort, "")
            self._leaves[name] = self._add_holder(parent, name, found, spec)
            self._note_order(found, spec)
        self._flavors.settle()
        self._set_quotas()
        self._set_namespaces(self._add_local_queues())
        self._set_preemption()
        self._set_topology()

    def _add_cohorts(self) -> dict[str, str]:
        """One needs no object of its own. Returns the path of each."""
        draft, paths = self._draft, dict[str, str]()
        given = {
            c.metadata("name"): (c, draft.spec(c, CohortSpec)) for c in self._objects["Cohort"]
        }
        parents = {name: spec.parent_name or spec.parent for name, (_, spec) in given.items()}
        named = (*parents.values(), *(s.cohort_name or s.cohort for _, s in self._queues.values()))
        parents = dict.fromkeys(filter(None, named), "") | parents
        for name in parents_first(parents, "Cohorts"):
            found, spec = given.get(name, (None, QuotaSpec()))
            paths[name] = self._add_holder(paths.get(parents[name], ""), name, found, spec)
        return paths

    def _add_holder(self, parent: str, name: str, found: Found | None, spec: QuotaSpec) -> str:
        path = self._draft.add_queue(parent, name)
        holder = self._holders[path] = Holder(self._holders.get(parent))
        if found is not None:
            holder.read(self._draft, found, spec, self._flavors)
            if (weight := _weight(found, spec.fair_sharing.weight)) != 1:
                self._draft.section("queues")[path]["weight"] = weight
        return path

    def _note_order(self, found: Found, spec: ClusterQueueSpec) -> None:
        draft, fungibility = self._draft, spec.flavor_fungibility
        if spec.queueing_strategy != "BestEffortFIFO":
            text = "has no equal: work may pass a job that doesn't fit, until that gets a hold"
            draft.note(found, f"queueingStrategy {spec.queueing_strategy} {text}")
        if any(len(group.flavors) > 1 for group in spec.resource_groups):
            text = (
                "flavors aren't tried in its order: a pod first takes one that its queue has left"
            )
            draft.note(found, text)
            draft.note(found, "a gang that no one flavor has room for may span several")
        if fungibility.when_can_preempt != "TryNextFlavor":
            text = "has no equal: free room on any flavor comes before preemption"
            draft.note(found, f"flavorFungibility.whenCanPreempt {text}")

    def _set_quotas(self) -> None:
        flavors, leaves = self._flavors, {path: name for name, path in self._leaves.items()}
        for path, holder in self._holders.items():
            limit = flavors.limit(path, holder.most(), closes_others=path in leaves)
            reserved = flavors.reservation(holder.total) if holder.nominal else {}
            if path in leaves:
                found, spec = self._queues[leaves[path]]
                # Kueue admits no pod that asks for a resource which the queue doesn't cover.
                limit = dict.fromkeys(flavors.resources - {PODS}, 0) | limit
                if spec.stop_policy != NOT_STOPPED or not spec.resource_groups:
                    self._draft.note(found, "it is stopped or has no quota, so its limit is 0 pods")
                    reserved, limit = {}, limit | {PODS: 0}
            self._draft.set_quota(path, reserved, limit)
            if holder.keeps_from_several():
                text = "its lendingLimit binds each borrower, but not all of them together"
                self._draft.note(f"queue {path}", text)

    def _add_local_queues(self) -> dict[str, set[str]]:
        """Returns the namespaces that have one, by ClusterQueue."""
        draft, namespaces = self._draft, defaultdict[str, set[str]](set)
        if self._queues and not self._objects["LocalQueue"]:
            text = "the files have no LocalQueue, so no pod finds its queue by Kueue's label"
            draft.note("Kueue", text)
        for found in sorted(self._objects["LocalQueue"], key=title_of):
            spec = draft.spec(found, LocalQueueSpec)
            if spec.cluster_queue not in self._leaves:
                draft.note(found, "its ClusterQueue is in none of the files, so it is left out")
            elif spec.stop_policy != NOT_STOPPED:
                draft.note(found, "it is stopped, so it is left out")
            else:
                namespace = found.metadata("namespace") or DEFAULT_NAMESPACE
                if not found.metadata("namespace"):
                    draft.note(found, f"it names no namespace, so it counts for {namespace} alone")
                queue = draft.section("queues")[self._leaves[spec.cluster_queue]]
                queue.setdefault("aliases", []).append(f"{namespace}/{found.metadata('name')}")
                namespaces[spec.cluster_queue].add(namespace)
                if _weight(found, spec.fair_sharing.weight) != 1:
                    draft.note(found, "its weight is left out: a LocalQueue is only an alias")
        return namespaces

    def _set_namespaces(self, with_local_queue: Mapping[str, set[str]]) -> None:
        """Anyone can write a queue's label, so only those that could reach it are admitted."""
        labels = {
            each.metadata("name"): mapping_at(each.raw, "metadata.labels")
            for each in self._objects["Namespace"]
        }
        has_local_queues = bool(self._objects["LocalQueue"])
        for name, (found, spec) in self._queues.items():
            try:
                tests = label_selector(spec.namespace_selector, "spec.namespaceSelector")
            except InputError as error:
                raise found.error(error) from None
            if tests == () and not has_local_queues:
                continue
            by_name = [test for test in tests or () if test.key == _NAME_LABEL]
            named = {*labels, *(value for test in by_name for value in test.values)}
            admitted = [
                each
                for each in sorted(with_local_queue.get(name, ()) if has_local_queues else named)
                if tests is not None
                if selects(
                    tests if each in labels else by_name, labels.get(each, {}) | {_NAME_LABEL: each}
                )
            ]
            self._draft.section("queues")[self._leaves[name]]["namespaces"] = admitted
            if (
                tests
                and len(by_name) < len(tests)
                and not (admitted and labels.keys() >= {*admitted})
            ):
                text = (
                    "its namespaceSelector can be applied only to Namespaces that are in the files"
                )
                self._draft.note(found, text)
            elif not admitted:
                text = "no namespace both passes its selector and has a LocalQueue for it"
                self._draft.note(found, text)

    def _set_preemption(self) -> None:
        """The policy has one mode for all queues."""
        modes = [(found, _mode(spec.preemption)) for found, spec in self._queues.values()]
        if not modes:
            return
        mode = max((each for _, each in modes), key=_MODES.index)
        self._draft.section("preemption")["mode"] = mode
        self._draft.note("preemption", _OF_MODE[mode])
        for found, spec in self._queues.values():
            own = spec.preemption.within_cluster_queue
            if _mode(spec.preemption) != mode or (own == NEVER and mode != "none"):
                self._draft.note(
                    found, "it may preempt more than it did: there is one mode for all"
                )
            if own not in (NEVER, "LowerPriority"):
                text = "has no equal: in its own queue a pod preempts only lower priorities"
                self._draft.note(found, f"withinClusterQueue {own} {text}")

    def _set_topology(self) -> None:
        """The policy has one list of levels."""
        lists = [
            (found, [each.node_label for each in self._draft.spec(found, TopologySpec).levels])
            for found in self._objects["Topology"]
        ]
        longest = max((levels for _, levels in lists), key=len, default=[])
        if longest:
            self._draft.section("topology")["levels"] = longest
        for found, levels in lists:
            if levels != longest:
                self._draft.note(found, "it is left out: a pool has one list of levels")


def _mode(preemption: Preemption) -> str:
    if {preemption.reclaim_within_cohort, preemption.borrow_within_cohort.policy} != {NEVER}:
        return "all"
    return "none" if preemption.within_cluster_queue == NEVER else "within-queue"


def _weight(found: Found, quantity: str) -> float:
    try:
        weight = parse_quantity(quantity)
    except InputError as error:
        raise found.error(f"spec.fairSharing.weight: {error}") from None
    return int(weight) if weight.denominator == 1 else float(weight)
