# One release serves one pool. docs/deployment.md is the guide.
pool: default

image:
  repository: fairtide # build it from the Dockerfile, and push it where your nodes can pull it
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
  pullSecrets: [] # such as [{name: my-registry}]

kafka:
  brokers: "" # required: HOST:PORT[,HOST:PORT...]
  prefix: fairtide
  # librdkafka properties that hold no secret, such as {security.protocol: SASL_SSL}.
  properties: {}
  # A Secret of variables, such as FAIRTIDE_KAFKA_SASL_PASSWORD. A component's `kafka` overrides
  # this and the next, so that each can have only its own rights.
  envSecret: ""
  # A Secret of certificates and keys, mounted at /etc/fairtide/kafka.
  filesSecret: ""

# Naming Redis installs the views and their web page.
redis:
  url: "" # without a password, such as redis://redis:6379
  urlSecret: # or a Secret that holds the whole URL
    name: ""
    key: url

# The pool's policy, sent at each install, upgrade and rollback. Set it to null to send your own.
policy:
  preemption:
    mode: none

# Every component also takes: kafka, env, podAnnotations, nodeSelector, tolerations, affinity
# and priorityClassName.
scheduler:
  replicas: 2 # one leads, and the others stand by
  cycleBuckets: [] # seconds, for the histograms of round times
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 4Gi}

# Schedules this cluster's pods that name its `schedulerName`. docs/kubernetes.md is the guide.
bridge:
  enabled: true
  cluster: main # its name in the pool; each cluster needs its own
  schedulerName: fairtide # that of its pods; each release in one cluster needs its own
  replicas: 1 # the newest works, and any others stand by
  managedNodes: "" # a label selector, such as pool=batch; empty means every node
  metricsIntervalSeconds: 60 # between reads of the metrics API; 0 is never
  # Take the pool's policy from FairtidePool and FairtideQueue objects; `policy` is then not sent.
  # Only in one of a pool's clusters. docs/queue-objects.md has the steps.
  policyFromObjects: false
  reclaim: false # grant the right to write nodes' capacity even if `policy` doesn't enable reclaim
  # Grant the right to delete pods even if `policy` doesn't set reservations_override_budgets.
  overrideBudgets: false
  # With only the right to read, treat the present scheduler's pods as Fairtide's.
  dryRun:
    enabled: false
    namespaces: [] # empty means all but kube-system
    labels: [] # each KEY or KEY=VALUE; a pod needs them all
    queueLabel: "" # the label that names a pod's queue
    namespaceQueues: {} # for pods without it, such as {vision: research}; else their namespace
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}

# Sends to the bridge the workloads and pods that have the label fairtide.io/queue, or whose
# namespace does. It takes no `kafka`.
webhook:
  # One release in a cluster can have it, so `auto` means only under the scheduler name `fairtide`.
  # It is always off in a dry run, and without a bridge.
  enabled: auto
  replicas: 2
  port: 9443 # of its pods, which the API server must be able to reach
  # For the pods that it sends, each KEY[=VALUE][:EFFECT], such as nvidia.com/gpu:NoSchedule. They
  # tolerate the taints that match `bridge.managedNodes` anyway.
  tolerations: []
  ownTolerations: [] # for its own pods, as `tolerations` of the other components
  # The chart makes one and keeps it. Under Argo CD or `helm template` it can't, so choose one of these.
  certificate:
    certManager: false
    secret: "" # or your own, with tls.crt and tls.key
    caBundle: "" # the authority that signed that, in PEM
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

# Your own kinds of workload, for the bridge, its role and the webhook. docs/workloads.md has the keys.
# - {kind: Sweep, group: example.com, plural: sweeps, suspend: spec.paused, roles: [{at: spec, count: size}]}
kinds: []

# Gives each team in the policy's `teams` a topic for JSON, and publishes the decisions as JSON.
# docs/gateway.md is the guide.
gateway:
  enabled: false
  replicas: 2 # one leads, and the others stand by
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}

views:
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

# Puts oauth2-proxy in the views' pod, as the only way to the page. Register the redirect address
# https://HOST/oauth2/callback with your OpenID Connect provider.
login:
  enabled: false
  issuerUrl: "" # such as https://accounts.google.com
  clientId: ""
  secret: "" # a Secret with the keys client-secret and cookie-secret
  # Who may log in. With both lists, a user needs one of the domains and one of the groups.
  allowedDomains: [] # of their addresses, such as example.com, or .example.com for its subdomains
  allowedGroups: []
  allowEveryone: false # instead, every account that the provider lets through
  groupsClaim: groups
  scope: "" # empty means "openid email profile", and "groups" with allowedGroups
  sessionLifetime: 12h
  caSecret: "" # a Secret whose ca.crt signed the provider's certificate, if no public authority did
  host: "" # the page's name, if `ingress` is off and you route to the Service yourself
  image: "" # empty means the oauth2-proxy that this chart names in templates/_login.tpl
  env: [] # more of the proxy's options, as OAUTH2_PROXY_*
  resources:
    requests: {cpu: 50m, memory: 32Mi}
    limits: {memory: 256Mi}

# Serves the page at https://HOST/.
ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: "" # empty leaves the certificate to the controller
  annotations: {}
  withoutLogin: false # allow it without `login`, since something else guards it

policyJob:
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 4Gi} # it loads the ledger, to list the pods that the policy would preempt

# Exports new rounds to a volume, verifies them, and then trims Kafka. docs/backups.md is the guide.
archive:
  enabled: false
  schedule: 17 * * * * # a loss of Kafka loses what came after the last run
  trimAfter: 7d # how much history Kafka keeps; empty never trims
  dropExportsAfter: "" # how much the volume keeps, such as 400d; empty keeps all
  deadlineSeconds: 21600 # for one run; the next goes on where it stopped
  # The claim that the chart makes, and never deletes. Keep it off Kafka's disks.
  size: 100Gi
  storageClassName: ""
  existingClaim: "" # or your own
  resources: # of a restore too
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 8Gi} # twice the scheduler's

# While this is on, all that uses Kafka is stopped, and a Job seeds the empty pool from the archive.
restore:
  enabled: false
  export: "" # the name of one of the archive's folders; empty means the latest

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# The page and the metrics name every team's queues and pods. So only these peers may connect.
# Each is written as in a NetworkPolicy's `from`.
networkPolicy:
  enabled: true
  # To every /metrics. With a ServiceMonitor, empty means the pods labelled
  # app.kubernetes.io/name=prometheus in the namespace `monitoring`.
  metricsFrom: []
  # To the web page and its API, such as your ingress controller. With `login` they reach only its
  # proxy, and empty admits everyone to that.
  webFrom: []
  webhookFrom: [] # the API server's addresses, as `ipBlock`s; empty admits everyone to the webhook

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
