"""JobSet: roles of Jobs, which may start in order, and may each want a domain to itself."""

import hashlib
from collections.abc import Iterator

from msgspec.structs import replace

from fairtide.formats.metadata import Metadata, Object
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators.base import Listed, Operator, PodToCome
from fairtide.formats.workloads.operators.batch import job_labels, width_of
from fairtide.formats.workloads.operators.exclusive import with_a_domain_to_itself
from fairtide.formats.workloads.paths import list_at, mapping_at, text_at, value_at
from fairtide.formats.workloads.workload import Role, Workload
from fairtide.model.errors import InputError
from fairtide.model.limits import MAX_VALUES

_PREFIX = "jobset.sigs.k8s.io/"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


def _exclusive_key(annotations: Object) -> str:
    """With node selectors instead of affinity, all pods come at once and say where they go."""
    return "" if _BY_NODE_SELECTOR in annotations else str(annotations.get(_EXCLUSIVE) or "")


class JobSet(Operator):
    """Under exclusive placement each Job is a role, such as `workers/2`."""

    def roles(self, raw: Object, listed: list[Listed]) -> list[Role]:
        in_order = text_at(raw, "spec.startupPolicy.startupPolicyOrder").lower() == "inorder"
        stages: dict[str, int] = {}
        roles: list[Role] = []
        for listed_role, part in listed:
            awaited = [
                (stages.get(text_at(each, "name").lower(), 0), text_at(each, "status").lower())
                for each in list_at(part, "dependsOn")
            ]
            stage = max((at + (status == "complete") for at, status in awaited), default=0)
            stages[listed_role.name] = stage
            width = width_of(value_at(part, "template.spec"))
            role = replace(listed_role.sized(listed_role.count * width), stage=stage, width=width)
            if (stage, "ready") in awaited or (in_order and roles):
                role = role.later()
            labels = {"jobset-name": text_at(raw, "metadata.name"), "replicatedjob-name": role.name}
            role = role.amended({"metadata": {"labels": {_PREFIX + k: labels[k] for k in labels}}})
            annotations = mapping_at(raw, "metadata.annotations")
            key = _exclusive_key(annotations | mapping_at(part, "template.metadata.annotations"))
            roles += self._each_job(raw, role, key) if key and width else [role]
        return roles

    def _each_job(self, raw: Object, role: Role, topology_key: str) -> Iterator[Role]:
        """A Job's other pods are refused until its first is bound."""
        if (jobs := role.count // role.width) > MAX_VALUES:
            raise InputError(f"exclusive placement is limited to {MAX_VALUES:,} Jobs")
        namespace = text_at(raw, "metadata.namespace") or "default"
        for index in range(jobs):
            name = f"{namespace}/{text_at(raw, 'metadata.name')}-{role.name}-{index}"
            job_key = hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()
            own = with_a_domain_to_itself(role, _PREFIX + "job-key", job_key, topology_key)
            own = own.amended({"metadata": {"annotations": {_EXCLUSIVE: topology_key}}})
            at_once = min(1, role.at_once)
            yield replace(own.sized(role.width), name=f"{role.name}/{index}", at_once=at_once)

    def role_of(self, kind: Kind, pod: Metadata) -> str:
        role, index = super().role_of(kind, pod), pod.labels.get(_PREFIX + "job-index")
        return f"{role}/{index}" if _exclusive_key(pod.annotations) else role

    def pods(self, workload: Workload, raw: Object) -> Iterator[PodToCome]:
        for role in workload.roles:
            name, _, only_job = role.name.partition("/")
            for number in range(role.count):
                job, index = divmod(number, role.width)
                job_name = f"{workload.name}-{name}-{only_job or job}"
                labels = job_labels(job_name, index) | {_PREFIX + "job-index": only_job or str(job)}
                yield PodToCome(f"{job_name}-{index}", role, labels)
