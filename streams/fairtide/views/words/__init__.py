"""Explanations in sentences. `explanation.py` puts a pod's together."""
