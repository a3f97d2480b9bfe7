# An indexed Job whose four pods start together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: default
  labels: {fairtide.io/queue: research}
  annotations: {fairtide.io/gang-scheduling: "true"}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: 500m, memory: 64Mi}
