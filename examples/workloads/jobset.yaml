# The trainers are created only once the coordinator is ready. Their room is kept from the start.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: pretrain
  labels: {fairtide.io/queue: research.language}
spec:
  replicatedJobs:
    - name: coordinator
      template:
        spec:
          template:
            spec:
              containers:
                - {name: main, image: coordinator, resources: {requests: {cpu: "2"}}}
    - name: trainers
      dependsOn: [{name: coordinator, status: Ready}]
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              containers:
                - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "8"}}}
