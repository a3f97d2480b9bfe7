# An indexed Job whose four pods start together or not at all.
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: default}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels: {fairtide.io/queue: research}
      annotations: {fairtide.io/gang: train, fairtide.io/gang-size: "4"}
    spec:
      schedulerName: fairtide
      tolerations: [{key: pool, value: batch}]
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1", memory: 64Mi}
