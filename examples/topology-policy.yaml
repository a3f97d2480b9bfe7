topology:
  levels: [block, rack, kubernetes.io/hostname]
