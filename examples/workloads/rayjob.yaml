# A Ray cluster for one job. With shutdownAfterJobFinishes it can be suspended, and so preempted safely.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  labels: {fairtide.io/queue: research.vision}
spec:
  entrypoint: python tune.py
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          containers:
            - {name: ray-head, image: tuner, resources: {requests: {cpu: "2", memory: 8Gi}}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        template:
          spec:
            containers:
              - {name: ray-worker, image: tuner, resources: {limits: {nvidia.com/gpu: "1"}}}
