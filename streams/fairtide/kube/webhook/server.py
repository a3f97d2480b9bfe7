"""The webhook's HTTPS server."""

import asyncio
import socket
import ssl
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from urllib.parse import quote

import msgspec
from aiohttp import web

from fairtide.formats.workloads.kinds import Kinds
from fairtide.formats.workloads.opt_in import Destination, queue_of
from fairtide.kube.api import Api, ApiError
from fairtide.kube.credentials import Credentials
from fairtide.kube.webhook.review import Review, Reviewer
from fairtide.kube.work import Complaint, logger
from fairtide.model.errors import InputError
from fairtide.processors.listener import address_text, listen

_MAX_REVIEW_BYTES = 8 * 2**20  # an object of the API server's largest size, and its old state
_RELOAD_SECONDS = 1
_LOOKUP_SECONDS = 8  # the API server waits for 10, and its own refusal gives no cause
_IDLE_SECONDS = 600  # longer than the API server keeps a connection, so that it is the one to close


class Certificate:
    """Whoever issues it may renew the files."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._files = certificate, key
        self._loaded: list[bytes] = []
        self.load()
        self.tls = self._latest
        self.tls.sni_callback = self._use_latest  # in every handshake, with a name or without

    def load(self) -> bool:
        """Whether the files are new. A pair that is half renewed doesn't spoil the one in use."""
        try:
            if (contents := [each.read_bytes() for each in self._files]) == self._loaded:
                return False
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(*self._files, password="")
        except OSError as error:
            cause = (
                "they are no PEM certificate and its key"
                if isinstance(error, ssl.SSLError)
                else error.strerror
            )
            raise InputError(f"{self._files[0]} and {self._files[1]}: {cause}") from None
        self._latest, self._loaded = tls, contents
        return True

    def _use_latest(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._latest


async def serve(
    address: tuple[str, int],
    certificate: Certificate,
    credentials: Credentials,
    destination: Destination,
    kinds: Kinds,
) -> None:
    """Until cancelled."""
    await credentials.load()
    async with AsyncExitStack() as stack:
        api = Api(credentials, read_only=True)
        stack.push_async_callback(api.close)
        reviewer = Reviewer(destination, kinds, partial(_queue_of_namespace, api))
        app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
        app.router.add_post("/mutate", partial(_mutate, reviewer, taking_over=False))
        app.router.add_post("/take-over", partial(_mutate, reviewer, taking_over=True))
        app.router.add_get("/healthz", _well)
        runner = web.AppRunner(app, access_log=None, keepalive_timeout=_IDLE_SECONDS)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        listener: socket.socket = listen(*address)
        await web.SockSite(runner, listener, ssl_context=certificate.tls).start()
        logger.info(
            "serving on %s",
            address_text(*listener.getsockname()[:2]),
        )
        complain = Complaint("read the certificate again")
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                if certificate.load():
                    logger.info("the certificate is renewed")
            except InputError as error:
                complain(error)


async def _queue_of_namespace(api: Api, name: str) -> str | None:
    try:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            return queue_of(await api.get(f"/api/v1/namespaces/{quote(name, safe='')}"))
    except TimeoutError:
        raise ApiError(0, "the API server didn't answer in time") from None


async def _mutate(reviewer: Reviewer, request: web.Request, *, taking_over: bool) -> web.Response:
    try:
        review = msgspec.json.decode(await request.read(), type=Review)
        answer = await reviewer.answer(review, taking_over=taking_over)
    except (msgspec.DecodeError, UnicodeError, RecursionError, ConnectionError) as error:
        raise web.HTTPBadRequest(text=f"this is no AdmissionReview: {error}") from None
    return web.json_response(body=msgspec.json.encode(answer))


async def _well(_: web.Request) -> web.Response:
    return web.Response(text="ok")
