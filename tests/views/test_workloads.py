"""Explaining workloads, placeholders and nominees. A log and Redis must answer alike."""

from contextlib import closing

import pytest
from msgspec.json import decode, encode
from msgspec.structs import replace

from fairtide.engine.gangs.placeholders import AWAITING_HANDOVER
from fairtide.log.folder.log import FolderLog
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.model.events import GangSpec
from fairtide.model.rows import LineRow, PodState
from fairtide.model.shape import Blocker
from fairtide.views.live.store import Key
from fairtide.views.log_query import LogQuery
from fairtide.views.query import Ambiguous, NotFound
from fairtide.views.words.explanation import explanation
from support.command import in_process
from support.pools import eventually, fairtide
from support.stories import answer_of
from support.views import core_hours, unstamped
from support.workload_story import WorkloadStory

GATED = {"blockers": (Blocker("scheduling-gated"),)}


class Told(WorkloadStory):
    """`views` follows it round by round."""

    def __init__(self, views):
        views.cluster.scheduler.close()
        super().__init__(views.cluster.log, min_snapshot_work=30)
        self.views = views

    def play(self, *events, then_s=60):
        decisions = super().play(*events, then_s=then_s)
        self.views.step()
        return decisions

    def ask(self, question, *given, **named):
        answers = []
        for query in (LogQuery(self.log), self.views.query):
            try:
                answers.append(unstamped(getattr(query, question)(*given, **named)))
            except (NotFound, Ambiguous) as error:
                answers.append(str(error))
        assert answers[0] == answers[1]
        return answers[0]

    def explain(self, name):
        return self.ask("explain", name)

    def meant(self, name):
        workload = self.explain(name).workload
        return workload and f"{workload.namespace}/{workload.kind}/{workload.name}"


@pytest.fixture
def story(views):
    return Told(views)


def job(story, name, size=2, **fields):
    fields = {"gang": GangSpec(f"job/{name}", size), "owner": name, **fields}
    return [story.member(f"{name}-{n}", f"Job/{name}", **fields) for n in range(size)]


def test_a_workload_has_several_names(story):
    story.bind(story.node(), *job(story, "train"))
    names = ["train", "ml/train", "job/train", "ml/job/train", "JOB/train", "ml/Job/train"]
    for name in (*names, "job.batch/train", "default/ml/job/train"):
        assert story.meant(name) == "ml/Job/train"
    assert story.meant("gang/job/train") == "ml/gang/job/train"
    for name in (
        "TRAIN",
        "ML/train",
        "deployment/train",
        "job/ml/train",
        "/train",
        "a/b/c/d/train",
    ):
        assert story.explain(name).startswith("there is no pod or workload")
    assert "did you mean ml/Job/train" in story.explain("trian")


def test_a_pods_name_wins_and_its_explanation_names_its_workload(story):
    story.bind(story.node(), *job(story, "train"), story.member("train", "Deployment/web", "api"))
    answer = story.explain("train")
    assert (answer.workload, answer.pod.workload, answer.pod.role) == (
        None,
        "Deployment/web",
        "api",
    )
    assert answer.notes == ("It belongs to ml/Deployment/web, in the role api.",)
    assert story.meant("job/train") == "ml/Job/train"


def test_each_candidate_of_an_ambiguous_name_means_one(story):
    story.play(
        story.member("a", "Job/x", gang=GangSpec("x", 2)),
        story.member("b", "Job/y", gang=GangSpec("x", 2)),
        story.member("c", "Deployment/x"),
        story.member("d", "Job/x", namespace="web"),
    )
    choices = ["ml/Deployment/x", "ml/Job/x", "ml/gang/x", "web/Job/x"]
    assert story.explain("x").endswith(f"is named 'x'; say which: {', '.join(choices)}")
    assert [story.meant(each) for each in choices] == choices
    assert story.explain("ml/gang/x").workload.pods == {"waiting": 2}
    story.play(story.member("e", "Job/x", cluster="west"), story.member("f", "Job/x", cluster=""))
    assert story.explain("ml/job/x").endswith("/ml/Job/x, default/ml/Job/x, west/ml/Job/x")
    assert [story.explain(f"{at}/ml/Job/x").pod.pod for at in ("west", "")] == ["ml/e", "ml/f"]


def test_of_namesakes_the_live_one_is_meant(story):
    story.play(story.member("a", "Job/x"), story.member("b", "Deployment/x"))
    story.play(*story.done("a"))
    assert story.meant("x") == "ml/Deployment/x"


def test_a_search_finds_pods_by_workload_and_gang(story):
    story.play(story.member("a", "PyTorchJob/bert"), story.member("b", gang=GangSpec("ring", 2)))
    story.play(*story.done("a"))
    for text, found in (("torchjob/B", "ml/a"), ("ml/bert", "ml/a"), ("ml/ring", "ml/b")):
        answer = story.ask("search", text)
        assert ([pod.pod for pod in answer.pods], answer.near) == ([found], False)


