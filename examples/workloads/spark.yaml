# The driver starts only once there is room for its executors too.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: clicks
  labels: {fairtide.io/queue: analytics}
spec:
  type: Python
  mode: cluster
  sparkVersion: "4.0.0"
  image: reports
  mainApplicationFile: local:///app/clicks.py
  driver: {cores: 1, memory: 2g, serviceAccount: spark}
  executor: {instances: 5, cores: 2, memory: 8g}
