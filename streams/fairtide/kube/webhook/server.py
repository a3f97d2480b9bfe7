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
from fairtide.kube.api import Api
from fairtide.kube.credentials import Credentials
from fairtide.kube.webhook.review import Review, Reviewer
from fairtide.kube.work import Complaint, logger
from fairtide.model.errors import InputError
from fairtide.processors.listener import listen

_MAX_REVIEW_BYTES = 8 * 2**20  # an object of the API server's largest size, and its old state
_RELOAD_SECONDS = 60


class Certificate:
    """Whoever issues it may renew the files."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._files = certificate, key
        self.load()

    def load(self) -> None:
        try:
            # A pair that is half renewed must not spoil the one in use.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*self._files, password="")
            self.tls.load_cert_chain(*self._files, password="")
        except OSError as error:
            cause = (
                "they are no PEM certificate and its key"
                if isinstance(error, ssl.SSLError)
                else error.strerror
            )
            raise InputError(f"{self._files[0]} and {self._files[1]}: {cause}") from None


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
        app.add_routes(
            [web.post("/mutate", partial(_mutate, reviewer)), web.get("/healthz", _well)]
        )
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        listener: socket.socket = listen(*address)
        await web.SockSite(runner, listener, ssl_context=certificate.tls).start()
        logger.info("serving /mutate and /healthz on %s:%d", *listener.getsockname()[:2])
        complain = Complaint("read the certificate again")
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                certificate.load()
            except InputError as error:
                complain(error)


async def _queue_of_namespace(api: Api, name: str) -> str | None:
    return queue_of(await api.get(f"/api/v1/namespaces/{quote(name, safe='')}"))


async def _mutate(reviewer: Reviewer, request: web.Request) -> web.Response:
    try:
        answer = await reviewer.answer(msgspec.json.decode(await request.read(), type=Review))
    except (msgspec.DecodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"this is no AdmissionReview: {error}") from None
    return web.json_response(body=msgspec.json.encode(answer))


async def _well(_: web.Request) -> web.Response:
    return web.Response(text="ok")
