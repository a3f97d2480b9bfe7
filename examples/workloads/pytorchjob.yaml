# A master and three workers, which start together or not at all.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: bert
  labels: {fairtide.io/queue: research.language}
  annotations: {fairtide.io/time-limit: 8h}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &trainer
        spec:
          containers:
            - name: pytorch
              image: trainer
              resources:
                limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "4"}
    Worker:
      replicas: 3
      template: *trainer
