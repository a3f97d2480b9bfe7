import json
import random
import subprocess
import sys
from contextlib import closing, suppress

import fastavro
import pytest

from fairtide.log.contract import Damaged, LogError, Message, Record, Span, Trimmed
from fairtide.log.folder.log import FolderLog
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError

DECISIONS, ROUNDS = Topic.DECISIONS, Topic.ROUNDS
RECORDS = [Record(number, b"decision %d" % number) for number in range(6)]

# Commits rounds until it is killed, or until its files reach a size limit, as on a full disk.
WRITER = """
import os, resource, sys
from pathlib import Path
from fairtide.log.contract import CommitUnknown, Message
from fairtide.log.folder.log import FolderLog
from fairtide.log.topics import Topic

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]),) * 2)
writer = FolderLog(Path(sys.argv[1]), group_commits=sys.argv[2] == "True").lead()
for number in range(5_000):
    try:
        writer.commit({
            Topic.DECISIONS: [Message(b"%d" % number)],
            Topic.ROUNDS: [Message(os.urandom(20_000), b"%d" % number)],
        })
    except CommitUnknown as error:
        sys.exit(str(error))
    print(number, flush=True)
"""


@pytest.fixture
def folder(tmp_path):
    with closing(FolderLog.create(tmp_path, "gpu")) as log:
        writer = log.lead()
        for record in RECORDS:
            writer.commit({DECISIONS: [Message(record.value)], ROUNDS: [Message(b"round")]})
    return tmp_path


