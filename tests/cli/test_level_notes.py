"""Notes on the topology's levels."""

import json

from support.command import in_process


def test_plan_names_a_level_that_no_node_has(tmp_path):
    (tmp_path / "policy.yaml").write_text("topology: {levels: [block, rack]}")
    one = {"kind": "Node", "metadata": {"name": "n", "labels": {"rack": "r1"}}}
    done = in_process("plan", "-", "--policy", "policy.yaml", stdin=json.dumps(one), cwd=tmp_path)
    assert "topology.levels names block, a label that no node has" in done.stderr
    assert "names rack" not in done.stderr
