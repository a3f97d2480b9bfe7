"""Moving through a log folder's time, on the page."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from support.web import LAPTOP, PHONE, api, column, expect_round, explanation, link, served, table


def go_to(page, text):
    page.get_by_label("Go to a round or time").fill(text)
    page.keyboard.press("Enter")


def test_a_pod_can_be_followed_through_time(page, site):
    page.goto(f"{site}/#/pods?pod=train-2")
    expect(explanation(page)).to_contain_text("train-2 waits")
    page.get_by_role("slider").press("End")
    expect(explanation(page)).to_contain_text("has been running on")
    page.get_by_role("button", name="Previous round").click()
    expect(explanation(page)).to_contain_text("train-2 waits")


def test_a_bad_time_is_refused_at_the_box_and_harms_no_view(page, gpus):
    page.goto(f"{gpus.url}/#/queues?at=50")
    expect_round(page, 50)
    refusals = {"999": "not 999", "2027-03-01": "The log runs from", "noon": "'noon' is not a time"}
    for text, refusal in refusals.items():
        go_to(page, text)
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    expect(page.get_by_label("Go to a round or time")).to_have_value("noon")
    link(page, "Rounds").click()
    expect(table(page, "Rounds")).to_be_visible()
    expect_round(page, 50)
    expect(page.get_by_role("status")).to_be_empty()
    go_to(page, "7")
    expect_round(page, 7)
    expect(page.locator("#refusal")).to_be_hidden()


def test_the_timeline_has_fewer_labels_as_soon_as_it_is_narrower(window, gpus):
    # A window of its own, since its tabs share the clock.
    with closing(window("chromium").browser.new_page(viewport=LAPTOP)) as page:
        page.clock.install()
        page.goto(f"{gpus.url}/#/queues?at=50")
        expect_round(page, 50)
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)  # or a poll would redraw it
        wide = page.locator("#backlog").text_content()
        page.set_viewport_size(PHONE)
        expect(page.locator("#backlog")).not_to_have_text(wide)


def test_a_time_of_day_is_on_the_day_shown(page, gpus):
    page.goto(f"{gpus.url}/#/queues?at=55")
    expect(page.locator("#stamp")).to_contain_text("2027-01-31 02:00")
    go_to(page, "15:00")
    expect(page.locator("#stamp")).to_contain_text("2027-01-31 14:58")


def test_a_trace_that_starts_at_zero_shows_elapsed_times(page, make_story, tmp_path):
    story = make_story(tmp_path, start_ms=23 * 3_600_000)
    story.finish()
    with served(story.folder) as url:
        page.goto(f"{url}/#/pods?pod=train-2")
        expect(page.locator("#stamp")).to_contain_text("round 2 · 1d 00:00:00")
        expect(page.locator("#backlog")).to_contain_text("1d")
        go_to(page, "1:00")
        expect(explanation(page)).to_contain_text("since 1d 01:00:00")
        assert not re.search("1970|Jan|UTC", page.url + page.locator("body").inner_text())
        go_to(page, "0d 23:30")
        expect(page.locator("#stamp")).to_contain_text("round 1 · 0d 23:00:00")
        link(page, "Usage").click()
        expect(page.get_by_label("From day")).to_have_value("0")
        page.get_by_role("figure").first.locator(".frame").click(position={"x": 50, "y": 50})
        expect(page.get_by_label("to day")).to_have_value("0")
        expect(column(page, "Usage", "CPU hours")).to_have_text(["4", "4"])
        assert not re.search("1970|Jan|UTC", page.url + page.locator("body").inner_text())


@pytest.mark.parametrize("view", ["rounds", "queues"])
def test_a_click_on_a_chart_goes_to_the_round_that_it_describes(page, gpus, view):
    page.goto(f"{gpus.url}/#/{view}?at=latest")
    chart = page.get_by_role("figure").first
    for across in (150.95, 181.9, 212.95, 243.9):  # a click's own position lacks the fraction
        box = chart.locator(".frame").bounding_box()
        page.mouse.move(box["x"] + across, box["y"] + 20)
        round_or_time = chart.locator(".readout").inner_text().split(" · ")[0].split()[-1]
        page.mouse.down()
        page.mouse.up()
        expect(page.locator("#stamp")).to_contain_text(re.compile(rf" {round_or_time}( ·|$)"))
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def test_a_drag_is_one_step_back(page, gpus):
    page.goto(f"{gpus.url}/#/nodes?at=latest")
    expect_round(page, gpus.at["last"])
    box = page.get_by_role("slider").bounding_box()
    latest = page.url
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 10)
    page.mouse.down()
    expect(page).not_to_have_url(latest)
    rested = page.url
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 10)
    expect(page).not_to_have_url(rested)
    page.mouse.move(box["x"], box["y"] + 10)
    page.mouse.up()
    expect_round(page, api(page, "moment?at=2027-01-30T00:00")["stamp"]["round"])
    page.go_back()
    expect_round(page, gpus.at["last"])
