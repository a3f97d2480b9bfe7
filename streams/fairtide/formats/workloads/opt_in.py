"""What the label `fairtide.io/queue` does to a workload or a pod. Objects are changed in place.

A workload passes the label on to its pods, and a pod that has it, or whose namespace does, is
sent to Fairtide and its nodes. The webhook does this on a cluster, and `plan` to its files.
"""

from dataclasses import dataclass

from fairtide.formats.markers import (
    GANG,
    GANG_MINIMUM,
    GANG_MISPLACED,
    GANG_SCHEDULING,
    GANG_SIZE,
    GANG_UNIFORM_LABEL,
    misplaces_gang,
)
from fairtide.formats.metadata import QUEUE_LABEL, SCHEDULER_NAME, Object
from fairtide.formats.time_limits import TIME_LIMIT
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.paths import list_at, made_at, mapping_at, text_at
from fairtide.model.shape import Requirement, Toleration

SYSTEM_NAMESPACES = ("kube-system", "kube-public", "kube-node-lease")
OWNERS_OF_NODE_AGENTS = ("DaemonSet", "Node")  # a static pod's owner is its node

# The API server's default, and those that operators write whatever a template says. Any other is
# its user's choice, and may be another pool's.
_REPLACED_SCHEDULERS = frozenset(
    {
        *("", "default-scheduler", "volcano", "yunikorn", "kai-scheduler", "koord-scheduler"),
        "scheduler-plugins-scheduler",
    }
)
# A bridge reads these on the workloads that it watches. The others have to pass them on.
PASSED_ON = (TIME_LIMIT, GANG_SCHEDULING, GANG_MINIMUM, GANG_UNIFORM_LABEL)
ANSWERED = (*PASSED_ON, GANG, GANG_SIZE)  # the annotations that change such a workload's templates
_NODE_TERMS = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"


def queue_of(raw: Object) -> str | None:
    """The object's own label."""
    queue = mapping_at(raw, "metadata.labels").get(QUEUE_LABEL)
    return None if queue is None else str(queue)


def pass_label_on(kind: Kind, raw: Object, before: Object | None = None) -> str:
    """`before` is the workload as it was, for an update. Returns any warning for its user."""
    operator, queue, was = operator_of(kind), queue_of(raw), queue_of(before or {})
    if before is not None and kind.fixed_templates:
        return _keep_templates(kind, raw, before)
    if not kind.watched:
        _pass_annotations_on(kind, raw, before or {})
        _mark_misplaced_gang(kind, raw)
    if queue is not None:
        operator.pass_on(kind, raw, queue)
        if operator.passed_on(kind, raw) is None:
            return f"this {kind.kind} has no pod template to pass {QUEUE_LABEL} on to"
    elif was is not None and _is_passed_on(kind, raw, was):
        operator.pass_on(kind, raw, None)
    return ""


def _is_passed_on(kind: Kind, raw: Object, queue: str) -> bool:
    """Whether all its pods get that queue. Otherwise its templates' labels are its user's."""
    operator = operator_of(kind)
    return operator.passed_on(kind, raw) == queue and all(
        queue_of(each) == queue for each in operator.templates(kind, raw)
    )


def _keep_templates(kind: Kind, raw: Object, before: Object) -> str:
    """A manifest that is applied again lacks what was passed on, and would change them."""
    operator = operator_of(kind)
    kept = operator.passed_on(kind, before)
    if kept is not None and _is_passed_on(kind, before, kept):
        operator.pass_on(kind, raw, kept)
    if not kind.watched:
        pairs = zip(operator.templates(kind, raw), operator.templates(kind, before), strict=False)
        for template, old in pairs:
            _set_annotations(template, _annotations_to_pass_on(old, GANG_MISPLACED))
    if queue_of(raw) in (kept, queue_of(before)):
        return ""
    return f"a {kind.kind}'s pods keep the queue that it was created with: create it again"


def _annotations_to_pass_on(raw: Object, *more: str) -> Object:
    annotations = mapping_at(raw, "metadata.annotations")
    return {key: annotations[key] for key in (*PASSED_ON, *more) if key in annotations}


def _set_annotations(template: Object, annotations: Object) -> None:
    if annotations:
        made_at(template, "metadata.annotations").update(annotations)


