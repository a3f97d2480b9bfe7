"""Which events are rejected.

Only the round that first reads an event judges it. Recovery takes what that round accepted, so a
rule here can change without making any older log unreadable.
"""

from fairtide.ledger.inputs.clusters import Clusters
from fairtide.ledger.inputs.versions import Versions
from fairtide.ledger.pod_table import PodTable
from fairtide.ledger.team_admission import TeamAdmission
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import NO_CLUSTER, ObjectKind, PodEvent, bound_node_id
from fairtide.model.queue_aliases import queue_for
from fairtide.model.teams import unscoped

_POD = ObjectKind.POD
# A few bytes can stand for 50,000 jobs, so the size of a batch doesn't bound its work.
MOST_ARRAY_JOBS_A_ROUND = 2_000_000


class Admission:
    """Each check raises `InputError` with the cause, and changes nothing in the ledger."""

    def __init__(self, versions: Versions, clusters: Clusters, pods: PodTable) -> None:
        self._versions = versions
        self._clusters = clusters
        self._pods = pods
        self.teams = TeamAdmission(versions, pods)
        self._array_round = self._array_jobs = 0

    def check_array(self, array: PodEvent, round_number: int) -> None:
        """Judge it as a whole. Each of its jobs has to be judged too."""
        earlier = self._array_jobs if self._array_round == round_number else 0
        if earlier + array.array_size > MOST_ARRAY_JOBS_A_ROUND:
            raise InputError(
                f"one round takes arrays of at most {MOST_ARRAY_JOBS_A_ROUND:,} jobs in all; "
                "send it again"
            )
        self._array_round, self._array_jobs = round_number, earlier + array.array_size
        if not array.ended:
            self._pods.budget.check_array(array)

    def check_pod(self, id_: str, event: PodEvent) -> None:
        """Judge a pod that hasn't ended."""
        is_job, pods = event.cluster == NO_CLUSTER, self._pods
        is_placeholder = event.shape and event.shape.placeholder and not event.shape.foreign
        if is_placeholder and (is_job or event.node or event.gang is None):
            raise InputError("a placeholder needs a cluster and a gang, and can't be bound")
        if is_job:
            self._check_job(event)
        elif event.node:
            return  # a cluster's bound pods are never refused: the room that they take is taken
        pod = pods.by_id.get(id_)
        known = pod.event if pod else None
        if self._versions.is_stale(_POD, id_, event, known, ends=False):
            return
        assert event.shape is not None
        if is_job and pod is None:
            self._check_not_ended(id_, event)
            self.teams.check_new(event)
        pods.budget.check(event, known)
        queue = queue_for(event, pods.queues.aliases)
        if not event.shape.foreign:
            pods.queues.check_room_for(queue)
        is_adopted = is_job and pod and pod.node and pod.event.node and not pod.placement
        if is_adopted and not event.node and unscoped(event.uid)[0]:
            # A team can't name the node, and without that the job would be placed again.
            raise InputError(f"job {event.namespace}/{event.name} already runs, and stays as it is")
        if (
            pod is not None
            and is_job
            and pod.placement
            and (queue, event.shape.requests) != (pod.queue_name, pod.profile.shape.requests)
        ):
            raise InputError(f"job {pod.title} is placed, so its queue and requests can't change")

    def _check_job(self, event: PodEvent) -> None:
        if event.shape is not None and event.shape.foreign:
            raise InputError("a job is Fairtide's to schedule, so its shape can't be foreign")
        if event.node and self._clusters.is_bridged(bound_node_id(event).partition("/")[0]):
            raise InputError(f"a job can't run on node {quoted(event.node)}: a bridge manages it")

    def _check_not_ended(self, id_: str, event: PodEvent) -> None:
        """Only versions on both events can show that a submission is no retry of an earlier one."""
        tombstone = self._versions.tombstones.get((_POD, id_))
        if tombstone and not (tombstone.version and event.version):
            raise InputError(
                f"job {event.namespace}/{event.name} has ended; to run it again, give it a new uid "
                "or wait for events.tombstone_minutes"
            )
