"""Kubeflow's PyTorchJob and MPIJob."""

from fairtide.formats.metadata import Metadata, Object
from fairtide.formats.workloads.operators.base import Listed, Operator
from fairtide.formats.workloads.paths import count_at, text_at
from fairtide.formats.workloads.workload import Role


class PyTorch(Operator):
    """An elastic job needs only some of its workers. They wait for a master in a container."""

    def roles(self, raw: Object, listed: list[Listed]) -> list[Role]:
        roles = {role.name: role for role, _ in listed}
        if worker := roles.get("worker"):
            most = count_at(raw, "spec.elasticPolicy.maxReplicas", worker.count)
            worker = worker.sized(
                worker.count, count_at(raw, "spec.elasticPolicy.minReplicas", most)
            )
            if "master" in roles:
                worker = worker.with_container(
                    "initContainers", "init-pytorch", cpu="50m", memory="10Mi"
                )
            roles["worker"] = worker
        return list(roles.values())


class Mpi(Operator):
    """The launcher may come only once the workers are ready."""

    def has_labelled(self, pod: Metadata) -> bool:
        return pod.labels.get("training.kubeflow.org/operator-name") == "mpi-operator"

    def roles(self, raw: Object, listed: list[Listed]) -> list[Role]:
        roles = {role.name: role for role, _ in listed}
        if launcher := roles.get("launcher"):
            if text_at(raw, "spec.launcherCreationPolicy").lower() == "waitforworkersready":
                launcher = launcher.later()
            if text_at(raw, "apiVersion") == "kubeflow.org/v1":
                requests = {"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"}
                launcher = launcher.with_container("initContainers", "kubectl-delivery", **requests)
            roles["launcher"] = launcher
        return list(roles.values())
