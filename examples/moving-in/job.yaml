# Written for Kueue, with nothing of Fairtide's.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 4}
