from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtide.model.errors import InputError
from fairtide.model.quantity import (
    BATCH_CPU,
    BATCH_MEMORY,
    GPU,
    MAX_QUANTITY,
    add_amounts,
    format_amount,
    format_ratio,
    parse_amount,
    parse_quantity,
)

RESOURCES = st.sampled_from(["cpu", "memory", "hugepages-2Mi", GPU, BATCH_CPU, BATCH_MEMORY])
ROUND_AMOUNTS = st.builds(
    lambda count, base, power: count * base**power,
    st.integers(0, 5000),
    st.sampled_from([1000, 1024]),
    st.integers(0, 5),
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0", 0),
        ("+2", 2),
        ("0.1", Fraction(1, 10)),
        (".5", Fraction(1, 2)),
        ("5.", 5),
        ("100n", Fraction(1, 10**7)),
        ("3u", Fraction(3, 10**6)),
        ("250m", Fraction(1, 4)),
        ("2k", 2000),
        ("1.5G", 1_500_000_000),
        ("1.5Gi", 3 * 2**29),
        ("7Ei", 7 * 2**60),
        ("1E", 10**18),
        ("1E3", 1000),
        ("12e-1", Fraction(6, 5)),
        ("9007199254740993", 2**53 + 1),
        ("9223372036854775807", MAX_QUANTITY),
    ],
)
def test_quantities_are_exact(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", " 1", "1\n", "1 Gi", "Gi", "1K", "1gi", "1GB", "1,5", "1_000", "1/2", "nan", "٣"]
)
def test_what_kubernetes_would_not_read_is_refused(text):
    with pytest.raises(InputError, match="is not a Kubernetes quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("-1m", "is negative"),
        ("9223372036854775808", "above the limit"),
        ("8Ei", "above the limit"),
        ("1e999", "above the limit"),
        ("1e999999999", "is not a Kubernetes quantity"),
        ("0." + "0" * 63, "at most 64 characters"),
    ],
)
def test_a_quantity_past_a_limit_is_refused_with_its_resource(text, cause):
    with pytest.raises(InputError, match=f"^memory: .*{cause}"):
        parse_amount("memory", text)


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "1.1", 1100),
        ("cpu", "1n", 1),
        ("cpu", "1E", 10**21),
        ("memory", "100m", 1),
        ("memory", "0.1Ki", 103),
        (BATCH_CPU, "1500", 1500),
    ],
)
def test_amounts_round_up_to_the_resources_unit(resource, text, amount):
    assert parse_amount(resource, text) == amount


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [
        ("cpu", 2000, "2"),
        ("cpu", 2500, "2500m"),
        ("memory", 0, "0"),
        ("memory", 3 * 2**29, "1536Mi"),
        ("memory", 2 * 10**9, "2G"),
        ("memory", 2**30 + 1, "1073741825"),
        (GPU, 1_024_000, "1024"),
        (GPU, 460, "460m"),
    ],
)
def test_amounts_are_written_as_people_write_them(resource, amount, text):
    assert format_amount(resource, amount) == text


@given(RESOURCES, st.integers(0, MAX_QUANTITY) | ROUND_AMOUNTS)
def test_a_written_amount_reads_back_the_same(resource, amount):
    assert parse_amount(resource, format_amount(resource, amount)) == amount


@given(RESOURCES, st.integers(0, 10**15), st.integers(1, 10**6))
def test_a_ratio_is_cut_off_after_a_thousandth(resource, numerator, denominator):
    exact = Fraction(numerator, denominator) / (1000 if resource in ("cpu", GPU) else 1)
    shown = parse_quantity(format_ratio(resource, numerator, denominator))
    assert 0 <= exact - shown < Fraction(1, 1000)


@given(*[st.dictionaries(RESOURCES, st.integers(1, MAX_QUANTITY))] * 2)
def test_taking_off_what_was_added_leaves_no_trace(before, amounts):
    total = dict(before)
    add_amounts(total, amounts, 3)
    assert all(total[name] == before.get(name, 0) + 3 * amounts[name] for name in amounts)
    add_amounts(total, amounts, -3)
    assert total == before
