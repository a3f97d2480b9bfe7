"""CEL selectors: verdicts, refusals, the cache and the limits on cost."""

import subprocess
import sys

import pytest

from fairtide.formats.devices.cel import evaluation, selector, verdicts
from fairtide.formats.devices.cel.facts import DeviceFacts, Version
from fairtide.formats.devices.cel.selector import Selector
from fairtide.model.errors import InputError

GPU = "device.attributes['gpu.nvidia.com']"
MEMORY = "device.capacity['gpu.nvidia.com'].memory"
HUNDRED = list(range(100))


def gpu(number=0, **attributes):
    attributes = {
        "productName": "NVIDIA H100 80GB HBM3",
        "index": 3,
        "healthy": True,
        "driverVersion": Version("550.54.15"),
        "uuid": f"GPU-{number:08x}-aaaa-bbbb-cccc-0123456789ab",
    } | attributes
    return DeviceFacts(
        "gpu.nvidia.com",
        {f"gpu.nvidia.com/{name}": value for name, value in attributes.items()},
        {"gpu.nvidia.com/memory": "80Gi"},
        False,
    )


def outcome(chooser, device):
    try:
        return chooser.matches(device)
    except InputError as error:
        return str(error)


def doubled(start, step, times, test):
    return f"cel.bind(a, {start}, " + f"cel.bind(a, {step}, " * times + test + ")" * (times + 1)


@pytest.fixture
def evaluated(monkeypatch):
    """The devices for which the cache had no verdict."""
    devices, evaluate = [], evaluation.evaluate

    def noting(tree, device):
        devices.append(device)
        return evaluate(tree, device)

    monkeypatch.setattr(evaluation, "evaluate", noting)
    return devices


# Kubernetes 1.34 finds each of these true of `gpu()`.
TRUTHS = [
    "device.driver == 'gpu.nvidia.com' && !device.allowMultipleAllocations",
    "has(device.driver) && has(device.attributes.other) && !('other' in device.attributes)",
    "device.attributes['other'] == {} && device.attributes[?'other'].hasValue()",
    f"{GPU}.healthy",
    f"has({GPU}.index) && !has({GPU}.numa) && 'uuid' in {GPU}",
    f"{GPU}.?numa.orValue(7) == 7 && {GPU}.?numa.or({GPU}.?index).value() == 3",
    f"[?{GPU}.?numa, ?{GPU}.?index] == [3] && {{?'a': {GPU}.?numa}} == {{}}",
    f"{GPU}.numa == 0 || true",
    f"!({GPU}.numa == 0 && false)",
    f"cel.bind(unused, {GPU}.numa, true)",
    "cel.bind(device, {'a': 1}, device.a == 1)",
    f"cel.bind(g, {GPU}, g.index in [2, 3] && g.productName.contains('80GB'))",
    f"{GPU}.exists(name, {GPU}[name] == 3) && {GPU}.filter(name, name < 'i').size() == 2",
    f"{GPU}.index == 3.0 && {GPU}.index < 4u && {GPU}.healthy != 1",
    f"type({GPU}.index) == int && ({GPU}.healthy ? -{GPU}.index / 2 == -1 : false)",
    f"{GPU}.productName.lowerAscii().matches('^.*h100.*$')",
    f"{GPU}.productName.split(' ')[1] == 'H100' && int('80') == 80",
    "'abc'.substring(1, 3) == 'bc' && 'éa'.indexOf('a') == 1 && 'aba'.lastIndexOf('a', 1) == 0",
    "'abc'.split('', 2) == ['a', 'bc'] && ['a', 'b'].join('-').replace('-', '') == 'ab'",
    "[2, 1].min() == 1 && [1, 2].max() == 2 && [1, 2].sum() == 3 && ![2, 1].isSorted()",
    "[1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(2) == -1",
    "sets.contains([1, 2], [1]) && sets.equivalent([1, 1], [1]) && !sets.intersects([1], [2])",
    f"{MEMORY} == quantity('81920Mi') && {MEMORY}.compareTo(quantity('80G')) == 1",
    f"{MEMORY}.isLessThan(quantity('100G')) && !{MEMORY}.isGreaterThan(quantity('80Gi'))",
    f"{MEMORY}.sub(quantity('79Gi')).add(1).asInteger() == 1073741825",
    "sign(quantity('-1m')) == -1 && quantity('1.5k').asApproximateFloat() == 1500.0",
    "quantity('1.5G').isInteger() && !quantity('1.5Gi').isInteger()",
    "quantity('1000m') == quantity('1') && !quantity('1000m').isInteger()",
    "quantity('1e-12') == quantity('1n') && isQuantity('1e3') && !isQuantity('1K')",
    f"{GPU}.driverVersion == semver('550.54.15+build') && {GPU}.driverVersion != '550.54.15'",
    f"cel.bind(v, {GPU}.driverVersion, [v.major(), v.minor(), v.patch()] == [550, 54, 15])",
    "semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10'))",
    "semver('1.0.0').isGreaterThan(semver('1.0.0-rc'))",
    "semver('1.0.0-9').compareTo(semver('1.0.0-a')) == -1",
    "semver('v01.2', true) == semver('1.2.0') && !isSemver('v1.2') && !isSemver('1.2-rc', true)",
]


