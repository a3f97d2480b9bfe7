"""The variable `device`, which notes everything that is read of it."""

from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from operator import attrgetter

from fairtide.formats.devices.cel import quantities, versions
from fairtide.formats.devices.cel.cost import Meter, TooCostlyError
from fairtide.formats.devices.cel.facts import DeviceFacts, Version
from fairtide.formats.devices.cel.values import ABSENT, Map, Optional, Value
from fairtide.formats.devices.cel.verdicts import Probe, Reading

FIELDS = ("allowMultipleAllocations", "attributes", "capacity", "driver")

# A cached call repeats the readings, and is not metered. A device has at most 32 entries.
_MOST_READINGS = 128
_MOST_NAME_CHARACTERS = 320  # above Kubernetes' limits; the cache holds on to names


class Device(Map):
    def __init__(self, facts: DeviceFacts, meter: Meter) -> None:
        self._facts = facts
        self._readings: dict[tuple[Hashable, ...], Reading] = {}
        self._sections: dict[str, _Section] = {}
        self.meter = meter

    def readings(self) -> list[Reading]:
        """In the order in which they were first made."""
        return list(self._readings.values())

    def read(self, make_probe: Callable[..., Probe], *arguments: str) -> Value:
        """The only way to the facts, which is what makes the cache sound."""
        if (reading := self._readings.get(key := (make_probe, *arguments))) is None:
            self.meter.charge(6)
            if len(self._readings) == _MOST_READINGS:
                raise TooCostlyError
            probe = _shared(make_probe, *arguments)
            reading = self._readings[key] = probe, probe(self._facts)
        return reading[1]

    def names(self) -> tuple[Value, ...]:
        return FIELDS

    def find(self, key: Value) -> Optional:
        if key in ("attributes", "capacity"):
            if key not in self._sections:
                self._sections[key] = _Section(self, key)
            return Optional(True, self._sections[key])
        if key == "driver":
            return Optional(True, self.read(attrgetter, "driver"))
        if key == "allowMultipleAllocations":
            return Optional(True, self.read(attrgetter, "allow_multiple_allocations"))
        return ABSENT


class _Section(Map):
    """The attributes or the capacities, by domain. An unknown domain is empty, yet not `in` it."""

    def __init__(self, device: Device, field: str) -> None:
        self.device = device
        self.field = field

    @cached_property
    def domains(self) -> dict[str, tuple[str, ...]]:
        qualified_names = self.device.read(_names_probe, self.field)
        self.device.meter.charge(len(qualified_names))
        domains: dict[str, tuple[str, ...]] = {}
        for qualified_name in sorted(qualified_names):
            domain, _, name = qualified_name.partition("/")
            domains[domain] = (*domains.get(domain, ()), name)
        return domains

    def names(self) -> tuple[Value, ...]:
        return tuple(self.domains)

    def find(self, key: Value) -> Optional:
        return Optional(True, _Domain(self, key if _is_name(key) else "/"))

    def contains(self, key: Value) -> bool:
        return _is_name(key) and key in self.domains

    def has(self, key: str) -> bool:
        return True


class _Domain(Map):
    def __init__(self, section: _Section, domain: str) -> None:
        self._section = section
        self._domain = domain

    def names(self) -> tuple[Value, ...]:
        return self._section.domains.get(self._domain, ())

    def find(self, key: Value) -> Optional:
        if not _is_name(key):
            return ABSENT
        device, name = self._section.device, f"{self._domain}/{key}"
        if self._section.field == "capacity":
            if (text := device.read(_capacity_probe, name)) is None:
                return ABSENT
            device.meter.charge(12)
            return Optional(True, quantities.parse(text))
        value, _ = device.read(_attribute_probe, name)
        if isinstance(value, Version):
            device.meter.charge(16 + len(value.text))
            value = versions.parse(value.text)
        return ABSENT if value is None else Optional(True, value)

    def contains(self, key: Value) -> bool:
        if not _is_name(key):
            return False
        section = self._section
        return bool(section.device.read(_presence_probe, section.field, f"{self._domain}/{key}"))


def _is_name(key: Value) -> bool:
    return type(key) is str and len(key) <= _MOST_NAME_CHARACTERS


@lru_cache(maxsize=1 << 12)
def _shared(make_probe: Callable[..., Probe], *arguments: str) -> Probe:
    return make_probe(*arguments)


def _attribute_probe(name: str) -> Probe:
    # Python alone would take `true` for 1.
    return lambda facts: (value := facts.attributes.get(name), type(value) is bool)


def _capacity_probe(name: str) -> Probe:
    return lambda facts: facts.capacity.get(name)


def _presence_probe(field: str, name: str) -> Probe:
    return lambda facts: name in getattr(facts, field)


def _names_probe(field: str) -> Probe:
    return lambda facts: tuple(getattr(facts, field))
