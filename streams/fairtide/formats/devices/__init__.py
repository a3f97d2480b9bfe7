"""Kubernetes' resource claims, classes and slices: the devices that nodes have and pods ask for."""
