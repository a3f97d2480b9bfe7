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


def die_after(pattern):
    write = Api.patch

    async def patch(api, path, body, *more, **options):
        answer = await write(api, path, body, *more, **options)
        if re.search(pattern, f"{path} {json.dumps(body)}") and "dryRun" not in str(options):
            os.kill(os.getpid(), signal.SIGKILL)
        return answer

    Api.patch = patch


if __name__ == "__main__":
    die_after(sys.argv.pop(1))
    main()
