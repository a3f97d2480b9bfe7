import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from shutil import copytree
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import pytest
from jsonschema import Draft202012Validator

from fairtide.log.folder.log import FolderLog
from fairtide.views import redis_query
from fairtide.views.history import thinned
from fairtide.views.redis_query import RedisQuery
from fairtide.views.web import Archive, serve_web
from fairtide.views.web.server import accepts_host
from servers import Redis
from support.pools import FAIRTIDE, eventually, fairtide
from support.web import fill_redis, served
from support.workload_story import WorkloadStory


class Reply(NamedTuple):
    status: int
    headers: object
    body: object


def get(site, path, method="GET", host=None, **parameters):
    with closing(HTTPConnection(urlsplit(site).netloc, timeout=60)) as connection:
        target = f"{path}?{urlencode(parameters, doseq=True)}"
        connection.request(method, target, headers={} if host is None else {"Host": host})
        reply = connection.getresponse()
        body = reply.read().decode()
    is_json = body and reply.headers["Content-Type"] == "application/json"
    return Reply(reply.status, reply.headers, json.loads(body) if is_json else body)


def assert_as_described(description, path, reply):
    response = description["paths"][path]["get"]["responses"][str(reply.status)]
    if "$ref" in response:
        response = description["components"]["responses"][response["$ref"].rpartition("/")[2]]
    schemas = {
        name: {**schema, "additionalProperties": False} if "properties" in schema else schema
        for name, schema in description["components"]["schemas"].items()
    }
    media_type = reply.headers["Content-Type"].partition(";")[0]
    schema = response["content"][media_type]["schema"] | {"components": {"schemas": schemas}}
    Draft202012Validator(schema).validate(reply.body)


