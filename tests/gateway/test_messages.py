"""Messages as people type them, the limits on them, and their JSON Schemas."""

import json
import re
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import write_json_schemas
from fairtide.gateway.grants import Grants
from fairtide.gateway.translation import translate
from fairtide.log.codec import encode
from fairtide.log.side_topics import FEED
from fairtide.model.errors import InputError
from fairtide.model.policy import Policy
from fairtide.sdk.submissions import Job, parse_submission
from fairtide.sdk.typed_json import parse_object
from support.gateway import MemoryGateway, end, job, outcome

ROOT = Path(__file__).parents[2]


def validator(name):
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.fixture
def gateway():
    return MemoryGateway({"topology": {"levels": ["host"]}, "teams": {"a": {"max_priority": 1}}})


def test_the_schemas_are_those_of_the_types():
    """A field that is added to a shape's part shows here, and must be judged safe for teams."""
    written = write_json_schemas.files()
    assert {path: path.read_text() for path in written} == written, "run write_json_schemas.py"


def test_what_is_sent_and_said_fits_the_schemas(gateway):
    def send(*messages):
        for each in messages:
            validator("submission").validate(each)
        return gateway.send("a", *messages)

    send(job("low", 8, time_limit="4h", labels={"a": "b"}), {"kind": "sync", "token": "t"})
    victim, _ = send(job("high", 8, priority=1), job("higher", priority=2))[-2:]
    send(outcome(victim))
    send(end("high"), job("high"), {"kind": "cancel", "uid": "low"})
    feed = [json.loads(each.value) for each in gateway.log.read(FEED)]
    kinds = {"mark", "placed", "synced", "refused", "preempted", "ready"}
    assert {each["kind"] for each in feed} >= kinds
    for each in feed:
        validator("feed").validate(each)
    definitions = validator("feed").schema["$defs"]
    assert set(next(each for each in feed if "id" in each)) == set(
        definitions["Decision"]["required"]
    )
    assert not validator("feed").is_valid({"kind": "placed"})
    assert not validator("submission").is_valid(job("j", node="n"))
    assert not validator("submission").is_valid(job("j", tolerations=[{"kee": "a"}]))


def test_the_manual_names_every_key_and_kind():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "gateway.md").read_text()))
    for name in ("submission", "feed"):
        schema = validator(name).schema
        for choice in schema["anyOf"]:
            keys = schema["$defs"][choice["$ref"].rpartition("/")[2]]["properties"]
            assert set(keys["kind"]["enum"]) <= named
            assert name == "feed" or set(keys) <= named


