# Two racks, and two Jobs that each need one. With topology-policy.yaml: docs/topology.md.
apiVersion: v1
kind: List
items:
  - &node
    apiVersion: v1
    kind: Node
    metadata: {name: a1, labels: {block: one, rack: a, kubernetes.io/hostname: a1}}
    status:
      allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
      conditions: [{type: Ready, status: "True"}]
  - {<<: *node, metadata: {name: a2, labels: {block: one, rack: a, kubernetes.io/hostname: a2}}}
  - {<<: *node, metadata: {name: b1, labels: {block: one, rack: b, kubernetes.io/hostname: b1}}}
  - {<<: *node, metadata: {name: b2, labels: {block: one, rack: b, kubernetes.io/hostname: b2}}}
  - {<<: *node, metadata: {name: b3, labels: {block: one, rack: b, kubernetes.io/hostname: b3}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: first
  labels: {fairtide.io/queue: research}
  annotations: {fairtide.io/topology-required: rack}
spec:
  parallelism: 5
  completions: 5
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: train, image: train, resources: {limits: {nvidia.com/gpu: 4}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: second
  labels: {fairtide.io/queue: research}
  annotations: {fairtide.io/topology-required: rack}
spec:
  parallelism: 5
  completions: 5
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: train, image: train, resources: {limits: {nvidia.com/gpu: 4}}}
