from fairtide.log.contract import Message
from fairtide.log.memory import MemoryLog
from fairtide.log.topics import Topic


def test_without_history_only_what_is_still_wanted_stays():
    log = MemoryLog(keep_history=False)
    one = [Message(b"x")]
    log.append(Topic.SCHEMAS, one)
    log.append(Topic.POLICY, one)
    scheduler, watcher = log.follow({Topic.PODS: 0}), log.follow({Topic.DECISIONS: 0})
    writer = log.lead()
    for _ in range(5_000):
        log.append(Topic.PODS, one)
        assert len(scheduler.poll()[Topic.PODS]) == 1
        writer.commit({Topic.DECISIONS: one, Topic.ROUNDS: one})

    held = {topic: len(list(log.read(topic))) for topic in Topic}
    assert held[Topic.PODS] < 1_000
    assert held[Topic.ROUNDS] < 1_000
    assert held[Topic.SCHEMAS] == held[Topic.POLICY] == 1
    assert len(watcher.poll()[Topic.DECISIONS]) == 5_000
