"""The stream processor between a pool and its teams. `term.py` says how it counts each once."""
