"""Files past a limit are refused, without being read or expanded, in few words."""

import io
import json
import sys

import pytest

from fairtide.formats import documents, trace, yaml_text
from fairtide.formats.documents import MEBIBYTE, read_documents
from fairtide.formats.manifests import read_manifests
from fairtide.formats.policy_file import read_policy
from fairtide.formats.trace import read_jobs, read_nodes
from fairtide.model.errors import InputError

LONG = "x" * 100_000
POD = "kind: Pod\nmetadata: {name: p}\n"


def read_objects(path):
    return read_manifests([path], now_ms=1)


@pytest.fixture
def refusal(tmp_path):
    def refusal(read, text, size_mib=0, end=b""):
        with (tmp_path / "f").open("wb") as file:
            file.write(text.encode())
            if size_mib:
                file.seek(size_mib * MEBIBYTE)
                file.write(end)
        with pytest.raises(InputError) as error:
            read(tmp_path / "f")
        return str(error.value).removeprefix(f"{tmp_path / 'f'}: ")

    return refusal


@pytest.mark.parametrize(
    ("read", "opening", "size_mib", "message"),
    [
        (read_objects, POD, 900, "as YAML, it is larger than the limit of 128 MiB; use JSON"),
        (read_objects, '["' + " " * 5 * MEBIBYTE, 1024, "it is larger than the limit of 1,024 MiB"),
        (read_objects, "[INFO] up", 900, "line 1, column 2: not valid JSON: Expecting value"),
        (read_policy, "{}", 4, "it is larger than the limit of 4 MiB"),
        (read_jobs, "name", 128, "it is larger than the limit of 128 MiB"),
    ],
    ids=range(5),
)
def test_a_large_file_is_refused_by_its_opening(refusal, read, opening, size_mib, message):
    # Reading all of it would find the last byte, which is no text.
    assert refusal(read, opening, size_mib, end=b"\xff") == message


class Endless(io.RawIOBase):
    sent_bytes = 0

    def readable(self):
        return True

    def readinto(self, buffer):
        buffer[:] = b"#" * len(buffer)
        self.sent_bytes += len(buffer)
        return len(buffer)


def test_endless_yaml_on_standard_input_is_read_only_to_its_limit(monkeypatch):
    source = Endless()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(source)))
    with pytest.raises(InputError, match="standard input: as YAML, it is larger than"):
        read_objects("-")
    assert source.sent_bytes < 130 * MEBIBYTE


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_json_is_read_whole_wherever_its_opening_ends(monkeypatch, encoding):
    item = {"text": '\U0001f600 é \\ "' * 3, "n": -1.5e-30, "flags": [True, False, None]}
    text = json.dumps([item]) + "\n" + json.dumps(item, ensure_ascii=False, indent=20)
    expected = documents.parse_documents(text)
    data = text.encode(encoding)
    for size in range(4, len(data) + 2):
        monkeypatch.setattr(documents, "_OPENING_BYTES", size)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert read_documents("-") == expected


@pytest.mark.parametrize("read", [read_objects, read_policy])
@pytest.mark.parametrize(
    "text",
    [
        f"a: &a {LONG}\nb: [{'*a, ' * 400}]",
        f"a: &a {{k: {LONG}}}\nb: [{'{<<: *a}, ' * 400}]",
        f"a: &a {{? {LONG} : v}}\nb: [&b [{'*a, ' * 20}], {'*b, ' * 20}]",
    ],
    ids=["values", "merges", "keys"],
)
def test_aliases_are_limited_in_bytes(refusal, read, text):
    assert refusal(read, text) == "line 2: aliases may expand to at most 32 MiB"


def test_merges_within_merges_are_limited(refusal, monkeypatch):
    monkeypatch.setattr(yaml_text, "MAX_MERGED_KEYS", 1_000)
    keys = ", ".join(f"k{number}: v" for number in range(100))
    text = "a: " + "{<<: " * 11 + f"{{{keys}}}" + "}" * 11
    assert refusal(read_objects, text) == "line 1: << may merge at most 1,000 keys"


def test_rows_are_counted_before_any_is_read(refusal, monkeypatch):
    monkeypatch.setattr(trace, "MAX_NODES", 3)
    text = "name,cpu\n\na,bad\nb,1\nc,1\nd,1\n"
    assert refusal(read_nodes, text) == "line 6: the trace is over the limit of 3 nodes"
    assert "'bad' is not a quantity" in refusal(read_nodes, text.replace("d,1", ","))


def test_a_line_of_a_table_is_limited(refusal):
    message = "line 2: it is over the limit of 1,000,000 characters"
    assert refusal(read_nodes, "name\na" + "," * 1_000_000) == message


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_policy, f"queues: {{a: {{weight: {LONG}}}}}"),
        (read_policy, f"queues: {{a: {{weight: -1.{'0' * 100_000}}}}}"),
        (read_policy, f"queues: {{a: {{static: {LONG}}}}}"),
        (read_policy, f"preemption: {{mode: {'a ' * 50_000}}}"),
        (read_policy, f"? {LONG}\n: 1"),
        (read_policy, f"? {LONG}\n: 1\n? {LONG}\n: 1"),
        (read_policy, f"a: *{LONG}"),
        (read_objects, f'{{"{LONG}": 1, "{LONG}": 2}}'),
        (read_objects, f"kind: Pod\nmetadata: {{name: {LONG}}}"),
        (read_objects, f"{POD}spec: {{priority: {LONG}}}"),
        (read_objects, f"kind: Pod\nmetadata: {{name: n, creationTimestamp: {LONG}}}"),
        (read_nodes, f"name,cpu {LONG}\nn,1"),
    ],
    ids=range(12),
)
def test_a_message_is_short_however_long_the_value(refusal, read, text):
    assert len(refusal(read, text)) < 300
