# Research gets twice the share of the others, and production can always have two GPUs.
queues:
  production:
    reservation: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 2}
  research:
    weight: 2
  research.language: {}
  research.vision: {}
  analytics:
    limit: {cpu: 12}
priority_classes:
  serving: {priority: 100, preemptible: false}
