from contextlib import ExitStack, closing
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from fairtide.log.folder.log import FolderLog
from fairtide.model.events import PolicyEvent
from fairtide.model.policy import parse_policy
from fairtide.model.shape import Taint
from fairtide.processors.scheduler import Scheduler
from fairtide.views.redis_query import RedisQuery
from fairtide.views.web import serve_web
from servers import Redis
from support.gpu_story import GpuStory
from support.pools import end, job, node, send, settle
from support.web import fill_redis, served, watched_page, windows

START_MS = 1_700_000_000_000  # 2023-11-14T22:13:20Z
HOUR_MS = 3_600_000
MARKUP = '<img src=x onerror="window.hacked=1">&amp;#?%'


class Story:
    """A pool with a round each hour. Round 2 is the busiest, and after round 3 nothing waits."""

    markup = MARKUP

    def __init__(self, folder, cpu="4", start_ms=START_MS):
        self.folder, self.log, self._now_ms = folder, FolderLog.create(folder, "lab"), start_ms
        self._scheduler = Scheduler(self.log, lambda: self._now_ms, read_back=False)
        queues = {"research": {}, "research.vision": {}, "research.speech": {}, "ads": {}}
        policy = parse_policy({"queues": queues, "nodes": {"tracked_labels": ["rack"]}})
        odd = replace(
            node(MARKUP, "1"), labels={"rack": MARKUP}, taints=(Taint(MARKUP, "", "NoSchedule"),)
        )
        self.round(
            PolicyEvent(time_ms=1, document=policy.document()),
            node("node-a", cpu),
            node("node-b", cpu),
            odd,
            self.job("train-1", "4"),
            self.job("index", "4", "ads"),
        )
        self.round(
            self.job("train-2", "3"),
            self.job(MARKUP, "1", MARKUP),
            self.job("mirror\u202egnp", "4", "ads"),
            replace(self.job("twin", "9"), uid="twin-1", namespace="one"),
            replace(self.job("twin", "9"), uid="twin-2", namespace="two"),
        )

    @staticmethod
    def job(name, cpu, queue="research.vision"):
        return replace(job(name, cpu), queue=queue)

    def round(self, *events):
        send(self.log, *events)
        settle(self._scheduler)
        self._now_ms += HOUR_MS

    def finish(self):
        self.round(*map(end, ["train-1", MARKUP, "mirror\u202egnp", "twin-1", "twin-2"]))

    def close(self):
        self._scheduler.close()
        self.log.close()


class Live(NamedTuple):
    url: str
    redis: Redis
    story: Story

    def publish(self):
        fill_redis(self.story.log, self.redis.url)


@pytest.fixture
def make_story():
    with ExitStack() as stack:
        yield lambda *given, **named: stack.enter_context(closing(Story(*given, **named)))


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    with closing(Story(tmp_path_factory.mktemp("log"))) as story:
        story.finish()
        yield story


@pytest.fixture(scope="session")
def site(story):
    """The finished story's folder, served."""
    with served(story.folder) as url:
        yield url


@pytest.fixture(scope="session")
def gpus(tmp_path_factory):
    """A `GpuStory`, with its `folder` and the `url` that serves it."""
    folder = tmp_path_factory.mktemp("gpus")
    with closing(FolderLog.create(folder, "gpus")) as log:
        story = GpuStory(log)
    with served(folder) as url:
        story.folder, story.url = folder, url
        yield story


@pytest.fixture(scope="module")  # no longer, since Playwright occupies the thread's event loop
def window():
    with windows() as named:
        yield named


@pytest.fixture
def page(window, request):
    """In Chromium, unless the test names a browser."""
    with watched_page(window(getattr(request, "param", "chromium"))) as page:
        yield page


@pytest.fixture
def live(tmp_path, make_story):
    """A server on a Redis of its own, which is empty until the story is published."""
    with (
        Redis(tmp_path / "redis") as redis,
        closing(RedisQuery(redis.url, "lab")) as query,
        serve_web(query, "127.0.0.1", 0) as port,
    ):
        yield Live(f"http://127.0.0.1:{port}", redis, make_story(tmp_path / "log"))
