"""What a team's topic reaches, with a real scheduler behind the gateway."""

from contextlib import closing

import pytest
from msgspec.structs import fields

from fairtide.audit.replay import replay
from fairtide.formats.times import wall_clock_ms
from fairtide.model.events import GangSpec, PodEvent
from fairtide.model.shape import Shape
from fairtide.processors.replica import Replica
from fairtide.sdk.submissions import Job
from fairtide.views.log_query import LogQuery
from support import pools
from support.gateway import MemoryGateway, end, job, outcome

POLICY = {
    "queues": {
        "a": {},
        "ab": {},
        "A": {},
        "b": {"aliases": ["shortcut", "trap/a"]},
        "lab": {},
        "lab.x": {"namespaces": ["x"], "aliases": ["ex"]},
        "lab.y": {},
    },
    "priority_classes": {"safe": {"preemptible": False}, "high": {"priority": 100}},
    "teams": {
        "a": {"namespaces": ["default", "trap"]},
        "b": {
            "namespaces": ["default"],
            "max_priority": 5,
            "priority_classes": ["high", "safe"],
            "tolerations": ["gpu"],
            "host_ports": True,
            "may_resist_preemption": True,
        },
    },
}
EVERY_POD = {"topology_key": "host", "selector": [], "namespace_selector": []}


@pytest.fixture
def gateway():
    return MemoryGateway(POLICY)


def said(news):
    return [(each["kind"], each["team"], each["team_uid"] or each["uid"]) for each in news]


@pytest.mark.parametrize(
    ("team", "message", "cause"),
    [
        ("a", job("j", queue="b"), "queue: 'b' is not a leaf queue of team a, which has a"),
        ("a", job("j", queue="ab"), "is not a leaf queue of team a"),
        ("a", job("j", queue="A"), "is not a leaf queue of team a"),
        ("a", job("j", queue="a.made-up"), "is not a leaf queue of team a"),
        ("a", job("j", queue="a "), "is not a leaf queue of team a"),
        ("a", job("j", queue="shortcut"), "'shortcut' means b, which is not a leaf"),
        ("a", job("j", queue_alias="shortcut"), "'shortcut' means b, which is not a leaf"),
        ("a", job("j", namespace="trap"), "'a' means b, which is not a leaf"),
        ("lab.x", job("j", queue="lab.y"), "is not a leaf queue of team lab.x"),
        ("lab", job("j", queue="lab"), "which has lab.x, lab.y"),
        ("lab", job("j"), "queue: give one of lab.x, lab.y"),
        ("gone", job("j"), "the policy has no queue gone"),
        ("ab", job("j", namespace="default"), "'default' is not granted, only ab"),
        ("a", job("j", priority=1), "1 is above 0 (policy key teams.a.max_priority)"),
        ("b", job("j", priority=6), "6 is above 5"),
        ("b", job("j", priority=6, priority_class="safe"), "6 is above 5"),
        ("a", job("j", priority_class="high"), "'high' is not granted"),
        ("a", job("j", priority_class="safe"), "'safe' is not granted"),
        ("a", job("j", tolerations=[{"key": "gpu"}]), "'gpu' is not granted"),
        ("b", job("j", tolerations=[{"operator": "Exists"}]), "one without a key is not granted"),
        ("a", job("j", host_ports=[{"port": 80}]), "teams.a.host_ports"),
        ("a", job("j", labels={"fairtide:team": "b"}), "can't set 'fairtide:team'"),
        ("a", job("j", labels={"koordinator.sh/qosClass": "BE"}), "can't set 'koordinator.sh/"),
        ("a", job("fairtide:b:j"), "'fairtide:b:j' is not team a's"),
        ("a", end("fairtide:b:j"), "'fairtide:b:j' is not team a's"),
        ("lab", end("fairtide:lab.x:j"), "is not team lab's"),
        ("a", job("j", owner="fairtide:b:j"), "is not team a's"),
        ("a", job("j", gang={"name": "fairtide:b:g", "size": 2}), "is not team a's"),
        ("a", job("j", workload="Job/fairtide:b:w"), "is not team a's"),
        ("a", {"kind": "group", "name": "fairtide:b:g"}, "is not team a's"),
        ("a", {"kind": "group", "name": "g", "namespace": "x"}, "'x' is not granted"),
        ("a", {"kind": "budget", "name": "p", "labels": {}}, "teams.a.may_resist_preemption"),
        ("b", {"kind": "budget", "name": "p"}, "give labels or a selector"),
        ("a", outcome({"team_uid": "j", "id": "1-1"}, "kept"), "teams.a.may_resist_preemption"),
        ("b", outcome({"team_uid": "j", "id": "1-1"}, "kept", detail="called off: x"), "can't"),
        ("b", outcome({"team_uid": "j", "id": "1-1"}, "bound"), "'bound' is unknown"),
    ],
)
def test_what_is_not_granted_is_refused_and_reaches_nothing(gateway, team, message, cause):
    (refusal,) = gateway.send(team, message)
    assert (refusal["kind"], refusal["team"], refusal["offset"]) == ("refused", team, 0)
    assert cause in refusal["cause"]
    assert refusal["uid"] == "" or refusal["uid"].startswith(f"fairtide:{team}:")
    assert gateway.forwarded() == []


