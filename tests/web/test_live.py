"""The page on a live pool: what it keeps as it refreshes, and what it says when a part fails."""

import re

import pytest
from playwright.sync_api import expect

from support.pools import end
from support.web import card, column, expect_round, explanation, link, poll, table


def test_it_follows_redis_and_says_when_that_is_down_or_hangs(page, live):
    banner = page.get_by_role("status")
    page.goto(f"{live.url}/#/pods?pod=train-2")
    expect(banner).to_contain_text("holds no round")
    live.publish()
    expect(explanation(page)).to_contain_text("train-2 waits")  # by its own polling
    expect(page.locator("#stamp")).to_have_text(re.compile(r"lab · round 2 · .* ago"))
    expect(page.get_by_role("slider")).to_be_hidden()
    for fail, recover in (
        (live.redis.freeze, live.redis.thaw),
        (live.redis.kill, live.redis.start),
    ):
        fail()
        poll(page)
        expect(banner).to_have_text(re.compile("Redis.*still shows round 2"))
        expect(banner).not_to_contain_text("Fairtide server")
        expect(explanation(page)).to_contain_text("train-2 waits")
        recover()
        live.publish()
        poll(page)
        expect(banner).to_be_empty()
    live.story.finish()
    live.publish()
    poll(page)
    expect(explanation(page)).to_contain_text("has been running on")
    link(page, "Rounds").click()
    link(table(page, "Rounds"), "3").click()
    expect(table(card(page), "Placements")).to_contain_text("default/train-2")


def test_a_refresh_keeps_the_focus_and_the_pod_that_is_being_read(page, live):
    def play(*events):
        live.story.round(*events)
        live.publish()
        poll(page)

    live.publish()
    page.goto(f"{live.url}/#/pods")
    expect(explanation(page)).to_be_visible()
    read = page.locator(".verdict").inner_text().split()[0]
    focused = link(table(page, "Pods"), "default/train-2")
    focused.focus()
    play(live.story.job("a-first", "9"))
    expect(column(page, "Pods", "Pod").nth(1)).to_contain_text("default/a-first")
    expect(focused).to_be_focused()
    play(end(live.story.markup), end("twin-1"))
    expect(column(page, "Pods", "Pod").first).to_contain_text("default/a-first")
    expect(focused).to_be_focused()
    expect(page.locator(".verdict")).to_contain_text(read)

    play(end("train-2"))
    expect(focused).to_have_count(0)
    page.keyboard.press("Tab")
    expect(link(table(page, "Pods"), "default/a-first")).to_be_focused()

    link(page, "Queues").click()
    page.get_by_label("Filter queues").press_sequentially("vis")
    play(live.story.job("more", "9"))
    expect_round(page, 6)
    page.keyboard.type("ion")
    expect(column(page, "Queues", "Queue")).to_have_text(["research.vision"])
    expect(page.get_by_label("Filter queues")).to_have_value("vision")


@pytest.mark.parametrize(
    "refusal",
    [{"status": 401, "json": {}}, {"status": 302, "headers": {"Location": "/login"}}],
    ids=["refused", "redirected"],
)
def test_an_expired_login_is_named_and_leads_back_to_the_same_view(page, site, refusal):
    page.goto(f"{site}/#/pods?pod=train-2&at=2")
    expect(explanation(page)).to_contain_text("train-2 waits")
    page.route("**/api/**", lambda route: route.fulfill(**refusal))
    poll(page)
    expect(page.get_by_role("status")).to_contain_text("Your login has expired.")
    expect(explanation(page)).to_contain_text("train-2 waits")

    page.unroute("**/api/**")
    provider = '<a href="/">Log in</a>'
    page.route(
        f"{site}/", lambda route: route.fulfill(body=provider, content_type="text/html"), times=1
    )
    page.get_by_role("button", name="Log in again").click()
    link(page, "Log in").click()
    expect(explanation(page)).to_contain_text("train-2 waits")


def test_a_server_that_is_gone_is_named_even_behind_a_proxy(page, site):
    page.goto(site)
    expect_round(page, 2)
    for fail in (lambda route: route.abort(), lambda route: route.fulfill(status=502, body="<p>")):
        page.route("**/api/**", fail)
        poll(page)
        expect(page.get_by_role("status")).to_contain_text("The Fairtide server can't be reached")
        page.unroute("**/api/**")
        poll(page)
        expect(page.get_by_role("status")).to_be_empty()
