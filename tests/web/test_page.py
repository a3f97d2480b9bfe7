"""What the page shows of pods, queues, nodes, rounds and usage, in Chromium."""

import re
from contextlib import ExitStack, closing
from threading import Event

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from fairtide.engine.advice.search import Search
from fairtide.log.folder.log import FolderLog
from fairtide.views.usage.meter import Meter
from support.gpu_story import FINETUNING, NOTEBOOK, PRETRAINING
from support.pools import node
from support.views import Cluster, hold_and_lend, policy, queued
from support.web import (
    LAPTOP,
    PHONE,
    api,
    card,
    column,
    expect_round,
    explanation,
    fact,
    link,
    served,
    table,
)
from support.workload_story import WorkloadStory

DASH = "\N{EN DASH}"


def test_a_pod_shows_its_estimate_its_obstacle_or_its_host(page, tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        hold_and_lend(Cluster(log))
    with served(tmp_path) as url:
        page.goto(f"{url}/#/pods?pod=ported&at=3")
        expect(explanation(page)).to_contain_text("would fit in room that is held for default/big")
        expect(explanation(page)).to_contain_text("Place in line2 of 2")
        expect(explanation(page)).to_contain_text("Should start by2023-11-15 03:13:20")
        page.goto(f"{url}/#/pods?pod=lent&at=3")
        expect(explanation(page)).to_contain_text("Guest ofdefault/big")


def test_a_fraction_shows_its_device_and_the_summary_no_flavor(page, tmp_path):
    part = queued("part", "lab")
    part = replace(part, shape=replace(part.shape, requests={"nvidia.com/gpu": "250m"}))
    gpus = replace(node("n"), allocatable={"cpu": "4", "nvidia.com/gpu": "2"})
    with closing(FolderLog.create(tmp_path)) as log:
        Cluster(log).round(policy(flavors={"h100": {}}), gpus, part)
    with served(tmp_path) as url:
        page.goto(f"{url}/#/pods?pod=part")
        expect(explanation(page)).to_contain_text("Devices#0")
        expect(page.locator("#summary")).to_contain_text("GPU allocated")
        expect(page.locator("#summary")).not_to_contain_text("h100")


def test_whole_gpus_without_numbers_are_counted_and_a_node_is_found_from_the_search(page, tmp_path):
    pair = queued("pair", "lab")
    pair = replace(pair, shape=replace(pair.shape, requests={"nvidia.com/gpu": "2"}))
    with closing(FolderLog.create(tmp_path)) as log:
        Cluster(log).round(replace(node("box-7"), allocatable={"nvidia.com/gpu": "2"}), pair)
    with served(tmp_path) as url:
        page.goto(f"{url}/#/pods?text=box-7")
        link(page, "nodes").click()
        page.get_by_role("option", name="box-7").click()
        expect(column(page, "Devices", "Devices")).to_have_text(["2 GPUs"])


def test_a_workload_is_found_and_explained_as_a_whole(page, tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        story = WorkloadStory(log)
        story.bind(story.node(cpu="8"), *story.app("etl"))
    with served(tmp_path) as url:
        page.goto(f"{url}/#/pods?text=sparkapplication/etl")
        expect(explanation(page)).to_contain_text("SparkApplication ml/etl has 1 pod")
        roles = page.get_by_role("table", name="Pods by role")
        expect(roles.get_by_role("row").last).to_contain_text("executor02CPU 4")
        link(page, "ml/etl-placeholder-0").click()
        expect(explanation(page)).to_contain_text("Keeping room since")
        explanation(page).get_by_role("link", name="SparkApplication/etl", exact=True).click()
        expect(roles).to_be_visible()


def test_a_waiting_pod_is_found_by_keyboard_and_its_link_can_be_shared(page, site):
    page.goto(site)
    expect(page.locator("#stamp")).to_contain_text("lab · round 2 · 2023-11-14 23:13:20")
    page.keyboard.press("/")
    page.keyboard.type("TRAIN-2\n")
    expect(explanation(page)).to_contain_text("default/train-2 waits")
    page.get_by_text("Details and figures").click()
    short = explanation(page).get_by_role("row").filter(has_text="too little free: cpu")
    expect(short.get_by_role("cell").first).to_have_text("2")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy link").press("Enter")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    page.goto("about:blank")
    page.goto(copied)
    expect(explanation(page)).to_contain_text("default/train-2 waits")


def test_a_wrong_name_leads_to_near_ones(page, site):
    page.goto(f"{site}/#/pods?text=trian-2")
    expect(page.locator("main")).to_contain_text("These have names like it.")
    page.goto(f"{site}/#/pods?pod=twin")
    explanation(page).get_by_role("link", name="two/twin").click()
    expect(explanation(page)).to_contain_text("two/twin")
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
    link(page, f"default/{story.markup}").click()
    assert_is_text(explanation(page).locator(".verdict"))
    assert_is_text(explanation(page).locator('dd[data-key="Queue"]'))
    link(page, "Queues").click()
    assert_is_text(page.get_by_role("table", name="Queues"))
    link(page, "Nodes").click()
    page.get_by_role("option", name=story.markup).click()
    assert_is_text(page.get_by_role("complementary").get_by_role("heading").first)
    assert_is_text(page.get_by_role("complementary").locator(".tag").first)


def test_the_views_show_the_tree_the_nodes_and_the_rounds(page, site):
    page.goto(f"{site}/#/queues?queue=research")
    rows = page.get_by_role("table", name="Queues").locator("tbody tr")
    expect(rows.locator("td:nth-child(1)")).to_have_text(["research", "speech", "vision"])
    expect(rows.locator("td:nth-child(3)")).to_have_text(["4", "0", "4"])
    expect(page.get_by_role("figure")).to_have_count(3)

    link(page, "Nodes").click()
    nodes = page.get_by_role("listbox", name="2 nodes")
    nodes.press("ArrowRight")
    nodes.press("ArrowRight")
    expect(page.get_by_role("complementary")).to_contain_text("node-b")
    expect(nodes).to_be_focused()
    expect(nodes.get_by_role("option", selected=True)).to_have_attribute(
        "title", "node-b: 0 of 4 free"
    )

    link(page, "Rounds").click()
    expect(column(page, "Rounds", "Waiting")).to_have_text([DASH, "5", DASH])


def test_an_explanation_leads_with_a_sentence_and_advice_and_hides_its_arithmetic(page, gpus):
    page.goto(f"{gpus.url}/#/pods?pod=train-0&at=latest")
    answer = api(page, "explain?pod=train-0")
    expect(explanation(page).get_by_role("heading").first).to_have_text(answer["sentence"])
    expect(page.locator(".remedy p")).to_have_text([answer["remedy"], *answer["alternatives"]])
    expect(page.locator(".estimate")).to_have_text(answer["estimate"])
    expect(fact(page, "Should start by")).to_contain_text("2027-02-04 10:00")
    note = explanation(page).get_by_text(answer["notes"][-1])
    expect(note).to_be_hidden()
    page.get_by_text("Details and figures").click()
    page.get_by_role("button", name="Previous round").click()
    expect_round(page, gpus.at["last"] - 1)
    expect(note).to_be_visible()


def test_a_pod_that_fits_no_cordoned_node_either_is_not_told_to_uncordon(page, gpus):
    page.goto(f"{gpus.url}/#/pods?pod=huge&at=latest")
    expect(page.locator(".remedy")).to_contain_text(api(page, "explain?pod=huge")["remedy"])
    expect(page.locator(".remedy")).not_to_contain_text("cordon", ignore_case=True)


def test_a_gang_member_that_was_preempted_with_its_gang_says_so(page, gpus):
    page.goto(f"{gpus.url}/#/pods?pod=train-0&at={gpus.at['preempted']}")
    setbacks = {f"ml/train-{n}": api(page, f"explain?pod=train-{n}")["setback"] for n in range(2)}
    [(bystander, needed)] = [
        (pod, each["went_with"]) for pod, each in setbacks.items() if each["went_with"]
    ]
    link(table(page, "Its gang"), bystander).click()
    expect(page.locator(".setback")).to_contain_text(
        f"with its gang mate {needed}, for shop/urgent"
    )
    cause = "needed room that its gang used"
    for place in (".verdict", ".setback", ".steps"):
        expect(page.locator(place)).to_contain_text(cause)
    link(page.locator(".setback"), str(gpus.at["preempted"])).click()
    expect(column(page, "Victims", "Why")).to_contain_text([cause] * 2)


def test_the_preempted_filter_finds_pods_that_have_long_stopped(page, gpus):
    page.goto(f"{gpus.url}/#/pods?at=latest")
    link(page, "Preempted").click()
    expect(column(page, "Pods", "Now")).to_have_text(["waiting"] * 2)
    expect(column(page, "Pods", "Preempted")).to_have_text([re.compile("ago.*shop/urgent")] * 2)


def test_pods_that_await_their_victims_are_counted(page, gpus):
    page.goto(f"{gpus.url}/#/queues?queue={PRETRAINING}&at={gpus.at['preempted']}")
    titles = {"Pods running": "0", "Pods waiting": "0", "Awaiting victims": "1", "Stopping": "2"}
    for title, count in titles.items():
        expect(column(page, "Queues", title)).to_have_text([count])
    link(page, "Pods").click()
    link(page, "Awaiting victims").click()
    expect(column(page, "Pods", "Pod")).to_contain_text(["shop/urgent"])


def test_each_count_of_a_queue_leads_to_as_many_pods(page, gpus):
    for at in (1, gpus.at["preempted"]):  # pods are being bound, and then stopping
        page.goto(f"{gpus.url}/#/queues?queue=research&at={at}")
        expect_round(page, at)
        links = table(page, "Queues").locator("tbody tr").first.locator(".figure a").all()
        counts = {each.get_attribute("href"): int(each.text_content()) for each in links}
        assert any(("running" if at == 1 else "stopping") in address for address in counts)
        for address, count in counts.items():
            page.goto(f"{gpus.url}/{address}")
            expect(column(page, "Pods", "Pod")).to_have_count(count)


@pytest.mark.parametrize(
    ("slow", "view", "meanwhile", "then"),
    [
        ((Search, "finish"), "pods?pod=train-2&", "train-2 waits.*Trying out", ".remedy"),
        ((Meter, "count"), "usage?", "Adding up the usage", ".breakdown"),
    ],
    ids=["advice", "usage"],
)
def test_nothing_else_waits_for_a_slow_answer(
    page, story, monkeypatch, slow, view, meanwhile, then
):
    may_go, work = Event(), getattr(*slow)
    monkeypatch.setattr(*slow, lambda *given: may_go.wait(120) and work(*given))
    with served(story.folder) as url, ExitStack() as stack:
        stack.callback(may_go.set)
        page.goto(f"{url}/#/{view}at=2")
        expect(page.locator("#view")).to_contain_text(re.compile(meanwhile))
        for moment in (2, "latest"):
            page.goto(f"{url}/#/nodes?node=node-a&at={moment}")
            expect(card(page)).to_contain_text("node-a")
            page.goto(f"{url}/#/queues?at={moment}")
            expect(page.locator(".chart").first).to_be_visible()
        page.goto(f"{url}/#/{view}at=2")
        may_go.set()
        expect(page.locator(then)).to_be_visible()


def test_a_queue_leads_to_its_own_pods(page, gpus):
    page.goto(f"{gpus.url}/#/queues?queue=research&at=latest")
    column(page, "Queues", "Pods waiting").first.get_by_role("link").click()
    names = column(page, "Pods", "Pod").get_by_role("link")
    expect(names).to_have_text(["ml/train-0", "ml/train-1"])
    page.get_by_role("searchbox").fill("huge")
    expect(page.locator("main")).to_contain_text("No waiting pod in research matches")
    link(page.get_by_role("heading", level=1), "Pods").click()
    expect(names).to_have_text(["shop/huge"])


def test_a_cordoned_node_has_nothing_free(page, gpus):
    page.goto(f"{gpus.url}/#/nodes?node=a3&at=latest")
    expect(page.locator(".group").first).to_contain_text("GPU: 2.75 of 12 free, 4 more on closed")
    expect(
        page.get_by_role("option", selected=True).and_(page.locator(".square"))
    ).to_have_attribute("title", "a3: 0 of 4 free")
    expect(column(page, "Resources", "Free")).to_have_text(["0", "0"])


def test_a_hold_leads_to_its_holder_from_the_node_and_from_the_guest(page, gpus):
    page.goto(f"{gpus.url}/#/pods?pod=lent&at=latest")
    fact(page, "Guest of").get_by_role("link").click()
    expect(column(page, "Its pods", "Pod")).to_have_text(["ml/train-0", "ml/train-1"])
    expect(fact(page, "Held for it")).to_contain_text("on 2 nodes")
    page.goto(f"{gpus.url}/#/nodes?node=h1&at=latest")
    expect(card(page).locator(".notice")).to_have_text("Held for the gang ml/train.")
    card(page).get_by_text("Held for").get_by_role("link").click()
    expect(column(page, "Its pods", "Pod")).to_have_text(["ml/train-0", "ml/train-1"])


def test_rounds_page_back_to_the_first(page, gpus):
    last = gpus.at["last"]
    page.goto(f"{gpus.url}/#/rounds?at=latest")
    numbers = column(page, "Rounds", "Round")
    for newest in range(last, 0, -50):
        expect(numbers).to_have_text([str(n) for n in range(newest, max(0, newest - 50), -1)])
        if newest > 50:
            page.get_by_role("link", name="Older").click()
    expect(page.get_by_role("link", name="Older")).to_have_count(0)
    link(numbers, "1").click()
    expect(card(page)).to_contain_text("Round 1 placed 4 pods.")
    expect(numbers.first).to_have_text(str(newest))
    page.get_by_role("link", name="Newest").click()
    expect(numbers.first).to_have_text(str(last))


def test_usage_has_periods_and_refuses_a_reversed_one(page, gpus):
    page.goto(f"{gpus.url}/#/usage?by=namespace&period=last-month")
    expect(page.get_by_label("From")).to_have_value("2027-01-01")
    # 4 GPUs for 48 hours, and 4 more for 18; 8 for 30 hours; 1.25 for 48.
    expect(column(page, "Usage", "Namespace")).to_have_text(["shop", "ml", "lab"])
    expect(column(page, "Usage", "GPU hours")).to_have_text([re.compile("^28[01]"), "240", "60"])
    page.get_by_label("From").fill("2027-02-01")
    expect(page.locator("#view .bad")).to_contain_text("2027-02-01")
    page.get_by_label("to", exact=True).fill("2027-02-01")
    expect(column(page, "Usage", "Namespace")).to_have_text(["shop", "lab"])


EVERY_VIEW = {  # with what is drawn last
    "queues?queue=research": ".chart",
    "pods?pod=train-0": ".mates table",
    "pods?state=preempted&pod=urgent": ".steps table",
    "nodes?node=a1&free=part": ".roomiest",
    "rounds?order=preempted&round=1": ".verdict",
    "rounds?round=1": ".verdict",
    "usage?then=namespace": ".chart",
}
CUT_OFF = """() => [...document.querySelectorAll("html, main *:not(svg, svg *, input, select)")]
    .filter((each) => each.checkVisibility())
    .filter((each) => each.getBoundingClientRect().right > innerWidth + 1
        || (getComputedStyle(each).overflowX !== "visible" && each.scrollWidth > each.clientWidth))
    .map((each) => each.outerHTML.slice(0, 80))"""


@pytest.mark.parametrize("size", [PHONE, LAPTOP], ids=["phone", "laptop"])
def test_no_name_or_figure_is_cut_off_and_the_answer_is_in_view(page, gpus, size):
    page.set_viewport_size(size)
    for view, last in EVERY_VIEW.items():
        page.goto(f"{gpus.url}/#/{view}&at={gpus.at['held']}")
        expect_round(page, gpus.at["last" if view.startswith("usage") else "held"])
        expect(page.locator(last).first).to_be_visible()
        assert page.evaluate(CUT_OFF) == [], view
        assert page.locator("td:not(details td, :visible)").count() == 0
        if page.locator(".card").count():
            expect(page.locator(".card h2").first).to_be_in_viewport(ratio=1)
    page.goto(f"{gpus.url}/#/pods?state=running&at=latest")
    link(table(page, "Pods"), f"lab/{NOTEBOOK}-2").click()
    expect(page.locator(".verdict")).to_contain_text(f"{NOTEBOOK}-2")
    expect(page.locator(".verdict")).to_be_in_viewport(ratio=1)
    expect(fact(page, "Queue")).to_have_text(FINETUNING)
    assert page.evaluate(CUT_OFF) == []
