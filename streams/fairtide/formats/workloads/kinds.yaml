# Where each kind of workload has its roles, sizes and suspend switch. docs/workloads.md has the keys.

- kind: Job
  group: batch
  plural: jobs
  operator: job
  gang: false
  fixed_templates: true
  suspend: spec.suspend
  finished: [Complete, Failed, SuccessCriteriaMet, FailureTarget]
  roles: [{at: spec, count: parallelism}]

- {kind: CronJob, group: batch, plural: cronjobs, operator: cron-job, gang: false, watched: false}

- &serving
  kind: Deployment
  group: apps
  plural: deployments
  gang: false
  watched: false
  roles: [{at: spec, count: replicas}]
- {<<: *serving, kind: ReplicaSet, plural: replicasets}
- {<<: *serving, kind: StatefulSet, plural: statefulsets, operator: stateful-set}

- kind: JobSet
  group: jobset.x-k8s.io
  plural: jobsets
  operator: job-set
  fixed_templates: true
  suspend: spec.suspend
  finished: [Completed, Failed]
  name_label: jobset.sigs.k8s.io/jobset-name
  run_label: jobset.sigs.k8s.io/restart-attempt
  role_labels: [jobset.sigs.k8s.io/replicatedjob-name]
  roles: [{at: spec.replicatedJobs, name_at: name, template: template.spec.template, count: replicas}]

- kind: TrainJob
  group: trainer.kubeflow.org
  plural: trainjobs
  operator: train-job
  fixed_templates: true
  suspend: spec.suspend
  finished: [Complete, Failed]

- &kubeflow
  kind: PyTorchJob
  group: kubeflow.org
  plural: pytorchjobs
  operator: pytorch
  suspend: spec.runPolicy.suspend
  finished: [Succeeded, Failed]
  minimum: spec.runPolicy.schedulingPolicy.minAvailable
  role_labels: [training.kubeflow.org/replica-type]
  roles:
    - {name: master, at: spec.pytorchReplicaSpecs.Master, count: replicas, leader: true}
    - {name: worker, at: spec.pytorchReplicaSpecs.Worker, count: replicas}

- <<: *kubeflow
  kind: TFJob
  plural: tfjobs
  operator: plain
  roles:
    - {name: chief, at: spec.tfReplicaSpecs.Chief, count: replicas, leader: true}
    - {name: master, at: spec.tfReplicaSpecs.Master, count: replicas, leader: true}
    - {name: ps, at: spec.tfReplicaSpecs.PS, count: replicas, leader: true}
    - {name: worker, at: spec.tfReplicaSpecs.Worker, count: replicas}
    - {name: evaluator, at: spec.tfReplicaSpecs.Evaluator, count: replicas, leader: true}

- <<: *kubeflow
  kind: MPIJob
  plural: mpijobs
  operator: mpi
  name_label: training.kubeflow.org/job-name
  role_labels: [training.kubeflow.org/replica-type, training.kubeflow.org/job-role]
  roles:
    - {name: launcher, at: spec.mpiReplicaSpecs.Launcher, count: replicas, leader: true}
    - {name: worker, at: spec.mpiReplicaSpecs.Worker, count: replicas}

- kind: RayCluster
  group: ray.io
  plural: rayclusters
  operator: ray-cluster
  suspend: spec.suspend
  role_labels: [ray.io/group]
  roles:
    - {name: headgroup, at: spec.headGroupSpec, leader: true}
    - {at: spec.workerGroupSpecs, name_at: groupName}

- kind: RayJob
  group: ray.io
  plural: rayjobs
  operator: ray-job
  suspend: spec.suspend
  state: status.jobDeploymentStatus
  finished: [Complete, Failed, ValidationFailed]
  role_labels: [ray.io/group]
  roles:
    - {name: headgroup, at: spec.rayClusterSpec.headGroupSpec, leader: true}
    - {at: spec.rayClusterSpec.workerGroupSpecs, name_at: groupName}
    - {name: submitter, at: spec, template: submitterPodTemplate, leader: true, later: true}

- kind: LeaderWorkerSet
  group: leaderworkerset.x-k8s.io
  plural: leaderworkersets
  operator: leader-worker-set
  name_label: leaderworkerset.sigs.k8s.io/name
  roles:
    - {name: leader, at: spec.leaderWorkerTemplate, template: leaderTemplate, leader: true}
    - {name: worker, at: spec.leaderWorkerTemplate, template: workerTemplate, count: size}

- kind: SparkApplication
  group: sparkoperator.k8s.io
  plural: sparkapplications
  operator: spark
  suspend: spec.suspend
  state: status.applicationState.state
  finished: [COMPLETED, FAILED]
  name_label: sparkoperator.k8s.io/app-name
  run_label: sparkoperator.k8s.io/submission-id
  role_labels: [spark-role]
  roles:
    - {name: driver, at: spec.driver, leader: true}
    - {name: executor, at: spec.executor, count: instances, later: true}
