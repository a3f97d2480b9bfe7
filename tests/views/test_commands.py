import csv
import json
import socket
import subprocess
import sys
from contextlib import closing

import pytest
from msgspec.structs import replace

from fairtide.cli.app import main
from fairtide.log.folder.log import FolderLog
from fairtide.model.events import UsageEvent
from support.pools import end, node
from support.views import Cluster, policy, queued

FORMULA = "=cmd|x;+1\x1b[2J"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    with closing(FolderLog.create(folder, group_commits=True)) as log:
        cluster = Cluster(log)
        large = replace(node("n"), allocatable={"cpu": "10", "memory": "10Gi"})
        idle = UsageEvent(time_ms=cluster.now_ms, name="n")
        pods = queued("one", "lab.x", "2"), queued("two", FORMULA), queued("big", "lab.y", "9")
        cluster.round(policy(reclaim={"enabled": True}), large, idle, *pods[:2])
        cluster.round(pods[2], after_ms=0)
        cluster.round(*(end(pod.uid) for pod in pods), after_ms=3_600_000)
    return folder


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fairtide", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("queues", "x 1 0% 1 cpu - - "),
        ("nodes", "default/n"),
        ("nodes n", "reclaimable batch-cpu=3 batch-memory=6.5Gi"),
        ("rounds", "nothing-more-fits"),
        ("explain big", "1 has too little free cpu"),
    ],
)
def test_each_command_prints_a_table_or_json_of_the_round_asked_for(run, folder, command, words):
    arguments = (*command.split(), "--log", folder, "--at", "2")
    status, table, _ = run(*arguments)
    assert status == 0
    assert table.startswith("Pool default, round 2 at 2023-11-14T22:13:21Z\n")
    assert words in " ".join(table.split())
    assert "\x1b" not in table
    assert json.loads(run(*arguments, "-o", "json")[1])["stamp"]["round"] == 2


def test_usage_is_a_table_of_hours_or_a_csv_that_runs_nothing(run, folder):
    assert "lab.x 2.00 (all) 3.00" in " ".join(run("usage", "--log", folder)[1].split())
    rows = list(csv.reader(run("usage", "--log", folder, "-o", "csv")[1].splitlines()))
    assert rows[1:] == [
        ["2023-11-14", "'=cmd|x;'+1\\x1b[2J", "cpu", "3600.000", "1.000000", "hours"],
        ["2023-11-14", "lab.x", "cpu", "7200.000", "2.000000", "hours"],
    ]
    assert "No pod held anything" in run("usage", "--log", folder, "--from", "2023/11/15")[1]


def test_a_trace_that_starts_at_zero_shows_elapsed_times_and_no_date(run, tmp_path):
    with closing(FolderLog.create(tmp_path, group_commits=True)) as log:
        cluster = Cluster(log)
        cluster.now_ms = 0
        cluster.round(node("n"), replace(queued("one", "lab"), time_ms=1))
        cluster.round(end("one"), after_ms=129_599_000)
    for command, words in {
        "rounds": "round 2 at 1d 12:00:00",
        "state --at 1d": "round 1 at 0d 00:00:01",
        "explain one": "default/one ended at 1d 12:00:00",
        "history one": "2 1d 12:00:00 succeeded",
        "watch --no-follow": "1 0d 00:00:01 placed",
        "usage --daily": "Allocated on days 0 to 1 of the trace",
        "usage --from 1 -o csv": "unit 1,lab,cpu,43200.000",
        "queues --at 0s": "the log runs from 0d 00:00:01 to 1d 12:00:00",
    }.items():
        said = " ".join("".join(run(*command.split(), "--log", tmp_path)[1:]).split())
        assert words in said
        assert "1970" not in said


def test_a_pod_that_has_ended_is_explained_as_such(run, folder):
    _, said, _ = run("explain", "big", "--log", folder)
    assert "default/big ended at 2023-11-14 23:13:21 UTC" in said
    assert "--at" in said


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain bigg", "there is no pod or workload 'bigg'; did you mean default/big?"),
        ("queues lab.z", "there is no queue 'lab.z'; did you mean lab."),
        ("nodes q", "there is no node 'q'"),
        ("queues --at 9", "--at: the log has rounds 1 to 3, not 9"),
        ("queues --at noon", "--at: 'noon' is not a time"),
        ("queues --redis redis://127.0.0.1", "either --log or --redis"),
        ("usage --from 2024-01-02 --to 2024-01-01", "is after --to"),
    ],
)
def test_bad_input_is_one_line(run, folder, command, message):
    status, said, error = run(
        *command.split(), "--log", folder, *["--at", "2"] * ("--at" not in command)
    )
    assert (status, said, error.count("\n")) == (2, "", 1)
    assert message in error


