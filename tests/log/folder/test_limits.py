"""A folder that someone hands over may be made to unpack without end."""

from contextlib import closing

import fastavro
import pytest

from fairtide.log.contract import MAX_RECORD_BYTES, Damaged, Message
from fairtide.log.folder.log import FolderLog
from fairtide.log.topics import Topic


@pytest.fixture
def folder(tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        log.append(Topic.JOBS, [Message(bytes(60_000)), Message(bytes(MAX_RECORD_BYTES))])
    return tmp_path


def rewritten(folder, codec, value=None):
    path = folder / "jobs.avro"
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        envelopes = [each | {"value": value or each["value"]} for each in reader]
    with path.open("wb") as file:
        fastavro.writer(file, reader.writer_schema, envelopes, codec=codec)
    with closing(FolderLog(folder)) as log:
        return [len(record.value) for record in log.read(Topic.JOBS)]


@pytest.mark.parametrize("codec", ["deflate", "null"])
def test_a_block_is_unpacked_only_up_to_a_limit(folder, codec):
    assert rewritten(folder, codec) == [60_000, MAX_RECORD_BYTES]
    with pytest.raises(Damaged, match="damaged or altered"):
        rewritten(folder, codec, bytes(5 << 20))


def test_a_huge_manifest_is_refused_unread(folder):
    with (folder / "manifest.json").open("ab") as file:
        file.truncate(2 << 20)
    with pytest.raises(Damaged, match="larger than"):
        FolderLog(folder)