@pytest.mark.parametrize(
    "typed",
    [
        b'{"kind":"job","uid":"7","requests":{"cpu":"2","memory":"1Gi"},"time_limit":"90m"}',
        (
            b'\xef\xbb\xbf {"kind": " Job", "uid": 7, "requests": {"memory": " 1Gi", "cpu": 2.0},'
            b' "time_limit": "1:30:00", "queue": null, "priority": "0"}\r\n'
        ),
        (
            b'{\n"uid": "fairtide:a:7", "kind": "job", "time_limit": "1.5 hours",\n'
            b'"requests": {"cpu": "2000m", "memory": 1073741824}}'
        ),
        (
            '{"Kind": "job", "UID": "7", "timeLimit": "90m", "Labels": {"a": null},'
            ' "Requests": {"cpu": 2, "memory": "1Gi", "nvidia.com/gpu": null}}'
        ).encode("utf-16"),
    ],
)
def test_a_job_is_the_same_however_it_is_typed(gateway, typed):
    (placed,) = gateway.send("a", typed)
    assert (placed["uid"], placed["pod"]) == ("fairtide:a:7", "a/7")
    assert placed["requests"] == {"cpu": "2", "memory": "1Gi"}
    assert gateway.forwarded()[0].shape.time_limit_seconds == 5_400


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"", "it is empty"),
        (b"{", "kcat sends each line of its input as a message"),
        (b'  "kind": "job",', "kcat sends each line of its input as a message"),
        (b'{"kind": "end", "uid": "a", "uid": "b"}', "uid: it is given twice"),
        (job("j", UID="k"), "uid: it is given twice"),
        (job("j", labels={"version": 1.1}), "labels.version: expected text"),
        ({"kind": "outcome", "uid": "j", "id": "1-1"}, "expected one of decision"),
        (b"{'kind': 'job'}", "it is not one whole JSON object"),
        (b'{"kind": "end", "uid": "\xff"}', "it is not JSON in UTF-8"),
        (b'{"kind": "end", "uid": "\\ud800"}', "it is not one whole JSON object"),
        (b"\xc3\x01avro", "it is not JSON in UTF-8"),
        ([job("j")], "it is not a JSON object"),
        pytest.param(b"[" * 30_000 + b"]" * 30_000, "nests deeper", id="deep"),
        pytest.param(b" " * 65_537, "65,537 bytes are over the limit of 65,536", id="long"),
        pytest.param(b'{"kind": "end", "uid": ' + b"9" * 5_000 + b"}", "out of range", id="digits"),
        ({"uid": "j"}, "kind: give one of job, end"),
        ({"kind": "jobs"}, "did you mean job?"),
        ({"kind": "job", "uid": "j"}, "missing field `requests`"),
        (job(""), "uid: it is empty"),
        (job("a\nb"), r"uid: 'a\nb' has a control character"),
        (job("j" * 191), "over the limit of 190"),
        (job("j", prioirty=1), "did you mean priority?"),
        (job("j", spread=[{"topology_key": "h", "selector": [{"kye": 1}]}]), "selector[0].kye:"),
        (job("j", spread=[{"topology_key": "h", "max_skew": 2**63}]), "doesn't fit in 64 bits"),
        (job("j", "two"), "requests.cpu: 'two' is not a Kubernetes quantity"),
        (job("j", -1), "is negative"),
        (job("j", True), "requests.cpu: expected text or"),
        (job("j", requests={"gpu": 1}), "'gpu' is no Kubernetes resource"),
        (job("j", requests={"nvidia.com/gpu@h100": 1}), "is no Kubernetes resource"),
        (job("j", requests={"memory": 16}), "give its unit, such as 16Gi"),
        (job("j", time_limit=90), "time_limit: '90' could mean 90m or 90s"),
        (job("j", gang_size=50_001), "at most 50,000"),
        (job("j", gang_size=2, gang_minimum=3), "needs a gang_size"),
        (job("j", gang_size=2, array_size=2), "not both"),
        (job("j", gang_size=2, gang={"name": "g"}), "not both"),
        (job("j", gang_size=3, topology_slices={"host": 2}), "don't divide its size"),
        (job("j", workload="train"), "is not KIND/NAME"),
    ],
)
def test_a_bad_message_is_answered_with_its_cause_and_stops_nothing(gateway, message, cause):
    refusal, placed = gateway.send("a", message, job("next"))
    assert cause in refusal["cause"]
    assert (refusal["by"], placed["team_uid"]) == ("gateway", "next")


def test_keys_nulls_and_numbers_for_text_are_taken_at_any_depth(gateway):
    test = {"Key": "rack", "operator": "In", "values": [1, True]}
    typed = job("j", nodeAffinity=[{"terms": [{"labels": [test], "fields": None}]}], gang_run=2)
    gateway.send("a", typed, outcome({"team_uid": "j", "id": "1-1"}, "Stopped"))
    sent, answer = gateway.forwarded()
    assert sent.shape.node_affinity[0].terms[0].labels[0].values == ("1", "true")
    assert (sent.gang_run, answer.outcome) == ("2", "stopped")


