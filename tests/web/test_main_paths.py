"""What people come to the page for, in Chromium and in Firefox."""

import csv
import re

import pytest
from playwright.sync_api import expect

from support.command import in_process
from support.gpu_story import FINETUNING, NOTEBOOK, PRETRAINING
from support.web import card, column, expect_round, explanation, fact, link, table

pytestmark = pytest.mark.parametrize("page", ["chromium", "firefox"], indirect=True)


def test_a_pod_leads_to_its_history_its_gang_and_who_preempted_it(page, gpus):
    page.goto(f"{gpus.url}/#/queues?at=latest")
    expect(page.get_by_role("figure")).to_have_count(4)
    page.keyboard.press("/")
    page.keyboard.type("train-1\n")
    expect(explanation(page)).to_contain_text("ml/train-1 waits")
    expect(fact(page, "Should start by")).to_contain_text("2027-02-04")
    steps = ["waiting", re.compile("preempted on h. for shop/urgent"), re.compile(" on h.")]
    expect(column(page, "History", "What")).to_contain_text(steps)
    link(table(page, "Its gang"), "ml/train-0").click()
    expect(explanation(page)).to_contain_text("ml/train-0 waits")
    link(explanation(page), "Job/train").click()
    expect(explanation(page)).to_contain_text("Job ml/train has 2 pods")
    link(page.locator(".setback"), "shop/urgent").click()
    expect(fact(page, "Times out")).to_contain_text("2027-02-04")


def test_the_round_that_preempted_most_leads_to_its_pods_and_nodes(page, gpus):
    page.goto(f"{gpus.url}/#/rounds?at=latest")
    link(page, "Most preempted").click()
    expect(column(page, "Rounds", "Preempted")).to_have_text(["2"])
    link(table(page, "Rounds"), str(gpus.at["preempted"])).click()
    expect(card(page)).to_contain_text("placed 1 pod and preempted 2 pods.")
    expect(column(page, "Claimants", "Pod")).to_contain_text(["shop/urgent"])
    expect(column(page, "Victims", "Why")).to_contain_text(["Preempted for shop/urgent"] * 2)
    link(table(page, "Victims"), "ml/train-0").click()
    expect(explanation(page).locator(".tag").first).to_have_text("preempted")
    page.go_back()
    column(page, "Placements", "Node").get_by_role("link").click()
    link(table(page, "Pods on the node"), "shop/urgent").click()
    expect(explanation(page).locator(".tag").first).to_have_text("awaiting victims")


def test_free_gpus_are_found_by_flavor_and_rack(page, gpus):
    page.goto(f"{gpus.url}/#/nodes?at=latest")
    expect(page.locator(".group h2")).to_have_text(["a100", "h100"])
    expect(page.locator(".group").last).to_contain_text("GPU: 3 of 8 free, 3 of them held")
    link(page, "By rack").click()
    racks = ["r1 3 of 8 free", "r2 2.75 of 8 free", "r3 0 of 4 free"]
    expect(page.locator(".block .label")).to_contain_text(racks)
    page.get_by_label("Free GPUs").select_option("4")
    expect(page.locator("main")).to_contain_text("No node matches.")
    page.get_by_label("Free GPUs").select_option("2")
    expect(column(page, "Nodes with room", "Whole GPUs")).to_have_text(["2", "3"])
    page.get_by_label("Filter nodes").fill("A100")
    expect(column(page, "Nodes with room", "GPU free")).to_have_text(["2.75"])
    link(table(page, "Nodes with room"), "a1").click()
    devices = column(page, "Devices", "To")
    expect(column(page, "Devices", "Devices")).to_have_text(["GPU #0", "GPU #1", "GPU #2, #3"])
    expect(devices.filter(has_text=f"{NOTEBOOK}-2")).to_contain_text("75%25% free")


def test_usage_and_its_csv_have_the_figures_of_the_command(page, gpus):
    page.goto(gpus.url)
    link(page, "Usage").click()
    expect(column(page, "Usage", "Queue")).to_have_text([PRETRAINING, "product", FINETUNING])
    expect(column(page, "Usage", "Lost to preemption").first).to_have_text("240")
    expect(page.get_by_role("figure")).to_have_count(2)
    link(page, "By flavor").click()
    expect(column(page, "Usage", "Flavor")).to_have_text(["h100", "a100"])
    link(page, "By queue").click()
    page.get_by_label("Then by").select_option("namespace")
    page.get_by_label("Queue", exact=True).select_option("research")
    expect(column(page, "Usage", "Namespace")).to_have_text(["ml", "shop", "lab"])

    asked = ["usage", "research", "--by", "queue,namespace", "--log", gpus.folder, "-o", "csv"]
    printed = in_process(*asked).stdout.splitlines()
    href = link(page, "Download CSV").get_attribute("href")
    saved = page.evaluate("async url => (await fetch(url)).text()", href)
    assert saved.splitlines() == printed
    rows = [row for row in csv.DictReader(printed) if row["resource"] == "nvidia.com/gpu"]
    shown = map(float, column(page, "Usage", "GPU hours").all_inner_texts())
    assert sorted(shown) == pytest.approx(sorted(float(row["amount"]) for row in rows), abs=0.06)


def test_every_move_through_time_counts_and_back_undoes_it(page, gpus):
    page.goto(f"{gpus.url}/#/rounds?at=50")
    expect_round(page, 50)
    page.evaluate("for (let n = 0; n < 5; n++) document.getElementById('next').click()")
    expect_round(page, 55)
    for _ in range(3):
        page.keyboard.press("ArrowLeft")
    expect_round(page, 52)
    page.get_by_role("slider").press("ArrowRight")
    expect_round(page, 53)
    page.get_by_role("slider").press("Home")
    expect_round(page, 1)
    page.get_by_role("slider").click(position={"x": 500, "y": 10})
    expect(page.locator("#stamp")).not_to_contain_text("round 1 ·")
    for earlier in (1, 53, 52, 53, 54, 55, 54):
        page.go_back()
        expect_round(page, earlier)


def test_the_arrow_keys_move_through_the_nodes_and_not_through_time(page, gpus):
    page.goto(f"{gpus.url}/#/nodes?at=50")
    page.get_by_role("listbox", name="a100").focus()
    moves = {"Right": "a1", "Down": "h1", "Left": "a3", "Up": "a3"}
    for key, node in moves.items():
        page.keyboard.press(f"Arrow{key}")
        expect(card(page).get_by_role("heading").first).to_have_text(node)
    expect(page.get_by_role("listbox", name="a100")).to_be_focused()
    expect_round(page, 50)
