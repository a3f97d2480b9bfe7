"""The policy reference and the page on rounds say what the code does."""

import re
from pathlib import Path

import msgspec
import pytest
import yaml

from fairtide.formats.policy_file import parse_policy_text
from fairtide.model.errors import InputError
from fairtide.model.policy import Policy, parse_policy
from fairtide.model.reasons import Cause, Wait
from support.scenario import failures

ROOT = Path(__file__).parent.parent
POLICY = (ROOT / "docs" / "policy.md").read_text()
ROUNDS = (ROOT / "docs" / "rounds.md").read_text()


def rows(text):
    return re.findall(r"^\| `([^`]+)` \| (.+?) \| (.+) \|$", text, re.MULTILINE)


def examples(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def flattened(data, prefix=""):
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def test_the_reference_has_every_key_once_with_its_default():
    named = ("queues", "priority_classes", "flavors", "teams")
    policy = parse_policy({key: {"NAME": {}} for key in named})
    documented = [(key, yaml.safe_load(default.strip("`"))) for key, default, _ in rows(POLICY)]
    assert sorted(documented) == sorted(flattened(msgspec.json.decode(policy.full_document())))


@pytest.mark.parametrize("example", examples(POLICY, "yaml"), ids=lambda text: text.split(":")[0])
def test_an_example_is_accepted_or_refused_as_its_comment_says(example):
    text, _, refusal = example.partition("# ")
    if refusal:
        with pytest.raises(InputError, match=f"^{re.escape(refusal.strip())}$"):
            parse_policy_text(text)
    else:
        assert parse_policy_text(text) != Policy()


def test_the_example_of_flavors_is_accepted():
    (example,) = examples((ROOT / "docs" / "flavors.md").read_text(), "yaml")
    assert parse_policy_text(example).flavors


@pytest.mark.parametrize("page", ["rounds.md", "holds.md", "flavors.md", "topology.md"])
def test_the_worked_example_plays_as_shown(page):
    (example,) = examples((ROOT / "docs" / page).read_text(), "text")
    assert failures(example) == []


@pytest.mark.parametrize(
    ("heading", "names"), [("Why a pod waits", Wait), ("Why a pod is stopped", Cause)]
)
def test_every_reason_is_listed_with_its_sentence(heading, names):
    section = ROUNDS.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    listed = {name: meaning for name, meaning, _ in rows(section)}
    assert listed == {each.value: each.sentence for each in names}


@pytest.mark.parametrize("name", [*Wait, *Cause])
def test_some_scenario_expects_each_reason(name):
    scenarios = (ROOT / "tests" / "scenarios").glob("*/*.txt")
    assert any(f": {name}\n" in path.read_text() for path in scenarios)