def test_a_workload_counts_its_pods_by_role_and_the_room_that_is_kept(story):
    story.bind(story.node(cpu="8"), *story.app("etl", executors=3))
    story.play(*story.executors("etl", 1))
    workload = story.explain("etl").workload
    assert workload.sentence == "SparkApplication ml/etl has 2 pods: 1 placed, 1 running."
    assert workload.notes == ("4 cpu on 1 node is kept for 2 pods that it has yet to create.",)
    assert [(each.role, each.pods, each.placeholders, each.kept) for each in workload.roles] == [
        ("driver", {"running": 1}, {}, {}),
        ("executor", {"placed": 1}, {"placed": 2}, {"cpu": "4"}),
    ]


def test_a_placeholder_keeps_room_and_its_handover_is_no_setback(story):
    story.bind(story.node(cpu="8"), *story.app("etl", executors=1), then_s=3_600)
    answer = story.explain("etl-placeholder-0")
    assert "is a placeholder, and has kept room on default/n1 since" in answer.sentence
    story.play(*story.executors("etl", 1))
    answer = story.explain("etl-placeholder-0")
    assert "keeps no room" in answer.sentence
    assert (answer.reason, answer.setback) == ("placeholder", None)
    story.play(story.bound("etl-exec-1"), *story.gone("etl-placeholder-0"))
    assert "was a placeholder until" in story.explain("etl-placeholder-0").sentence
    assert story.explain("etl").workload.pods == {"running": 2}


def test_a_pod_can_await_its_placeholders_room(story):
    story.play(story.member("a"))
    query = LogQuery(story.log)
    facts = query._read_facts(query.explain("a").pod)
    line = LineRow(round=1, id="", reason=AWAITING_HANDOVER.reason, detail=AWAITING_HANDOVER.detail)
    answer = explanation(facts._replace(line=line))
    assert answer.sentence == "ml/a waits to take over the room that a placeholder keeps for it."


def test_the_member_that_holds_up_its_gang_tells_most(story):
    gang = GangSpec("g", 4, 2)
    workers = [story.member(f"a{n}", "RayJob/r", gang=gang) for n in range(3)]
    story.play(
        story.node(), *workers, story.member("z", "RayJob/r", cpu="2", gang=gang, shape=GATED)
    )
    answer = story.explain("r")
    assert (answer.pod.pod, answer.reason) == ("ml/z", "scheduling-gated")
    assert "its gang needs its leader" in story.explain("a0").sentence


def test_a_role_that_is_short_is_named_and_a_spare_member_is_not_blamed(story):
    def member(name, role, **fields):
        return story.member(name, "TFJob/t", role, gang=GangSpec("g"), **fields)

    workers = [member(f"w{n}", "worker") for n in range(2)]
    group, spare = story.group("g", server=1, worker=1), member("a", "worker", shape=GATED)
    story.play(story.node(), group, *workers, spare)
    answer = story.explain("t")
    assert answer.sentence.endswith("is short of the role server.")
    assert answer.notes[0] == "Of its gang, 0 of 1 can start in the role server."
    story.play(member("z", "server", cpu="9"))
    answer = story.explain("t")
    assert (answer.pod.pod, answer.reason) == ("ml/z", "never-fits")


def test_of_unlike_members_the_one_that_no_node_takes_tells_most(story):
    story.bind(story.node(cpu="6"), story.member("other", cpu="5"))
    story.play(*story.app("etl"))
    answer = story.explain("etl")
    assert (answer.pod.role, answer.nodes.fitting) == ("executor", 0)
    assert answer.workload.notes == ("It also needs room for 2 pods that it has yet to create.",)


def test_a_search_that_gave_up_names_its_limit(story):
    members = [
        story.member(f"p{n}", "JobSet/s", cpu=cpu, gang=GangSpec("g", 6))
        for n, cpu in enumerate("332222")
    ]
    nodes = [story.node(name, cpu="7") for name in ("n1", "n2")]
    story.play(story.policy(gangs={"max_search_steps": 1}), *nodes, *members)
    answer = story.explain("s")
    assert "the scheduler gave up looking for a way to fit its gang" in answer.sentence
    assert "gangs.max_search_steps" in answer.remedy


def test_a_preempted_workload_says_for_whom_until_it_has_ended(story):
    story.bind(story.node(cpu="2"), *job(story, "train"))
    spare = story.member("train-9", "Job/train", gang=GangSpec("job/train", 2), owner="train")
    story.play(spare, story.member("urgent", cpu="2", priority=9, queue="prod"), then_s=1)
    assert "for ml/urgent of queue prod" in story.explain("train").notes[0]
    story.bind(*story.gone("train-0", "train-1"), then_s=1)
    story.bind(*story.gone("train-9"), story.bound("urgent"))
    answer = story.explain("train")
    assert answer.workload.sentence == (
        "Job ml/train has no pods now: it was preempted at 2027-01-15 08:01:00 UTC for ml/urgent."
    )
    assert (answer.workload.pods, answer.setback.claimant) == ({"ended": 3}, "ml/urgent")
    again = [replace(pod, uid=f"new-{pod.uid}") for pod in job(story, "train")]
    story.sent |= {pod.uid: pod for pod in again}
    story.play(*again)
    answer = story.explain("train")
    assert (answer.reason, "for ml/urgent" in answer.workload.notes[0]) == ("no-node-fits", True)
    story.bind(*story.done("urgent"))
    story.play(*story.done("new-train-0", "new-train-1"))
    assert "has no pods now: it ended at" in story.explain("train").workload.sentence


