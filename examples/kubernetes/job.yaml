# A Job in the queue `research`. Its podFailurePolicy keeps a node's drain from failing it.
apiVersion: batch/v1
kind: Job
metadata:
  name: evaluate
  namespace: default
  labels: {fairtide.io/queue: research}
spec:
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1", memory: 64Mi}
