"""Which of a node's devices a pod can have, and who stands in its way."""