def test_a_workload_that_timed_out_is_not_said_to_come_back(story):
    story.bind(story.node(), *job(story, "train", limit_s=60))
    story.play()
    story.play(*story.gone("train-0", "train-1"))
    workload = story.explain("train").workload
    assert "stopped at its time limit" in workload.sentence
    assert "until its owner resumes it" in workload.notes[0]


def test_the_workload_of_a_pod_from_a_snapshot_is_known_when_it_ends(story):
    story.bind(story.node(), *job(story, "train"))
    for _ in range(3):
        story.snapshot()
    story.views.crash()
    story.play(*story.done("train-0", "train-1"))
    assert story.explain("train").workload.pods == {"ended": 2}


def test_so_it_is_in_an_export_that_starts_late(tmp_path):
    with closing(FolderLog.create(tmp_path / "log")) as log:
        story = WorkloadStory(log, min_snapshot_work=20)
        story.bind(story.node(), *job(story, "train"))
        first = story.snapshot() + 1
        story.play(*story.done("train-0", "train-1"))
    in_process("export", tmp_path / "late", "--log", tmp_path / "log", "--from-round", first)
    assert answer_of("explain", "train", "--log", tmp_path / "late")["workload"]["pods"] == {
        "ended": 2
    }


def test_a_pod_that_changes_its_workload_leaves_nothing_in_redis(story):
    story.play(story.member("a", "Job/inner", gang=GangSpec("g", 2)))
    story.play(story.member("a", "JobSet/outer"))
    held = story.views.contents()
    story.views.client.delete(story.views.store.keys[Key.MEMBERS])
    story.views.step()
    assert story.views.contents() == held
    assert story.meant("outer")


def test_what_an_earlier_release_left_in_redis_still_answers(story):
    story.play(*job(story, "train"))
    client, keys = story.views.client, story.views.store.keys
    client.delete(keys[Key.MEMBERS])
    for pod_id, value in client.hgetall(keys[Key.PODS]).items():
        new = {"workload", "role", "run", "placeholder", "last_state"}
        old = {key: each for key, each in decode(value).items() if key not in new}
        client.hset(keys[Key.PODS], pod_id, encode(old))
    assert story.views.query.explain("train-0").pod.state is PodState.WAITING
    with pytest.raises(NotFound):
        story.views.query.explain("train")


def test_nominated_room_is_named_to_those_that_it_binds(story):
    nominee = story.member("theirs", cpu="4", priority=5, foreign=True, nominated_node="n1")
    story.play(story.node(), nominee, story.member("low"))
    note = "Room that another scheduler has nominated for ml/theirs counts as taken."
    assert note in story.explain("low").notes
    story.bind(story.member("high", cpu="3", priority=6), story.member("next", cpu="3", priority=6))
    assert story.explain("next").nodes.nominees == ()


def test_kept_room_is_charged_once(story):
    story.bind(story.node(cpu="8"), *story.app("etl", queue="data"), then_s=3_600)
    story.bind(*story.executors("etl", 1, 2, queue="data"), then_s=3_600)
    story.play(*story.done("etl-driver", "etl-exec-1", "etl-exec-2"))
    assert core_hours(story.ask("usage")) == {"data": 10}


def test_the_commands_show_roles_and_kept_room(tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        story = WorkloadStory(log)
        story.bind(story.node(cpu="8"), *story.app("etl"))
        story.bind(*story.executors("etl", 1))

    def said(*command):
        return " ".join(in_process(*command, "--log", tmp_path).stdout.split())

    table = "role running yet to come room kept driver 1 0 - executor 1 1 cpu=2"
    assert table in said("explain", "etl")
    assert "ml/etl-placeholder-0 default keeping room" in said("state")
    watched = fairtide("watch", "--no-follow", "--log", tmp_path).stdout
    assert "cpu=2, in place of ml/etl-placeholder-1" in watched


def test_explain_reads_kafka_too(kafka, pool, monkeypatch):
    with closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log:
        story = WorkloadStory(log)
        with closing(story.scheduler):
            story.play(*job(story, "train"))
            eventually(lambda: story.play() or len(story.scheduler.ledger.pods) == 2)
    asked = ("explain", "train", "--brokers", kafka.brokers, "--pool", pool)
    monkeypatch.setenv("FAIRTIDE_REDIS", "unused")
    assert answer_of(*asked)["workload"]["pods"] == {"waiting": 2}
    assert "not both" in in_process(*asked, "--redis", "another").stderr
