"""`fairtide`, killed as soon as a write whose path and body match a pattern has landed.

python -P mortal_bridge.py PATTERN bridge ...
"""

import json
import os
import re
import signal
import sys

from fairtide.cli.app import main
from fairtide.kube.api import Api


def dying_after(write, pattern):
    async def mortal(api, path, body, *more, **options):
        answer = await write(api, path, body, *more, **options)
        rehearsed = "dryRun" in f"{more} {options}"
        if re.search(pattern, f"{path} {json.dumps(body)}") and not rehearsed:
            os.kill(os.getpid(), signal.SIGKILL)
        return answer

    return mortal


if __name__ == "__main__":
    pattern = sys.argv.pop(1)
    Api.patch, Api.post = dying_after(Api.patch, pattern), dying_after(Api.post, pattern)
    main()
