"""LeaderWorkerSet: many groups, each of a leader and its workers. Each group is a gang."""

from collections.abc import Iterator

from msgspec.structs import replace

from fairtide.formats.markers import LWS, LWS_EXCLUSIVE, LWS_SIZE
from fairtide.formats.metadata import Metadata, Object
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators.base import Listed, Operator, PodToCome
from fairtide.formats.workloads.operators.exclusive import with_a_domain_to_itself
from fairtide.formats.workloads.paths import count_at, mapping_at, text_at
from fairtide.formats.workloads.workload import Role, Workload


def _exclusive_key(raw: Object) -> str:
    return str(mapping_at(raw, "metadata.annotations").get(LWS_EXCLUSIVE) or "")


class LeaderWorkerSet(Operator):
    """Its roles are those of one group, whose size includes the leader."""

    def roles(self, raw: Object, listed: list[Listed]) -> list[Role]:
        if not mapping_at(raw, "spec.leaderWorkerTemplate") or len(listed) != 2:
            return []
        (leader, _), (worker, _) = listed
        worker = worker.sized(max(0, worker.count - 1))
        if text_at(raw, "spec.startupPolicy").lower() == "leaderready" or _exclusive_key(raw):
            worker = worker.later()
        return [replace(leader, template=leader.template or worker.template), worker]

    def role_of(self, kind: Kind, pod: Metadata) -> str:
        return "leader" if pod.labels.get(LWS + "worker-index") == "0" else "worker"

    def pod_count(self, workload: Workload, raw: Object) -> int:
        return count_at(raw, "spec.replicas", 1) * super().pod_count(workload, raw)

    def pods(self, workload: Workload, raw: Object) -> Iterator[PodToCome]:
        if not workload.roles:
            return
        (leader, worker), key = workload.roles, _exclusive_key(raw)
        annotations = {LWS_SIZE: str(1 + worker.count)} | ({LWS_EXCLUSIVE: key} if key else {})
        for group in range(count_at(raw, "spec.replicas", 1)):
            name = f"{workload.name}-{group}"
            group_key = f"{workload.namespace}.{name}"
            labels = {LWS + "group-index": str(group), LWS + "group-key": group_key}
            own = (
                with_a_domain_to_itself(leader, LWS + "group-key", group_key, key)
                if key
                else leader
            )
            for index in range(1 + worker.count):
                yield PodToCome(
                    f"{name}-{index}" if index else name,
                    worker if index else own,
                    labels | {LWS + "worker-index": str(index)},
                    annotations,
                )
