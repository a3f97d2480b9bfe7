"""Which of a pool's devices a request takes. Only the verdicts leave this package."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fairtide.formats.devices.capacity import consumed, thousandths
from fairtide.formats.devices.cel.cost import TOO_COSTLY
from fairtide.formats.devices.cel.selector import Selector
from fairtide.formats.devices.slices import DeviceId, Listed, Pool
from fairtide.formats.devices.specs import DeviceClass
from fairtide.model.errors import InputError
from fairtide.model.matching import tolerates
from fairtide.model.quantity import WHOLE_DEVICE, Quantities
from fairtide.model.shape import Taint, Toleration

_REPELLING = ("NoSchedule", "NoExecute")
_MOST_COMPILED = 1_024


class Ask(NamedTuple):
    """All that decides which devices an option takes, and how much of each."""

    device_class: str
    expressions: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    capacity: tuple[tuple[str, str], ...] = ()
    takes_all: bool = False


class Verdicts(NamedTuple):
    """Of one ask, on the devices of one pool."""

    selected: frozenset[DeviceId]  # by its selectors alone
    consumed: dict[DeviceId, Quantities]  # of each that it can have
    parts: dict[DeviceId, tuple[int, int]]  # the least and most thousandths of each of those
    refused: frozenset[DeviceId]  # it may select these but can't have them, so it can't have all
    errors: dict[str, str]  # the first on each node
    unknown: dict[str, str]  # by node, a feature of a device that it would take otherwise


class Selectors:
    """Compiled once. Each raises `InputError` with the expression's fault."""

    def __init__(self) -> None:
        self._compiled: dict[str, Selector | str] = {}

    def get(self, expression: str) -> Selector:
        """Also one that doesn't compile is remembered."""
        if (known := self._compiled.get(expression)) is None:
            if len(self._compiled) >= _MOST_COMPILED:
                del self._compiled[next(iter(self._compiled))]
            try:
                known = Selector(expression)
            except InputError as error:
                known = str(error)
            self._compiled[expression] = known
        if isinstance(known, str):
            raise InputError(known)
        return known

    def may_pass(self, expressions: Iterable[str], device: Listed) -> bool:
        """For a taint rule. One that fails on the device spares it, as in Kubernetes.

        One that is only past Fairtide's means may pass there, so it spares nothing.
        """
        for expression in expressions:
            selector = None
            try:
                if not (selector := self.get(expression)).matches(device.facts):
                    return False
            except InputError as error:
                if selector is not None and str(error) != TOO_COSTLY:
                    return False
        return True

    def of(self, ask: Ask, device_class: DeviceClass) -> list[tuple[str, Selector]]:
        """The class's and then its own, each with what an error calls it."""
        titled = [
            (f"selector {number}{owner}", expression)
            for owner, expressions in (
                (f" of device class {ask.device_class}", device_class.expressions),
                ("", ask.expressions),
            )
            for number, expression in enumerate(expressions, 1)
        ]
        compiled = []
        for title, expression in titled:
            try:
                compiled.append((title, self.get(expression)))
            except InputError as error:
                raise InputError(f"{title}: {error}") from None
        return compiled


def _selects(selectors: list[tuple[str, Selector]], device: Listed) -> bool:
    for title, selector in selectors:
        try:
            if not selector.matches(device.facts):
                return False
        except InputError as error:
            raise InputError(f"{title} fails on device {'/'.join(device.id)}: {error}") from None
    return True


def judge(
    ask: Ask,
    selectors: list[tuple[str, Selector]],
    pool: Pool,
    taints_of: Callable[[Listed], Iterable[Taint]],
) -> Verdicts:
    """Each device alone. Whether a request can have all of a node's is the node's question."""
    selected, refused = [], set()
    errors: dict[str, str] = {}
    unknown: dict[str, str] = {}
    for device in pool.devices.values():
        try:
            selected += [device] * _selects(selectors, device)
        except InputError as fault:
            errors.setdefault(device.node, str(fault))
            refused.add(device.id)
    taken, parts = {}, {}
    for device in selected:
        shareable = device.facts.allow_multiple_allocations
        amounts = consumed(
            device.capacities, device.id.driver, dict(ask.capacity), shareable=shareable
        )
        if amounts is None:
            continue
        if device.unknown:
            unknown.setdefault(device.node, device.unknown)
        repelling = (taint for taint in taints_of(device) if taint.effect in _REPELLING)
        if device.unknown or not all(tolerates(ask.tolerations, taint) for taint in repelling):
            refused.add(device.id)
            continue
        taken[device.id] = amounts
        whole = (WHOLE_DEVICE, WHOLE_DEVICE)
        least, most = thousandths(device.capacities, amounts) if shareable else whole
        parts[device.id] = (least if device.node else 0, most)
    ids = frozenset(each.id for each in selected)
    return Verdicts(ids, taken, parts, frozenset(refused), errors, unknown)