def test_every_field_of_an_event_or_shape_is_either_judged_or_refused(gateway):
    out_of_reach = {each.name for kind in (PodEvent, Shape) for each in fields(kind)}
    out_of_reach -= set(Job.__struct_fields__)
    assert out_of_reach >= {"node", "cluster", "version", "created_ms", "foreign", "placeholder"}
    news = gateway.send("b", *(job("j", **{name: 1}) for name in sorted(out_of_reach)))
    assert [each["cause"].partition(";")[0] for each in news] == [
        f"{name}: a team's job has no such key" for name in sorted(out_of_reach)
    ]


@pytest.mark.parametrize(
    ("team", "keys", "queue", "pod", "priority"),
    [
        ("a", {}, "a", "default/j", 0),
        ("a", {"priority": -3, "name": "nice"}, "a", "default/nice", -3),
        ("A", {}, "A", "A/j", 0),
        ("lab", {"queue": "ex"}, "lab.x", "x/j", 0),
        ("lab", {"queue_alias": "ex", "queue": "a"}, "lab.x", "x/j", 0),
        ("lab.y", {}, "lab.y", "lab.y/j", 0),
        ("b", {"priority": 5, "tolerations": [{"key": "gpu"}]}, "b", "default/j", 5),
        ("b", {"priority": 100, "priority_class": "high"}, "b", "default/j", 100),
        ("b", {"host_ports": [{"port": 80}]}, "b", "default/j", 0),
    ],
)
def test_what_is_granted_runs(gateway, team, keys, queue, pod, priority):
    (placed,) = gateway.send(team, job("j", **keys))
    assert (placed["queue"], placed["pod"], placed["priority"]) == (queue, pod, priority)
    assert gateway.forwarded()[0].shape.priority <= 5  # in case its class is taken away


def test_where_any_queue_may_be_named_a_team_has_just_its_own():
    gateway = MemoryGateway()
    news = gateway.send("a", job("j"), job("k", queue="a.new"))
    assert sorted(said(news)) == [("placed", "a", "j"), ("refused", "a", "k")]


def test_a_team_ends_and_answers_for_only_its_own(gateway):
    gateway.trusted.submit_job("j", {"cpu": 2}, queue="ab", uid="j")
    gateway.send("lab.x", job("j", 2))
    gateway.send("a", job("j", 4))
    victim, _ = gateway.send("b", job("claimant", 4, priority=5))
    assert said([victim]) == [("preempted", "a", "j")]
    for team in ("b", "lab", "A"):
        news = gateway.send(team, outcome(victim), end("j"), end("a:j"), end("../a:j"))
        assert [(each["kind"], each["team"]) for each in news] == [("refused", team)] * 3
    assert said(gateway.send("a", outcome(victim))) == [("ready", "b", "claimant")]
    assert said(gateway.send("lab.x", end("fairtide:lab.x:j"))) == []
    gateway.trusted.report_end("j")
    assert said(gateway.settle()) == [("placed", "a", "j")]


