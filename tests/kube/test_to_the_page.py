"""From a real API server through the bridge, Kafka, the views and Redis to a browser."""

import signal

import pytest
from playwright.sync_api import expect

from servers import Redis, free_ports
from support.kube import bound, gang, node, patch, pod, remove, set_phase, terminating
from support.pools import eventually
from support.views import start_views
from support.web import card, column, explanation, link, poll, table, watched_page, windows

GPU = "nvidia.com/gpu"


@pytest.fixture
def page(deployment, kafka, pool, tmp_path):
    deployment.set_policy(flavors={"h100": {"node_labels": {"model": ["h100"]}}})
    [port] = free_ports(1)
    with (
        Redis(tmp_path / "redis") as redis,
        start_views(kafka.brokers, pool, redis.url, tmp_path, "--http", str(port)) as views,
    ):
        try:
            with windows() as window, watched_page(window("chromium")) as page:
                eventually(lambda: "filled Redis" in (tmp_path / "views.log").read_text())
                page.goto(f"http://127.0.0.1:{port}/#/nodes")
                yield page
        finally:
            views.kill()


def test_the_page_follows_a_preemption_and_names_a_stopped_scheduler(cluster, deployment, page):
    deployment.bridge(cluster.bridge_config).wait_to_work()
    one = {"resources": {"limits": {GPU: "1"}}, "queue": "vision"}
    used, spare = (node(name, labels={"model": "h100"}, **{GPU: "2"}) for name in ("used", "spare"))
    cluster.create(used, spare | {"spec": {"unschedulable": True}}, *gang("train", 2, **one))
    eventually(lambda: len(bound(cluster)) == 2)
    for name in bound(cluster):
        set_phase(cluster, name, "Running")
    expect(page.locator(".group")).to_contain_text("GPU: 0 of 4 free, 2 more on closed nodes")
    page.get_by_role("option", name="used").click()
    link(table(page, "Pods on the node"), "default/train-0").click()
    expect(column(page, "Its gang", "State")).to_have_text(["running"] * 2)

    cluster.create(pod("serve", priorityClassName="urgent", **one))
    eventually(lambda: terminating(cluster) == {"train-0", "train-1"})
    link(page.locator(".setback"), "default/serve").click()
    expect(explanation(page).locator(".tag").first).to_have_text("awaiting victims")
    remove(cluster, "train-0", "train-1")
    eventually(lambda: bound(cluster) == {"serve": "used"})
    set_phase(cluster, "serve", "Running")
    expect(column(page, "History", "What").first).to_contain_text("running on main/used")
    link(page, "Preempted").click()
    expect(column(page, "Pods", "Now")).to_have_text(["ended"] * 2)
    link(page, "Rounds").click()
    link(page, "Most preempted").click()
    expect(column(page, "Rounds", "Preempted")).to_have_text(["2"])
    column(page, "Rounds", "Round").get_by_role("link").click()
    expect(column(card(page), "Victims", "Why")).to_contain_text(["for default/serve"] * 2)
    link(page, "Usage").click()
    link(page, "By flavor").click()
    expect(column(page, "Usage", "Flavor")).to_have_text(["h100"])

    link(page, "Nodes").click()
    deployment.leader.process.send_signal(signal.SIGSTOP)
    patch(cluster, spare, {"spec": {"unschedulable": False}})
    expect(page.get_by_role("status")).to_contain_text("scheduler")
    deployment.leader.process.send_signal(signal.SIGCONT)
    poll(page)
    expect(page.locator(".group")).to_contain_text("GPU: 3 of 4 free")
    expect(page.get_by_role("status")).to_be_empty()
