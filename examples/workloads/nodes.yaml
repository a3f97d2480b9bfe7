# Nodes to plan the other files on: fairtide plan examples/workloads/{nodes,pytorchjob}.yaml
apiVersion: v1
kind: NodeList
items:
  - metadata: {name: gpu-1}
    status: &size {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}}
  - metadata: {name: gpu-2}
    status: *size
