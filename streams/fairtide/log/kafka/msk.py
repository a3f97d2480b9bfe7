"""Amazon MSK's IAM login: SASL/OAUTHBEARER, with a signed request as the token."""

import os
import re
import time
from functools import lru_cache

from fairtide.log.contract import Unavailable
from fairtide.model.errors import InputError

MECHANISM = "AWS_MSK_IAM"  # as Java's clients name it

_REGION_IN_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com\b")
# A process has a dozen clients, and finding credentials may take a request. A token lasts 15 min.
_SHARED_S = 60


def region_of(brokers: str) -> str:
    named = _REGION_IN_HOST.search(brokers)
    if region := named[1] if named else os.environ.get("AWS_REGION"):
        return region
    raise InputError(f"{MECHANISM} needs AWS_REGION, since the brokers' names hold no region")


def token(region: str) -> tuple[str, float]:
    """With its expiry, in seconds since the epoch."""
    return _sign(region, int(time.monotonic() // _SHARED_S))


@lru_cache(maxsize=1)
def _sign(region: str, _period: int) -> tuple[str, float]:
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise InputError(f"{MECHANISM} needs an extra: pip install 'fairtide[msk]'") from None
    # A session's name is part of its principal, which a broker won't let change on a connection.
    os.environ.setdefault("AWS_ROLE_SESSION_NAME", "fairtide")
    try:
        signed, expiry_ms = generate_auth_token(region)
    except AttributeError:  # how the signer fails when it finds none
        raise Unavailable("can't log in to Kafka: no AWS credentials were found") from None
    except (BotoCoreError, ClientError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise Unavailable(f"can't get AWS credentials to log in to Kafka: {cause}") from None
    return signed, expiry_ms / 1000
