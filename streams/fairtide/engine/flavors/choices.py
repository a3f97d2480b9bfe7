"""The flavors that a unit could run on, and what waiting pods ask of each."""

from collections import Counter
from collections.abc import Mapping

from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.units import Choice, Unit
from fairtide.ledger.state.profiles import Profile
from fairtide.model.flavors import NO_FLAVOR
from fairtide.model.quantity import Amounts, add_amounts, is_flavored


def usable_flavors(fits: FitIndex, profile: Profile, fit: Fit) -> list[str]:
    """Those with a node that could hold such a pod. Empty if none makes a difference to it."""
    names = (*fits.table.flavors.names, NO_FLAVOR) if profile.flavored else ()
    usable = [name for name in names if fit.on(name).could_fit()]
    return usable if any(name in profile.flavored for name in usable) else []


def choices_for(fits: FitIndex, unit: Unit) -> tuple[Choice, ...]:
    """In the policy's order. A member that can't use a flavor takes the first that it can."""
    if not any(line.key.profile.flavored for line in unit.lines):
        return ()
    largest_first = sorted(unit.pods, key=lambda pod: pod.profile.size, reverse=True)
    counts = Counter(pod.profile for pod in largest_first)
    anywhere = {pod.profile: fits.of(pod) for pod in largest_first}
    usable = {profile: usable_flavors(fits, profile, fit) for profile, fit in anywhere.items()}
    choices: dict[tuple[str, ...], Choice] = {}
    for flavor in (*fits.table.flavors.names, NO_FLAVOR):
        if any(flavor in names for names in usable.values()):
            taken = {p: flavor if flavor in its else its[0] for p, its in usable.items() if its}
            on = {p: fit.on(taken[p]) if p in taken else fit for p, fit in anywhere.items()}
            charges = {p: p.on(taken.get(p, NO_FLAVOR)).request for p in counts}
            choice = _choice(unit, flavor, on, charges, counts)
            choices.setdefault(tuple(taken.values()), choice)
    return tuple(choices.values())


def _choice(
    unit: Unit,
    flavor: str,
    fits: Mapping[Profile, Fit],
    charges: Mapping[Profile, Amounts],
    counts: Mapping[Profile, int],
) -> Choice:
    request: Amounts = {}
    unaccelerated: Amounts = {}
    for profile, count in counts.items():
        add_amounts(request, charges[profile], count)
        if unit.unaccelerated and not profile.accelerators:
            add_amounts(unaccelerated, charges[profile], count)
    accelerators = (*unit.accelerators, *filter(is_flavored, request))
    return Choice(flavor, fits, charges, request, accelerators, unaccelerated)


def on_every_flavor(unit: Unit) -> Choice:
    """As if each pod were charged for all that it could use: no placement is charged more."""
    charges: dict[Profile, Amounts] = {}
    for choice in unit.choices:
        for profile, charge in choice.charges.items():
            charges.setdefault(profile, {}).update(charge)
    counts = Counter(pod.profile for pod in unit.pods)
    return _choice(unit, NO_FLAVOR, unit.choices[0].fits, charges, counts)


class FlavorDemand:
    """A waiting pod wants each flavor that it could use, and needs the only one."""

    def __init__(self) -> None:
        self.needed: Amounts = {}
        self._counted: dict[object, tuple[Amounts, bool]] = {}

    def count(self, unit: Unit, pods: int, wanted: Amounts) -> None:
        """Replace what the unit's line adds to `wanted`, which is its leaf's, and to `needed`."""
        line = unit.lines[0]
        amounts, is_needed = self._counted.pop(line, ({}, False))
        add_amounts(wanted, amounts, -1)
        add_amounts(self.needed, amounts if is_needed else {}, -1)
        if pods and unit.choices:
            items = (item for choice in unit.choices for item in choice.request.items())
            amounts = {name: amount * pods for name, amount in items if is_flavored(name)}
            is_needed = len(unit.choices) == 1 and not unit.revocable
            self._counted[line] = (amounts, is_needed)
            add_amounts(wanted, amounts)
            add_amounts(self.needed, amounts if is_needed else {})
