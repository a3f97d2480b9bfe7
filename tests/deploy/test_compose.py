"""The compose file's services, with a real Prometheus, on real Kafka and Redis."""

import json
import math
import re
import shutil
import subprocess
import tomllib
from contextlib import ExitStack, closing
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
import yaml
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from fairtide.kube.metrics import BridgeMetrics
from servers import Redis, free_ports
from support.deployment import ROOT, Container, compose_services, get, image, program, samples, tool
from support.pools import eventually, fairtide

SCHEDULERS = ("scheduler-1", "scheduler-2")
GATEWAYS = ("gateway-1", "gateway-2")
SERVERS = (*SCHEDULERS, *GATEWAYS, "views")
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/fairtide.json").read_text())
VARIABLES = {"$pool": "demo", "$queue": ".*", "$resource": "cpu", "$__rate_interval": "1m"}


@pytest.fixture(scope="module")
def services():
    return compose_services()


def mounts(service):
    return {v["target"]: v["source"] for v in service.get("volumes", ()) if v["type"] == "bind"}


def start_prometheus(stack, service, folder, ports):
    shutil.copytree(mounts(service)["/etc/prometheus"], folder)
    config = folder / "prometheus.yml"
    text = re.sub(r"([\w-]+):8080", lambda m: f"127.0.0.1:{ports[m[1]]}", config.read_text())
    config.write_text(text)
    command = [program("prometheus"), f"--web.listen-address=127.0.0.1:{ports['prometheus']}"]
    log = stack.enter_context((folder / "log").open("w"))
    process = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=log))
    stack.callback(process.kill)


@pytest.fixture(scope="module")
def running(services, kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compose")
    ports = dict(zip(services, free_ports(len(services)), strict=True))
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(folder / "redis", ports["redis"]))
        containers = {}
        for name, service in services.items():
            if "build" in service:
                own = dict.fromkeys(("0.0.0.0:8080", "127.0.0.1:8080"), f"127.0.0.1:{ports[name]}")
                places = {"kafka:19092": kafka.brokers, "redis://redis:6379": redis.url}
                what = (service["entrypoint"], service["command"] or [], service["environment"])
                container = Container(folder / name, *what, own | places | mounts(service))
                containers[name] = stack.enter_context(container)
        start_prometheus(stack, services["prometheus"], folder / "prometheus", ports)
        for name in SERVERS:
            eventually(lambda n=name: containers[n].alive and get(ports[n], "/readyz")[0] == 200)
        yield SimpleNamespace(containers=containers, ports=ports, redis=redis)


@pytest.fixture(scope="module")
def team_news(running, kafka):
    """What the feed says of the job in docs/deployment.md, and of a message that isn't JSON."""
    guide = (ROOT / "docs/deployment.md").read_text()
    job, topic = re.search(r"echo '(.*)' \|\s+kcat -P .* -t (\S+)", guide).groups()
    settings = {"bootstrap.servers": kafka.brokers}
    producer = Producer(settings)
    eventually(lambda: topic in producer.list_topics(timeout=30).topics)
    for message in (job, "a job, please"):
        producer.produce(topic, message)
    assert producer.flush(30) == 0
    news = {}
    with closing(Consumer(settings | {"group.id": "unused"})) as consumer:
        consumer.assign([TopicPartition("fairtide.demo.feed", 0, OFFSET_BEGINNING)])

        def heard():
            for each in (json.loads(m.value()) for m in consumer.consume(1000, 0.2)):
                if each.get("team"):
                    news[each["kind"]] = each
            return news.keys() >= {"placed", "refused"}

        eventually(heard)
    return news


def ask(running, path, **query):
    status, text = get(running.ports["prometheus"], f"/api/v1/{path}?{urlencode(query)}")
    assert status in {0, 200, 503}, text
    return json.loads(text)["data"] if status == 200 else None


def numbers(running, expression):
    for name, value in VARIABLES.items():
        expression = expression.replace(name, value)
    data = ask(running, "query", query=expression)
    return [float(each["value"][1]) for each in data["result"]] if data else []


def test_ports_are_published_on_loopback_only(services):
    published = [port for service in services.values() for port in service.get("ports", ())]
    assert len(published) == 5
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}


