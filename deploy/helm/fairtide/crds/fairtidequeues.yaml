# Made from the policy's types by tools/write_crds.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fairtidequeues.fairtide.io
spec:
  group: fairtide.io
  scope: Cluster
  names:
    kind: FairtideQueue
    plural: fairtidequeues
    singular: fairtidequeue
    shortNames:
    - ftq
    categories:
    - fairtide
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Pool
      type: string
      jsonPath: .spec.pool
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Entitlement
      type: string
      jsonPath: .status.summary.entitlement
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
            description: One queue.
            type: object
            properties:
              pool:
                type: string
                minLength: 1
                maxLength: 320
                description: Its FairtidePool.
                default: default
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a queue can't move to another pool
              path:
                type: string
                minLength: 1
                maxLength: 320
                description: Its dotted path in the policy, if that isn't the object's name.
              weight:
                description: By default 1.0.
                type: number
                minimum: 0
                maximum: 1000000000000.0
              resource_weights:
                type: object
                maxProperties: 64
                additionalProperties:
                  type: number
                  minimum: 0
                  maximum: 1000000000000.0
                x-kubernetes-validations:
                - rule: self.all(name, name.matches(r'^(cpu|memory|pods|ephemeral-storage|hugepages-.+|\S+/\S+|[a-z0-9-]+(\.[a-z0-9-]+)+)(@.*)?$'))
                  message: a resource is cpu, memory, pods, ephemeral-storage, or like nvidia.com/gpu
              reservation:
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
              limit:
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
              static:
                description: By default false.
                type: boolean
              slack_limit_percent:
                type: number
                minimum: 0
                maximum: 100
              namespaces:
                type: array
                maxItems: 5000
                items:
                  type: string
                  minLength: 1
                  maxLength: 320
              priority_classes:
                type: array
                maxItems: 5000
                items:
                  type: string
                  minLength: 1
                  maxLength: 320
              default_time_limit_hours:
                type: number
                minimum: 0.001
                maximum: 100000.0
              max_time_limit_hours:
                type: number
                minimum: 0.001
                maximum: 100000.0
              aliases:
                type: array
                maxItems: 10000
                items:
                  type: string
                  minLength: 1
                  maxLength: 320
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
              entitlement:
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
                  entitlement:
                    type: string
                  allocation:
                    type: string
