import sys

import pytest

from fairtide.cli.render.output import print_table
from fairtide.formats.readable import human_duration, human_quantities

LONG_NAME = "namespace/" + "name-" * 30 + "end"


def test_a_piped_table_keeps_each_row_whole_on_one_line(capsys):
    print_table(("POD", "CPU"), [(LONG_NAME, "1,234,567"), ("a", "1")], figures=("CPU",))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert rows == [["POD", "CPU"], [LONG_NAME, "1,234,567"], ["a", "1"]]


def test_a_terminals_table_wraps_text_but_no_figure(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "dumb")
    print_table(("POD", "HELD"), [(LONG_NAME, "1,234 / 5,678")], figures=("HELD",))
    _, first, *rest = capsys.readouterr().out.splitlines()
    assert max(map(len, [first, *rest])) <= 80
    assert first.removesuffix("  1,234 / 5,678") + "".join(rest) == LONG_NAME


def test_users_text_is_shown_as_text(capsys):
    print_table(("POD",), [("[red]:smile:\x1b[2J\n\u202e",)])
    assert capsys.readouterr().out.splitlines()[1] == r"[red]:smile:\x1b[2J\n\u202e"


def test_amounts_are_rounded_for_reading():
    quantities = {
        "nvidia.com/gpu": "1000",
        "kubernetes.io/batch-cpu": "2500",
        "memory": "1536Mi",
        "cpu": "33333m",
    }
    assert human_quantities(quantities) == "cpu=33.3 memory=1.5Gi batch-cpu=2.5 gpu=1,000"


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (0.25, "250ms"), (59.7, "1m00s"), (7_500, "2h05m"), (356_400, "4d03h")],
)
def test_durations_show_their_two_largest_units(seconds, text):
    assert human_duration(seconds) == text