def _pass_annotations_on(kind: Kind, raw: Object, before: Object) -> None:
    own, earlier = _annotations_to_pass_on(raw), _annotations_to_pass_on(before)
    for template in operator_of(kind).templates(kind, raw):
        for key, value in _annotations_to_pass_on(template).items():
            if key not in own and earlier.get(key) == value:
                del made_at(template, "metadata.annotations")[key]
        _set_annotations(template, own)


def _mark_misplaced_gang(kind: Kind, raw: Object) -> None:
    """Or its pods would start one by one, with nothing to say why."""
    templates = list(operator_of(kind).templates(kind, raw))
    paths = ("metadata.annotations", "spec.template.metadata.annotations")  # a CronJob's is a Job
    of_pods = (mapping_at(template, path) for template in templates for path in paths)
    is_misplaced = misplaces_gang(mapping_at(raw, "metadata.annotations"), of_pods)
    for template in templates:
        if is_misplaced:
            title = f"{kind.kind} {text_at(raw, 'metadata.name')}".strip()
            _set_annotations(template, {GANG_MISPLACED: title})
        elif GANG_MISPLACED in mapping_at(template, "metadata.annotations"):
            del made_at(template, "metadata.annotations")[GANG_MISPLACED]


@dataclass(frozen=True, kw_only=True)
class Destination:
    """Where pods are sent: a scheduler, and its nodes."""

    scheduler_name: str = SCHEDULER_NAME
    node_selector: tuple[Requirement, ...] = ()
    tolerations: tuple[Toleration, ...] = ()  # besides those for taints that match the selector

    def send(self, pod: Object, namespace: str, namespace_queue: str | None) -> str:
        """Make a new pod Fairtide's, if it or its namespace asks. Returns any warning."""
        if namespace_queue is None and queue_of(pod) is None:
            return ""
        return self.claim(pod, namespace, namespace_queue)

    def claim(self, pod: Object, namespace: str, queue: str | None) -> str:
        """The same without asking. `queue`, if any, is for a pod that has no label."""
        owners = list_at(pod, "metadata.ownerReferences")
        is_agent = any(owner.get("kind") in OWNERS_OF_NODE_AGENTS for owner in owners)
        if namespace in SYSTEM_NAMESPACES or is_agent:
            return ""
        if text_at(pod, "spec.nodeName"):  # no scheduler sees it
            return ""
        scheduler = text_at(pod, "spec.schedulerName")
        if scheduler not in _REPLACED_SCHEDULERS and scheduler != self.scheduler_name:
            return f"it names the scheduler {scheduler}, so {self.scheduler_name} leaves it alone"
        # One that names its queue in an annotation is to wait and be told, not run in another.
        is_named = queue_of(pod) is not None or QUEUE_LABEL in mapping_at(
            pod, "metadata.annotations"
        )
        if queue is not None and not is_named:
            made_at(pod, "metadata.labels")[QUEUE_LABEL] = queue
        made_at(pod, "spec")["schedulerName"] = self.scheduler_name
        self._add_tolerations(pod)
        self._add_selector(pod)
        return ""

    def _add_tolerations(self, pod: Object) -> None:
        matching = (
            Toleration(test.key, value=value) if value else Toleration(test.key, "Exists")
            for test in self.node_selector
            if test.operator in ("In", "Exists")
            for value in test.values or ("",)
        )
        present = list_at(pod, "spec.tolerations")
        for each in (*matching, *self.tolerations):
            fields = ((key, getattr(each, key)) for key in each.__struct_fields__)
            if (written := {key: value for key, value in fields if value}) not in present:
                pod["spec"]["tolerations"] = present = [*present, written]

    def _add_selector(self, pod: Object) -> None:
        """Autoscalers add no node for a pod that would fit one outside the pool."""
        for test in self.node_selector:
            if test.operator == "In" and len(test.values) == 1:
                given = made_at(pod, "spec.nodeSelector").setdefault(test.key, test.values[0])
                if given == test.values[0]:
                    continue
            written = {"key": test.key, "operator": test.operator}
            expression = written | ({"values": list(test.values)} if test.values else {})
            terms = list_at(pod, f"{_NODE_TERMS}.nodeSelectorTerms")
            terms = terms or [{"matchExpressions": [expression]}]
            for term in terms:
                present = list_at(term, "matchExpressions")
                # An empty term matches no node, and would match all of the pool's.
                if expression not in present and (present or list_at(term, "matchFields")):
                    term["matchExpressions"] = [*present, expression]
            made_at(pod, _NODE_TERMS)["nodeSelectorTerms"] = terms
