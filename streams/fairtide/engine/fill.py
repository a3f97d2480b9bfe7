"""Filling free room with single pods, as an attempt for each would, up to the first harder unit."""

from collections.abc import Container
from itertools import islice

from fairtide.engine.fairness.limits import Limits
from fairtide.engine.fairness.order import Order
from fairtide.engine.packing import Packer
from fairtide.engine.placement.eligibility import copies_in, has_room
from fairtide.engine.placement.fit import Fit
from fairtide.engine.search_limit import SearchLimit
from fairtide.engine.topology.filling import is_idle
from fairtide.engine.units import Unit
from fairtide.ledger.accounting import assume, assume_alike
from fairtide.ledger.state.objects import Node, Pod, tally

# After so many pods of one kind in a row, and one for each unit, the rest are taken as a run.
SHORTEST_RUN = 16


class Fill:
    """For one round. `closed` are the units that stand for whole backlogs."""

    def __init__(
        self, packer: Packer, limits: Limits, searches: SearchLimit, closed: Container[Unit]
    ) -> None:
        self._packer, self._limits, self._searches, self._closed = packer, limits, searches, closed
        self._nodes, self._pick = packer.fits.table, packer.fits.devices.pick

    def run(self, order: Order) -> list[Pod]:
        """The pods that it has assumed, in order."""
        top, nodes, limits = order.top, self._nodes, self._limits
        most = limits.round.pods_surely_allowed()
        assumed: list[Pod] = []
        last_kind, node, streak = None, None, 0
        run_length: int | None = 0  # for so many more the node stays best; None until it matters
        while (unit := top.next_unit) is not None and (kind := unit.kind) and len(assumed) < most:
            if unit in self._closed or unit.choices or (limits.bind_queues and limits.check(unit)):
                break
            streak = streak + 1 if kind is last_kind else 0
            if streak >= SHORTEST_RUN and streak >= order.size and limits.are_only_amounts:
                assumed += self._assume_run(order, kind, most - len(assumed))
                last_kind = None
                continue
            pod = unit.pods[0]
            if prefers := pod.profile.prefers:
                last_kind, stays_best = None, False
            if kind is last_kind and node and run_length is None:
                run_length = kind.run_length(node)
            if run_length and kind is last_kind and node and has_room(node.free, pod.profile.items):
                assume(nodes, pod, node)
                run_length -= 1
            else:
                if prefers:
                    node = self._packer.choose(unit, pod, None, soon=False)
                else:
                    last_kind, (node, stays_best) = kind, kind.best()
                if node is None or self._needs_an_attempt(node):
                    break
                assume(nodes, pod, node, devices := self._pick(pod, node))
                run_length = 0 if devices else most if stays_best else None
            assumed.append(pod)
            if self._searches.may_bind:
                self._searches.note_placed(unit)
            order.move_on(unit, assumed=True)
        return assumed

    def _needs_an_attempt(self, node: Node) -> bool:
        return bool(node.held_for or (self._nodes.levels and is_idle(node)))

    def _assume_run(self, order: Order, kind: Fit, most: int) -> list[Pod]:
        """A node at a time, with each queue charged and ranked again only once."""

        def is_alike(unit: Unit) -> bool:
            profile = unit.pods[0].profile
            is_plain = not (profile.prefers or profile.flavored or profile.has_part)
            return unit.kind is kind and is_plain and unit not in self._closed

        pods = islice(order.ahead(dict(kind.items), is_alike), most)
        assumed: list[Pod] = []
        for first in pods:
            node, stays_best = kind.best()
            if (
                node is None
                or node.devices
                or self._needs_an_attempt(node)
                or self._pick(first, node)
            ):
                break
            assume_alike(self._nodes, [first], node)
            assumed.append(first)
            more = min(
                copies_in(node.free, kind.items), most if stays_best else kind.run_length(node)
            )
            if others := list(islice(pods, more)):
                assume_alike(self._nodes, others, node)
                assumed += others
        counts = tally(assumed)
        for (leaf, profile), count in counts.items():
            leaf.charge(profile, count)
        for leaf in {leaf for leaf, _ in counts}:
            for unit in order.catch_up(leaf):
                self._searches.note_placed(unit)
        return assumed
