"""The SDK as a team."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

import fairtide
from fairtide.log.side_topics import FEED, team_topic
from fairtide.model.shape import HostPort, NodeAffinity, NodeTerm, PreferredNodes
from support.gateway import MemoryGateway
from support.pools import foreign_pod, job, node

GRANTS = {
    "max_priority": 9,
    "may_resist_preemption": True,
    "host_ports": True,
    "tolerations": ["t"],
}


@pytest.fixture
def gateway():
    gateway = MemoryGateway({"teams": {"a": GRANTS}})
    gateway.teams = dict.fromkeys("ab")
    return gateway


@pytest.fixture
def team(gateway):
    return fairtide.Team(gateway.log, "a")


def test_a_team_hears_its_own_news_by_its_own_uids(gateway, team):
    def news():
        start = gateway.log.span(FEED).end
        gateway.settle()
        return list(team.feed(start, follow=False))

    fairtide.Team(gateway.log, "b").submit_job("other", {"cpu": 0})
    uids = team.submit_gang("low", 2, {"cpu": 4})
    assert [each.uid for each in news() if each.starts] == uids
    urgent = team.submit_job("urgent", fairtide.Shape(requests={"cpu": "8"}, priority=9))
    *stops, claim = news()
    assert ([each.stops for each in stops], claim.starts, claim.uid) == (
        [True, True],
        False,
        urgent,
    )
    for each in stops:
        team.report_stopped(each.decision)
    (ready,) = news()
    assert (ready.starts, ready.decision.id, ready.decision.uid) == (
        True,
        claim.decision.id,
        urgent,
    )
    team.report_end(urgent)
    team.submit_job("again", {"cpu": 1}, uid=urgent)
    refusal = news()[-1]
    assert (refusal.kind, refusal.uid, refusal.decision) == ("refused", urgent, None)
    assert "has ended" in refusal.cause
    assert len(list(team.feed(follow=False))) == len(list(team.feed(0, follow=False))) == 9


def test_a_shape_arrives_as_it_was_sent_but_for_its_deadline(gateway, team):
    term = NodeTerm((fairtide.Requirement("host", "In", ("n",)),))
    shape = fairtide.Shape(
        requests={"cpu": "1"},
        priority=3,
        never_preempts=True,
        role="r",
        node_selector={"host": "n"},
        node_affinity=(NodeAffinity((term,)),),
        preferred_nodes=(PreferredNodes(5, term),),
        tolerations=(fairtide.Toleration("t", "Exists"),),
        host_ports=(HostPort(80),),
        deadline_seconds=3_661,
    )
    team.submit_job("j", shape, time_limit=timedelta(days=1), labels={"k": "v"})
    team.set_budget("p", {"k": "v"}, 1)
    team.remove_budget("p")
    (placed,) = gateway.settle()
    event, budget, removal = gateway.forwarded()
    assert event.shape == replace(shape, deadline_seconds=0, time_limit_seconds=3_661)
    assert (placed["pod"], budget.disruptions_allowed, removal.deleted) == ("a/j", 1, True)


@pytest.mark.parametrize("as_team", [False, True])
def test_an_array_is_submitted_and_cancelled_whole(gateway, team, as_team):
    client = team if as_team else gateway.trusted
    uids = client.submit_array("sweep", 11, {"cpu": 4}, uid="s")
    assert list(map(fairtide.array_index, uids)) == list(range(11))
    assert [each["pod"][-9:] for each in gateway.settle()] == ["sweep[00]", "sweep[01]"]
    client.report_end(uids[0])
    assert [each["array_index"] for each in gateway.settle()] == [2]
    with pytest.raises(fairtide.InputError, match="the uids that submit_array returned"):
        client.cancel_array(uids[1:])
    with pytest.raises(fairtide.InputError, match="its size must be 1 to 50,000"):
        client.submit_array("none", 0, {})
    client.cancel_array(uids)
    client.submit_job("whole", {"cpu": 8})
    assert [each["pod"][-5:] for each in gateway.settle()] == ["whole"]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (node("n"), "node 'n': a team sends only jobs"),
        (foreign_pod("f", on="n"), "a team sends only jobs"),
        (fairtide.NamespaceEvent(time_ms=1, cluster="", name="a"), "a team sends only jobs"),
        (replace(job("j"), node="n"), "pod 'j': a team can't set node"),
        (replace(job("j"), shape=fairtide.Shape(placeholder=True)), "can't set placeholder"),
        (replace(job("j"), shape=fairtide.Shape(exclusive_volumes=("v",))), "exclusive_volumes"),
        (replace(job("j"), uid="u" * 200), "over the limit of 190"),
        (replace(job("j"), labels={"k": object()}), "pod 'j': "),
    ],
)
def test_what_no_team_may_say_is_not_sent(gateway, team, event, cause):
    with pytest.raises(fairtide.InputError, match=cause):
        team.emit([job("sound"), event])
    assert gateway.log.span(team_topic("a")).end == 0


def test_without_a_gateway_a_confirmation_times_out_and_the_work_waits(gateway, team):
    assert team.confirm() == []
    team.submit_job("j", {"cpu": 1})
    with pytest.raises(fairtide.Unavailable, match="waits in team a's topic"):
        team.confirm(timeout_s=0)
    assert [each["kind"] for each in gateway.settle()] == ["synced", "placed"]


def test_a_reader_that_is_behind_the_feeds_retention_is_told(gateway, team):
    team.submit_gang("g", 3, {"cpu": 1})
    gateway.settle()
    gateway.log.trim(FEED, 3)
    with pytest.raises(fairtide.LogError, match="has been trimmed"):
        next(team.feed(2))
    assert [each.offset for each in team.feed(0, follow=False)] == [3]
