# A Job on reclaimed capacity, which the policy must enable. It is stopped when its node needs that.
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, namespace: default}
spec:
  template:
    metadata:
      labels:
        fairtide.io/queue: research
        # With these, koordlet holds it to its batch limits. Without koordlet, give each container
        # a limits.memory, with a requests.memory of "0".
        koordinator.sh/qosClass: BE
        koordinator.sh/priority-class: koord-batch
    spec:
      schedulerName: fairtide
      tolerations: [{key: pool, value: batch}]
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            limits: {kubernetes.io/batch-cpu: "1000", kubernetes.io/batch-memory: 64Mi}
