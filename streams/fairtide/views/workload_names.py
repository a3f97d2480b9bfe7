"""The names of workloads and gangs: which a text means, and where to look for their pods."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar

from fairtide.model.arrays import without_index

GANG, _ARRAY = "gang", "array"  # these stand where a workload has its kind
_MOST_QUALIFIERS = 3  # cluster, namespace and kind


class Member(Protocol):
    """A pod, as far as naming goes."""

    @property
    def id(self) -> str: ...
    @property
    def pod(self) -> str: ...
    @property
    def workload(self) -> str: ...
    @property
    def gang(self) -> str: ...


_MemberT = TypeVar("_MemberT", bound=Member)


class WorkloadName(NamedTuple):
    """Of a workload, or of a gang."""

    cluster: str
    namespace: str
    kind: str  # empty if its producer gave none
    name: str

    @property
    def title(self) -> str:
        """Such as `ml/Job/train`."""
        return "/".join(filter(None, self[1:]))

    def is_meant_by(self, text: str) -> bool:
        """Whether the text is `[[cluster/]namespace/][kind/]name`."""
        if not f"/{text}".endswith(f"/{self.name}"):
            return False
        said = text.removesuffix(self.name).split("/")[:-1]
        places = [[], [self.namespace], [self.cluster, self.namespace]]
        # kubectl prints a kind with its group, as in `job.batch/train`.
        has_kind = bool(said and self.kind) and _bare(said[-1]) == _bare(self.kind)
        return said in places or (has_kind and said[:-1] in places)


def _bare(kind: str) -> str:
    return kind.partition(".")[0].lower()


def workload_name(pod: Member) -> WorkloadName | None:
    kind, _, name = pod.workload.partition("/")
    if not kind:
        own = pod.pod.partition("/")[2]
        return (
            _beside(pod, _ARRAY, array) if (array := without_index(own)) not in {own, ""} else None
        )
    return _beside(pod, kind, name) if name else _beside(pod, "", kind)


def gang_name(pod: Member) -> WorkloadName | None:
    return _beside(pod, GANG, pod.gang) if pod.gang else None


def _beside(pod: Member, kind: str, name: str) -> WorkloadName:
    return WorkloadName(pod.id.partition("/")[0], pod.pod.partition("/")[0], kind, name)


def names_of(pod: Member) -> Iterator[WorkloadName]:
    return filter(None, (workload_name(pod), gang_name(pod)))


def bare_names_in(text: str) -> set[str]:
    """Each that the text could end in. A gang's name may have slashes of its own."""
    return {text.split("/", skipped)[-1] for skipped in range(_MOST_QUALIFIERS + 1)}


def searched_texts(title: str, workload: str, gang: str) -> list[str]:
    """What a search looks in, in lower case: a pod's title, and those of its workload and gang."""
    texts, namespace = [title.lower()], title.partition("/")[0]
    for each in filter(None, (workload, workload.partition("/")[2], gang)):
        text = f"{namespace}/{each}".lower()
        if not any(text in longer for longer in texts):
            texts.append(text)
    return texts


def meant_by(text: str, pods: Iterable[_MemberT]) -> dict[WorkloadName, list[_MemberT]]:
    """Each with its pods. A gang that lies within a workload of the same name isn't another."""
    found: dict[WorkloadName, list[_MemberT]] = {}
    apart: set[WorkloadName] = set()
    for pod in pods:
        names = [name for name in names_of(pod) if name.is_meant_by(text)]
        apart.update(names[:1])
        for name in names:
            found.setdefault(name, []).append(pod)
    return {name: found[name] for name in sorted(apart)}


def choices_among(names: Iterable[WorkloadName]) -> list[str]:
    """A text for each that means it alone."""
    listed = list(names)
    clusters = {name.cluster for name in listed}
    return [f"{name.cluster}/{name.title}" if len(clusters) > 1 else name.title for name in listed]