def assert_all_as_described(site, **moment):
    description = get(site, "/api/openapi.json").body
    assert len(description["paths"]) == 15
    for schema in description["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)
    examples = {"pod": "train-2", "number": 2, "name": "train", "node": "node-a"}
    for path, item in description["paths"].items():
        known = {each["name"] for each in item["get"]["parameters"]}
        given = {k: v for k, v in (examples | moment).items() if k in known}
        if path == "/api/moment" and not moment:
            continue
        for parameters, status in (
            (given, 404 if path == "/api/members" else 200),
            ({"colour": "red"}, 400),
        ):
            reply = get(site, path, **parameters)
            assert reply.status == status, (path, reply.body)
            assert_as_described(description, path, reply)
    for pod, status in (("train-9", 404), ("twin", 409)):
        reply = get(site, "/api/explain", pod=pod, **moment)
        assert (reply.status, bool(reply.body["near"])) == (status, True)
        assert_as_described(description, "/api/explain", reply)


def test_a_folders_answers_are_as_described(site):
    assert_all_as_described(site, at=2)


def test_redis_answers_are_as_described(live):
    live.publish()
    assert_all_as_described(live.url)
    assert get(live.url, "/api/about").body["timeline"] is None
    assert "only the latest round" in get(live.url, "/api/overview", at=1).body["error"]


def test_a_workloads_answer_is_as_described(tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        story = WorkloadStory(log)
        story.bind(story.node(cpu="8"), *story.app("etl"))
    with closing(Archive(tmp_path)) as archive, serve_web(archive, "127.0.0.1", 0) as port:
        site = f"http://127.0.0.1:{port}"
        reply = get(site, "/api/explain", pod="ml/etl")
        assert_as_described(get(site, "/api/openapi.json").body, "/api/explain", reply)
        members = get(site, "/api/members", name="ml/etl")
        assert_as_described(get(site, "/api/openapi.json").body, "/api/members", members)
    assert reply.body["workload"]["kept"] == {"cpu": "4"}


def test_the_description_gives_each_parameters_bounds(site):
    paths = get(site, "/api/openapi.json").body["paths"]
    pod, _, at = paths["/api/explain"]["get"]["parameters"]
    assert (pod["name"], pod["required"], pod["schema"]["maxLength"]) == ("pod", True, 700)
    assert (at["name"], at["required"]) == ("at", False)
    assert paths["/api/rounds"]["get"]["parameters"][0]["schema"]["maximum"] == 1000


def test_a_moment_is_a_round_or_a_time(site):
    def state(**moment):
        return get(site, "/api/explain", pod="train-2", **moment).body["pod"]["state"]

    assert state(at=2) == state(at="2023-11-14 23:30") == "waiting"
    assert state(at=3) == state() == "running"
    assert get(site, "/api/explain", pod="train-2", at=1).status == 404


@pytest.mark.parametrize("start_ms", [1_700_000_000_000, 3 * 86_400_000 - 6_400_000])
def test_a_typed_time_is_on_the_day_shown_and_within_the_log(tmp_path, make_story, start_ms):
    story = make_story(tmp_path, start_ms=start_ms)  # rounds at 22:13, 23:13, and then 00:13
    story.finish()
    story.round(story.job("late", "1"))
    with closing(Archive(tmp_path)) as archive, serve_web(archive, "127.0.0.1", 0) as port:

        def found(at, **shown):
            body = get(f"http://127.0.0.1:{port}", "/api/moment", at=at, **shown).body
            return body["stamp"]["round"] if "stamp" in body else body["error"]

        assert [found("23:00", shown=2), found(" 23:30:00 ", shown=1), found("0:30")] == [1, 2, 3]
        assert found("3", shown=1) == 3
        for outside in (found("23:00", shown=3), found("0:30", shown=2), found("2030-01-01")):
            assert outside.startswith("the log runs from")
        assert "not a time" in found("25:61")


def test_the_timeline_names_the_busiest_round(site):
    timeline = get(site, "/api/about").body["timeline"]
    assert [(mark["round"], mark["waiting"]) for mark in timeline["marks"]] == [
        (1, 0),
        (2, 5),
        (3, 0),
    ]
    assert timeline["busiest"] == 2


def test_history_leaves_out_queues_without_one_unless_all_are(site):
    (series,) = get(site, "/api/history", queue=["research.vision", "nobody"]).body["series"]
    assert [point["allocated"]["cpu"] for point in series["points"]] == [4, 4, 3]
    unknown = get(site, "/api/history", queue="research.visoin")
    assert (unknown.status, unknown.body["near"][0]) == (404, "research.vision")


def test_a_folder_is_followed_as_it_grows_or_is_replaced(tmp_path, make_story):
    story = make_story(tmp_path / "log")
    with closing(Archive(story.folder)) as archive, serve_web(archive, "127.0.0.1", 0) as port:

        def seen(**moment):
            queues = get(f"http://127.0.0.1:{port}", "/api/queues", **moment).body
            return queues["stamp"]["round"], queues["capacity"]["cpu"]

        assert seen() == seen(at=2) == (2, "9")
        story.finish()
        assert (seen(), archive.timeline().marks[-1].round) == ((3, "9"), 3)
        shutil.rmtree(story.folder)
        make_story(story.folder, "8").finish()
        assert (seen(), seen(at=2)) == ((3, "17"), (2, "17"))


@pytest.mark.parametrize(
    ("path", "parameters", "cause"),
    [
        ("rounds", {"limit": 1001}, "<= 1000"),
        ("rounds", {"limit": 0}, ">= 1"),
        ("rounds", {"limit": "9" * 5000}, "limit"),
        ("rounds", {"limit": [1, 2]}, "twice"),
        ("rounds", {"before": 0}, ">= 1"),
        ("rounds", {"order": "random"}, "random"),
        ("round", {"number": 1, "limit": 1001}, "<= 1000"),
        ("round", {"number": 1, "offset": -1}, "offset"),
        ("members", {"name": "x", "limit": 201}, "<= 200"),
        ("pods", {"state": "asleep"}, "asleep"),
        ("pods", {"text": "x" * 701}, "<= 700"),
        ("explain", {}, "pod"),
        ("history", {"queue": ["a"] * 201}, "<= 200"),
        ("history", {"since_ms": -1}, "since_ms"),
        ("usage", {"first": "soon"}, "first: 'soon' is neither a date"),
        ("usage", {"first": "7d"}, "give a date such as 2023-11-15"),
        ("usage", {"first": "2024-01-02", "last": "2024-01-01"}, "is after its last"),
        ("usage.csv", {"first": 3}, "give a date such as 2023-11-15"),
        ("usage", {"by": "queue,team"}, "grouped by queue, namespace, flavor, day, not"),
        ("overview", {"at": "99"}, "rounds 1 to 3"),
        ("overview", {"at": "teatime"}, "not a time"),
        ("overview", {"at": "1999-01-01"}, "the log runs from"),
    ],
)
def test_a_bad_parameter_is_named(site, path, parameters, cause):
    reply = get(site, f"/api/{path}", **parameters)
    assert reply.status == 400
    assert cause in reply.body["error"]


def test_a_pools_name_stays_text_in_the_name_of_its_csv(tmp_path, story):
    manifest = copytree(story.folder, tmp_path / "log") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"pool": 'a"\n\u0436'}))
    with served(manifest.parent) as site:
        header = get(site, "/api/usage.csv").headers["Content-Disposition"]
    assert header.startswith('attachment; filename="usage-a%22%0A%D0%B6-2023')


