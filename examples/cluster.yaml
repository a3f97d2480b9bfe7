# Three nodes, on which a sweep holds every GPU when other teams arrive. Try:
#   fairtide plan examples/cluster.yaml --policy examples/policy.yaml
apiVersion: v1
kind: NodeList
items:
  - metadata: {name: cpu-1}
    status:
      allocatable: {cpu: 32, memory: 128Gi, pods: 110}
  - metadata: {name: gpu-1}
    status: &gpu-node
      allocatable: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4, pods: 110}
  - metadata: {name: gpu-2}
    status: *gpu-node
---
apiVersion: v1
kind: PodList
items:
  # Running: a sweep of four pods, with two GPUs each.
  - metadata: {name: sweep-0, namespace: cv, labels: &vision {fairtide.io/queue: research.vision}}
    spec:
      schedulerName: fairtide
      nodeName: gpu-1
      containers: &two-gpus
        - name: main
          image: trainer
          resources:
            limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 2}
    status: &running {phase: Running}
  - metadata: {name: sweep-1, namespace: cv, labels: *vision}
    spec: {schedulerName: fairtide, nodeName: gpu-1, containers: *two-gpus}
    status: *running
  - metadata: {name: sweep-2, namespace: cv, labels: *vision}
    spec: {schedulerName: fairtide, nodeName: gpu-2, containers: *two-gpus}
    status: *running
  - metadata: {name: sweep-3, namespace: cv, labels: *vision}
    spec: {schedulerName: fairtide, nodeName: gpu-2, containers: *two-gpus}
    status: *running

  # Serving outranks the sweep.
  - metadata: {name: serve, namespace: web, labels: {fairtide.io/queue: production}}
    spec: {schedulerName: fairtide, priorityClassName: serving, containers: *two-gpus}

  # A gang of two starts whole, by taking its fair share from the sweep.
  - metadata:
      name: tune-0
      namespace: nlp
      labels: &language {fairtide.io/queue: research.language}
      annotations: &gang {fairtide.io/gang: tune, fairtide.io/gang-size: "2"}
    spec: &tune
      schedulerName: fairtide
      containers:
        - name: main
          image: trainer
          resources:
            limits: {cpu: 4, memory: 32Gi, nvidia.com/gpu: 1}
  - metadata: {name: tune-1, namespace: nlp, labels: *language, annotations: *gang}
    spec: *tune

  # No node has eight GPUs.
  - metadata: {name: giant, namespace: nlp, labels: *language}
    spec:
      schedulerName: fairtide
      containers:
        - name: main
          image: trainer
          resources:
            limits: {nvidia.com/gpu: 8}

  # The queue's limit leaves room for one of these two.
  - metadata: {name: etl-0, namespace: bi, labels: &analytics {fairtide.io/queue: analytics}}
    spec: &etl
      schedulerName: fairtide
      containers:
        - name: main
          image: etl
          resources:
            requests: {cpu: 8, memory: 16Gi}
  - metadata: {name: etl-1, namespace: bi, labels: *analytics}
    spec: *etl
