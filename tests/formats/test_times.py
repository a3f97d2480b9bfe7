import pytest

from fairtide.formats.times import (
    format_moment,
    format_time,
    parse_moment,
    parse_time,
    parse_time_limit,
)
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


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (45, ["45s", " 45S\n", "44.2s", "0:00:45", "45 seconds", "0-0:0:45"]),
        (5_400, ["90m", "90M", "1h30m", "1h 30m", "1.5h", "90 min", "01:30:00", "0-1:30"]),
        (216_000, ["2d12h", "2.5d", "60h", "2-12", "2-12:00", "2-12:00:00", "60:00:00"]),
    ],
)
def test_the_spellings_of_a_time_limit_agree(seconds, spellings):
    assert {parse_time_limit(text) for text in spellings} == {seconds}


@pytest.mark.parametrize(
    ("cause", "spellings"),
    [
        ("could mean 90m or 90s", ["90"]),
        ("could mean 10h30m or 10m30s", ["10:30"]),
        ("to set none, leave it out", ["0", "0s", "00:00:00", "0-0", "UNLIMITED", "-1"]),
        ("over 68 years", ["25000d"]),
        ("not a time limit", ["", "h", "-4h", "30m1h", "1h30", "500ms", "1:75:00", "1,5h", "2w"]),
    ],
)
def test_an_unclear_time_limit_is_refused_with_the_spellings_that_work(cause, spellings):
    for text in spellings:
        with pytest.raises(InputError, match=f"{cause}.*90m, 4h.*2-12:00:00"):
            parse_time_limit(text)
