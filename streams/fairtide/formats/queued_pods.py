"""For a dry run: the pods that would be waiting, if Kueue or Volcano let them be created.

They have the label `QUEUED`, by which what-if passes their wait on to the real ones.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from fairtide.formats.expansion import pod_of
from fairtide.formats.fields import read_fields
from fairtide.formats.foreign_queues import VOLCANO_QUEUE_KEYS, VOLCANO_SCHEDULER
from fairtide.formats.groups import read_group
from fairtide.formats.markers import GANG, GANG_SIZE
from fairtide.formats.metadata import QUEUED, Named, Object
from fairtide.formats.placeholders import piece_of
from fairtide.formats.pod_spec import Pod
from fairtide.formats.requests import Resize, pod_requests
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.paths import list_at, text_at
from fairtide.formats.workloads.workload import Workload
from fairtide.model.errors import InputError
from fairtide.model.quantity import format_amounts


def of_workload(workload: Workload, raw: Object, room: int) -> Iterator[Object]:
    """Those that it would have at first. Raises `InputError` for a bad template or too many."""
    operator = operator_of(workload.kind)
    _check_room(count := operator.pod_count(workload, raw), room)
    for pod in islice(operator.pods(workload, raw), count):
        template = pod.role.template
        is_scheduled = list_at(template, "spec.containers") and not text_at(
            template, "spec.nodeName"
        )
        if is_scheduled and not pod.role.stage:
            yield _as_if_created(pod_of(pod, template, workload, raw), workload.uid)


def of_volcanos_group(raw: Object, room: int) -> Iterator[Object]:
    """Its minimum, in even pieces. Only the pods of Volcano's own Job are sure to wait for it."""
    metadata, group = read_fields(raw, Named).metadata, read_group(raw)
    owner, size = metadata.owner, group.minimum
    if not (owner and owner.api_version.startswith("batch.volcano.sh/")):
        return
    _check_room(size, room)
    marks = {GANG: f"{owner.name}/queued", GANG_SIZE: str(size), VOLCANO_QUEUE_KEYS[0]: group.queue}
    for index in range(size):
        piece = {name: piece_of(name, all_, index, size) for name, all_ in group.resources.items()}
        spec = {
            "schedulerName": VOLCANO_SCHEDULER,
            "priorityClassName": text_at(raw, "spec.priorityClassName"),
            "containers": [{"resources": {"requests": format_amounts(piece)}}],
        }
        own = {
            "name": f"{owner.name}-{index}",
            "namespace": metadata.namespace,
            "creationTimestamp": metadata.creation_timestamp,
            "labels": metadata.labels,
            "annotations": marks,
            "ownerReferences": raw["metadata"]["ownerReferences"],
        }
        yield _as_if_created({"metadata": own, "spec": spec}, metadata.uid)


def _check_room(count: int, room: int) -> None:
    """Before any is made, since one object could stall the bridge for seconds at each update."""
    if count > room:
        raise InputError(f"it has {count:,} pods, and only {room:,} more can be made up")


def _as_if_created(template: Object, makers_uid: str) -> Object:
    pod: Object = _without_nulls(template)
    metadata, spec = pod["metadata"], pod["spec"]
    name = metadata["name"]
    metadata |= {"name": f"{name[:240]}-queued", "uid": f"{makers_uid}-{name[-200:]}"}
    metadata |= {"resourceVersion": "0", "labels": metadata["labels"] | {QUEUED: "true"}}
    spec.pop("nodeName", None)
    # Admission, or a flavor of Kueue's, would let it onto the nodes that have its devices.
    devices = (each for each in pod_requests(read_fields(pod, Pod).spec, Resize()) if "/" in each)
    tolerations = ({"key": each, "operator": "Exists", "effect": "NoSchedule"} for each in devices)
    spec["tolerations"] = [*list_at(spec, "tolerations"), *tolerations]
    return pod


def _without_nulls(value: Any) -> Any:
    """A copy. An API server drops them from a pod, but maybe not from a template."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value if each is not None]
    return value
