import re
from contextlib import closing

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from fairtide.log.folder.log import FolderLog
from fairtide.views.web import Archive, serve_web
from support.pools import node
from support.views import Cluster, hold_and_lend, policy, queued
from support.web import chromium
from support.workload_story import WorkloadStory

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page whose scripts must not fail, break its content policy or ask another site."""
    faults = []

    def note_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def note_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            faults.append(request.url)

    with closing(browser.new_page()) as page:
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", note_message)
        page.on("request", note_request)
        yield page
    assert not faults


def explanation(page):
    return page.get_by_role("article", name="Explanation")


def test_a_pod_shows_its_estimate_its_obstacle_or_its_host(page, tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        hold_and_lend(Cluster(log))
    with closing(Archive(tmp_path)) as archive, serve_web(archive, "127.0.0.1", 0) as port:
        page.goto(f"http://127.0.0.1:{port}/#/pods?pod=ported&at=3")
        expect(explanation(page)).to_contain_text("would fit in room that is held for default/big")
        expect(explanation(page)).to_contain_text("Place in line2 of 2")
        expect(explanation(page)).to_contain_text("Should start by2023-11-15 03:13:20")
        page.goto(f"http://127.0.0.1:{port}/#/pods?pod=lent&at=3")
        expect(explanation(page)).to_contain_text("Guest ofdefault/big")


def test_a_fraction_shows_its_device_and_the_summary_no_flavor(page, tmp_path):
    part = queued("part", "lab")
    part = replace(part, shape=replace(part.shape, requests={"nvidia.com/gpu": "250m"}))
    gpus = replace(node("n"), allocatable={"cpu": "4", "nvidia.com/gpu": "2"})
    with closing(FolderLog.create(tmp_path)) as log:
        Cluster(log).round(policy(flavors={"h100": {}}), gpus, part)
    with closing(Archive(tmp_path)) as archive, serve_web(archive, "127.0.0.1", 0) as port:
        page.goto(f"http://127.0.0.1:{port}/#/pods?pod=part")
        expect(explanation(page)).to_contain_text("Devices#0")
        expect(page.locator("#summary")).to_contain_text("GPU allocated")
        expect(page.locator("#summary")).not_to_contain_text("h100")


def test_a_workload_is_found_and_explained_as_a_whole(page, tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        story = WorkloadStory(log)
        story.bind(story.node(cpu="8"), *story.app("etl"))
    with closing(Archive(tmp_path)) as archive, serve_web(archive, "127.0.0.1", 0) as port:
        page.goto(f"http://127.0.0.1:{port}/#/pods?text=sparkapplication/etl")
        expect(explanation(page)).to_contain_text("SparkApplication ml/etl has 1 pod")
        roles = page.get_by_role("table", name="Pods by role")
        expect(roles.get_by_role("row").last).to_contain_text("executor02CPU 4")
        page.get_by_role("link", name="ml/etl-placeholder-0").click()
        expect(explanation(page)).to_contain_text("Keeping room since")
        explanation(page).get_by_role("link", name="SparkApplication/etl", exact=True).click()
        expect(roles).to_be_visible()


def test_a_waiting_pod_is_found_by_keyboard_and_its_link_can_be_shared(page, site):
    page.goto(site)
    expect(page.locator("#stamp")).to_contain_text("lab · round 2 · 2023-11-14 23:13:20")
    page.keyboard.press("/")
    page.keyboard.type("TRAIN-2\n")
    expect(explanation(page)).to_contain_text("default/train-2 waits because no node has room")
    expect(explanation(page)).to_contain_text("It can start once one of the nodes")
    short = explanation(page).get_by_role("row").filter(has_text="too little free: cpu")
    expect(short.get_by_role("cell").first).to_have_text("2")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy link").press("Enter")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    link = page.evaluate("navigator.clipboard.readText()")
    page.goto("about:blank")
    page.goto(link)
    expect(explanation(page)).to_contain_text("default/train-2 waits")


def test_a_wrong_name_leads_to_near_ones(page, site):
    page.goto(f"{site}/#/pods?text=trian-2")
    expect(page.locator("main")).to_contain_text("These have names like it.")
    page.goto(f"{site}/#/pods?pod=twin")
    explanation(page).get_by_role("link", name="two/twin").click()
    expect(explanation(page)).to_contain_text("two/twin waits because no node could hold it")
    page.goto(f"{site}/#/queues?queue=reserch")
    page.get_by_role("link", name="research", exact=True).click()
    expect(page.get_by_role("table", name="Reasons")).to_contain_text("default/train-2")


def test_hostile_names_stay_text(page, site, story):
    def assert_is_text(locator):
        expect(locator).to_contain_text(story.markup)
        assert page.locator("main img").count() == 0
        assert page.evaluate("window.hacked") is None

    page.goto(f"{site}/#/pods")
    expect(page.get_by_role("table", name="Pods")).to_contain_text("mirror\\u202egnp")
    page.get_by_role("link", name=f"default/{story.markup}").click()
    assert_is_text(explanation(page).locator(".verdict"))
    assert_is_text(explanation(page).locator("dd").first)
    page.get_by_role("link", name="Queues").click()
    assert_is_text(page.get_by_role("table", name="Queues"))
    page.get_by_role("link", name="Nodes").click()
    page.get_by_role("option", name=story.markup).click()
    assert_is_text(page.get_by_role("complementary").get_by_role("heading"))
    assert_is_text(page.get_by_role("complementary").locator(".tag").first)


def test_the_views_show_the_tree_the_nodes_and_the_rounds(page, site):
    page.goto(f"{site}/#/queues?queue=research")
    rows = page.get_by_role("table", name="Queues").locator("tbody tr")
    expect(rows.locator("td:nth-child(1)")).to_have_text(["research", "speech", "vision"])
    expect(rows.locator("td:nth-child(3)")).to_have_text(["4", "0", "4"])
    expect(page.get_by_role("figure")).to_have_count(3)

    page.get_by_role("link", name="Nodes").click()
    nodes = page.get_by_role("listbox", name="2 nodes")
    nodes.press("ArrowRight")
    nodes.press("ArrowRight")
    expect(page.get_by_role("complementary")).to_contain_text("node-b")
    expect(nodes).to_be_focused()
    expect(nodes.get_by_role("option", selected=True)).to_have_attribute(
        "title", "default/node-b: 0 of 4 free"
    )

    page.get_by_role("link", name="Rounds").click()
    waiting = page.get_by_role("table", name="Rounds").locator("td:nth-child(9)")
    expect(waiting).to_have_text(["5", "\N{EN DASH}"])


def test_a_pod_can_be_followed_through_time(page, site):
    page.goto(f"{site}/#/pods?pod=train-2")
    expect(explanation(page)).to_contain_text("waits because")
    page.get_by_role("slider").press("End")
    expect(explanation(page)).to_contain_text("has been running on")
    page.get_by_role("link", name="Previous round").click()
    expect(explanation(page)).to_contain_text("waits because")
    page.get_by_label("Go to a round or time").fill("99")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("The log has rounds 1 to 3, not 99")


def test_a_trace_that_starts_at_zero_shows_elapsed_times(page, make_story, tmp_path):
    story = make_story(tmp_path, start_ms=23 * 3_600_000)
    story.finish()
    with closing(Archive(story.folder)) as archive, serve_web(archive, "127.0.0.1", 0) as port:
        page.goto(f"http://127.0.0.1:{port}/#/pods?pod=train-2")
        expect(page.locator("#stamp")).to_contain_text("round 2 · 1d 00:00:00")
        expect(page.locator("#backlog")).to_contain_text("1d")
        page.get_by_role("slider").press("End")
        expect(explanation(page)).to_contain_text("since 1d 01:00:00")
        assert not re.search("1970|Jan|UTC", page.url + page.locator("body").inner_text())
        page.get_by_label("Go to a round or time").fill("0d 23:30")
        page.keyboard.press("Enter")
        expect(page.locator("#stamp")).to_contain_text("round 1 · 0d 23:00:00")


def test_it_follows_redis_and_says_when_it_is_down(page, live):
    def poll():
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    page.goto(f"{live.url}/#/pods?pod=train-2")
    expect(page.get_by_role("status")).to_contain_text("holds no round")
    live.publish()
    expect(explanation(page)).to_contain_text("waits because")  # by its own polling
    expect(page.locator("#stamp")).to_have_text(re.compile(r"lab · round 2 · .* ago"))
    expect(page.get_by_role("slider")).to_be_hidden()
    live.redis.kill()
    poll()
    expect(page.get_by_role("status")).to_have_text(re.compile("Redis.*still shows round 2"))
    expect(explanation(page)).to_contain_text("waits because")
    live.redis.start()
    live.story.finish()
    live.publish()
    poll()
    expect(explanation(page)).to_contain_text("has been running on")
    expect(page.get_by_role("status")).to_be_empty()
