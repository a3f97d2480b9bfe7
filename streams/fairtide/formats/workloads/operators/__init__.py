"""What each operator does beyond the table, as its source has it."""

from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators.base import Operator
from fairtide.formats.workloads.operators.batch import CronJob, Job
from fairtide.formats.workloads.operators.job_set import JobSet
from fairtide.formats.workloads.operators.kubeflow import Mpi, PyTorch
from fairtide.formats.workloads.operators.leader_worker_set import LeaderWorkerSet
from fairtide.formats.workloads.operators.ray import RayCluster, RayJob
from fairtide.formats.workloads.operators.spark import Spark
from fairtide.formats.workloads.operators.stateful_set import StatefulSet
from fairtide.formats.workloads.operators.train_job import TrainJob

_BY_NAME = {
    "plain": Operator(),
    "job": Job(),
    "cron-job": CronJob(),
    "stateful-set": StatefulSet(),
    "job-set": JobSet(),
    "train-job": TrainJob(),
    "pytorch": PyTorch(),
    "mpi": Mpi(),
    "ray-cluster": RayCluster(),
    "ray-job": RayJob(),
    "leader-worker-set": LeaderWorkerSet(),
    "spark": Spark(),
}


def operator_of(kind: Kind) -> Operator:
    """The rules that its row names."""
    return _BY_NAME[kind.operator]
