apiVersion: v1
kind: Node
metadata:
  name: gpu-1
status:
  allocatable: {cpu: "32", memory: 256Gi, nvidia.com/gpu: "8", pods: "110"}
