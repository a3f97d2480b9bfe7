"""StatefulSet: numbered pods, each with claims of its own."""

from collections.abc import Iterator

from fairtide.formats.metadata import Object
from fairtide.formats.workloads.operators.base import Operator, PodToCome
from fairtide.formats.workloads.paths import count_at, list_at, text_at
from fairtide.formats.workloads.workload import Workload


class StatefulSet(Operator):
    """A claim is named after its template and its pod."""

    def pods(self, workload: Workload, raw: Object) -> Iterator[PodToCome]:
        claims = [
            text_at(each, "metadata.name") for each in list_at(raw, "spec.volumeClaimTemplates")
        ]
        first = count_at(raw, "spec.ordinals.start", 0)
        for ordinal, pod in enumerate(super().pods(workload, raw), first):
            name = f"{workload.name}-{ordinal}"
            yield pod._replace(name=name, volumes={claim: f"{claim}-{name}" for claim in claims})
