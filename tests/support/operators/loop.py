"""A polling thread, and the view of the cluster that it has during one pass."""

import threading
from collections import defaultdict, deque
from contextlib import ExitStack, contextmanager

from control_plane import RefusedError
from support.operators.kinds import list_all, new, path_of
from support.operators.objects import (
    controller_uid,
    is_terminating,
    labels_of,
    merged,
    name_of,
    reference_to,
)

POLL_SECONDS = 0.1


class TryAgainError(Exception):
    """Ends the work on one object until the next pass."""


class Pass:
    """Lists each kind at most once, so it doesn't see its own writes."""

    def __init__(self, loop):
        self.loop = loop
        self._cluster = loop.cluster
        self._listed = {}

    def all(self, kind):
        if kind not in self._listed:
            self._listed[kind] = list_all(self._cluster, kind)
        return self._listed[kind]

    def find(self, kind, name, namespace=None):
        wanted = path_of(new(kind, name, namespace))
        return next((raw for raw in self.all(kind) if path_of(raw) == wanted), None)

    def children(self, owner, kind):
        """By name."""
        uid = owner["metadata"]["uid"]
        return {name_of(raw): raw for raw in self.all(kind) if controller_uid(raw) == uid}

    def domain_of(self, pod, topology_key):
        """None unless the pod is bound to a node with that label."""
        name = pod["spec"].get("nodeName")
        node = name and self.find("Node", name)
        return labels_of(node).get(topology_key) if node else None

    def memory(self, raw):
        """What a process would know about the object from having watched it."""
        return self.loop.memories[raw["metadata"]["uid"]]

    def create(self, owner, kind, template, **metadata):
        controller = reference_to(owner) | {"controller": True, "blockOwnerDeletion": True}
        metadata["ownerReferences"] = [*metadata.get("ownerReferences", []), controller]
        made = merged(template, new(kind, None, owner["metadata"]["namespace"]))
        try:
            self._cluster.create(merged(made, {"metadata": metadata}))
        except RefusedError as refusal:
            raise TryAgainError(refusal) from refusal

    def patch(self, raw, change, part=""):
        self._write("PATCH", path_of(raw) + part, change)

    def save_status(self, raw):
        """Refused if the object has changed since it was listed."""
        self._write("PUT", f"{path_of(raw)}/status", raw)

    def delete(self, *objects, propagation="Background"):
        for raw in objects:
            if not is_terminating(raw):
                self.delete_with(raw, propagationPolicy=propagation)

    def delete_with(self, raw, **options):
        same = {"uid": raw["metadata"]["uid"]}  # names are reused
        self._write("DELETE", path_of(raw), options | {"preconditions": same})

    def _write(self, *request):
        try:
            self._cluster.request(*request)
        except RefusedError as refusal:
            if refusal.status in (400, 422):  # a fault of the stand-in
                raise
            raise TryAgainError(refusal) from refusal


class Loop(ExitStack):
    """Calls `step` from one thread. On exit it raises whatever went wrong there.

    `refusals` has the latest writes that were refused, for when a test waits in vain.
    """

    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster
        self.memories = defaultdict(dict)
        self.refusals = deque(maxlen=20)
        self._failures = []
        self._turn = threading.RLock()
        self._stopping = threading.Event()

    def __enter__(self):
        thread = threading.Thread(target=self._run, name=type(self).__name__, daemon=True)
        thread.start()
        self.callback(self._stop, thread)
        return self

    def step(self, api):
        raise NotImplementedError

    @contextmanager
    def frozen(self):
        """Starts between two passes."""
        with self._turn:
            yield

    @contextmanager
    def retrying(self):
        try:
            yield
        except TryAgainError as refusal:
            self.refusals.append(str(refusal))

    @contextmanager
    def failing_the_test(self):
        try:
            yield
        except Exception as failure:  # noqa: BLE001
            self._failures.append(failure)

    def _run(self):
        with self.failing_the_test():
            while not self._stopping.wait(POLL_SECONDS):
                with self._turn:
                    self.step(Pass(self))

    def _stop(self, thread):
        self._stopping.set()
        thread.join()
        if self._failures:
            raise self._failures[0]
