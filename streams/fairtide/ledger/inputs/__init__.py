"""Which events count: versions, clusters' readiness, and the bound on size."""
