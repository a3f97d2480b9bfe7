"""What a namespace's label `fairtide.io/take-over` does to work written for Kueue or Volcano.

Objects are changed in place. Their own labels stay, so that a manifest still matches its object,
and Fairtide's are added. The webhook does this on a cluster, and `plan` to its files.
"""

import msgspec

from fairtide.formats import kueue
from fairtide.formats.foreign_queues import VOLCANO_SCHEDULER, asked_queue
from fairtide.formats.markers import GANG_MINIMUM, GANG_SCHEDULING, VOLCANO_GROUP_KEYS
from fairtide.formats.metadata import QUEUE_LABEL, Object, is_label_value
from fairtide.formats.workloads.kinds import Kind, Kinds
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.opt_in import Destination, pass_label_on, queue_of
from fairtide.formats.workloads.paths import (
    flag_at,
    list_at,
    made_at,
    mapping_at,
    text_at,
    value_at,
)
from fairtide.model.errors import InputError

TAKE_OVER = "fairtide.io/take-over"  # a namespace's label
TAKEN_OVER = "fairtide.io/taken-over"  # a workload's label
UNSUSPENDED = "fairtide.io/unsuspended"  # an annotation: its manifest may say `suspend: true`
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LABELS, _ANNOTATIONS = "metadata.labels", "metadata.annotations"


def is_taken_over(namespace: Object) -> bool:
    """As the webhook's selector has it."""
    return mapping_at(namespace, _LABELS).get(TAKE_OVER) in ("true", True)


def was_taken(workload: Object) -> bool:
    """Whether Fairtide has it in Kueue's or Volcano's stead."""
    return TAKEN_OVER in mapping_at(workload, _LABELS)


def follows_its_owner(raw: Object, kinds: Kinds) -> bool:
    """As a JobSet's Job does, which is suspended whenever that is. A CronJob's run doesn't."""
    owners = (each for each in list_at(raw, "metadata.ownerReferences") if each.get("controller"))
    rows = (kinds.find(text_at(each, "kind"), text_at(each, "apiVersion")) for each in owners)
    return any(row and row.watched for row in rows)


def take_workload(
    kind: Kind, raw: Object, before: Object | None, kinds: Kinds, namespace_queue: str | None
) -> str:
    """In place of `pass_label_on`. Returns any warning for its user."""
    is_kueues = _is_kueues(kind, raw, namespace_queue)
    if follows_its_owner(raw, kinds):
        return pass_label_on(kind, raw, before)
    if before is not None and was_taken(before):
        warning = _take_again(kind, raw, before, is_kueues=is_kueues)
        return pass_label_on(kind, raw, before) or warning
    if not (is_kueues or _their_queue(raw)):
        return pass_label_on(kind, raw, before)
    if before is not None and (kind.suspend or kind.fixed_templates):
        return _take_if_resumed(kind, raw, before, is_kueues=is_kueues)
    _take(kind, raw, is_kueues=is_kueues)
    if is_kueues and flag_at(raw, kind.suspend):
        # If only Kueue's webhook suspended it, a manifest that says so later means it.
        if _may_be_written_suspended(kind, raw):
            made_at(raw, _ANNOTATIONS)[UNSUSPENDED] = "true"
        unsuspend(kind, raw)
    return pass_label_on(kind, raw, before)


def _their_queue(raw: Object) -> str:
    """A name that no label can hold is left for the bridge to read where it stands."""
    name = asked_queue(mapping_at(raw, _LABELS), mapping_at(raw, _ANNOTATIONS))
    return name if is_label_value(name) else ""


def _is_kueues(kind: Kind, raw: Object, namespace_queue: str | None) -> bool:
    """A namespace's queue `default` stands for that LocalQueue, which gets unlabelled work."""
    if mapping_at(raw, _LABELS).get(kueue.QUEUE_NAME):
        return True
    is_unlabelled = queue_of(raw) is None and not _their_queue(raw)
    return bool(kind.suspend) and is_unlabelled and namespace_queue == kueue.DEFAULT_LOCAL_QUEUE


def _take(kind: Kind, raw: Object, *, is_kueues: bool) -> None:
    labels = made_at(raw, _LABELS)
    labels[TAKEN_OVER] = "true"
    if name := _their_queue(raw):
        labels.setdefault(QUEUE_LABEL, name)
    if is_kueues:
        start_whole(kind, raw)
    if not kind.watched and kueue.PRIORITY_CLASS in labels:
        for template in operator_of(kind).templates(kind, raw):
            made_at(template, _LABELS)[kueue.PRIORITY_CLASS] = labels[kueue.PRIORITY_CLASS]


def start_whole(kind: Kind, raw: Object) -> None:
    """Kueue admits all of a Job's pods or none, unless it gives a minimum."""
    if kind.suspend and not kind.gang:
        annotations = made_at(raw, _ANNOTATIONS)
        annotations.setdefault(GANG_SCHEDULING, "true")
        if least := annotations.get(kueue.MIN_PARALLELISM):
            annotations.setdefault(GANG_MINIMUM, least)


def unsuspend(kind: Kind, raw: Object) -> None:
    """Fairtide queues pods, so they must be created."""
    *parents, key = kind.suspend.split(".")
    (value_at(raw, ".".join(parents)) if parents else raw)[key] = False