def test_redis_out_of_reach_is_one_line_without_the_password(run, redis):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{closed.getsockname()[1]}"
        for url, wanted_status, words in [
            (f"redis://:hunter2@{where}", 1, f"can't use Redis at {where}: Connection refused"),
            (f"redis://{where}?password=hunter2", 1, "Connection refused"),
            (redis.url.replace("//", "//nobody:hunter2@"), 1, "refused the user name or password"),
            (f"redis://:hunter2/x@{where}", 2, "percent-encoded"),
            (f"redis://{where}?hunter2=1", 2, "must be a URL"),
            (f"hunter2@{where}", 2, "must be a URL"),
        ]:
            status, _, error = run("queues", "--redis", url, "--pool", "gpu")
            assert (status, error.count("\n")) == (wanted_status, 1)
            assert words in error
            assert "hunter2" not in error


def test_views_without_faust_says_what_to_install(run, redis, monkeypatch):
    monkeypatch.setitem(sys.modules, "faust", None)
    where = f"127.0.0.1:{redis.port}"
    status, _, error = run("views", "--brokers", where, "--pool", "gpu", "--redis", redis.url)
    assert status == 1
    assert "pip install -e '.[views]'" in error


def test_asking_imports_no_kafka_client_and_no_faust():
    modules = "fairtide.cli.commands.explain, fairtide.views.redis_query, fairtide.views.log_query"
    code = (
        f"import sys, {modules}; sys.exit(len({{'faust', 'confluent_kafka'}} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_queue_of_a_malformed_label_is_found_by_that_label(run, tmp_path):
    with closing(FolderLog.create(tmp_path, group_commits=True)) as log:
        Cluster(log).round(node("n"), queued("pod", "a..b"))
    status, said, _ = run("queues", "a..b", "--log", tmp_path)
    assert status == 0
    assert "(invalid) a..b 1 invalid-annotation default/pod" in " ".join(said.split())


def test_queues_show_recent_use_and_a_weight_that_it_bends(run, tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        cluster = Cluster(log)
        cluster.round(policy(fair_share={"history_weight": 1}), node("n"), queued("a", "a", "4"))
        cluster.round(queued("b", "b", "4"), after_ms=24 * 3_600_000)
    heavy, _ = json.loads(run("queues", "--log", tmp_path, "-o", "json")[1])["queues"]
    assert heavy["recent_share"] == pytest.approx(0.5, abs=0.01)
    assert heavy["weight_factor"] < 1
    table = " ".join(run("queues", "--log", tmp_path)[1].split())
    assert f"a 1 x{heavy['weight_factor']:.3g} 50% " in table


def test_a_fraction_names_its_device_and_waits_for_room_on_one(run, tmp_path):
    def part(name):
        event = queued(name, "lab")
        return replace(event, shape=replace(event.shape, requests={"nvidia.com/gpu": "600m"}))

    with closing(FolderLog.create(tmp_path)) as log:
        gpus = replace(node("n"), allocatable={"cpu": "4", "nvidia.com/gpu": "2"})
        Cluster(log).round(gpus, *map(part, "abc"))
    assert "gpu=0.6 #0" in " ".join(run("explain", "a", "--log", tmp_path)[1].split())
    _, said, _ = run("explain", "c", "--log", tmp_path)
    assert "on devices that are partly in use" in said
    assert "parts of several don't add up" in said
    assert "volumes" not in said
    table = " ".join(run("nodes", "n", "--log", tmp_path)[1].split())
    assert "#0 gpu 0.6 0.4 default/a (0.6) #1 gpu 0.6 0.4 default/b (0.6) Pods" in table


def test_victims_to_wait_for_a_cordon_and_lost_work_all_show(run, tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        cluster = Cluster(log)
        cluster.round(node("n"), replace(node("shut"), cordoned=True), queued("low", "a", "4"))
        cluster.round(queued("high", "a", "4", priority=9), after_ms=3_600_000)
        cluster.round(end("low"))
    for command, words in {
        "queues --at 2": "a 1 for victims to stop",
        "nodes": "0 0/4 unschedulable",
        "nodes shut": "free - idle, but closed to pods cpu=4",
        "rounds --order preempted": "preempted most since round 1",
        "usage --by namespace,flavor": "Lost to preemption namespace flavor cpu hours "
        "default (none) 4.00 (all) 4.00",
    }.items():
        assert words in " ".join(run(*command.split(), "--log", tmp_path)[1].split())
