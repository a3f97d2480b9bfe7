"""Whatever is done to a log folder, replay names the first round that it makes wrong."""

import zlib
from random import Random

import pytest
from msgspec.structs import replace

from fairtide.engine import ENGINE_REVISION
from fairtide.log import snapshots
from fairtide.log.codec import Codec, encode
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision
from fairtide.model.rounds import Reject, round_hash
from fairtide.model.rows import NodeRow, PodRow
from fairtide.model.shape import Shape
from fairtide.model.state import PodRecord

both_ways = pytest.mark.parametrize("mend", [False, True], ids=["plain", "manifest-mended"])


def decoded(entry):
    return None if entry["value"] == b"garbage" else Codec().decode(entry["value"])


def index_of(entries, kind=object, **fields):
    for index, record in enumerate(map(decoded, entries)):
        if isinstance(record, kind) and all(
            getattr(record, k, None) == v for k, v in fields.items()
        ):
            return index
    raise LookupError(fields)


def change(where, **fields):
    def edit(entries):
        entry = entries[index_of(entries, **where)]
        entry["value"] = encode(replace(decoded(entry), **fields))

    return edit


def remove(where, renumber=False):
    def edit(entries):
        del entries[index_of(entries, **where)]
        for offset, entry in enumerate(entries if renumber else ()):
            entry["offset"] = offset

    return edit


def add(where, renumber=False, **fields):
    def edit(entries):
        index = index_of(entries, **where)
        forged = encode(replace(decoded(entries[index]), **fields))
        entries.insert(index, {**entries[index], "value": forged})
        for offset, entry in enumerate(entries if renumber else ()):
            entry["offset"] = offset

    return edit


def append(where, **fields):
    def edit(entries):
        forged = encode(replace(decoded(entries[index_of(entries, **where)]), **fields))
        entries.append({"offset": entries[-1]["offset"] + 1, "key": None, "value": forged})

    return edit


def change_round(number, rehash=False, **fields):
    def edit(entries):
        envelope = decoded(entries[number - 1])
        record = encode(replace(Codec().decode(envelope.record), **fields))
        sealed = round_hash(record) if rehash else envelope.hash
        entries[number - 1]["value"] = encode(replace(envelope, record=record, hash=sealed))

    return edit


def change_snapshot(entries):
    records = [
        replace(record, node="default/n9") if isinstance(record, PodRecord) else record
        for record in snapshots.unpack(Codec(), 1, [entries[0]["value"]])
    ]
    (entries[0]["value"],), _, _ = snapshots.pack(
        1, map(snapshots.framed, records), ENGINE_REVISION
    )


def change_schema(entries):
    entry = next(each for each in entries if b'"name":"fairtide.Overload"' in each["value"])
    entry["value"] = entry["value"].replace(b"since_ms", b"until_ms")


C_PLACED = {"kind": Decision, "uid": "c", "round": 2}
NODE_ROW = {"kind": NodeRow, "round": 3}
TAMPERINGS = {
    "changed input": (
        ("jobs", change({"uid": "c"}, shape=Shape(requests={"cpu": "500m"}))),
        (2, "an input was changed, at jobs offsets 2-4", 'requests.cpu is "1" in the log'),
    ),
    "changed input that decides nothing": (
        ("nodes", change({"name": "n2"}, source="someone else")),
        (6, "an input was changed", "the NodeEvent of n2"),
    ),
    "removed input": (
        ("jobs", remove({"uid": "c"})),
        (2, "an input was removed", "default/c placed on n1"),
    ),
    "removed input, renumbered": (
        ("jobs", remove({"uid": "c"}, True)),
        (2, "an input was changed"),
    ),
    "changed decision": (
        ("decisions", change(C_PLACED, node="n7")),
        (2, "default/c placed", 'node is "n7" in the log, and "n1" on replay'),
    ),
    "removed decision": (
        ("decisions", remove(C_PLACED)),
        (2, "lacks decision", "default/c placed"),
    ),
    "removed decision, renumbered": (("decisions", remove(C_PLACED, True)), (2, "lacks decision")),
    "added decision": (
        ("decisions", add(C_PLACED, pod="default/x", uid="x")),
        (2, "decisions holds", "default/x placed"),
    ),
    "added decision, renumbered": (
        ("decisions", add(C_PLACED, True, pod="default/x", uid="x")),
        (2, "default/x placed"),
    ),
    "decision added at the end": (
        ("decisions", append(C_PLACED, pod="default/x", round=6)),
        (7, "default/x placed", "no round accounts for"),
    ),
    "changed row": (
        ("ledger", change(NODE_ROW, available={"cpu": "64"})),
        (3, "the NodeRow of n1", 'available.cpu is "64"'),
    ),
    "removed row": (("ledger", remove(NODE_ROW)), (3, "ledger lacks the NodeRow of n1")),
    "added row": (
        ("ledger", add({"kind": PodRow, "round": 3}, pod="default/x")),
        (3, "ledger holds the PodRow of default/x"),
    ),
    "changed reject": (("rejects", change({"kind": Reject}, cause="none")), (2, 'cause is "none"')),
    "removed reject": (
        ("rejects", remove({"kind": Reject})),
        (2, "lacks the reject of jobs offset 2"),
    ),
    "added reject": (("rejects", add({"kind": Reject}, offset=3)), (2, "reject of jobs offset 3")),
    "removed round": (("rounds", lambda entries: entries.pop(2)), (3, "round 4 is in its place")),
    "removed first round": (("rounds", lambda entries: entries.pop(0)), (1, "is missing")),
    "repeated round": (
        ("rounds", lambda entries: entries.insert(2, entries[2])),
        (4, "round 3 is in its place"),
    ),
    "changed round": (
        ("rounds", change_round(2, next_deadline_ms=5)),
        (2, "next_deadline_ms is 5"),
    ),
    "changed round, rehashed": (
        ("rounds", change_round(2, True, snapshot_records=5)),
        (2, "snapshot_records is 5 in the log, and 0 on replay"),
    ),
    "changed link": (
        ("rounds", change_round(2, previous_hash="00")),
        (2, "doesn't match its hash"),
    ),
    "round passed off as another revision's": (
        ("rounds", change_round(2, engine_revision=0)),
        (2, "doesn't match its hash"),
    ),
    "harmless change of a round, rehashed": (
        ("rounds", change_round(2, True, schemas_end=1)),
        (2, "round 3 names another hash"),
    ),
    "changed snapshot": (
        ("snapshots", change_snapshot),
        (1, "in its snapshot, the state of pod default/a", '"default/n9"'),
    ),
    "removed snapshot": (("snapshots", lambda entries: entries.pop(0)), (1, "snapshot lacks")),
    "changed schema": (("schemas", change_schema), (1, "the schema of Overload was changed")),
    "removed schema": (("schemas", lambda entries: entries.pop(0)), (1, "removed from, schemas")),
    "last round cut off": (("rounds", lambda entries: entries.pop()), (6, "cut off")),
}


