"""Cuts a failing case down to what makes it fail, and tells it in a few lines."""

import json
import traceback
from dataclasses import replace as with_changes
from functools import partial

import msgspec
from msgspec.structs import fields, replace

from fairtide.model.events import NodeEvent, PodEvent, PolicyEvent, SyncEvent
from fairtide.model.policy import Policy, QueuePolicy, parse_policy
from support.random_cluster import START_MS, Step, random_case
from support.random_cluster_run import PROPERTIES, BrokenPropertyError, Run

_DEFAULT_POLICY = msgspec.to_builtins(Policy())
_DEFAULT_QUEUE = msgspec.to_builtins(QueuePolicy())
_NOISE = {"time_ms", "version", "created_ms", "started_ms", "round", "score", "plan", "requests"}
_ROUNDS_SHOWN = 16


def _attempt(case, properties, unrelated_ends):
    """The run, the kind of its failure, and that in words."""
    run = Run(case, properties, unrelated_ends)
    try:
        run.play()
    except BrokenPropertyError as error:
        return run, error.name, str(error)
    except Exception as error:  # noqa: BLE001 (a crash is shrunk like any other failure)
        return run, type(error).__name__, traceback.format_exc(limit=-4)
    if run.recurring:
        causes = ", ".join(sorted(run.recurring))
        return run, causes, f"it preempts after each unrelated end: {causes}"
    return run, "", ""


def _unusual(data, defaults):
    return {
        key: _unusual(value, defaults.get(key, _DEFAULT_QUEUE))
        if isinstance(value, dict)
        else value
        for key, value in data.items()
        if key not in defaults or value != json.loads(json.dumps(defaults[key]))
    }


def _policy_of(event):
    return _unusual(json.loads(event.document), _DEFAULT_POLICY)


def _with_one_key_less(data):
    for key, value in data.items():
        yield {other: kept for other, kept in data.items() if other != key}
        if isinstance(value, dict):
            yield from ({**data, key: less} for less in _with_one_key_less(value))


def _with_one_default(struct, names):
    for each in fields(struct):
        default = {} if each.default is msgspec.NODEFAULT else each.default
        if each.name in names and getattr(struct, each.name) != default:
            yield replace(struct, **{each.name: default})


def _plainer(action):
    if isinstance(action, PolicyEvent):
        for data in _with_one_key_less(_policy_of(action)):
            try:
                yield replace(action, document=parse_policy(data).document())
            except ValueError:
                continue
    elif isinstance(action, NodeEvent):
        yield from _with_one_default(action, {"labels", "taints", "cordoned", "attach_limits"})
        for index in range(len(action.devices)):
            yield replace(action, devices=action.devices[:index] + action.devices[index + 1 :])
        yield from (replace(action, allocatable=x) for x in _with_one_key_less(action.allocatable))
    elif isinstance(action, PodEvent):
        gang = () if action.shape.placeholder else ("gang",)
        yield from _with_one_default(action, {"labels", "owner", *gang})
        shape = action.shape
        shapes = [replace(shape, requests=less) for less in _with_one_key_less(shape.requests)]
        shapes = [less for less in shapes if less.requests]
        kept = {"requests", "foreign", "claims", "claimed"}
        shapes += _with_one_default(shape, set(shape.__struct_fields__) - kept)
        shapes += [replace(shape, topology=(rule,)) for rule in shape.topology]
        shapes.append(replace(shape, claims=(), claimed=()))
        yield from (replace(action, shape=less) for less in shapes)


def _smaller(case):
    def with_step(index, *steps):
        return with_changes(case, steps=[*case.steps[:index], *steps, *case.steps[index + 1 :]])

    steps = list(enumerate(case.steps))[::-1]
    yield from (with_step(index) for index, _ in steps)
    for options in (lambda _: [[]], lambda action: ([x] for x in _plainer(action) if x != action)):
        for index, step in steps:
            for at, action in enumerate(step.actions):
                for instead in options(action):
                    actions = [*step.actions[:at], *instead, *step.actions[at + 1 :]]
                    yield with_step(index, Step(step.wait_s, actions))
    for uid in case.conduct:
        yield with_changes(case, conduct={k: v for k, v in case.conduct.items() if k != uid})
    yield from (with_step(index, Step(1, step.actions)) for index, step in steps if step.wait_s > 1)


def _shrunk(case, attempt, kind):
    """Each pass goes on from where the last success was, until a whole pass finds nothing."""
    start = 0
    while True:
        candidates = list(_smaller(case))
        for index in [*range(start, len(candidates)), *range(min(start, len(candidates)))]:
            if attempt(candidates[index])[1] == kind:
                case, start = candidates[index], index
                break
        else:
            return case


def _brief(value, hidden=()):
    if isinstance(value, PolicyEvent):
        return f"Policy {json.dumps(_policy_of(value))}"
    if isinstance(value, msgspec.Struct):
        shown = (
            f"{each.name}={_brief(part)}"
            for each in fields(value)
            if (part := getattr(value, each.name)) not in (each.default, {})
            if each.name not in hidden
        )
        return f"{type(value).__name__.removesuffix('Event')}({' '.join(shown)})"
    return f"[{', '.join(map(_brief, value))}]" if isinstance(value, tuple) else str(value)


def _story(run):
    for number, (now_ms, events, result) in enumerate(run.history[:_ROUNDS_SHOWN], 1):
        yield f"round {number}, at {(now_ms - START_MS) / 1000:g} s"
        for event in events:
            if not (isinstance(event, SyncEvent) and number > 1 and event.version == 1):
                yield f"  < {_brief(event, _NOISE)}"
        for change in result.changes if result else ():
            yield f"  > {_brief(change, _NOISE | {'uid', 'job', 'cluster', 'queue', 'priority'})}"


def explain(seed, properties=PROPERTIES, unrelated_ends=0):
    """The smallest form of this seed's failure, round by round. Empty if it doesn't fail."""
    case = random_case(seed)
    attempt = partial(_attempt, properties=properties, unrelated_ends=unrelated_ends)
    if not (kind := attempt(case)[1]):
        return ""
    run, _, words = attempt(_shrunk(case, attempt, kind))
    return "\n".join([f"seed {seed}, shrunk:", *_story(run), words])
