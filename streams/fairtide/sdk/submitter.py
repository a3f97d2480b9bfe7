"""What whoever submits and runs jobs can send, directly or as a team."""

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Self

from msgspec.structs import replace

from fairtide.formats.job_topology import check_slices, rules_of_term
from fairtide.formats.times import parse_time_limit, wall_clock_ms
from fairtide.formats.topology import PREFERRED, REQUIRED, SLICES
from fairtide.log.contract import Log
from fairtide.model.arrays import member_uid, without_index
from fairtide.model.changes import Decision
from fairtide.model.errors import InputError
from fairtide.model.events import (
    DEFAULT_QUEUE,
    NO_CLUSTER,
    BudgetEvent,
    Event,
    GangSpec,
    Outcome,
    OutcomeEvent,
    Phase,
    PodEvent,
)
from fairtide.model.limits import MAX_ARRAY_SIZE, MAX_GANG_SIZE
from fairtide.model.shape import Requirement, Shape

Resources = Mapping[str, str | int | float]


class Submitter(ABC):
    """For one thread at a time. Whatever a method sends is durable when it returns.

    `source` names the sender in the events that the methods make.
    """

    def __init__(self, log: Log, source: str = "sdk") -> None:
        self.source = source
        self._log = log

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._log.close()

    @abstractmethod
    def emit(self, events: Iterable[Event]) -> None:
        """Send events, in order. If any is malformed, none is sent."""

    def submit_job(
        self,
        name: str,
        requests: Resources | Shape,
        *,
        queue: str = DEFAULT_QUEUE,
        namespace: str = "default",
        uid: str | None = None,
        labels: Mapping[str, str] | None = None,
        time_limit: str | timedelta | None = None,
    ) -> str:
        """Submit a job, and return its uid. Pass a `Shape` for a priority or constraints.

        A run that passes `time_limit`, such as "90m" or "2-12:00:00", is stopped for good.

        With a `uid` of your own, submitting again after an error can't make a second job. A uid
        that has ended stays ended for the policy's `events.tombstone_minutes`, and a submit within
        that time is rejected.
        """
        job = self._job(name, _shape(requests, time_limit), queue, namespace, uid, labels)
        self.emit([job])
        return job.uid

    def submit_gang(
        self,
        name: str,
        size: int,
        requests: Resources | Shape,
        *,
        minimum: int = 0,
        queue: str = DEFAULT_QUEUE,
        namespace: str = "default",
        uid: str | None = None,
        labels: Mapping[str, str] | None = None,
        time_limit: str | timedelta | None = None,
        topology_required: str | None = None,
        topology_preferred: str | None = None,
        topology_slices: Mapping[str, int] | str | None = None,
    ) -> list[str]:
        """Submit jobs NAME-0, NAME-1... that start together, and return their uids, UID-0...

        `requests` is each member's. At least `minimum` start, or none; by default, all.

        The gang lies in one domain of the level `topology_required`, such as "rack", and if it
        can, in one of `topology_preferred`. With `topology_slices={"rack": 4}` its members go in
        groups of 4 to a rack. It waits while the policy's `topology.levels` lack such a level.
        """
        if not 1 <= size <= MAX_GANG_SIZE or not 0 <= minimum <= size:
            raise InputError(
                f"gang {name!r}: its size must be 1 to {MAX_GANG_SIZE:,}, and at least its minimum"
            )
        shape = _shape(requests, time_limit)
        terms = {
            REQUIRED: topology_required,
            PREFERRED: topology_preferred,
            SLICES: topology_slices,
        }
        try:
            shape = _with_topology(shape, terms)
            check_slices(shape.topology, size, minimum)
        except InputError as error:
            raise InputError(f"gang {name!r}: {error}") from None
        job = self._job(name, shape, queue, namespace, uid, labels)
        gang = GangSpec(name, size, minimum)
        members = [
            replace(job, uid=f"{job.uid}-{index}", name=f"{name}-{index}", gang=gang)
            for index in range(size)
        ]
        self.emit(members)
        return [member.uid for member in members]

    def submit_array(
        self,
        name: str,
        size: int,
        requests: Resources | Shape,
        *,
        queue: str = DEFAULT_QUEUE,
        namespace: str = "default",
        uid: str | None = None,
        labels: Mapping[str, str] | None = None,
        time_limit: str | timedelta | None = None,
    ) -> list[str]:
        """Submit alike jobs NAME[0], NAME[1]... as one event, and return their uids, UID[0]...

        Each starts and ends by itself, in the order of the indexes. `array_index` gives a uid's.
        """
        if not 1 <= size <= MAX_ARRAY_SIZE:
            raise InputError(f"array {name!r}: its size must be 1 to {MAX_ARRAY_SIZE:,}")
        job = self._job(name, _shape(requests, time_limit), queue, namespace, uid, labels)
        self.emit([replace(job, array_size=size)])
        return [member_uid(job.uid, index) for index in range(size)]

    def set_budget(
        self,
        name: str,
        labels: Mapping[str, str],
        disruptions_allowed: int,
        *,
        namespace: str = "default",
    ) -> None:
        """Of the namespace's running jobs with these labels, preempt at most so many at a time.

        A victim counts until it is reported stopped, so lower the number before you report it.
        """
        selector = tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))
        budget = self._budget(name, namespace)
        self.emit([replace(budget, selector=selector, disruptions_allowed=disruptions_allowed)])

    def remove_budget(self, name: str, *, namespace: str = "default") -> None:
        self.emit([replace(self._budget(name, namespace), deleted=True)])

    def report_end(self, uid: str, *, failed: bool = False) -> None:
        """A job has ended, or is no longer wanted. Its room is free from then on."""
        phase = Phase.FAILED if failed else Phase.SUCCEEDED
        self.emit([PodEvent(source=self.source, time_ms=wall_clock_ms(), uid=uid, phase=phase)])

    def cancel_array(self, uids: Sequence[str]) -> None:
        """End all the jobs that `submit_array` returned. Stop those that run first."""
        uid = without_index(uids[0]) if uids else ""
        if not uids or list(uids) != [member_uid(uid, index) for index in range(len(uids))]:
            raise InputError("give the uids that submit_array returned; report_end ends one job")
        end = PodEvent(source=self.source, time_ms=wall_clock_ms(), uid=uid, phase=Phase.FAILED)
        self.emit([replace(end, array_size=len(uids))])

    def report_stopped(self, decision: Decision) -> None:
        """Answer one of a round's `stops`: the pod holds no room any more, and waits again.

        One whose `reason` is `Cause.TIMED_OUT` would wait for ever, so `report_end` it instead.
        """
        self.answer(decision, Outcome.STOPPED)

    def answer(self, decision: Decision, outcome: Outcome, detail: str = "") -> None:
        """Say what came of a decision, such as that a placed job could not be started."""
        answer = OutcomeEvent(
            source=self.source,
            time_ms=wall_clock_ms(),
            cluster=NO_CLUSTER if decision.job else decision.cluster,
            uid=decision.uid,
            decision=decision.id,
            outcome=outcome,
            detail=detail,
        )
        self.emit([answer])

    def _budget(self, name: str, namespace: str) -> BudgetEvent:
        return BudgetEvent(
            source=self.source,
            time_ms=wall_clock_ms(),
            cluster=NO_CLUSTER,
            namespace=namespace,
            name=name,
        )

    def _job(
        self,
        name: str,
        shape: Shape,
        queue: str,
        namespace: str,
        uid: str | None,
        labels: Mapping[str, str] | None,
    ) -> PodEvent:
        return PodEvent(
            source=self.source,
            time_ms=wall_clock_ms(),
            uid=uid or str(uuid.uuid4()),
            namespace=namespace,
            name=name,
            queue=queue,
            labels=dict(labels or {}),
            shape=shape,
        )


def _shape(requests: Resources | Shape, time_limit: str | timedelta | None) -> Shape:
    shape = requests if isinstance(requests, Shape) else Shape(requests=quantities(requests))
    if time_limit is None:
        return shape
    if isinstance(time_limit, timedelta):
        time_limit = f"{math.ceil(time_limit.total_seconds())}s"
    try:
        return replace(shape, time_limit_seconds=parse_time_limit(str(time_limit)))
    except InputError as error:
        raise InputError(f"time_limit: {error}") from None


def _with_topology(shape: Shape, terms: Mapping[str, Mapping[str, int] | str | None]) -> Shape:
    rules = list(shape.topology)
    for annotation, value in terms.items():
        if value is not None:
            rules += rules_of_term(annotation, value)
    return replace(shape, topology=tuple(dict.fromkeys(rules)))


def quantities(resources: Resources) -> dict[str, str]:
    return {name: str(quantity) for name, quantity in resources.items()}
