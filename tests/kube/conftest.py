from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from control_plane import Cluster, JobController
from support.kube import Deployment, clear, install_add_ons, thing


def _prepare(cluster):
    cluster.start()
    cluster.create(thing("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100))
    cluster.bridge_config = cluster.install_bridge_role("live", "bridge.reclaim=true")


@pytest.fixture(scope="session")
def control_planes(tmp_path_factory):
    """Two clusters. Only the first has the add-ons' kinds, and devices' gated features."""
    folders = {gated: tmp_path_factory.mktemp("cluster") for gated in (True, False)}
    both = [Cluster(at, audited=True, device_features=gated) for gated, at in folders.items()]
    with ExitStack() as stack:
        for each in both:
            stack.callback(each.kill)
        with ThreadPoolExecutor() as threads:
            list(threads.map(_prepare, both))
        install_add_ons(both[0])
        yield both


@pytest.fixture(scope="module")
def claim_controllers(control_planes, tmp_path_factory):
    """Those of the first cluster that make, bind and free claims of both kinds."""
    folder, kubeconfig = tmp_path_factory.mktemp("claims"), control_planes[0].kubeconfig()
    with JobController(folder, kubeconfig, for_claims=True) as started:
        yield started


def _emptied_afterwards(cluster):
    yield cluster
    cluster.start()  # in case a test failed while it was down
    clear(cluster)


@pytest.fixture
def cluster(control_planes):
    yield from _emptied_afterwards(control_planes[0])


@pytest.fixture
def other_cluster(control_planes):
    yield from _emptied_afterwards(control_planes[1])


@pytest.fixture
def deployment(cluster, other_cluster, kafka, pool, tmp_path):
    with Deployment(kafka, pool, tmp_path) as started:
        yield started
