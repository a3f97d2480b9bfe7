"""Which of a team's events are rejected, beyond what `admission.py` asks of all.

A team's topic has one order, so an end never overtakes its job. One that names no job is a mistake,
and to take it in silence would leave the job that was meant holding its room.
"""

from fairtide.ledger.inputs.team_budgets import team_of
from fairtide.ledger.inputs.versions import Versions
from fairtide.ledger.pod_table import PodTable
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import (
    NO_CLUSTER,
    NamedEvent,
    ObjectKind,
    Outcome,
    OutcomeEvent,
    PodEvent,
    object_id,
)
from fairtide.model.teams import unscoped


class TeamAdmission:
    """Each check raises `InputError` with the cause, and passes what is no team's."""

    def __init__(self, versions: Versions, pods: PodTable) -> None:
        self._versions, self._pods = versions, pods

    def check_new(self, event: PodEvent | NamedEvent) -> None:
        """Judge word of an object that the ledger lacks, which will leave a tombstone."""
        if team := team_of(event):
            self._pods.budget.teams.check_ended(team, self._versions.buried_bytes[team])

    def check_end(self, end: PodEvent, jobs: list[PodEvent]) -> None:
        """Judge the end of a job, or of an array of these."""
        if not team_of(end):
            return
        unknown = sum(not self._knows(job.uid) for job in jobs)
        if unknown == len(jobs):
            raise InputError(
                f"the team has no job {quoted(unscoped(jobs[0].uid)[1])}; to end a whole array or "
                "gang, give its array_size or gang_size"
            )
        if unknown:
            self.check_new(end)

    def check_outcome(self, event: OutcomeEvent) -> None:
        """Refuse one that leaves a job holding the room that its team believes given up."""
        pod = self._pods.by_id.get(object_id(event.cluster, event.uid))
        if pod is None or event.outcome is not Outcome.STOPPED or not team_of(pod.event):
            return
        if pod.ending and event.decision != pod.ending:
            raise InputError(
                f"decision: it is {pod.ending} that stops the job, not {quoted(event.decision)}"
            )

    def _knows(self, uid: str) -> bool:
        id_ = object_id(NO_CLUSTER, uid)
        return id_ in self._pods.by_id or (ObjectKind.POD, id_) in self._versions.tombstones
