"""The workloads that are known, and which of them a pod belongs to."""

from typing import NamedTuple

from fairtide.formats.metadata import Metadata, Owner
from fairtide.formats.workloads.kinds import Kind, Kinds
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.workload import Workload

_MOST_OWNERS = 8  # references can go round in a circle
_TEMPLATE_HASH = "pod-template-hash"


class Unseen(NamedTuple):
    """A workload that a pod, or one of its owners, names."""

    kind: Kind
    name: str

    @property
    def title(self) -> str:
        """Such as `Job/train`."""
        return f"{self.kind.kind}/{self.name}"


class Lineage(NamedTuple):
    """A pod's workloads, from the nearest: its Job, that one's JobSet, and that one's TrainJob."""

    known: tuple[Workload, ...] = ()
    unseen: Unseen | None = None  # the next above those

    @property
    def top(self) -> Workload | None:
        """The one that its user made. A CronJob's run counts as that."""
        return self.known[-1] if self.known and not self.unseen else None

    @property
    def sizer(self) -> Workload | None:
        """The highest that has roles."""
        return next((each for each in reversed(self.known) if each.kind.roles), None)

    @property
    def names(self) -> list[str]:
        """Of all of them."""
        return [each.name for each in (*self.known, self.unseen) if each]


class Workloads:
    """The latest of each."""

    def __init__(self, kinds: Kinds) -> None:
        self.kinds = kinds
        self.forbidden: set[str] = set()  # the kinds that a bridge may not read, as `plural.group`
        self.by_uid: dict[str, Workload] = {}
        self._by_name: dict[tuple[str, str, str, str], Workload] = {}

    def get(self, kind: Kind, namespace: str, name: str) -> Workload | None:
        """The one of that name."""
        return self._by_name.get((kind.plural, kind.group, namespace, name))

    def put(self, workload: Workload) -> None:
        """Keep it, in place of any earlier one of its name."""
        kind = workload.kind
        self.remove(kind, workload.namespace, workload.name)
        self._by_name[kind.plural, kind.group, workload.namespace, workload.name] = workload
        self.by_uid[workload.uid] = workload

    def remove(self, kind: Kind, namespace: str, name: str) -> None:
        """Forget it, if it is known."""
        if known := self._by_name.pop((kind.plural, kind.group, namespace, name), None):
            self.by_uid.pop(known.uid, None)

    def lineage_of(self, pod: Metadata) -> Lineage:
        """By its owners or, where those lead through other kinds, by its labels."""
        lineage = self.lineage_from(pod.namespace, pod.owner)
        for label, kind in () if lineage.known else self.kinds.by_name_label.items():
            if (name := pod.labels.get(label)) and operator_of(kind).has_labelled(pod):
                owner = Owner(f"{kind.group}/", kind.kind, name)
                by_label = self.lineage_from(pod.namespace, owner)
                return by_label if by_label.known or by_label.unseen else lineage
        return lineage

    def lineage_from(self, namespace: str, owner: Owner | None) -> Lineage:
        """From the workload that a reference names, upward."""
        known: list[Workload] = []
        while owner and len(known) < _MOST_OWNERS:
            kind = self.kinds.find(owner.kind, owner.api_version)
            if kind is None or not kind.watched:
                break
            workload = self.get(kind, namespace, owner.name)
            # Another may have had its name.
            if workload is None or (workload.uid and owner.uid and workload.uid != owner.uid):
                return Lineage(tuple(known), Unseen(kind, owner.name))
            known.append(workload)
            owner = workload.owner
        return Lineage(tuple(known))


def title_of(pod: Metadata, lineage: Lineage) -> str:
    """The pod's workload, as `Kind/name`. One of an unknown kind is its controller."""
    if highest := lineage.unseen or lineage.top:
        return highest.title
    owner = pod.owner
    if owner is None or owner.is_pod or not (owner.kind and owner.name):
        return ""
    suffix = f"-{pod.labels.get(_TEMPLATE_HASH)}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return f"Deployment/{owner.name.removesuffix(suffix)}"
    return f"{owner.kind}/{owner.name}"