def test_an_end_or_outcome_that_would_leave_the_room_taken_is_refused(gateway):
    placed, _ = gateway.send("a", job("sweep", 4, array_size=2))
    (refusal,) = gateway.send("a", end("sweep"))
    assert "no job 'sweep'; to end a whole array or gang, give" in refusal["cause"]
    victim, *_ = gateway.send("a", job("urgent", 8, priority=1))
    (refusal,) = gateway.send("a", outcome(victim | {"id": placed["id"]}))
    assert f"it is {victim['id']} that stops the job" in refusal["cause"]
    news = gateway.send("a", *[end("sweep", array_size=2)] * 2, outcome(victim))
    assert [each["kind"] for each in news] == ["ready"]


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["cpu", "key", "name", "level", "term"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


@settings(max_examples=40)
@given(_VALUES)
def test_any_value_under_any_key_is_translated_or_refused_with_a_cause(value):
    grants = Grants(Policy(), "a")
    for key in Job.__struct_fields__:
        with suppress(InputError):
            typed = json.dumps(job("j") | {key: value}).encode()
            encode(translate(parse_submission(parse_object(typed)), grants, 1))


def test_a_fault_of_the_gateways_own_costs_only_that_message(gateway, monkeypatch, caplog):
    monkeypatch.setattr("fairtide.gateway.translation._end", lambda *_: 1 / 0)
    refusal, placed = gateway.send("a", end("j"), job("next"))
    assert (refusal["cause"], placed["team_uid"]) == (
        "the gateway failed on it; see its log",
        "next",
    )
    assert "ZeroDivisionError" in caplog.text


def test_a_gang_starts_and_ends_in_one_message_each(gateway):
    news = gateway.send("a", job("g", 4, gang_size=3, gang_minimum=2, topology_required="host"))
    assert [(each["team_uid"], each["pod"]) for each in news] == [
        ("g-0", "a/g-0"),
        ("g-1", "a/g-1"),
    ]
    assert gateway.send("a", job("next", 8)) == []
    (placed,) = gateway.send("a", {"kind": "cancel", "uid": "g", "gang_size": 3})
    assert placed["team_uid"] == "next"


def test_jobs_start_in_the_order_sent(gateway):
    (placed,) = gateway.send("a", job("z", 8), job("a", 8))
    assert placed["team_uid"] == "z"


def test_a_flood_gets_short_turns_and_then_its_rate():
    gateway = MemoryGateway({"teams": {"loud": {"max_events_per_second": 100}}}, cpus=0)
    gateway.write("loud", job("g", gang_size=600), *(job(f"j{index}") for index in range(400)))
    gateway.write("quiet", job("j"))
    assert gateway.turn().forwarded == {"loud": 200, "quiet": 1}
    burst = [gateway.turn() for _ in range(5)]
    assert sum(each.forwarded["loud"] for each in burst) == 300
    (notice,) = (notice for each in burst for notice in each.notices)
    assert "teams.loud.max_events_per_second" in notice.cause
    assert [gateway.turn(1).forwarded["loud"] for _ in range(6)] == [100] * 5 + [0]
    assert len({event.uid for event in gateway.forwarded()}) == 1_001


@pytest.mark.parametrize(
    ("message", "a_second"),
    [
        (job("j", array_size=50), 2),
        (b"junk", 10),
        (job("j", gang_run="x" * 320, role="x" * 320), 50),
    ],
    ids=["array", "refusal", "long"],
)
def test_what_costs_more_counts_as_more(message, a_second):
    gateway = MemoryGateway({"teams": {"a": {"max_events_per_second": 100}}}, cpus=0)
    gateway.write("a", *[message] * 400)
    for _ in range(3):
        gateway.turn()
    before = gateway.streams["a"].place.offset
    gateway.turn(1)
    assert gateway.streams["a"].place.offset - before == a_second


def test_slow_commits_do_not_cut_a_teams_rate():
    gateway = MemoryGateway(cpus=0)
    gateway.write("a", job("g", gang_size=5_000))
    assert [gateway.turn(0.25).forwarded["a"] for _ in range(2)] == [700, 700]
