"""What each path answers, and the checks that every request passes first."""

from collections.abc import Callable
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePath
from urllib.parse import quote

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairtide.model.errors import FairtideError, InputError
from fairtide.views.query import Ambiguous, NotFound, NotReady, Unreachable
from fairtide.views.web.api import QUESTIONS, Download, Failure, Problem, Question, Source, query_of
from fairtide.views.web.openapi import describe

MAX_QUERY_BYTES = 16_384

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_STATUSES = {  # the first that applies
    NotFound: HTTPStatus.NOT_FOUND,
    Ambiguous: HTTPStatus.CONFLICT,
    InputError: HTTPStatus.BAD_REQUEST,
    NotReady: HTTPStatus.SERVICE_UNAVAILABLE,
    FairtideError: HTTPStatus.INTERNAL_SERVER_ERROR,
}
_CAUSES = {Unreachable: Failure.REDIS, NotReady: Failure.NO_ROUND}  # likewise


def make_app(
    source: Source, accepts_host: Callable[[str], bool], healthy: Callable[[], bool] = lambda: True
) -> ASGIApp:
    async def alive(_: Request) -> Response:  # needs no thread, so slow answers can't delay it
        if healthy():
            return PlainTextResponse("ok\n")
        return PlainTextResponse("stuck\n", HTTPStatus.SERVICE_UNAVAILABLE)

    def ready(_: Request) -> Response:
        try:
            query_of(source).overview()
        except Unreachable as error:
            return PlainTextResponse(f"{error}\n", HTTPStatus.SERVICE_UNAVAILABLE)
        except NotReady:
            pass  # a new pool has no round, and its page says so
        return PlainTextResponse("ok\n")

    routes = [
        *(_question_route(question, source) for question in QUESTIONS),
        _fixed_route("/api/openapi.json", msgspec.json.encode(describe()), "application/json"),
        Route("/healthz", alive),
        Route("/readyz", ready),
    ]
    for file in (files(__package__) / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix):
            path = "/" if file.name == "index.html" else f"/static/{file.name}"
            routes.append(_fixed_route(path, file.read_bytes(), media_type))
    app = Starlette(routes=routes, exception_handlers={FairtideError: _failed, 404: _no_such_path})
    app.router.redirect_slashes = False
    return _guarded(GZipMiddleware(app, minimum_size=4096, compresslevel=1), accepts_host)


def _question_route(question: type[Question], source: Source) -> Route:
    def answer(request: Request) -> Response:  # it blocks, so Starlette gives it a thread
        result = question.parse(request.query_params.multi_items()).answer(source)
        if not isinstance(result, Download):
            return _json(result)
        headers = {"Content-Disposition": f'attachment; filename="{quote(result.name)}"'}
        return Response(result.text, headers=headers, media_type="text/csv")

    return Route(question.path, answer)


def _fixed_route(path: str, body: bytes, media_type: str) -> Route:
    async def answer(_: Request) -> Response:  # needs no thread, so slow answers can't delay it
        return Response(body, media_type=media_type)

    return Route(path, answer)


def _json(value: object, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


async def _failed(_: Request, error: Exception) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    near = error.near if isinstance(error, NotFound | Ambiguous) else ()
    cause = next(
        (cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), Failure.OTHER
    )
    return _json(Problem(error=str(error), near=near, cause=cause), status)


async def _no_such_path(_: Request, __: Exception) -> Response:
    return _json(Problem(error="no such path; /api/openapi.json lists them"), HTTPStatus.NOT_FOUND)


def _refusal(scope: Scope, accepts_host: Callable[[str], bool]) -> Response | None:
    if not accepts_host(Headers(scope=scope).get("host", "")):
        error = "this server doesn't answer to that host name; start it with --allow-host NAME"
        return _json(Problem(error=error), HTTPStatus.FORBIDDEN)
    if scope["method"] != "GET":
        refusal = _json(Problem(error="only GET is allowed"), HTTPStatus.METHOD_NOT_ALLOWED)
        refusal.headers["Allow"] = "GET"
        return refusal
    if len(scope["query_string"]) > MAX_QUERY_BYTES:
        error = f"the parameters may take at most {MAX_QUERY_BYTES:,} bytes"
        return _json(Problem(error=error), HTTPStatus.REQUEST_URI_TOO_LONG)
    return None


def _guarded(app: ASGIApp, accepts_host: Callable[[str], bool]) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (_refusal(scope, accepts_host) or app)(scope, receive, send_with_headers)

    return guard