def start_writer(folder, *, grouped, limit_bytes=1 << 30):
    FolderLog.create(folder).close()
    command = [sys.executable, "-c", WRITER, str(folder), str(grouped), str(limit_bytes)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def whole_rounds(folder):
    """Count the rounds, having checked that they are whole and that writing can go on."""
    with closing(FolderLog(folder)) as log:
        assert log.verify() == []
        numbers = [int(record.key) for record in log.read(ROUNDS)]
        assert [int(record.value) for record in log.read(DECISIONS)] == numbers
        assert numbers == list(range(len(numbers)))
        log.lead().commit({ROUNDS: [Message(b"next")]})
    with (folder / "rounds.avro").open("rb") as file:
        assert len(list(fastavro.reader(file))) == len(numbers) + 1
    assert FolderLog(folder).verify() == []
    return len(numbers)


def rewrite(path, change, *, keep_marker=False, **options):
    marker = path.read_bytes()[-16:] if keep_marker else b""
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        envelopes = change(list(reader))
    with path.open("wb") as file:
        fastavro.writer(file, reader.writer_schema, envelopes, sync_marker=marker, **options)
    return [Record(**envelope) for envelope in envelopes]


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def readable(folder):
    records = []
    with suppress(Damaged):
        records.extend(FolderLog(folder).read(DECISIONS))
    return records


def test_stock_fastavro_reads_the_files(folder):
    with (folder / "decisions.avro").open("rb") as file:
        reader = fastavro.reader(file)
        assert reader.codec == "deflate"
        assert [Record(**envelope) for envelope in reader] == RECORDS
    assert FolderLog(folder).pool == "gpu"


def test_a_new_log_never_goes_where_something_is(folder, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    (other / "notes.txt").touch()
    for place in (folder, other):
        with pytest.raises(InputError, match="not empty"):
            FolderLog.create(place)
    with pytest.raises(InputError, match="can't create"):
        FolderLog.create(other / "notes.txt")
    with pytest.raises(InputError, match="not a log folder"):
        FolderLog(other)
    assert [path.name for path in other.iterdir()] == ["notes.txt"]
    assert readable(folder) == RECORDS


def test_a_second_writer_is_refused_but_may_follow(folder):
    first, second = FolderLog(folder), FolderLog(folder)
    follower = second.follow({DECISIONS: 6})
    first.lead().commit({DECISIONS: [Message(b"first")]})
    with pytest.raises(InputError, match="another writer"):
        second.lead()
    with pytest.raises(InputError, match="another writer"):
        second.append(Topic.PODS, [Message(b"")])
    assert follower.poll() == {DECISIONS: [Record(6, b"first")]}
    first.close()
    assert second.lead().commit({DECISIONS: [Message(b"second")]}) == {DECISIONS: (7, 8)}
    second.close()


def test_an_uncommitted_tail_is_ignored_and_then_cut(folder):
    path = folder / "decisions.avro"
    committed = path.read_bytes()
    edit_manifest(folder, lambda manifest: manifest.update(closed=False))
    with path.open("a+b") as file:
        fastavro.writer(file, None, [{"offset": 6, "key": None, "value": b"uncommitted"}])
        file.write(b"half a block")
    with closing(FolderLog(folder)) as log:
        assert list(log.read(DECISIONS)) == list(log.read_backwards(DECISIONS))[::-1] == RECORDS
        assert log.verify() == []
        log.lead()
    assert path.read_bytes() == committed


@pytest.mark.parametrize("grouped", [False, True])
def test_a_kill_leaves_whole_rounds(tmp_path, grouped):
    acknowledged = 450 if grouped else 20
    with start_writer(tmp_path, grouped=grouped) as process:
        for _ in range(acknowledged):
            assert process.stdout.readline()
        process.kill()
    assert whole_rounds(tmp_path) >= (200 if grouped else acknowledged)


def test_a_full_disk_loses_no_committed_round(tmp_path):
    with start_writer(tmp_path, grouped=False, limit_bytes=150_000) as process:
        acknowledged, message = process.communicate()
    assert message == f"can't write to {tmp_path}: File too large\n"
    assert whole_rounds(tmp_path) == len(acknowledged.split()) == 7


def test_grouped_commits_read_alike_before_and_after_they_are_written(tmp_path):
    log = FolderLog.create(tmp_path, group_commits=True)
    follower = log.follow({DECISIONS: 0})
    offsets = []
    for number in range(300):
        log.append(DECISIONS, [Message(bytes(50_000))])
        if number % 7 == 0:
            offsets += [record.offset for record in follower.poll(max_records=5)[DECISIONS]]
    offsets += [record.offset for record in follower.poll()[DECISIONS]]
    assert offsets == [record.offset for record in log.read(DECISIONS)] == list(range(300))
    assert FolderLog(tmp_path).span(DECISIONS).end in range(1, 300)
    log.close()
    assert FolderLog(tmp_path).span(DECISIONS).end == 300


@pytest.mark.parametrize("keep_marker", [False, True])
@pytest.mark.parametrize("codec", ["null", "deflate"])
@pytest.mark.parametrize(
    "change",
    [
        lambda envelopes: [envelopes[0] | {"value": b"forged"}, *envelopes[1:]],
        lambda envelopes: envelopes[:2] + envelopes[3:],
        lambda envelopes: envelopes[:3] + envelopes[1:] * 50,
    ],
    ids=["changed", "removed", "added"],
)
def test_a_rewritten_file_is_reported_and_still_read(folder, change, codec, keep_marker):
    records = rewrite(folder / "decisions.avro", change, codec=codec, keep_marker=keep_marker)
    assert readable(folder) == records
    (fault,) = FolderLog(folder).verify()
    assert "decisions.avro" in fault
    with pytest.raises(Damaged, match="nothing more can be written"):
        FolderLog(folder).lead()


def test_records_added_to_a_closed_log_are_reported_and_read(folder):
    with (folder / "decisions.avro").open("a+b") as file:
        fastavro.writer(file, None, [{"offset": 6, "key": None, "value": b"added"}])
    assert readable(folder) == [*RECORDS, Record(6, b"added")]
    assert "bytes more than were committed" in FolderLog(folder).verify()[0]


def test_a_cut_at_any_byte_is_damage(folder):
    path = folder / "decisions.avro"
    content = path.read_bytes()
    log = FolderLog(folder)
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(Damaged, match=r"decisions\.avro.*cut short"):
            list(log.read(DECISIONS))
        assert len(log.verify()) == 1
    assert readable(folder) == RECORDS[:-1]


def test_any_changed_byte_is_reported_and_raises_only_damaged(folder):
    path = folder / "decisions.avro"
    content = path.read_bytes()
    log = FolderLog(folder)
    chance = random.Random(1)
    for at, byte in enumerate(content):
        path.write_bytes(content[:at] + bytes([byte ^ chance.randint(1, 255)]) + content[at + 1 :])
        for reading in (log.read(DECISIONS), log.read(DECISIONS, 3), log.read_backwards(DECISIONS)):
            with suppress(Damaged):
                list(reading)
        assert len(log.verify()) == 1


def test_a_missing_or_foreign_file_is_damage(folder):
    (folder / "decisions.avro").unlink()
    with (folder / "ledger.avro").open("wb") as file:
        fastavro.writer(file, "string", ["not an envelope"])
    for topic in (DECISIONS, Topic.LEDGER):
        with pytest.raises(Damaged, match=f"{topic}.avro"):
            list(FolderLog(folder).read(topic))
    assert len(FolderLog(folder).verify()) == 2


@pytest.mark.parametrize("field", ["records", "length_bytes", "crc32", "next_offset"])
@pytest.mark.parametrize("value", [-1, 5, 2**70])
def test_a_manifest_that_differs_from_its_files_is_reported(folder, field, value):
    edit_manifest(folder, lambda manifest: manifest["topics"]["rounds"].update({field: value}))
    try:
        (fault,) = FolderLog(folder).verify()
    except Damaged as error:
        fault = str(error)
    assert "rounds.avro" in fault or "manifest.json" in fault


@pytest.mark.parametrize("text", [None, b"", b"\xff", b"[]", b'{"format_version": 1}'])
def test_a_lost_or_garbled_manifest_is_damage(folder, text):
    path = folder / "manifest.json"
    path.unlink() if text is None else path.write_bytes(text)
    with pytest.raises(Damaged, match=r"manifest\.json"):
        FolderLog(folder)


def test_a_newer_format_is_refused(folder):
    (folder / "manifest.json").write_text('{"format_version": 2, "topics": "elsewhere"}')
    with pytest.raises(InputError, match=r"format version 2.*newer Fairtide"):
        FolderLog(folder)


def test_a_folder_is_not_trimmed(folder):
    with pytest.raises(InputError, match="can't be trimmed"):
        FolderLog(folder).trim(DECISIONS, 1)


def test_an_export_keeps_its_offsets(tmp_path):
    records = [Record(offset, bytes(3_000)) for offset in range(102, 1_000, 3)]
    with closing(FolderLog.create(tmp_path)) as export:
        export.copy_topic(DECISIONS, Span(100, 1_005), iter(records))
        with pytest.raises(LogError, match="already holds"):
            export.copy_topic(DECISIONS, Span(0, 0), [])
        with pytest.raises(Damaged, match="out of place"):
            export.copy_topic(ROUNDS, Span(100, 1_005), records + records)
    log = FolderLog(tmp_path)
    assert log.verify() == []
    assert log.span(DECISIONS) == (100, 1_005)
    for at in range(100, 1_006, 5):
        before = [record for record in records if record.offset < at]
        assert next(log.read(DECISIONS, at), None) == [*records, None][len(before)]
        assert next(log.read_backwards(DECISIONS, at), None) == [None, *before][-1]
    follower = log.follow({DECISIONS: 100})
    assert follower.poll() == {DECISIONS: records}
    assert follower.caught_up
    with pytest.raises(Trimmed):
        list(log.read(DECISIONS, 99))
