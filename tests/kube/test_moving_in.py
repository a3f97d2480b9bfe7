"""The commands of the page on moving in, as they are written, with the real kubectl.

Where it links to an install of the chart, the test starts that release's programs and webhook.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from control_plane import Cluster, JobController, program
from support.kube import Deployment, node, thing
from support.pools import FAIRTIDE, eventually
from support.webhook import Webhook

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "moving-in.md").read_text()
KUEUE = "kueue.x-k8s.io/v1beta2"
THEIR_KINDS = [
    *((KUEUE, kind, f"{kind}s") for kind in ("ClusterQueue", "Cohort", "LocalQueue")),
    *((KUEUE, "ResourceFlavor", "resourceflavors"), (KUEUE, "Topology", "topologies")),
    (KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses"),
    ("scheduling.volcano.sh/v1beta1", "Queue", "queues"),
]


def definition(api_version, kind, plural):
    (group, version), plural = api_version.split("/"), plural.lower()
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    spec = {
        "group": group,
        "scope": "Namespaced" if kind == "LocalQueue" else "Cluster",
        "names": {"kind": kind, "plural": plural},
        "versions": [served | {"schema": {"openAPIV3Schema": anything}}],
    }
    name = f"{plural}.{group}"
    return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)


@pytest.fixture
def cluster(tmp_path):
    (folder := tmp_path / "cluster").mkdir()
    with Cluster(folder) as started, JobController(folder / "controllers", started.kubeconfig()):
        h100 = node("h100", cpu=64)
        h100["metadata"]["labels"] = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
        for amounts in filter(None, map(h100["status"].get, ("capacity", "allocatable"))):
            amounts["nvidia.com/gpu"] = "24"
        namespaces = (thing("v1", "Namespace", name) for name in ("vision", "speech"))
        started.create(h100, *namespaces, *(definition(*each) for each in THEIR_KINDS))
        yield started


def test_the_pages_commands_lead_to_a_running_job(cluster, kafka, pool, tmp_path):
    for name in ("examples", "deploy"):
        (tmp_path / name).symlink_to(ROOT / name)
    folders = (Path(each).parent for each in (FAIRTIDE, program("kubectl")))
    environment = os.environ | {
        "PATH": os.pathsep.join((*map(str, folders), os.environ["PATH"])),
        "KUBECONFIG": str(cluster.kubeconfig()),
        "KUBECACHEDIR": str(tmp_path / "cache"),
    }

    def run(script):
        script = script.replace("kafka:9092", kafka.brokers)
        script = re.sub(r"(?<=--pool )trial", f"{pool}-trial", script)
        script = re.sub(r"(--pool |fairtidepool/)default", rf"\g<1>{pool}", script)
        script = script.replace("fairtidequeue/", f"fairtidequeue/{pool}--")
        done = subprocess.run(
            ["bash", "-e", "-c", script],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    blocks = re.findall(r"^```sh\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    from_kueue, from_volcano, compare, from_slurm, apply, take_over = blocks
    run("kubectl wait --for=condition=Established customresourcedefinitions --all")
    run("kubectl create -f examples/moving-in/kueue.yaml -f examples/moving-in/job.yaml")
    cluster.create(thing("scheduling.volcano.sh/v1beta1", "Queue", "ml", spec={"weight": 3}))
    run(from_kueue + from_volcano)
    from_files = run("fairtide import examples/moving-in/kueue.yaml")
    assert (tmp_path / "policy.yaml").read_text() == from_files
    volcanos = yaml.safe_load((tmp_path / "volcano-policy.yaml").read_text())
    assert volcanos["queues"]["ml"]["weight"] == 3
    assert "Recorded" in run(from_slurm)

    with Deployment(kafka, f"{pool}-trial", tmp_path) as trial:
        role = cluster.install_bridge_role("trial", "bridge.dryRun.enabled=true")
        trial.bridge(role, "--dry-run").wait_to_work()
        eventually(lambda: len(trial.ledger.pods.by_id) == 2)
        assert "research.vision" in run(compare)
    run("kubectl delete -f examples/moving-in/job.yaml")

    with Deployment(kafka, pool, tmp_path) as live, Webhook(cluster, cluster.folder):
        role = cluster.install_bridge_role("live", "bridge.policyFromObjects=true")
        live.bridge(role, "--policy-from-objects").wait_to_work()
        run(apply)
        label, _, rest = take_over.partition("\n")
        run(label)
        # The API server's cache of namespaces follows a moment later.
        probe = "kubectl create -f examples/moving-in/job.yaml --dry-run=server -o yaml"
        eventually(lambda: not yaml.safe_load(run(probe))["spec"]["suspend"])
        assert "2 running" in run(rest)
