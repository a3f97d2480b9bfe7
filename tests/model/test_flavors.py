import json

import pytest

from fairtide.formats.policy_file import parse_policy_text
from fairtide.ledger import Ledger
from fairtide.model.accelerators import Accelerators
from fairtide.model.errors import InputError
from fairtide.model.events import PolicyEvent
from fairtide.model.flavors import Flavors
from fairtide.model.policy import Policy, parse_policy, parse_policy_document
from fairtide.model.quantity import GPU, format_amount, parse_amount

FLAVORS = {"z": {"node_labels": {"m": ["x", "y"], "zone": ["1"]}}, "a": {}}


def test_a_node_has_the_first_flavor_of_which_it_matches_every_label():
    flavors = Flavors(parse_policy({"flavors": FLAVORS}))
    assert flavors.of({"m": "y", "zone": "1"}) == "z"
    assert flavors.of({"m": "y"}) == "a"


def test_documents_keep_the_order_of_flavors_and_omit_them_if_there_are_none():
    policy = parse_policy({"flavors": FLAVORS})
    for document in (policy.document(), policy.full_document()):
        assert list(parse_policy_document(document).flavors) == ["z", "a"]
    assert "flavors" not in Policy().full_document()


@pytest.mark.parametrize(
    "section",
    [
        {"queues": {"q": {"reservation": {"cpu@b": 1}}}},
        {"queues": {"q": {"limit": {"cpu@b": 1}}}},
        {"queues": {"q": {"resource_weights": {"cpu@b": 1}}}},
        {"priority_classes": {"c": {"max_fraction_per_queue": {"cpu@b": 1}}}},
        {"round": {"max_fraction_per_round": {"cpu@b": 1}}},
        {"nodes": {"min_held_by_others": {"cpu@b": 1}}},
        {"scarcity": {"cpu@b": 1}},
    ],
)
def test_wherever_a_resource_is_it_may_name_a_listed_flavor_and_no_other(section):
    parse_policy({"flavors": {"b": {}}, **section})
    with pytest.raises(InputError, match="cpu@b: the flavor 'b' is unknown; flavors lists z, a"):
        parse_policy({"flavors": FLAVORS, **section})


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("flavors: {a: {}}\nscarcity:\n  nvidia.com/gpu@b: 1", "line 3: scarcity.nvidia.com/gpu@b"),
        ("flavors: {a: {}}\nscarcity: {gpu@a: 1}", "no Kubernetes resource"),
        ("flavors: {a: {}}\nqueues: {q: {limit: {memory@a: 4}}}", "memory@a"),
        ("flavors: {a: {}}\nqueues: {q: {limit: {cpu: 1}, reservation: {cpu@a: 2}}}", "is above"),
        ("flavors: {a: {}}\nnodes: {accelerators: [x.io/y@a]}", "without its flavor"),
        ("flavors: {a.b: {}}", "letters, digits"),
        ("flavors: {a: {node_labels: {m: []}}}", "lists no value"),
        ("flavors: {a: {node_labels: {m: x}}}", "expected a list"),
    ],
)
def test_a_mistake_is_refused(text, problem):
    with pytest.raises(InputError, match=problem):
        parse_policy_text(text)


def test_an_unknown_flavor_is_rejected_unless_the_first_release_accepted_it():
    document = json.dumps({"queues": {"q": {"limit": {f"{GPU}@h100": 1}}}})
    ledger, event = Ledger(), PolicyEvent(time_ms=1, document=document)
    with pytest.raises(InputError, match="'h100' is unknown"):
        ledger.fold(event)
    ledger.fold(event, accepted=True)
    assert Ledger.load(ledger.dump()).policy == ledger.policy != Policy()


@pytest.mark.parametrize(("resource", "text"), [("cpu", "1500m"), ("memory", "4Gi"), (GPU, "2")])
def test_a_flavored_resource_has_the_plain_one_s_units(resource, text):
    assert parse_amount(f"{resource}@a", text) == (amount := parse_amount(resource, text))
    assert format_amount(f"{resource}@a", amount) == text


@pytest.mark.parametrize("resource", ["nvidia.com/mig-1g.5gb", "nvidia.com/gpu.shared"])
def test_slices_are_accelerators_if_whole_gpus_are(resource):
    assert Accelerators([GPU])[resource]
    assert not Accelerators(["amd.com/gpu"])[resource]
