queues:
  product: {weight: 2}
  research: {}
reclaim: {enabled: true}
