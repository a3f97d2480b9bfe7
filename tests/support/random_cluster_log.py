"""A random case played through the real scheduler, so that it leaves a log."""

from contextlib import closing

from fairtide.log.codec import encode
from fairtide.log.contract import Message
from fairtide.log.topics import Topic
from fairtide.model.events import topic_of
from fairtide.processors.scheduler import Scheduler
from support.random_cluster_world import World

_ROUNDS_AFTER_A_STEP = 4


def record_case(case, log, after_step=lambda: None, **settings):
    """Each step of the case meets a new scheduler, which recovers from the log."""
    world = World(case.conduct)

    def play(scheduler, now_ms, actions=()):
        for event in world.events_until(now_ms, actions):
            log.append(Topic(topic_of(event)), [Message(encode(event))])
        while step := scheduler.step():
            world.answer(step.changes)

    for step in case.steps:
        with closing(Scheduler(log, lambda: world.now_ms, **settings)) as scheduler:
            play(scheduler, world.now_ms + step.wait_s * 1000, step.actions)
            for _ in range(_ROUNDS_AFTER_A_STEP):
                if due := [ms for ms in (world.next_ms, scheduler.next_deadline_ms) if ms]:
                    play(scheduler, min(due))
        after_step()
