# An upgrade with --reuse-values leaves out the defaults of values that are newer than the release.
# So the templates take them from here. A test holds them equal to those in values.yaml.
webhook:
  enabled: auto
  replicas: 2
  port: 9443
  certificate: {certManager: false, secret: "", caBundle: ""}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

login:
  groupsClaim: groups
  sessionLifetime: 12h
  resources:
    requests: {cpu: 50m, memory: 32Mi}
    limits: {memory: 256Mi}

gateway:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}

archive:
  schedule: 17 * * * *
  trimAfter: 7d
  deadlineSeconds: 21600
  size: 100Gi
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 8Gi}
