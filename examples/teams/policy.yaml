queues:
  vision: {}
  language: {}
teams:
  vision: {}
  language: {max_priority: 10}
