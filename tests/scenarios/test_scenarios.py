import os
from pathlib import Path

import pytest

from support.scenario import expand, failures, rewritten

HERE = Path(__file__).parent
SCENARIOS = sorted(HERE.glob("*/*.txt"))
WRONG = "node n1 cpu=1\npod p{1..2} cpu=1\nround\n----\nplace p{1..2} on n1\n"


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_scenario(path):
    if os.environ.get("REWRITE_SCENARIOS"):
        path.write_text(rewritten(path.read_text()))
    text = path.read_text()
    assert text.startswith("# "), "a scenario opens by saying what must hold"
    if found := failures(text):
        pytest.fail("\n".join([str(path), *found]), pytrace=False)


def test_a_wrong_expectation_fails_with_the_difference():
    assert failures(WRONG) == ["the block at line 1:\n- place p2 on n1\n+ waiting p2: no-node-fits"]


def test_rewriting_mends_a_wrong_expectation():
    assert rewritten(WRONG).endswith("----\nplace p1 on n1\nwaiting p2: no-node-fits\n")


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(AssertionError, match=r"unknown options .*: priorty"):
        failures("pod p priorty=1\n----\nnothing\n")


def test_ranges_run_side_by_side_and_keep_their_zeros():
    assert expand("p{9..10} on n{01..02}") == ["p9 on n01", "p10 on n02"]
