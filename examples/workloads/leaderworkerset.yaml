# Two copies of a model, each served by a leader and a worker. Each pair is a gang.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llm
  labels: {fairtide.io/queue: production}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        containers:
          - {name: server, image: server, resources: {limits: {nvidia.com/gpu: "4"}}}
