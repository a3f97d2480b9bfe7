"""Which nodes take a pod, and which is best."""
