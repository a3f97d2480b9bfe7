"""What the bridge must be allowed, checked once at its start. The chart's role grants just this.

Reclaim, claims and overriding budgets need more, but may go unused. Those are named when missed.
"""

import asyncio
from collections.abc import Awaitable
from http import HTTPStatus

import msgspec

from fairtide.formats.metadata import SCHEDULER_NAME
from fairtide.kube.api import Api, ApiError
from fairtide.kube.lease import LEASE_NAMESPACE, lease_name
from fairtide.kube.resources import NODE_METRICS, POD_METRICS, POLICY_OBJECTS, WATCHED, Resource
from fairtide.kube.work import patiently
from fairtide.model.errors import FairtideError, InputError

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_TO_ACT = (
    ("get", Resource("pods")),
    ("create", Resource("pods/binding")),
    ("create", Resource("pods/eviction")),
    ("patch", Resource("pods/status")),
    ("patch", Resource("poddisruptionbudgets/status", "policy")),
    ("get", Resource("jobs", "batch")),
    ("patch", Resource("jobs", "batch")),
    ("patch", Resource("jobs/status", "batch")),
    ("get", Resource("cronjobs", "batch")),
    ("create", Resource("events", "events.k8s.io")),
)
_LEASES = Resource("leases", "coordination.k8s.io")


async def check_access(
    api: Api,
    *,
    node_selector: str,
    polls_metrics: bool,
    scheduler_name: str = SCHEDULER_NAME,
    policy_from_objects: bool = False,
) -> None:
    """Raises one line that names every missing permission, or why the server can't be used."""
    server, origin = api.credentials.server, api.credentials.origin

    async def check() -> None:
        await api.get("/api")
        missing = await _missing(api, polls_metrics, scheduler_name, policy_from_objects)
        if missing:
            raise InputError(f"{origin} lacks permission to {', '.join(missing)}")
        await api.get("/api/v1/nodes", {"limit": "1", "labelSelector": node_selector})

    try:
        await patiently(check)
    except ApiError as error:
        if error.status == HTTPStatus.BAD_REQUEST and node_selector:
            raise InputError(f"--node-selector: {error}") from None
        if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise InputError(f"{server} doesn't accept the credentials of {origin}") from None
        raise FairtideError(f"can't use the API server {server}, from {origin}: {error}") from None


async def _missing(
    api: Api, polls_metrics: bool, scheduler_name: str, policy_from_objects: bool
) -> list[str]:
    checks: list[Awaitable[list[str]]] = [
        _reading(api, each, ("list", "watch")) for each in WATCHED
    ]
    if polls_metrics:
        checks += [_reading(api, each, ("list",)) for each in (NODE_METRICS, POD_METRICS)]
    if not api.read_only:
        checks += [_review(api, verb, resource) for verb, resource in _TO_ACT]
        lease = {"namespace": LEASE_NAMESPACE, "name": lease_name(scheduler_name)}
        checks += [_review(api, verb, _LEASES, **lease) for verb in ("get", "create", "patch")]
    for each in POLICY_OBJECTS.values() if policy_from_objects else ():
        checks.append(_reading(api, each, ("list", "watch")))
        if not api.read_only:
            checks.append(_review(api, "patch", Resource(f"{each.plural}/status", each.group)))
    missing = []
    for result in await asyncio.gather(*checks, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        missing += result
    return missing


async def _installed(api: Api, resource: Resource) -> str | None:
    try:
        return await resource.locate(api)
    except ApiError:  # an add-on that is down must not keep the bridge from starting
        return None


async def _reading(api: Api, resource: Resource, verbs: tuple[str, ...]) -> list[str]:
    """Found by trying, since a review is a POST, which a dry run may not make."""
    path = await _installed(api, resource)
    if path is None:
        return []
    missing = []
    for verb in verbs:
        try:
            if verb == "list":
                await api.get(path, {"limit": "1"})
            else:
                async with api.watch(path, {"fieldSelector": "metadata.name=-"}):
                    pass
        except ApiError as error:
            if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise
            if error.status == HTTPStatus.FORBIDDEN:
                missing.append(f"{verb} {resource}")
    return missing


async def _review(api: Api, verb: str, resource: Resource, **which: str) -> list[str]:
    plural, _, part = resource.plural.partition("/")
    asked = {"verb": verb, "group": resource.group, "resource": plural, "subresource": part}
    answer = await api.post(_REVIEWS, {"spec": {"resourceAttributes": asked | which}})
    return [] if msgspec.json.decode(answer)["status"]["allowed"] else [f"{verb} {resource}"]
