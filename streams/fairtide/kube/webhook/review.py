"""Answering one `AdmissionReview`."""

import base64
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import Any

import msgspec

from fairtide.formats.fields import Fields
from fairtide.formats.metadata import QUEUE_LABEL, Object
from fairtide.formats.workloads.kinds import Kinds
from fairtide.formats.workloads.opt_in import Destination, pass_label_on, queue_of
from fairtide.formats.workloads.paths import copied
from fairtide.formats.workloads.take_over import take_pod, take_workload
from fairtide.kube.api import ApiError
from fairtide.model.errors import InputError, quoted
from fairtide.model.policy import queue_name_problem


class _Kind(Fields):
    kind: str
    group: str = ""


class _Request(Fields):
    uid: str
    kind: _Kind
    object: Object
    namespace: str = ""
    old_object: Object | None = None


class Review(Fields):
    """What the API server sends."""

    request: _Request


class Reviewer:
    """`queue_of_namespace` may raise `ApiError`."""

    def __init__(
        self,
        destination: Destination,
        kinds: Kinds,
        queue_of_namespace: Callable[[str], Awaitable[str | None]],
    ) -> None:
        self._destination, self._kinds = destination, kinds
        self._queue_of_namespace = queue_of_namespace

    async def answer(self, review: Review, *, taking_over: bool = False) -> Object:
        """What can't be sent to its queue is refused, since it would run outside its quota.

        `taking_over` is the API server's word that the namespace is labelled for that.
        """
        request, response = review.request, {}
        try:
            changed = copied(request.object)
            warning = await (self._take if taking_over else self._change)(request, changed)
            response = {"allowed": True, "warnings": [warning] if warning else []}
            if steps := list(json_patch(request.object, changed, "")):
                patch = base64.b64encode(msgspec.json.encode(steps)).decode()
                response |= {"patchType": "JSONPatch", "patch": patch}
        except InputError as error:
            response = _refusal(HTTPStatus.BAD_REQUEST, str(error))
        except ApiError as error:
            cause = f"the labels of namespace {request.namespace} can't be read: {error}"
            response = _refusal(HTTPStatus.SERVICE_UNAVAILABLE, cause)
        head = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return {**head, "response": {"uid": request.uid, **response}}

    async def _change(self, request: _Request, raw: Object) -> str:
        queue, before = queue_of(raw), request.old_object
        if before is None or queue_of(before) != queue:
            _check_name(queue, QUEUE_LABEL)
        if (request.kind.kind, request.kind.group) == ("Pod", ""):
            return await self._send(raw, request.namespace) if before is None else ""
        if kind := self._kinds.find(request.kind.kind, f"{request.kind.group}/"):
            return pass_label_on(kind, raw, before)
        if queue is not None:  # as from a replica that started before its row was added
            its = quoted(f"{request.kind.kind}.{request.kind.group}")
            raise InputError(f"the kind {its} isn't in this webhook's table; see its --kinds")
        return ""

    async def _take(self, request: _Request, raw: Object) -> str:
        before, namespace = request.old_object, request.namespace
        kind = self._kinds.find(request.kind.kind, f"{request.kind.group}/")
        is_new_pod = (request.kind.kind, request.kind.group, before) == ("Pod", "", None)
        if not (kind or is_new_pod):
            return await self._change(request, raw)
        inherited = await self._queue_of_namespace(namespace) if queue_of(raw) is None else None
        if kind:
            warning = take_workload(kind, raw, before, self._kinds, inherited)
        else:
            warning = take_pod(self._destination, raw, namespace, inherited)
        if before is None or queue_of(before) != queue_of(raw):
            _check_name(queue_of(raw), "its queue")
        return warning

    async def _send(self, pod: Object, namespace: str) -> str:
        inherited = await self._queue_of_namespace(namespace) if queue_of(pod) is None else None
        warning = self._destination.send(pod, namespace, inherited)
        if inherited is not None:
            _check_name(queue_of(pod), f"{QUEUE_LABEL} of namespace {namespace}")
        return warning


def _check_name(queue: str | None, label: str) -> None:
    if queue is not None and (problem := queue_name_problem(queue)):
        raise InputError(f"{label} is {quoted(queue)}, but {problem}")


def _refusal(status: HTTPStatus, message: str) -> Object:
    return {"allowed": False, "status": {"code": status.value, "message": message}}


def json_patch(old: Any, new: Any, path: str) -> Iterator[Object]:
    """The steps from one value to another."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": inner}
            elif key not in old:
                yield {"op": "add", "path": inner, "value": new[key]}
            else:
                yield from json_patch(old[key], new[key], inner)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from json_patch(*pair, f"{path}/{index}")
    elif old != new:
        yield {"op": "replace", "path": path, "value": new}