def test_names_that_are_not_text_are_only_unknown(site):
    assert get(site, "/api/explain", pod=b"\xff\x00").status == 404
    assert get(site, "/api/queues", queue=b"\xed\xa0\x80").status == 404


def test_long_requests_and_other_paths_are_refused(site):
    assert get(site, "/api/pods", text="x" * 17_000).status == 414
    for path in ("/api/nothing", "/api/pods/", "/static/", "/static/../api.py"):
        assert get(site, path).status == 404


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "OPTIONS", "HEAD"])
def test_only_get_is_allowed(site, method):
    reply = get(site, "/api/overview", method)
    assert (reply.status, reply.headers["Allow"]) == (405, "GET")


def test_other_host_names_are_refused(site):
    for host in ("localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:8080", "[::1]"):
        assert get(site, "/api/overview", host=host).status == 200
    for host in ("other.example", "localhost.other.example:80", "127.0.0.1.other.example", ""):
        assert get(site, "/api/overview", host=host).status == 403


def test_a_public_name_is_accepted_only_when_allowed():
    assert not accepts_host("fairtide.example", allowed=["0.0.0.0"])
    assert accepts_host("Fairtide.example:443", allowed=["0.0.0.0", "fairtide.example"])
    for host in ("views:8080", "10.1.2.3:8080", "fairtide-views.batch.svc.cluster.local"):
        assert accepts_host(host, allowed=["0.0.0.0"])


def test_every_answer_forbids_loading_from_elsewhere(site):
    for path in ("/", "/static/app.js", "/api/overview", "/api/explain", "/nothing"):
        headers = get(site, path).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"


def test_only_an_unreachable_redis_makes_it_unready(live):
    def statuses():
        return [get(live.url, path).status for path in ("/healthz", "/readyz", "/api/overview")]

    assert statuses() == [200, 200, 503]
    live.publish()
    assert statuses() == [200, 200, 200]
    live.redis.kill()
    assert statuses() == [200, 503, 503]


def test_a_redis_that_hangs_is_named_to_all_who_ask_at_once(tmp_path, story, monkeypatch):
    monkeypatch.setattr(redis_query, "_ANSWER_S", 0.3)
    with (
        Redis(tmp_path) as redis,
        closing(RedisQuery(redis.url, "lab")) as query,
        serve_web(query, "127.0.0.1", 0) as port,
        ThreadPoolExecutor(8) as threads,
    ):
        site = f"http://127.0.0.1:{port}"
        assert get(site, "/api/overview").body["cause"] == "no-round"
        fill_redis(story.log, redis.url)
        os.kill(redis.pid, signal.SIGSTOP)
        try:
            replies = list(threads.map(get, [site] * 8, ["/api/overview"] * 8))
        finally:
            os.kill(redis.pid, signal.SIGCONT)
        said = f"can't use Redis at 127.0.0.1:{redis.port}: it didn't answer in time"
        assert {(r.status, r.body["cause"], r.body["error"]) for r in replies} == {
            (503, "redis", said)
        }
        eventually(lambda: get(site, "/api/overview").status == 200)


def test_serve_listens_on_loopback_and_stops_cleanly(story):
    command = [FAIRTIDE, "serve", "--log", story.folder, "--http", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            site = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            assert get(site, "/api/overview", at=2).body["report"]["pods_waiting"] == 5
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_serve_says_when_its_port_is_taken(story, site):
    result = fairtide("serve", "--log", story.folder, "--http", urlsplit(site).netloc)
    assert result.returncode == 2
    assert "Address already in use" in result.stderr


def test_a_thinned_history_keeps_the_point_before_a_quiet_spell():
    assert thinned([0, 1, 2, 3, 500, 997, 998, 999], points=4) == [3, 500, 999]
    assert thinned([0, 1, 2], points=4) == [0, 1, 2]
    assert thinned([0, 1, 2], points=1) == []