def _may_be_written_suspended(kind: Kind, raw: Object) -> bool:
    """Only an apply leaves a record of its manifest, in which the server fills in no default."""
    managers = list_at(raw, "metadata.managedFields")
    if applied := [each for each in managers if each.get("operation") == "Apply"]:
        return any(_writes_switch(kind, each) for each in applied)
    try:
        manifest = msgspec.json.decode(mapping_at(raw, _ANNOTATIONS).get(_LAST_APPLIED, ""))
        return flag_at(manifest, kind.suspend)
    except (msgspec.DecodeError, InputError, RecursionError, TypeError):
        return True


def _take_if_resumed(kind: Kind, raw: Object, before: Object, *, is_kueues: bool) -> str:
    """One that is older than the namespace's label. While suspended, its templates may change."""
    if flag_at(raw, kind.suspend) or not flag_at(before, kind.suspend):
        return pass_label_on(kind, raw, before)
    if kind.operator == "job" and value_at(before, "status.startTime"):
        pass_label_on(kind, raw, before)
        return "this Job has run before, so its pods can't be given a queue: create it again"
    _take(kind, raw, is_kueues=is_kueues)
    if is_kueues:
        made_at(raw, _ANNOTATIONS)[UNSUSPENDED] = "true"
    return pass_label_on(kind, raw)


def _take_again(kind: Kind, raw: Object, before: Object, *, is_kueues: bool) -> str:
    """A manifest that is applied again lacks what was added, and may name another queue.

    One that drops their label keeps its queue, since it may have put Fairtide's in its place.
    """
    labels, name = made_at(raw, _LABELS), _their_queue(raw)
    if name and queue_of(raw) == queue_of(before) == _their_queue(before):
        labels[QUEUE_LABEL] = name
    _drop_former_class(kind, raw, before)
    if not (is_kueues or name):
        labels.pop(TAKEN_OVER, None)
        return ""
    _take(kind, raw, is_kueues=is_kueues)
    if UNSUSPENDED not in mapping_at(before, _ANNOTATIONS):
        return ""
    made_at(raw, _ANNOTATIONS)[UNSUSPENDED] = "true"
    is_being_suspended = flag_at(raw, kind.suspend) and not flag_at(before, kind.suspend)
    if is_being_suspended and _is_switched_by_its_manifest(kind, raw):
        unsuspend(kind, raw)
        return f"its manifest's {kind.suspend} is for Kueue; to suspend it, use kubectl patch"
    return ""


def _drop_former_class(kind: Kind, raw: Object, before: Object) -> None:
    """Or its pods would keep a priority that its manifest has given up."""
    former = mapping_at(before, _LABELS).get(kueue.PRIORITY_CLASS)
    if former and not (kind.watched or kind.fixed_templates):
        for template in operator_of(kind).templates(kind, raw):
            if mapping_at(template, _LABELS).get(kueue.PRIORITY_CLASS) == former:
                del made_at(template, _LABELS)[kueue.PRIORITY_CLASS]


def _is_switched_by_its_manifest(kind: Kind, raw: Object) -> bool:
    """Whether whoever writes its switch also wrote Kueue's label, unlike `kubectl patch`."""
    return any(
        _writes_switch(kind, each)
        and f"f:{kueue.QUEUE_NAME}" in mapping_at(each, "fieldsV1.f:metadata.f:labels")
        for each in list_at(raw, "metadata.managedFields")
    )


def _writes_switch(kind: Kind, manager: Object) -> bool:
    switch = ".".join(f"f:{key}" for key in kind.suspend.split("."))
    return value_at(manager, f"fieldsV1.{switch}") is not None


def take_pod(
    destination: Destination, pod: Object, namespace: str, namespace_queue: str | None
) -> str:
    """In place of `Destination.send`. Returns any warning."""
    queue = _their_queue(pod) or namespace_queue
    if text_at(pod, "spec.schedulerName") == VOLCANO_SCHEDULER or _has_volcanos_group(pod):
        # Its PodGroup names its queue, which the bridge reads for a pod without a label.
        is_grouped = _has_volcanos_group(pod) and not _their_queue(pod)
        warning = destination.claim(pod, namespace, None if is_grouped else queue)
    else:
        warning = destination.send(pod, namespace, queue)
    if text_at(pod, "spec.schedulerName") == destination.scheduler_name:
        lift_gates(pod)
        _release_from_kueue(pod)
    return warning


def _has_volcanos_group(pod: Object) -> bool:
    return any(map(mapping_at(pod, _ANNOTATIONS).get, VOLCANO_GROUP_KEYS))


def lift_gates(pod: Object) -> None:
    """Remove Kueue's scheduling gates, and no others."""
    gates = list_at(pod, "spec.schedulingGates")
    if (others := [each for each in gates if each.get("name") not in kueue.GATES]) != gates:
        pod["spec"]["schedulingGates"] = others


def _release_from_kueue(pod: Object) -> None:
    """Its webhook may still see the namespace. Its controller would never remove the finalizer."""
    if kueue.MANAGED in mapping_at(pod, _LABELS):
        del pod["metadata"]["labels"][kueue.MANAGED]
    finalizers = value_at(pod, "metadata.finalizers")
    if isinstance(finalizers, list) and kueue.MANAGED in finalizers:
        finalizers.remove(kueue.MANAGED)