@pytest.mark.parametrize("expression", TRUTHS)
def test_a_true_expression_matches_and_its_negation_does_not(expression):
    assert Selector(expression).matches(gpu()) is True
    assert Selector(f"!({expression})").matches(gpu()) is False


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        (f"{GPU}.numa != 1", "no such key: numa"),
        ("device.attributes['other']['a b'] == 1", "no such key: 'a b'"),
        (f"{GPU}.index", "gives int, not bool"),
        (f"{GPU}.index > 'a'", "> doesn't apply to int and string"),
        (f"{GPU}.driverVersion == '550.54.15'", "== doesn't apply to semver and string"),
        (f"size({GPU}.driverVersion) > 0", "size doesn't apply to semver"),
        (f"{GPU}.index / 0 == 1", "division by zero"),
        (f"{GPU}.index * 9223372036854775807 > 0", "integer overflow"),
        (f"[1][{GPU}.index] == 1", "index out of range"),
        (f"{MEMORY} == quantity('80GB')", "'80GB' is not a quantity"),
        ("semver('8.0').major() == 8", "'8.0' is not a semantic version"),
        ("quantity('1m').asInteger() == 0", "the quantity is not an integer"),
        (f"'a'.matches({GPU}.uuid + '(')", "invalid regular expression"),
        (f"int(' ' + string({GPU}.index)) == 3", "invalid argument to int"),
    ],
)
def test_a_failed_evaluation_gives_its_cause(expression, cause):
    assert outcome(Selector(expression), gpu()) == cause


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("string(1.5) == '1.5'", "string of a double is not supported"),
        (r"'a\x00'.size() == 2", "size of a null character is not supported"),
    ],
)
def test_what_the_library_would_get_wrong_is_an_error(expression, cause):
    assert outcome(Selector(expression), gpu()) == cause


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("device.driver ==", "has a syntax error at line 1, column 17"),
        ("device.driver", "is not boolean"),
        ("quantity('1')", "is not boolean"),
        ("device.driver == 1", "applies '==' to the wrong types"),
        (f"{MEMORY} > quantity('1')", "applies '>' to the wrong types"),
        ("device.name == 'a'", "a device has no field 'name'"),
        ("node == 'a'", "refers to 'node', which is unknown"),
        ("url('a').getHost() == 'a'", "calls 'url', which is not supported"),
        (f"{GPU}.all(name, value, true)", "calls 'all', which is not supported in this form"),
        ("'a'.matches('(')", "has an invalid regular expression"),
        (r"'a'.matches('\\pL{1000}')", "costs too much"),
        ("'a'.matches('" + "a{0,1000}" * 15 + "')", "costs too much"),
        ("'\ud800' == ''", "is not valid Unicode"),
        ("true" + " " * 10_237, "is longer than 10240 bytes"),
        ("(" * 5_000 + "true" + ")" * 5_000, "is nested too deeply"),
        (doubled("1", "{a: a}", 25, "a == a"), "is too complex"),
        ("[" + "[]," * 1_000 + "[]] == []", "is too complex"),
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_an_expression_is_refused_with_a_cause(expression, cause):
    with pytest.raises(InputError) as error:
        Selector(expression)
    assert str(error.value) == cause


