"""The way into this package, with caches that follow the ledger from round to round."""

from functools import partial
from typing import NamedTuple

from fairtide.engine.advice.search import Search, copy_of
from fairtide.engine.explain.forecast import Forecast
from fairtide.engine.explain.nodes import PodExplanation, explain_pod
from fairtide.engine.explain.obstacles import Obstacle, Obstacles
from fairtide.engine.explain.places import Place, places
from fairtide.engine.explain.scaling import Shortfall, shortfalls
from fairtide.engine.explain.trial import Trial
from fairtide.engine.fairness.limits import Limits
from fairtide.engine.fairness.shares import Shares
from fairtide.engine.flavors.choices import choices_for
from fairtide.engine.gangs.domains import survey_of
from fairtide.engine.round import Caches
from fairtide.engine.transaction import Transaction
from fairtide.engine.units import LineUnit, Unit
from fairtide.ledger import Ledger
from fairtide.ledger.index.waiting import oldest
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.reasons import Wait
from fairtide.model.state import StateRecord


class Survey(NamedTuple):
    """Of the waiting pods that could run, by id. It holds nothing of the ledger's."""

    round: int
    time_ms: int
    places: dict[str, Place]
    starts_ms: dict[str, int]  # by when each should start, where time limits say


class Explainer:
    """Ask only between rounds. Its caches are its own, so the engine's never see a question."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._caches: Caches | None = None
        self._shares: tuple[int, Shares] | None = None  # and their round
        self._survey: Survey | None = None
        self._copy: tuple[int, list[StateRecord] | None] | None = None  # and its round

    def survey(self) -> Survey:
        """Worked out at most once a round."""
        ledger = self._ledger
        if self._survey is None or self._survey.round != ledger.round:
            caches, shares = self._catch_up()
            found = places(caches.candidates)
            starts_ms = Forecast(ledger, caches.fits, caches.candidates, shares).starts_ms(found)
            self._survey = Survey(ledger.round, ledger.now_ms, found, starts_ms)
        return self._survey

    def obstacles(self, pod_id: str) -> tuple[Obstacle, ...]:
        """Of a waiting pod's gang, or of the first pod of its line, which a round tries first."""
        ledger, (caches, shares) = self._ledger, self._catch_up()
        line = ledger.pods.by_id[pod_id].line
        if line is None or (unit := _unit_of(line, caches)) is None:
            return ()
        return Obstacles(ledger, unit, partial(Trial, ledger, caches.fits, shares)).find()

    def search_for_ways(self, pod_id: str) -> Search:
        """To start a waiting pod, as the pool is now."""
        if self._copy is None or self._copy[0] != self._ledger.round:
            self._copy = self._ledger.round, copy_of(self._ledger)
        return Search(self._copy[1], pod_id)

    def nodes(self, pod_id: str) -> PodExplanation:
        """Judge every node for a waiting pod, taken alone."""
        pod, domains = self._ledger.pods.by_id[pod_id], None
        if pod.line and pod.gang and pod.gang.is_confined:
            caches, _ = self._catch_up()
            unit = _unit_of(pod.line, caches)
            domains = survey_of(caches.fits, unit) if unit else None
        return explain_pod(self._ledger, pod_id, self._closed_flavors(pod_id), domains)

    def _closed_flavors(self, pod_id: str) -> dict[str, str]:
        """Those that a limit keeps the pod's unit off, each with the limit in words."""
        line = self._ledger.pods.by_id[pod_id].line
        if line is None or not line.key.profile.flavored:
            return {}
        caches, shares = self._catch_up()
        limits = Limits(self._ledger, shares.entitlements, Transaction(self._ledger.nodes))
        if (unit := _unit_of(line, caches)) is None or limits.check(unit):
            return {}  # its reason for waiting says all
        passed = ((choice.flavor, limits.verdict(unit.on(choice))) for choice in unit.choices)
        return {flavor: _in_words(limit) for flavor, limit in passed if limit}

    def shortfalls(self) -> dict[str, Shortfall]:
        """By line id."""
        return shortfalls(self._ledger, self._current_caches().fits)

    def _current_caches(self) -> Caches:
        nodes = self._ledger.nodes
        nodes.changed.trim(len(nodes.by_id) + 64)  # trials add to it, and no round may ever come
        if self._caches is None or self._caches.fits.table is not nodes:
            self._caches, self._shares = Caches(self._ledger, reference=False), None
        return self._caches

    def _catch_up(self) -> tuple[Caches, Shares]:
        caches, number = self._current_caches(), self._ledger.round
        if self._shares is None or self._shares[0] != number:
            self._shares = number, caches.shares()
            caches.candidates.reviewed.clear()
        return caches, self._shares[1]


def _in_words(limit: Blocked) -> str:
    reason, detail = limit
    return detail if reason is Wait.QUEUE_LIMIT else f"{reason}: {detail}"


def _unit_of(line: Line, caches: Caches) -> Unit | None:
    if line in caches.candidates.set_aside:
        return None
    if (gang := oldest(line).gang) is None:
        single = LineUnit(line, caches.fits.of(oldest(line)))
        single.choices = choices_for(caches.fits, single)
        return single
    units = [unit for unit in caches.candidates.gang_units(gang) if line in unit.lines]
    return units[-1] if units else None
