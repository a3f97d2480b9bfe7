"""What the author of a file wrote that has no effect, or not the one that they meant."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from fairtide.formats.fields import near_name
from fairtide.formats.groups import GROUP_FIELDS
from fairtide.formats.kueue import MIN_PARALLELISM
from fairtide.formats.markers import GANG_MINIMUM
from fairtide.formats.metadata import Object
from fairtide.formats.objects import Found
from fairtide.formats.queue_labels import illegal_queue, written_at
from fairtide.formats.time_limits import KUEUE_TIME_LIMIT
from fairtide.formats.workloads.kinds import Kind, known_kinds
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.operators.base import parts_of
from fairtide.formats.workloads.paths import list_at, value_at
from fairtide.formats.workloads.take_over import TAKE_OVER, is_taken_over
from fairtide.model.errors import InputError, shortened

_METADATA = ("metadata.labels", "metadata.annotations", "metadata.namespace")
_LIKENESS = 0.85  # `completionMode` is no `completions`, nor `maxReplicas` a `minReplicas`


def slips_in(objects: Iterable[Found], taken_over: Collection[str]) -> Iterator[tuple[str, str]]:
    """An object's title, and what is said of it. Pods from a cluster are many, and well formed."""
    for found in objects:
        if found.kind != "Pod" or not found.metadata("uid"):
            with suppress(InputError):  # reading the object says what is wrong with it
                texts = (*_slips(found), *_unread_of_kueues(found, taken_over))
                yield from ((found.title(), text) for text in texts if text)


def _slips(found: Found) -> Iterator[str]:
    raw, kind = found.raw, found.row
    yield from _near_misses(raw, _METADATA)
    if found.kind == "Namespace":
        yield illegal_queue(raw)
        if TAKE_OVER in written_at(raw, "metadata.labels") and not is_taken_over(raw):
            yield f'has the label {TAKE_OVER}, which does nothing unless it is "true"'
    elif found.kind == "PodGroup":
        yield from _near_misses(raw, [f"spec.{name}" for name in GROUP_FIELDS])
    elif found.kind == "Pod":
        yield from _in_template(raw)
    elif kind:
        yield from _in_workload(kind, raw)


def _in_workload(kind: Kind, raw: Object) -> Iterator[str]:
    yield illegal_queue(raw)
    paths = [kind.suspend, kind.minimum, *(role.at for role in kind.roles)]
    yield from _near_misses(raw, paths + ["spec.completions"] * (kind.operator == "job"))
    for role, _, part in parts_of(kind, raw):
        yield from _near_misses(part, (role.template, role.count, role.minimum, role.name_at))
        if kind.operator == "job-set":
            yield from _near_misses(
                part, ("template.spec.parallelism", "template.spec.completions")
            )
    for template in operator_of(kind).templates(kind, raw):
        yield from _near_misses(template, _METADATA)
        if kind.operator == "cron-job" and (job := known_kinds().find("Job", "batch/v1")):
            yield from _in_workload(job, template)
        else:
            yield from _in_template(template)


def _in_template(pod: Object) -> Iterator[str]:
    yield illegal_queue(pod)
    for container in (*list_at(pod, "spec.containers"), *list_at(pod, "spec.initContainers")):
        yield from _near_misses(container, ("resources",))


def _unread_of_kueues(found: Found, taken_over: Collection[str]) -> Iterator[str]:
    if (kind := found.row) is None:
        return
    job = written_at(found.raw, "spec.jobTemplate") or found.raw
    has_minimum = MIN_PARALLELISM in written_at(job, "metadata.annotations")
    if has_minimum and found.namespace not in taken_over:
        yield (
            f"has Kueue's {MIN_PARALLELISM}, which is read only in a namespace that is taken over; "
            f"use the annotation {GANG_MINIMUM}"
        )
    if not kind.watched and KUEUE_TIME_LIMIT in written_at(found.raw, "metadata.labels"):
        yield f"has Kueue's {KUEUE_TIME_LIMIT}, which on a {kind.kind} belongs in the template"


def _near_misses(start: Object, paths: Iterable[str]) -> Iterator[str]:
    """Where a path that is read ends early, beside a key that is nearly its next."""
    steps = [path.split(".") for path in paths if path]
    for keys in steps:
        value = start
        for key in keys:
            if isinstance(inner := value_at(value, key), dict):
                value = inner
                continue
            near = _near_key(key, tuple(value)) if inner is None else ""
            if near and not any(near in each for each in steps):
                yield f"has the key {shortened(near)}, but what is read there is {key}"
            break


@lru_cache(maxsize=1024)
def _near_key(key: str, written: tuple[str, ...]) -> str:
    return near_name(key, [each for each in written if each != key], _LIKENESS)


def idle_path_notes(objects: Iterable[Found]) -> Iterator[str]:
    """The paths in a user's rows that find nothing in any workload of their kind."""
    own_rows, of_kind = set(known_kinds()), dict[Kind, list[Object]]()
    for found in objects:
        if found.row and found.row not in own_rows:
            of_kind.setdefault(found.row, []).append(found.raw)
    for kind, workloads in of_kind.items():
        with suppress(InputError):  # reading the workload says what is wrong with it
            for path in _idle_paths(kind, workloads):
                yield f"--kinds: {shortened(path)} finds nothing in any {kind.kind} in the files"


def _idle_paths(kind: Kind, workloads: list[Object]) -> Iterator[str]:
    """A minimum or a switch is usually left out, so its absence says nothing."""
    listed = [each for raw in workloads for each in parts_of(kind, raw)]
    for role in kind.roles:
        if not (parts := [part for spec, _, part in listed if spec is role]):
            yield role.at
            continue
        for path in filter(None, (role.name_at, role.template, role.count)):
            if all(value_at(part, path) is None for part in parts):
                yield f"{role.at}.{path}"
