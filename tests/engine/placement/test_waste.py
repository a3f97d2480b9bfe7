"""Waste, against its definition taken word for word."""

from random import Random

from fairtide.engine.placement.waste import Spare, Waste, Weighed

WHOLE = 1_000
SIZES = (100, 250, 300, 500, 700, 1_000, 1_000, 2_000, 4_000)


def usable(shape, groups, devices, cpu, memory):
    """Nothing if the shape doesn't fit, else what is free on devices that could take a part."""
    takers = [free for free in devices if free >= min(shape.gpu, WHOLE)]
    fits = shape.group & groups and shape.cpu <= cpu and shape.memory <= memory
    return sum(takers) if fits and len(takers) >= max(1, shape.gpu // WHOLE) else 0


def plain_waste(shapes, fed_by, groups, devices, cpu, memory):
    if not (free := sum(devices)):
        return 0
    if any(each.gpu < WHOLE for each in shapes):
        usables = [usable(each, groups, devices, cpu, memory) for each in shapes]
    else:
        usables = [devices.count(WHOLE) * WHOLE if each.group & groups else 0 for each in shapes]
    lost = sum(each.weight * (free - able) for each, able in zip(shapes, usables, strict=True))
    gpus, *others = fed_by
    feeds = [
        left * gpus // asked for left, asked in zip((cpu, memory), others, strict=True) if asked
    ]
    unfed = free - min([free, *feeds])
    return 1000 * lost // sum(each.weight for each in shapes) + 3000 * unfed**2 // free


def random_case(random):
    pick = random.choice
    shapes = [
        Weighed(
            pick(SIZES), pick([0, 2, 8]), pick([0, 4, 16]), pick([1, 2]), random.randint(1, 999)
        )
        for _ in range(random.randint(1, 8))
    ]
    fed_by = tuple(sum(each[index] for each in shapes) for index in range(3))
    partly_free = tuple(sorted(pick([100, 250, 300, 500, 900]) for _ in range(pick([0, 1, 3]))))
    spare = Spare(
        pick([1, 2, 3]), pick([0, 1, 2, 5]), partly_free, pick([0, 2, 9, 40]), pick([4, 64])
    )
    return shapes, fed_by, spare, [*partly_free, *[WHOLE] * spare.whole]


def outcomes(devices, gpu):
    """Each way to give out a request: the devices after it, and what its fraction's had free."""
    if gpu < WHOLE and gpu:
        for index, free in enumerate(devices):
            if free >= gpu:
                yield [*devices[:index], free - gpu, *devices[index + 1 :]], free
    elif devices.count(WHOLE) >= gpu // WHOLE:
        yield devices[: len(devices) - gpu // WHOLE], 0


def test_a_nodes_waste_is_as_defined():
    values = set()
    for seed in range(2_000):
        shapes, fed_by, spare, devices = random_case(Random(seed))
        expected = plain_waste(shapes, fed_by, spare.groups, devices, spare.cpu, spare.memory)
        assert Waste(shapes, fed_by).of(*spare) == expected, seed
        values.add(expected)
    assert len(values) > 500


def test_a_request_takes_the_device_that_leaves_the_least_and_of_equals_the_tightest():
    fitted = 0
    for seed in range(2_000):
        random = Random(seed)
        shapes, fed_by, spare, devices = random_case(random)
        gpu, cpu, memory = random.choice((0, *SIZES)), random.choice([0, 2]), random.choice([0, 8])
        rest = (spare.cpu - cpu, spare.memory - memory)
        ways = [
            (plain_waste(shapes, fed_by, spare.groups, left, *rest), free)
            for left, free in (outcomes(devices, gpu) if min(rest) >= 0 else ())
        ]
        assert Waste(shapes, fed_by).after(spare, gpu, cpu, memory) == min(ways, default=None), seed
        fitted += bool(ways)
    assert 500 < fitted < 1_500
