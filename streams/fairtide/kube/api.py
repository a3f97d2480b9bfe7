"""Requests to the API server, as plain JSON: the client library's models cost ten times as much."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import aiohttp
import msgspec

from fairtide.formats.metadata import Object
from fairtide.kube.credentials import Credentials
from fairtide.kube.lenient_json import decode
from fairtide.model.errors import FairtideError, InputError

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
PROTOBUF = "application/vnd.kubernetes.protobuf"

WATCH_SECONDS = 45  # the server ends a watch by then, so a longer silence is a dead connection
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=WATCH_SECONDS + 20)
_RELOAD_SECONDS = 60
_MAX_PAUSE_SECONDS = 30
_NO_RIGHT = re.compile(r'forbidden: User ".*" cannot ')

Query = Mapping[str, str]


class ApiError(FairtideError):
    """The server refused a request or, with status 0, didn't answer it."""

    def __init__(self, status: int, message: str, details: Object | None = None) -> None:
        super().__init__(" ".join(message.split()))
        self.status = status
        self.causes = [cause.get("reason") for cause in (details or {}).get("causes", ())]

    @property
    def by_budget(self) -> bool:
        """Whether a disruption budget stands in the way of an eviction."""
        return "DisruptionBudget" in self.causes or "more than one PodDisruptionBudget" in str(self)

    @property
    def busy(self) -> bool:
        """Whether the server is there, but overloaded or starting."""
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or self.status >= 500

    @property
    def lacks_right(self) -> bool:
        """Whether the bridge's role, and no admission rule, is the cause."""
        return self.status == HTTPStatus.FORBIDDEN and bool(_NO_RIGHT.search(str(self)))

    @property
    def outdated(self) -> bool:
        """Whether the object has changed or gone since it was read."""
        return self.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later."""
        # A server that has just started denies every right until it has read the roles.
        return (
            self.busy or self.lacks_right or self.status in (0, 401, 408)
        ) and not self.by_budget


def refusal(status: int, body: Any) -> ApiError:
    """The error for a `Status` object, or for whatever a proxy answered in its place."""
    if isinstance(body, dict) and body.get("message"):
        return ApiError(status, str(body["message"]), body.get("details"))
    return ApiError(status, f"the server answered with status {status}")


class Api:
    """With `read_only`, nothing but a GET can leave this process."""

    def __init__(self, credentials: Credentials, *, read_only: bool) -> None:
        self.credentials = credentials
        self.read_only = read_only
        self._loaded_at = time.monotonic()
        self._loading = asyncio.Lock()
        self._paused_until = 0.0
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": f"fairtide-bridge/{version('fairtide')}"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
        )

    async def close(self) -> None:
        await self._session.close()

    async def get(self, path: str, query: Query | None = None) -> Object:
        async with self._open("GET", path, query) as response:
            return decode(await response.read())

    async def post(self, path: str, body: Object, query: Query | None = None) -> bytes:
        async with self._open("POST", path, query, body) as response:
            return await response.read()

    async def patch(
        self, path: str, body: Object, kind: str = MERGE_PATCH, query: Query | None = None
    ) -> Object:
        async with self._open("PATCH", path, query, body, kind) as response:
            return decode(await response.read())

    async def get_protobuf(self, path: str) -> bytes:
        async with self._open("GET", path, None, accept=PROTOBUF) as response:
            if response.content_type != PROTOBUF:
                raise ApiError(HTTPStatus.NOT_ACCEPTABLE, "its answer is not protobuf")
            return await response.read()

    async def put_protobuf(self, path: str, body: bytes) -> Object:
        async with self._open("PUT", path, None, body, PROTOBUF) as response:
            return decode(await response.read())

    async def delete(self, path: str, options: Object) -> None:
        async with self._open("DELETE", path, None, options) as response:
            await response.read()

    @asynccontextmanager
    async def watch(self, path: str, query: Query) -> AsyncIterator[AsyncIterator[list[Object]]]:
        """The watch's events, in the batches in which they arrive."""
        query = {"watch": "1", "timeoutSeconds": str(WATCH_SECONDS), **query}
        async with self._open("GET", path, query) as response:
            yield _batches(response)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: Object | bytes | None = None,
        kind: str = JSON,
        accept: str = JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if self.read_only and method != "GET":
            raise RuntimeError(f"a dry run tried to {method} {path}")
        await self._prepare()
        credentials = self.credentials
        headers = {"Content-Type": kind, "Accept": accept}
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        try:
            async with self._session.request(
                method,
                credentials.server + path,
                params=query,
                data=msgspec.json.encode(body) if body and isinstance(body, dict) else body or None,
                headers=headers,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
            ) as response:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise await self._refusal(response)
                yield response
        except (aiohttp.ClientError, OSError, UnicodeError, msgspec.DecodeError) as error:
            raise ApiError(0, _failure(error)) from None

    async def _prepare(self) -> None:
        now = time.monotonic()
        if now - self._loaded_at > _RELOAD_SECONDS and not self._loading.locked():
            # The old ones may still work, and a 401 says if not.
            with suppress(InputError, TimeoutError):
                async with self._loading, asyncio.timeout(_RELOAD_SECONDS):
                    await self.credentials.load()
            self._loaded_at = now = time.monotonic()
        if now < self._paused_until:
            await asyncio.sleep(self._paused_until - now)

    async def _refusal(self, response: aiohttp.ClientResponse) -> ApiError:
        body = None
        with suppress(msgspec.DecodeError):
            body = msgspec.json.decode(await response.read())
        error, now = refusal(response.status, body), time.monotonic()
        if error.status == HTTPStatus.UNAUTHORIZED:
            self.credentials.note_rejection()
            self._loaded_at = min(self._loaded_at, now - _RELOAD_SECONDS + 1)
        elif error.status == HTTPStatus.TOO_MANY_REQUESTS and error.transient:
            asked = response.headers.get("Retry-After", "")
            self._paused_until = now + min(
                int(asked) if asked.isdecimal() else 1, _MAX_PAUSE_SECONDS
            )
        return error


async def _batches(response: aiohttp.ClientResponse) -> AsyncIterator[list[Object]]:
    unfinished = b""
    async for data in response.content.iter_any():
        *lines, unfinished = (unfinished + data).split(b"\n")
        yield [decode(line) for line in lines if line]


def _failure(error: Exception) -> str:
    """Never the library's own words, which may quote a URL with the proxy's password."""
    if isinstance(error, aiohttp.InvalidURL | UnicodeError):
        return "its URL or the proxy's is malformed"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered with status {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "the proxy can't be reached"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate isn't signed by the given authority, or is for another name"
    if isinstance(error, aiohttp.ClientConnectorError):
        refused = isinstance(error.os_error, ConnectionRefusedError)
        return "the connection was refused" if refused else error.strerror or "it can't be reached"
    if isinstance(error, msgspec.DecodeError):
        return "its answer is not JSON"
    if isinstance(error, TimeoutError):
        return "it didn't answer in time"
    if isinstance(error, aiohttp.ClientResponseError):
        return "its answer is not HTTP"
    return "the connection was lost"
