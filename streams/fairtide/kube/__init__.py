"""The bridge between one Kubernetes cluster and a pool. `bridge.py` is the place to start."""