@pytest.mark.parametrize(
    "expression",
    [
        f"cel.bind(l, {HUNDRED}, l.all(x, l.all(y, l.all(z, true)))) || true",
        doubled("'ab'", "a + a", 25, "a == ''"),
        doubled("[1]", "a + a", 25, "a == []"),
        doubled("[1]", "[a, a]", 25, "a == a"),
        doubled("'ab'", "a.replace('', a)", 6, "a == ''"),
        doubled("'ab'", "a + a", 11, "a.matches(a)"),
        doubled("'ab'", "[a, a].join(a)", 20, "a == ''"),
        "sign(quantity('1e999999999')) == 1",
        f"{list(range(200))}.exists(n, string(n) in {GPU})",
    ],
    ids=lambda text: text[-40:],
)
def test_a_costly_evaluation_is_cut_short(expression):
    assert outcome(Selector(expression), gpu()) == "costs too much"


def test_devices_that_differ_only_in_what_is_not_read_are_evaluated_once(evaluated):
    chooser = Selector(f"has({GPU}.uuid) && {GPU}['nu' + 'ma'] == 1")
    kinds = [{"numa": 1}, {"numa": True}, {"numa": "1"}, {}]
    for number in range(3):
        found = [outcome(chooser, gpu(number, **kind)) for kind in kinds]
        assert found == [True, False, False, "no such key: numa"]
    assert len(evaluated) == 4


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"{GPU}.size() == 6", [False, True, True, False]),
        (f"{GPU}.exists(name, 'x' == {GPU}[name])", [False, True, False, False]),
        (f"{GPU}[?{GPU}.productName].hasValue()", [False, False, False, True]),
    ],
)
def test_the_cache_tells_apart_what_iteration_and_computed_keys_see(expression, expected):
    chooser = Selector(expression)
    devices = [gpu(), gpu(extra="x"), gpu(extra="y"), gpu(productName="index")]
    assert [chooser.matches(device) for device in devices * 2] == expected * 2


def test_a_full_cache_starts_again(evaluated, monkeypatch):
    monkeypatch.setattr(verdicts, "MOST_BRANCHES", 10)
    chooser = Selector(f"{GPU}.index == 0")
    found = [chooser.matches(gpu(index=index)) for index in [*range(12), 11, 0]]
    assert found == [True, *[False] * 12, True]
    assert len(evaluated) == 13


def test_a_costly_selector_runs_out_over_many_devices(evaluated, monkeypatch):
    monkeypatch.setattr(selector, "_RESERVE_STEPS", 10_000)
    chooser = Selector(f"{HUNDRED}.all(n, {GPU}.uuid != string(n))")
    found = [outcome(chooser, gpu(number)) for number in range(1_000)]
    assert found == [True] * 3 + ["costs too much"] * 997
    assert len(evaluated) == 3
    assert chooser.matches(gpu(0))


@pytest.mark.parametrize(
    "test",
    [
        ".matches('^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$')",
        f" in {[gpu(number).attributes['gpu.nvidia.com/uuid'] for number in range(200)]}",
    ],
    ids=["pattern", "list"],
)
def test_an_ordinary_selector_never_draws_on_the_reserve(test, monkeypatch):
    monkeypatch.setattr(selector, "_RESERVE_STEPS", 1)
    chooser = Selector(f"{MEMORY}.isGreaterThan(quantity('40Gi')) && {GPU}.uuid{test}")
    assert [chooser.matches(gpu(number)) for number in range(200)] == [True] * 200


def test_the_library_is_loaded_by_the_first_selector_and_prints_nothing():
    script = """
import contextlib, sys
from fairtide.formats.devices.cel.selector import Selector
print("cel_expr_python" in sys.modules)
for expression in ("'a'.matches('(')", "1 +", "true"):
    with contextlib.suppress(ValueError):
        Selector(expression)
print("cel_expr_python" in sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (run.stdout, run.stderr) == ("False\nTrue\n", "")


def test_without_the_library_a_selector_says_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    with pytest.raises(InputError, match="cel-expr-python"):
        Selector("true")