@both_ways
@pytest.mark.parametrize("name", TAMPERINGS)
def test_tampering_is_named_with_its_round(folder, name, mend):
    (topic, edit), (number, *words) = TAMPERINGS[name]
    folder.rewrite(topic, edit, mend=mend)
    verdict = folder.replay()
    if name == "decision added at the end" and not mend:  # it lies past the committed end
        number, words = None, ["decisions.avro was rewritten"]
    assert not verdict.verified
    assert verdict.fault.round == number, verdict.fault
    for each in words:
        assert each in verdict.fault.difference


def test_a_file_written_anew_with_the_same_records_is_noticed(folder):
    folder.rewrite("jobs", lambda entries: None)
    fault = folder.replay().fault
    assert fault.round is None
    assert "jobs.avro was rewritten" in fault.difference


def test_a_snapshot_that_another_zlib_compressed_verifies(folder):
    def recompress(entries):
        chunk = decoded(entries[0])
        entries[0]["value"] = encode(
            replace(chunk, data=zlib.compress(zlib.decompress(chunk.data), 0))
        )

    folder.rewrite("snapshots", recompress, mend=True)
    assert folder.replay().verified


def test_a_tail_cut_off_every_file_shows_only_against_a_kept_hash(folder):
    def drop_round_six(entries):
        entries[:] = [each for each in entries if getattr(decoded(each), "round", 0) != 6]

    folder.rewrite("rounds", lambda entries: entries.pop(), mend=True)
    for topic in ("decisions", "ledger", "snapshots"):
        folder.rewrite(topic, drop_round_six, mend=True)
    assert folder.replay().last_round == 5
    fault = folder.replay(expect={6: folder.steps[5].hash}).fault
    assert (fault.round, fault.difference[:38]) == (6, "it is missing: the log ends at round 5")


def test_a_rewritten_chain_shows_only_against_a_kept_hash(folder):
    folder.reseal(lambda record: replace(record, schemas_end=1) if record.number == 2 else record)
    assert folder.replay().verified
    fault = folder.replay(expect={6: folder.steps[5].hash}).fault
    assert fault.round == 6
    assert "not the one expected" in fault.difference


@pytest.mark.parametrize("topic", Topic)
def test_a_missing_file_fails(folder, topic):
    folder.file(topic).unlink()
    verdict = folder.replay()
    assert not verdict.verified
    assert f"{topic}.avro is missing" in verdict.fault.difference


def test_a_file_cut_short_anywhere_fails(folder):
    whole = folder.file("rejects").read_bytes()
    # Cuts within the header's schema are all alike, and the folder log's own tests make each one.
    start, end = whole.index(b'{"'), whole.index(b"]}\0")
    for length in [*range(start), *range(start, end, 32), *range(end, len(whole))]:
        folder.file("rejects").write_bytes(whole[:length])
        fault = folder.replay(to_round=2).fault
        assert fault.round == 2
        assert "rejects.avro" in fault.difference


@pytest.mark.parametrize("topic", Topic)
def test_a_cut_or_a_flipped_byte_in_any_file_fails_and_names_it(folder, topic):
    whole, random = folder.file(topic).read_bytes(), Random(topic.value)
    for at in [0, len(whole) - 1, *random.sample(range(len(whole)), 6)]:
        flipped = whole[:at] + bytes([whole[at] ^ 1 << random.randrange(8)]) + whole[at + 1 :]
        for content in (whole[:at], flipped):
            folder.file(topic).write_bytes(content)
            verdict = folder.replay()
            assert not verdict.verified
            assert "can't be replayed" not in verdict.fault.difference
            assert any(f"{topic}.avro" in fault for fault in verdict.storage_faults)
