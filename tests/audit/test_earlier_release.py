"""`replay --decide-with`, and the program of a real earlier release."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from fairtide.audit.replay import replay
from fairtide.log.folder.log import FolderLog
from fairtide.log.ranges import last_whole_round
from support.pools import FAIRTIDE, fairtide
from support.stories import Story, answer_of

FIXTURE = Path(__file__).parent.parent / "fixtures" / "format-1" / "log"


@pytest.fixture
def option(old_release):
    return ["--decide-with", f"{old_release.engine_revision}={old_release.program}"]


@pytest.fixture
def upgraded(folder):
    """The first release's log, and two rounds of this one after it."""
    shutil.rmtree(folder.path)
    with closing(FolderLog(shutil.copytree(FIXTURE, folder.path))) as log:
        last = last_whole_round(log).record
        story = Story(log, last.time_ms)
        story.play(story.end("train-1"))
        story.play(story.pod("more"))
    return folder, last.number


def test_it_decides_its_own_rounds_of_a_log_that_it_cannot_read_whole(
    upgraded, option, old_release, monkeypatch
):
    folder, handover = upgraded
    monkeypatch.setenv("FAIRTIDE_TO_ROUND", str(handover + 1))  # which isn't meant for it
    assert "add --decide-with 1=PROGRAM" in fairtide("replay", "--log", folder.path).stdout
    for start in (1, handover):
        answer = answer_of("replay", "--log", folder.path, "--from-round", start, *option)
        assert [(s["last_round"], s["check"], s["program"]) for s in answer["stretches"][-2:]] == [
            (handover, "redecided", str(old_release.program)),
            (handover + 1, "redecided", None),
        ]


def test_it_catches_a_forgery_that_this_release_can_only_apply(folder, option):
    shutil.rmtree(folder.path)
    shutil.copytree(FIXTURE, folder.path)
    folder.reseal(lambda r: replace(r, next_deadline_ms=5) if r.number == 2 else r)
    assert folder.replay().verified
    done = fairtide("replay", "--log", folder.path, *option)
    assert done.returncode == 1
    assert "FAILED at round 2: according to" in done.stdout
    assert "next_deadline_ms is 5 in the log" in done.stdout


@pytest.mark.parametrize(
    ("program", "words"),
    [(FAIRTIDE, "isn't a release with engine revision 1"), (shutil.which("true"), "no verdict")],
)
def test_another_program_verifies_nothing(program, words):
    done = fairtide("replay", "--log", FIXTURE, "--decide-with", f"1={program}")
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


WARM_STANDBY = """
import sys
from pathlib import Path
from fairtide.log.folder import FolderLog
from fairtide.processors.replica import Replica

replica = Replica(FolderLog(Path(sys.argv[1])))
replica.catch_up()
print("warm", flush=True)
sys.stdin.read()
replica.catch_up()
"""


def test_its_warm_standby_stops_at_the_handover_and_so_makes_no_revision_fall(
    old_release, tmp_path
):
    path = shutil.copytree(FIXTURE, tmp_path / "log")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [old_release.python, "-c", WARM_STANDBY, path], text=True, **pipes
    ) as standby:
        assert standby.stdout.readline() == "warm\n"
        with closing(FolderLog(path)) as log:
            Story(log, last_whole_round(log).record.time_ms).play()
        said = standby.communicate()[1]
    assert "this SnapshotChunk has fields that this release doesn't know: engine_revision" in said


# A bridge's clock is ten minutes ahead, and the first release trusts it for five more.
WRITE_WITH_A_BRIDGE_AHEAD = """
import sys
from pathlib import Path
from fairtide.log.codec import encode
from fairtide.log.contract import Message
from fairtide.log.folder import FolderLog
from fairtide.log.topics import Topic
from fairtide.model.events import NodeEvent, ObjectKind, PodEvent, SyncEvent, topic_of
from fairtide.model.shape import Shape
from fairtide.processors.scheduler import Scheduler

log, now_ms = FolderLog.create(Path(sys.argv[1]), "p"), 1_700_000_000_000
scheduler = Scheduler(log, lambda: now_ms)
send = lambda event: log.append(Topic(topic_of(event)), [Message(encode(event))])
common = {"cluster": "east", "version": 1, "time_ms": now_ms + 600_000}
send(NodeEvent(name="n", allocatable={"cpu": "4"}, bridged=True, **common))
for kind in (ObjectKind.NODE, ObjectKind.POD):
    send(SyncEvent(kind=kind, **common))
assert scheduler.step().record.snapshot
now_ms += 300_000
common["version"] = 2
send(PodEvent(uid="a", name="a", shape=Shape(requests={"cpu": "1"}), **common))
assert scheduler.step().changes
log.close()
"""


def test_its_rounds_are_checked_against_its_snapshot_as_it_was_written(old_release, tmp_path):
    python = old_release.program.with_name("python")
    subprocess.run([python, "-c", WRITE_WITH_A_BRIDGE_AHEAD, tmp_path / "log"], check=True)
    with closing(FolderLog(tmp_path / "log")) as log:
        assert [replay(log, from_round=start).fault for start in (1, 2)] == [None, None]
