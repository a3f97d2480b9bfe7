"""Runs all the operators."""

from copy import deepcopy

from support.operators import jobset, lws, mpijob, pytorchjob, raycluster, rayjob, spark, trainjob
from support.operators.loop import Loop
from support.operators.objects import dig, is_terminating
from support.operators.webhooks import serving_webhooks

# Each has a `reconcile`, which may change the status of the workload that it is given.
_OPERATORS = {
    "TrainJob": trainjob,
    "JobSet": jobset,
    "PyTorchJob": pytorchjob,
    "MPIJob": mpijob,
    "RayJob": rayjob,
    "RayCluster": raycluster,
    "LeaderWorkerSet": lws,
    "SparkApplication": spark,
}


class Operators(Loop):
    """Their webhooks answer even while they are frozen.

    Set `ray_batch_scheduler` to "volcano" for a KubeRay that was installed to use it.
    """

    ray_batch_scheduler = None

    def __enter__(self):
        self.enter_context(serving_webhooks(self))
        return super().__enter__()

    def step(self, api):
        # Workloads are listed before pods, and a status is saved only if its workload is unchanged.
        # So none fails over pods that were deleted after its suspension, or gone before it resumed.
        for listed in [raw for kind in _OPERATORS for raw in api.all(kind)]:
            operator = _OPERATORS[listed["kind"]]
            if is_terminating(listed) or not _is_managed_by(operator, listed["spec"]):
                continue
            workload = deepcopy({"status": {}} | listed)
            with self.retrying():
                operator.reconcile(api, workload)
                if workload["status"] != listed.get("status", {}):
                    api.save_status(workload)


def _is_managed_by(operator, spec):
    manager = spec.get("managedBy") or dig(spec, "runPolicy", "managedBy")
    return manager in (None, getattr(operator, "MANAGER", None))
