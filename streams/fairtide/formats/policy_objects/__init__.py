"""A policy as Kubernetes objects: a FairtideQueue for each queue, and a FairtidePool."""