def test_grafana_has_no_account_and_is_given_the_dashboard(services):
    grafana = services["grafana"]
    assert grafana["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
    folders = {target: ROOT / source for target, source in mounts(grafana).items()}
    (provider,) = folders["/etc/grafana/provisioning/dashboards"].iterdir()
    path = yaml.safe_load(provider.read_text())["providers"][0]["options"]["path"]
    assert (folders[path] / "fairtide.json").is_file()


def test_the_image_is_not_root_and_is_built_from_what_exists():
    assert image("USER") == ["10001:10001"]
    dockerfile = (ROOT / "Dockerfile").read_text()
    copied = {
        source
        for line in re.findall(r"^COPY ([^-].*)", dockerfile, re.MULTILINE)
        for source in line.split()[:-1]
    }
    assert all((ROOT / source).exists() for source in copied)
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(re.search(r'"\.\[(.*)\]"', dockerfile)[1].split(",")) == extras.keys() - {
        "dev",
        "bench",
    }


def test_promtool_passes_the_settings_and_the_alerts_tests():
    tool("promtool", "check", "config", ROOT / "deploy/prometheus/prometheus.yml")
    tool("promtool", "test", "rules", ROOT / "tests/deploy/alerts_test.yml")


def test_each_services_health_check_passes(services, running):
    for name in SERVERS:
        kind, *command = services[name]["healthcheck"]["test"]
        container = running.containers[name]
        assert (kind, container.spawn(command).wait(60)) == ("CMD", 0), container.said


def test_a_teams_job_is_placed_through_the_gateway_that_leads(running, team_news):
    assert (team_news["placed"]["team"], team_news["placed"]["team_uid"]) == ("students", "hello")
    eventually(lambda: sorted(numbers(running, "fairtide_gateway_leader")) == [0, 1])
    for name in GATEWAYS:
        tool("promtool", "check", "metrics", stdin=get(running.ports[name], "/metrics")[1])


@pytest.mark.usefixtures("team_news")
def test_every_query_of_the_dashboard_returns_data(running):
    queries = [each["expr"] for panel in DASHBOARD["panels"] for each in panel.get("targets", ())]
    assert len(queries) > 25
    for query in queries:

        def answered(query=query):
            found = numbers(running, query)
            return running.containers["producer"].alive and found and all(map(math.isfinite, found))

        try:
            eventually(answered)
        except AssertionError as error:
            raise AssertionError(query) from error
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            assert numbers(running, f"count by ({label}) ({selector}) > 0"), variable
    eventually(lambda: sorted(numbers(running, "fairtide_leader")) == [0, 1])
    assert numbers(running, "fairtide_nodes") == [16]
    assert numbers(running, "sum(fairtide_rejects_total)") == [0]


def test_the_alerts_name_only_series_that_exist(running):
    (group,) = eventually(lambda: ask(running, "rules"))["groups"]
    assert len(group["rules"]) == 13
    named = {name for rule in group["rules"] for name in re.findall(r"fairtide_\w+", rule["query"])}
    # The compose file has no cluster, and so no bridge to scrape.
    of_bridges = {each.name for each in BridgeMetrics("demo", "main").registry.collect()}
    for name in named - of_bridges:
        eventually(lambda name=name: numbers(running, name))


def test_promtool_passes_the_metrics_of_the_leader_and_the_standby(running):
    def pages():
        texts = [get(running.ports[name], "/metrics")[1] for name in SCHEDULERS]
        standby, leader = sorted(texts, key=len)
        has_followed = re.search(r"reconcile_cycle_seconds_count\S+ [1-9]", standby)
        return has_followed and "queue=" in leader and (standby, leader)

    standby, leader = eventually(pages)
    for text in (standby, leader):
        tool("promtool", "check", "metrics", stdin=text)
    assert not [each for each in samples(standby) if "queue" in each.labels]


def test_the_producers_jobs_run_and_show_in_the_views(running):
    def queues():
        shown = fairtide("queues", "--redis", running.redis.url, "--pool", "demo")
        return "vision" in shown.stdout

    eventually(queues)
    eventually(lambda: sum(numbers(running, 'fairtide_allocated{resource="nvidia.com/gpu"}')) > 100)
    eventually(lambda: sum(numbers(running, "fairtide_wait_seconds_sum")) > 10)


def test_no_service_writes_outside_tmp_and_each_stops_when_told(running):
    for container in running.containers.values():
        assert container.alive
        container.process.terminate()
    for name, container in running.containers.items():
        assert container.process.wait(60) == 0 or name == "producer", container.said
        assert not list(container.root.iterdir())
        assert "Traceback" not in container.said
