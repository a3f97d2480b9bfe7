# Made from the policy's types by tools/write_crds.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fairtidepools.fairtide.io
spec:
  group: fairtide.io
  scope: Cluster
  names:
    kind: FairtidePool
    plural: fairtidepools
    singular: fairtidepool
    shortNames:
    - ftpool
    categories:
    - fairtide
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Capacity
      type: string
      jsonPath: .status.summary.capacity
    - name: Allocation
      type: string
      jsonPath: .status.summary.allocation
    - name: Waiting
      type: integer
      jsonPath: .status.waiting_pods
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            description: The policy of the pool of this name, but for its queues.
            type: object
            properties:
              priority_classes:
                type: object
                maxProperties: 5000
                additionalProperties:
                  description: One priority class. Without a priority, its pods keep their own.
                  type: object
                  properties:
                    priority:
                      type: integer
                      minimum: -2147483648
                      maximum: 2147483647
                    preemptible:
                      description: By default true.
                      type: boolean
                    max_fraction_per_queue:
                      type: object
                      maxProperties: 64
                      additionalProperties:
                        type: number
                        minimum: 0
                        maximum: 1
                      x-kubernetes-validations:
                      - rule: self.all(name, name.matches(r'^(cpu|memory|pods|ephemeral-storage|hugepages-.+|\S+/\S+|[a-z0-9-]+(\.[a-z0-9-]+)+)(@.*)?$'))
                        message: a resource is cpu, memory, pods, ephemeral-storage, or like nvidia.com/gpu
              flavors:
                description: A node has the first flavor that it matches.
                type: array
                maxItems: 64
                items:
                  description: 'One kind of node: it has each of the labels, with one of its values.'
                  type: object
                  properties:
                    name:
                      type: string
                      minLength: 1
                      maxLength: 320
                    node_labels:
                      type: object
                      maxProperties: 64
                      additionalProperties:
                        type: array
                        maxItems: 5000
                        items:
                          type: string
                  required:
                  - name
              teams:
                type: object
                maxProperties: 1000
                additionalProperties:
                  description: What a team may send through the gateway, to the queue of its name and
                    those below it.
                  type: object
                  properties:
                    namespaces:
                      type: array
                      maxItems: 5000
                      items:
                        type: string
                        minLength: 1
                        maxLength: 320
                    max_priority:
                      description: By default 0.
                      type: integer
                      minimum: -2147483648
                      maximum: 2147483647
                    priority_classes:
                      type: array
                      maxItems: 5000
                      items:
                        type: string
                        minLength: 1
                        maxLength: 320
                    tolerations:
                      type: array
                      maxItems: 5000
                      items:
                        type: string
                        minLength: 1
                        maxLength: 320
                    host_ports:
                      description: By default false.
                      type: boolean
                    may_resist_preemption:
                      description: By default false.
                      type: boolean
                    max_events_per_second:
                      description: By default 2000.
                      type: integer
                      minimum: 1
                      maximum: 1000000
                    max_ledger_mib:
                      description: By default 128.
                      type: integer
                      minimum: 1
                      maximum: 1073741824
              scarcity:
                type: object
                maxProperties: 64
                additionalProperties:
                  type: number
                  minimum: 0
                  maximum: 1000000000000.0
                x-kubernetes-validations:
                - rule: self.all(name, name.matches(r'^(cpu|memory|pods|ephemeral-storage|hugepages-.+|\S+/\S+|[a-z0-9-]+(\.[a-z0-9-]+)+)(@.*)?$'))
                  message: a resource is cpu, memory, pods, ephemeral-storage, or like nvidia.com/gpu
              round:
                description: The bounds of one round.
                type: object
                properties:
                  max_jobs_per_round:
                    description: By default 50000.
                    type: integer
                    minimum: 1
                    maximum: 1000000
                  max_nodes_searched:
                    description: By default 1000000.
                    type: integer
                    minimum: 1
                    maximum: 1000000000
                  max_fraction_per_round:
                    type: object
                    maxProperties: 64
                    additionalProperties:
                      type: number
                      minimum: 0
                      maximum: 1
                    x-kubernetes-validations:
                    - rule: self.all(name, name.matches(r'^(cpu|memory|pods|ephemeral-storage|hugepages-.+|\S+/\S+|[a-z0-9-]+(\.[a-z0-9-]+)+)(@.*)?$'))
                      message: a resource is cpu, memory, pods, ephemeral-storage, or like nvidia.com/gpu
                  protected_fraction_of_fair_share:
                    description: By default 1.0.
                    type: number
                    minimum: 0
                    maximum: 1000000000000.0
                  retry_seconds:
                    description: By default 1.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
                  recheck_minutes:
                    description: By default 5.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
              preemption:
                description: Who may be preempted, and how often.
                type: object
                properties:
                  mode:
                    description: By default "all".
                    type: string
                    enum:
                    - all
                    - none
                    - within-queue
                  long_run_hours:
                    description: By default 4.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  long_run_protected_fraction:
                    description: By default 1.25.
                    type: number
                    minimum: 0
                    maximum: 1000000000000.0
                  backoff_seconds:
                    description: By default 300.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  max_backoff_seconds:
                    description: By default 86400.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  max_evictions_per_minute:
                    type: integer
                    minimum: 1
                  eviction_deadline_seconds:
                    description: By default 300.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
                  max_grace_seconds:
                    description: By default 3600.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  skip_kept_victim_seconds:
                    description: By default 600.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  nearly_level_fraction:
                    description: By default 0.8.
                    type: number
                    minimum: 0
                    maximum: 1
                  turnover_minutes:
                    description: By default 10.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  newcomer_wait_hours:
                    description: By default 1.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  newcomer_fraction_of_fair_share:
                    description: By default 0.8.
                    type: number
                    minimum: 0
                    maximum: 1000000000000.0
                  lost_run_protection_factor:
                    description: By default 2.0.
                    type: number
                    minimum: 0
                    maximum: 1000
                  reservations_override_budgets:
                    description: By default false.
                    type: boolean
              fair_share:
                description: How what a queue has used bears on what it gets.
                type: object
                properties:
                  half_life_hours:
                    description: By default 24.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
                  history_weight:
                    description: By default 0.0.
                    type: number
                    minimum: 0
                    maximum: 100
                  step_minutes:
                    description: By default 5.
                    type: integer
                    minimum: 1
                    maximum: 1440
              order:
                description: 'Short work first: what a unit''s time limit adds to its time of submission.'
                type: object
                properties:
                  max_counted_hours:
                    description: By default 24.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  no_limit_counts_as_hours:
                    description: By default 4.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
              gangs:
                description: Gangs below their minimum, and the search for room for unlike members.
                type: object
                properties:
                  repair_timeout_seconds:
                    description: By default 300.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
                  max_search_steps:
                    description: By default 10000.
                    type: integer
                    minimum: 1
                    maximum: 10000000
              topology:
                description: The network, as node labels.
                type: object
                properties:
                  levels:
                    type: array
                    maxItems: 16
                    items:
                      type: string
                      minLength: 1
                      maxLength: 320
              holds:
                description: Holds against starvation.
                type: object
                properties:
                  wait_minutes:
                    description: By default 10.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  max_holds:
                    description: By default 4.
                    type: integer
                    minimum: 0
                    maximum: 1000
                  timeout_hours:
                    description: By default 24.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
                  overdue_hours:
                    description: By default 4.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  overtaken_hours:
                    description: By default 24.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  max_protection_hours:
                    description: By default 24.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  guests:
                    description: By default true.
                    type: boolean
              binding:
                description: Placements that don't bind.
                type: object
                properties:
                  deadline_seconds:
                    description: By default 120.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
                  volume_deadline_seconds:
                    description: By default 600.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
                  backoff_seconds:
                    description: By default 2.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  max_backoff_seconds:
                    description: By default 300.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
              reclaim:
                description: Capacity that is requested but unused.
                type: object
                properties:
                  enabled:
                    description: By default false.
                    type: boolean
                  cpu:
                    description: By default "usage".
                    type: string
                    enum:
                    - maxUsageRequest
                    - usage
                  memory:
                    description: By default "usage".
                    type: string
                    enum:
                    - maxUsageRequest
                    - request
                    - usage
                  cpu_threshold_percent:
                    description: By default 60.0.
                    type: number
                    minimum: 0
                    maximum: 10000
                  memory_threshold_percent:
                    description: By default 65.0.
                    type: number
                    minimum: 0
                    maximum: 10000
                  stale_after_minutes:
                    description: By default 15.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
                  publish_change_percent:
                    description: By default 10.0.
                    type: number
                    minimum: 0
                    maximum: 100
                  publish_after_seconds:
                    description: By default 300.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  grace_minutes:
                    description: By default 5.0.
                    type: number
                    minimum: 0
                    maximum: 10000000.0
                  memory_emergency_percent:
                    description: By default 90.0.
                    type: number
                    minimum: 0
                    maximum: 100
              nodes:
                description: How nodes are counted.
                type: object
                properties:
                  tracked_labels:
                    description: By default ["node.kubernetes.io/instance-type", "nvidia.com/gpu.product"].
                    type: array
                    maxItems: 64
                    items:
                      type: string
                      minLength: 1
                      maxLength: 320
                  accelerators:
                    description: By default ["nvidia.com/gpu", "amd.com/gpu", "google.com/tpu"].
                    type: array
                    maxItems: 64
                    items:
                      type: string
                      minLength: 1
                      maxLength: 320
                  min_held_by_others:
                    type: object
                    maxProperties: 64
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      maxLength: 64
                      pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3}|[KMGTPE]i|[numkMGTPE])?$
                    x-kubernetes-validations:
                    - rule: self.all(name, name.matches(r'^(cpu|memory|pods|ephemeral-storage|hugepages-.+|\S+/\S+|[a-z0-9-]+(\.[a-z0-9-]+)+)(@.*)?$'))
                      message: a resource is cpu, memory, pods, ephemeral-storage, or like nvidia.com/gpu
                  device_classes:
                    type: object
                    maxProperties: 64
                    additionalProperties:
                      type: string
                      minLength: 1
                      maxLength: 320
              events:
                description: How long the ledger waits for events, and how much of them it holds.
                type: object
                properties:
                  tombstone_minutes:
                    description: By default 60.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
                  cluster_silent_after_seconds:
                    description: By default 120.0.
                    type: number
                    minimum: 0.001
                    maximum: 10000000.0
                  max_ledger_mib:
                    description: By default 2048.
                    type: integer
                    minimum: 1
                    maximum: 1073741824
              any_queue:
                description: The pool has no FairtideQueue, and every queue that a pod names exists.
                type: boolean
            default: {}
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
                      format: date-time
              capacity:
                type: object
                additionalProperties:
                  type: string
              allocation:
                type: object
                additionalProperties:
                  type: string
              waiting_pods:
                type: integer
              summary:
                type: object
                properties:
                  capacity:
                    type: string
                  allocation:
                    type: string
