# One node with two GPUs that pods may share, and Jobs that claim them: docs/devices.md.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {cpu: 32, memory: 256Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors:
    - cel: {expression: "device.driver == 'gpu.nvidia.com'"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-1-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: gpu-1
  pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      allowMultipleAllocations: true
      attributes: {productName: {string: NVIDIA H100 80GB HBM3}}
      capacity: {memory: {value: 80Gi}}
    - name: gpu-1
      allowMultipleAllocations: true
      attributes: {productName: {string: NVIDIA H100 80GB HBM3}}
      capacity: {memory: {value: 80Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: 48gi-of-an-h100}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel: {expression: "device.attributes['gpu.nvidia.com'].productName.contains('H100')"}
            capacity: {requests: {memory: 48Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
  labels: {fairtide.io/queue: research}
spec:
  parallelism: 3
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: 48gi-of-an-h100}
      containers:
        - name: main
          image: example.com/tune
          resources:
            requests: {cpu: 4}
            claims: [{name: gpu}]