def test_one_teams_end_does_not_keep_anothers_job_from_starting(gateway):
    gateway.send("a", end("j"), end("sweep", array_size=2))
    news = gateway.send("b", job("j"), job("sweep", array_size=2))
    assert [each["team_uid"] for each in news] == ["j", "sweep[0]", "sweep[1]"]
    assert [each["array_index"] for each in news] == [None, 0, 1]


def test_gangs_and_groups_of_one_name_in_one_namespace_stay_apart(gateway):
    gang = {"name": "g"}
    trusted = PodEvent(time_ms=1, uid="t", name="t", queue="a", shape=Shape(), gang=GangSpec("g"))
    pools.send(gateway.log, trusted)
    assert (
        gateway.send("a", job("one", gang=gang), {"kind": "group", "name": "g", "minimum": 2}) == []
    )
    news = gateway.send("b", job("two", gang=gang), {"kind": "group", "name": "g", "minimum": 1})
    assert said(news) == [("placed", "b", "two")]
    assert [each["team_uid"] for each in gateway.send("a", job("two", gang=gang))] == ["one", "two"]


def test_an_owner_and_a_workload_are_the_teams_own(gateway):
    gateway.send("a", job("j", owner="driver", workload="Job/train"))
    (event,) = gateway.forwarded()
    assert (event.owner, event.workload) == ("fairtide:a:driver", "Job/fairtide:a:train")


def test_anti_affinity_against_everyone_keeps_out_only_the_teams_own(gateway):
    assert len(gateway.send("a", job("hermit", pod_anti_affinity=[EVERY_POD]))) == 1
    assert gateway.send("a", job("own")) == []
    gateway.trusted.submit_job("trusted", {"cpu": 1}, queue="ab", uid="trusted")
    assert sorted(said(gateway.send("b", job("j")))) == [
        ("placed", "", "trusted"),
        ("placed", "b", "j"),
    ]


def test_every_selector_of_pods_is_confined(gateway):
    spread = {"topology_key": "host", "selector": []}
    terms = {"pod_affinity": [EVERY_POD], "spread": [spread], "preferred_spread": [spread]}
    gateway.send("a", job("j", **terms, preferred_pods=[{"weight": 1, "term": EVERY_POD}]))
    shape = gateway.forwarded()[0].shape
    found = (
        *shape.pod_affinity,
        *shape.spread,
        *shape.preferred_spread,
        shape.preferred_pods[0].term,
    )
    assert [[(r.key, r.values) for r in each.selector] for each in found] == 4 * [
        [("fairtide:team", ("a",))]
    ]


@pytest.mark.parametrize(("owner", "is_preempted"), [("a", True), ("b", False)])
def test_a_budget_covers_only_its_teams_jobs(gateway, owner, is_preempted):
    gateway.send(owner, job("j", 8))
    gateway.send("b", {"kind": "budget", "name": "all", "labels": {}})
    news = gateway.send("b", job("claimant", 8, priority=5))
    assert any(each["kind"] == "preempted" for each in news) == is_preempted


def test_a_team_that_may_keep_a_job_does(gateway):
    gateway.send("b", job("j", 8))
    victim, _ = gateway.send("b", job("claimant", 8, priority=5))
    assert said(gateway.send("b", outcome(victim, "kept"))) == [("withdrawn", "b", "claimant")]


