"""Fairtide's SDK: emit events to a pool, and subscribe to its decisions.

with fairtide.connect("127.0.0.1:9092", "research") as pool:
    pool.submit_job("train", {"nvidia.com/gpu": 1})
    for round in pool.rounds(start=1):
        print(round.starts)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairtide.sdk import *  # noqa: F403
else:
    # Every command imports this package, and only some need what the SDK imports.
    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            sdk = import_module("fairtide.sdk")
            if name == "__all__" or name in sdk.__all__:
                return getattr(sdk, name)
        raise AttributeError(f"module 'fairtide' has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")
