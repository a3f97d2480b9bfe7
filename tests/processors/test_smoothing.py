from msgspec.structs import replace

from fairtide.model.events import Measurement, UsageEvent
from fairtide.processors.smoothing import smooth


def sample(second, cpu="1", memory="1Gi", pod="web"):
    usage = {"cpu": cpu, "memory": memory}
    pods = (Measurement(name=pod, usage=usage),)
    return UsageEvent(time_ms=second * 1000, name="n", total=usage, pods=pods)


def sent(*samples):
    known, events = None, []
    for each in samples:
        known, event = smooth(known, each)
        events += [event] if event else []
    return events


def test_an_event_goes_out_at_once_and_then_every_minute():
    events = sent(*(sample(second) for second in range(10, 140, 10)))
    assert [(each.time_ms, each.version) for each in events] == [
        (t, t) for t in (10_000, 70_000, 130_000)
    ]


def test_cpu_covers_63_percent_of_a_step_in_five_minutes_however_often_it_is_sampled():
    for every in (10, 60, 300):
        last = sent(sample(0, "0"), *(sample(s, "100") for s in range(every, 301, every)))[-1]
        assert last.total == last.pods[0].usage
        assert 63_200 <= int(last.total["cpu"].removesuffix("m")) <= 63_230


def test_memory_rises_at_once_and_falls_slowly():
    _, rise, fall = sent(sample(0), sample(1, memory="8Gi"), sample(301, memory="0"))
    assert (rise.time_ms, rise.total["memory"]) == (1000, "8Gi")
    assert round(int(fall.total["memory"]) / 2**30, 2) == 2.94


def test_a_new_pod_starts_at_its_sample_and_one_that_is_gone_is_dropped():
    (pod,) = sent(sample(0), sample(60, "4", pod="new"))[-1].pods
    assert (pod.name, pod.usage["cpu"]) == ("new", "4")


def test_repeated_and_late_samples_change_nothing():
    once = [sample(0), sample(30, "9"), sample(60, "2")]
    assert sent(*once[:2], *once, sample(45, "99")) == sent(*once)


def test_a_deleted_node_is_forgotten():
    known, _ = smooth(None, sample(0))
    known, event = smooth(known, replace(sample(1), deleted=True))
    assert (known, event.deleted) == (None, True)
