"""A policy as Kubernetes objects, in files and on the command line."""

import json
import re
from pathlib import Path

import pytest
import yaml

import write_crds
from fairtide.formats.policy_file import parse_policy_text, read_policy
from fairtide.formats.policy_objects.reading import read_objects
from fairtide.formats.policy_objects.writing import as_yaml, objects_of
from fairtide.model.errors import InputError
from fairtide.model.policy import Policy
from support.command import in_process
from support.policy_objects import FLAVORS, policy_with_every_key, pool_object, queue

ROOT = Path(__file__).parents[2]
POOL = pool_object()


def read(*objects, pool=None):
    return parse_policy_text(as_yaml(list(objects)), pool)


def test_the_charts_definitions_are_those_of_the_policys_types():
    stored = {path: path.read_text() for path in write_crds.FOLDER.iterdir()}
    assert stored == write_crds.files(), "run tools/write_crds.py"


@pytest.mark.parametrize("pool", ["default", "gpu"])
@pytest.mark.parametrize("policy", [Policy(), policy_with_every_key()], ids=["none", "all"])
def test_a_policy_comes_back_from_its_objects(policy, pool):
    objects = objects_of(policy, pool)
    assert objects[-1]["kind"] == "FairtidePool"
    assert read(*objects).is_same(policy)
    dump = json.dumps({"kind": "List", "items": objects}, sort_keys=True)
    assert list(parse_policy_text(dump).flavors) == list(FLAVORS if policy.flavors else ())


def test_no_two_queues_of_any_pools_share_a_name():
    policy = parse_policy_text("queues: {a: , A: , gpu--a: , b--a: }")
    pools = ("default", "gpu", "gpu--b")
    names = [each["metadata"]["name"] for pool in pools for each in objects_of(policy, pool)[:-1]]
    assert len(set(names)) == 12
    assert {"a", "gpu--a"} <= set(names)


def test_text_that_kubectl_would_take_for_a_flag_or_number_is_quoted():
    text = as_yaml([queue("y", namespaces=["n", "1e3", "089", "0o7", "ny"])])
    assert re.findall("'(.+)'", text) == ["y", "n", "1e3", "089", "0o7"]


@pytest.mark.parametrize(
    ("objects", "complaint"),
    [
        (
            [queue("a", wieght=2), POOL],
            "line 6: FairtideQueue a: spec.wieght: unknown key; did you mean weight?",
        ),
        ([queue("a", limit={"memory": 16}), POOL], "spec.limit.memory: '16' would be 16 bytes"),
        (
            [queue("a", limit={"cpu": 1}, reservation={"cpu": 2}), POOL],
            "FairtideQueue a: spec: reservation.cpu (2) is above limit.cpu (1)",
        ),
        ([queue("a"), queue("a.b.c"), POOL], "FairtideQueue a.b.c: spec: its parent, 'a.b', is"),
        ([queue("a", aliases=["b"]), queue("b"), POOL], "a: spec.aliases: 'b' means b too"),
        ([queue("a", limit={"cpu@x": 1}), POOL], "a: spec.limit.cpu@x: the flavor 'x' is unknown"),
        ([queue("a"), queue("b", path="a"), POOL], "FairtideQueue a is the queue 'a' too"),
        ([queue("a"), queue("a"), POOL], "it is also defined at line 1"),
        ([queue("a", path=["a"]), POOL], "spec.path: expected a name"),
        ([queue("a"), queue("b", pool="gup"), POOL], "there is no FairtidePool 'gup'"),
        ([queue("a")], "make no policy without a FairtidePool"),
        ([POOL], "if that is meant, set any_queue: true"),
        ([queue("a"), pool_object(any_queue=True)], "spec.any_queue: the pool has a FairtideQueue"),
        ([pool_object(queues={"a": {}})], "spec.queues: each queue is a FairtideQueue"),
        ([queue("a"), pool_object(flavors={"x": {}})], "spec.flavors: expected a list"),
        ([queue("a"), pool_object(flavors=["x"])], "spec.flavors[0]: it has no name"),
        ([queue("a"), pool_object(flavors=[{"name": "x"}, {"name": "x"}])], "is listed twice"),
        ([queue("a"), pool_object(flavors=[{"name": "x y"}])], "default: spec.flavors.x y: a name"),
        ([queue("a") | {"kind": "FairtideQeue"}, POOL], "did you mean FairtideQueue?"),
        ([queue("a") | {"kind": "Queue"}, POOL], "kind: it is unknown"),
        ([queue("a") | {"apiVersion": "fairtide/v1"}, POOL], "expected fairtide.io/v1alpha1"),
        ([queue("a") | {"sepc": {}}, POOL], "sepc: unknown key; did you mean spec?"),
        ([queue("a") | {"spec": None}, POOL], "spec: expected keys and values"),
        ([queue("a") | {"metadata": []}, POOL], "metadata: it has no name"),
        ([{"kind": "ClusterQueue"}], "`fairtide import` makes a policy"),
        ([POOL, {"queues": {}}], "it has no `kind`"),
    ],
)
def test_a_mistake_is_refused_with_its_object_and_key(objects, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        read(*objects)


def test_each_object_that_is_wrong_in_itself_is_named_at_once():
    queues = [queue("a", weight=-1), queue("b"), queue("c", limit={"gpu": 1})]
    reading = read_objects(pool_object(scarcity={"cpu": "x"}), queues)
    assert [each.raw["metadata"]["name"] for each in reading.faults] == ["a", "c", "default"]
    assert (reading.policy, list(reading.queues)) == (None, ["b"])


def test_the_pool_chooses_among_several_and_other_kinds_are_passed_over():
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml"}}
    both = (namespace, queue("a"), POOL, queue("b", pool="gpu"), pool_object("gpu"))
    assert list(read(*both, pool="gpu").queues) == ["b"]
    with pytest.raises(InputError, match=r"several pools \(default, gpu\)"):
        read(*both)


def test_plan_decides_alike_with_a_file_and_with_its_objects():
    file, cluster = ROOT / "examples/policy.yaml", ROOT / "examples/cluster.yaml"
    printed = in_process("objects", file, "--pool=gpu").stdout
    assert parse_policy_text(printed).is_same(read_policy(file))
    assert list(yaml.safe_load_all(printed))[-1]["metadata"] == {"name": "gpu"}
    plans = [in_process("plan", cluster, "--policy", each, stdin=printed) for each in ("-", file)]
    by_objects, by_file = (each.stdout.partition("\n")[2] for each in plans)  # after the time
    assert by_objects == by_file != ""


def test_import_prints_its_policy_as_objects():
    spec = {"weight": 2, "capability": {"cpu": "8"}}
    theirs = json.dumps(
        queue("ml", **spec) | {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
    )
    plain, objects = (
        in_process("import", "-", *more, stdin=theirs) for more in ([], ["--objects"])
    )
    assert "kind: FairtideQueue" in objects.stdout
    assert parse_policy_text(objects.stdout).is_same(parse_policy_text(plain.stdout))
    assert objects.stderr == plain.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [([], "give a policy file, or a pool"), (["-", "--pool=Big Pool"], "--pool: pool name")],
)
def test_objects_says_what_it_lacks(arguments, complaint):
    done = in_process("objects", *arguments, stdin="{}")
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_the_manuals_objects_are_accepted():
    page = (ROOT / "docs/queue-objects.md").read_text()
    (example,) = re.findall(r"^```yaml\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert list(parse_policy_text(example).queues) == ["research", "research.vision"]
