import pytest

from fairtide.formats.times import format_moment, format_time, parse_moment, parse_time
from fairtide.model.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-05T09:30:00Z",
        "2027-01-05t09:30:00z",
        "2027-01-05T09:30:00.000000001Z",
        "2027-01-05T04:30:00-05:00",
        "2027-01-05 09:30",
        "2027-01-05 09:30:00 UTC",
        "2027-01-05 10:30:00 +0100 CET",
        "2027/1/5 9:30",
        "20270105T093000Z",
    ],
)
def test_the_usual_spellings_of_a_time_agree(text):
    assert format_time(parse_time(text)) == "2027-01-05T09:30:00Z"


@pytest.mark.parametrize(
    "text", ["01/05/2027", "1801010100", "2027-02-30", "2027-01-05 09:30 CST", "1969-12-31", "now"]
)
def test_an_ambiguous_or_impossible_time_is_refused(text):
    with pytest.raises(InputError, match=text):
        parse_time(text)


@pytest.mark.parametrize(
    "text",
    ["2d 09:30:00", " 2D 9:30", "57:30", "2d9h30m", "2d 9.5h", "207000.999s", "1970-01-03 09:30"],
)
def test_the_spellings_of_an_elapsed_time_agree(text):
    assert format_moment(parse_moment(text)) == "2d 09:30:00"


def test_a_moment_on_a_real_clock_is_a_date():
    assert format_moment(parse_moment("2027-01-05 09:30:00.5")) == "2027-01-05T09:30:00Z"


@pytest.mark.parametrize("text", ["", "d", "9:75", "30m 2d", "-2d", "2d 1h 09:30"])
def test_a_malformed_moment_is_refused(text):
    with pytest.raises(InputError, match="write 2d 09:30"):
        parse_moment(text)
