"""Quantities, durations and text as people read them."""

from collections.abc import Iterable, Mapping

from fairtide.model.quantity import BATCH_CPU, CPU, MEMORY, is_bytes, parse_quantity, unflavored


def short_resource(resource: str) -> str:
    """A resource's name without the usual domains: `gpu`, `batch-cpu`."""
    return resource.removeprefix("nvidia.com/").removeprefix("kubernetes.io/")


def human_quantity(resource: str, quantity: str) -> str:
    """A quantity rounded for reading: CPU and batch CPU in cores, bytes as in `1.5Gi`."""
    sign = "-" if quantity.startswith("-") else ""
    value = float(parse_quantity(quantity.removeprefix("-")))
    suffix = ""
    if unflavored(resource) == BATCH_CPU:
        value /= 1000
    elif is_bytes(resource):
        for larger in ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"):
            if value >= 1024:
                value, suffix = value / 1024, larger
    decimals = 3 if value < 1 else 2 if value < 10 else 1
    return sign + f"{value:,.{decimals}f}".rstrip("0").removesuffix(".") + suffix


def human_size(size_bytes: int) -> str:
    """`1.5GiB`."""
    return human_quantity(MEMORY, str(size_bytes)) + "B"


def in_reading_order(resources: Iterable[str]) -> list[str]:
    """CPU, memory, then the others by name."""
    return sorted(resources, key=lambda name: (name != CPU, name != MEMORY, name))


def human_quantities(quantities: Mapping[str, str]) -> str:
    """`cpu=4 memory=16Gi gpu=1`, or `-` for none."""
    pairs = (
        f"{short_resource(name)}={human_quantity(name, quantities[name])}"
        for name in in_reading_order(quantities)
    )
    return " ".join(pairs) or "-"


def human_duration(seconds: float) -> str:
    """A duration in its two largest units: `250ms`, `45s`, `3m20s`, `2h05m`, `4d03h`."""
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{whole_seconds:02}s" if minutes else f"{whole_seconds}s"


def plain(text: str) -> str:
    """The text on one line, with nothing that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