def test_a_team_that_fills_its_part_of_the_ledger_leaves_the_rest(gateway):
    gateway.trusted.set_policy(
        {"queues": {"a": {}, "b": {}}, "teams": {"a": {"max_ledger_mib": 1}}}
    )
    assert gateway.send("a", job("first", 99, array_size=800)) == []
    news = gateway.send("a", job("second", 99, array_size=800), job("g", 99, gang_size=200))
    assert {each["by"] for each in news} == {"scheduler"}
    assert (news[0]["offset"], news[0]["team_uid"], news[-1]["team_uid"]) == (1, "second", "g-199")
    assert "teams.a.max_ledger_mib" in news[0]["cause"]
    assert said(gateway.send("b", job("j"))) == [("placed", "b", "j")]
    assert gateway.send("a", end("first", array_size=800), job("third", 99, array_size=700)) == []


def test_a_grant_counts_from_when_it_is_sent_until_it_is_taken_away(gateway, monkeypatch):
    monkeypatch.setattr(gateway.term.policies, "follow", lambda: None)  # as if the topic lagged
    gateway.trusted.set_policy({"teams": {"a": {"max_priority": 1}}})
    assert said(gateway.send("a", job("j", priority=1))) == [("placed", "a", "j")]
    monkeypatch.undo()
    gateway.trusted.set_policy({})
    assert said(gateway.send("a", job("k", priority=1))) == [("refused", "a", "k")]


def with_clock(policy):
    """And a function that lets seconds pass, and returns the news."""

    def wait(seconds):
        clock.append(clock[-1] + 1_000 * seconds)
        return said(gateway.settle())

    clock = [wall_clock_ms()]
    options = {"clock_ms": lambda: clock[-1], "steady_ms": lambda: clock[-1]}
    gateway = MemoryGateway(policy, min_snapshot_work=1, **options)
    return gateway, wait


def test_a_team_that_stops_nothing_does_not_pass_its_limit():
    gateway, wait = with_clock({"queues": {"a": {"limit": {"cpu": 2}}}})
    gateway.send("a", job("j", 2, array_size=4, time_limit="1s"))
    assert wait(2) == [("preempted", "a", "j[0]")]
    assert wait(2) == []
    remedy = LogQuery(gateway.log).explain("a/j[1]").remedy
    assert remedy == "Stop those jobs and say so, or end them."
    assert said(gateway.send("a", end("j[0]"))) == [("placed", "a", "j[1]")]
    assert wait(2) == [("preempted", "a", "j[1]")]
    gateway.trusted.set_policy({"queues": {"a": {"limit": {"cpu": 4}}}})
    assert wait(0) == [("placed", "a", "j[2]"), ("placed", "a", "j[3]")]
    assert replay(gateway.log).verified


def test_a_team_that_ignores_a_preemption_starts_nothing_more_until_it_answers():
    gateway, wait = with_clock({"teams": {"b": {"max_priority": 1}}})
    gateway.send("a", job("deaf", 4))
    victim, _ = gateway.send("b", job("claimant", 8, priority=1))
    assert wait(301) == [("withdrawn", "b", "claimant")]
    gateway.send("b", end("claimant"))
    assert gateway.send("a", job("more")) == []
    assert said(gateway.send("b", job("small"))) == [("placed", "b", "small")]
    with closing(Replica(gateway.log)) as replica:
        replica.catch_up()
        assert replica.state.ledger.pods["/fairtide:a:more"].line.blocked.reason == "not-stopping"
    assert ("placed", "a", "more") in said(gateway.send("a", outcome(victim)))
    assert replay(gateway.log).verified


def test_what_the_pool_remembers_of_a_teams_ended_jobs_is_bounded():
    gateway, wait = with_clock({"teams": {"a": {"max_ledger_mib": 1}}})
    gateway.send("a", job("j[0]", 99), job("k[0]", 99), end("j", array_size=3_500))
    deleted = {"kind": "group", "name": "g", "deleted": True}
    news = gateway.send("a", job("new"), end("k", array_size=2), deleted, end("k[0]"))
    assert [each["offset"] for each in news if "a's ended jobs" in each["cause"]] == [3, 4, 5]
    assert said(gateway.send("b", job("j"))) == [("placed", "b", "j")]
    wait(3_601)
    assert said(gateway.send("a", job("new"))) == [("placed", "a", "new")]
