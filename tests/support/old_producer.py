"""A program on an earlier release's SDK. It calls the methods that standard input names.

OLD_PYTHON old_producer.py BROKERS POOL
"""

import json
import sys

import msgspec

import fairtide

with fairtide.connect(*sys.argv[1:]) as pool:
    for line in sys.stdin:
        method, arguments, keywords = json.loads(line)
        if method == "emit":
            arguments = [[msgspec.convert(raw, getattr(fairtide, kind)) for kind, raw in arguments]]
        print(json.dumps(getattr(pool, method)(*arguments, **keywords)), flush=True)
