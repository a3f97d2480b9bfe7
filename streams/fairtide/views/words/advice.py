"""Advice in words. Each sentence is made from the steps that were rehearsed, and no other."""

from collections.abc import Iterator, Sequence

from msgspec.json import encode

from fairtide.core import Ways
from fairtide.core import steps as do
from fairtide.formats.times import format_time_limit, moment_in_words
from fairtide.model.quantity import PODS, Quantities
from fairtide.views.records.explanations import Advice, Way

_MOST_NAMED = 8
_CONSTRAINTS = {
    do.Constraint.NODE_AFFINITY: "required node affinity (its volumes' included)",
    do.Constraint.POD_AFFINITY: "required pod affinity",
    do.Constraint.POD_ANTI_AFFINITY: "required pod anti-affinity",
    do.Constraint.SPREAD: "required topology spread",
    do.Constraint.HOST_PORTS: "host ports",
    do.Constraint.TOPOLOGY: "topology annotations",
    do.Constraint.UNIFORM_LABEL: "fairtide.io/gang-uniform-label",
    do.Constraint.NEVER_PREEMPTS: "preemptionPolicy: Never",
    do.Constraint.PRIORITY: "a priority or priority class",
}


def advice_of(ways: Ways, number: int, time_ms: int, *, in_gang: bool) -> Advice:
    """As of the round that the search began in."""
    found = (
        Way(who=_who(steps), sentence=_sentence(steps, in_gang), steps=steps)
        for steps in ways.found
    )
    return Advice(round=number, time_ms=time_ms, ways=tuple(found), too_large=ways.too_large)


def remedy_of(way: Way) -> str:
    return way.sentence if way.who is do.Actor.NOBODY else f"To start it, {_continued(way)}"


def alternative_of(way: Way) -> str:
    return f"Or {_continued(way)}"


def _continued(way: Way) -> str:
    return way.sentence[0].lower() + way.sentence[1:]


def _who(steps: do.Steps) -> do.Actor:
    return max((step.actor for step in steps), key=list(do.Actor).index)


def _sentence(steps: do.Steps, in_gang: bool) -> str:
    acts = [*_of_owner(steps, in_gang)]
    if asked := [_of_operator(step) for step in steps if step.actor is do.Actor.OPERATOR]:
        acts.append(f"have an operator {_joined(asked)}")
    text = ", and ".join(acts)
    match steps[-1]:
        case do.WaitUntil(None):
            return "Nothing to do: it is about to start, once any pods that are stopping have gone."
        case do.WaitForTurn(ends):
            return (
                f"Wait for its turn: it starts once about {ends:,} other "
                f"{'pod has' if ends == 1 else 'pods have'} ended, unless new work goes ahead."
            )
        case do.WaitUntil(int(until_ms)):
            starts = f"if nothing else changes, it starts by about {moment_in_words(until_ms)}"
            text = f"{text}; then wait: {starts}" if text else f"wait: {starts}"
        case do.WaitForPods(pods):
            names = _named([each.pod for each in pods])
            ended = f"it starts once {names} {'has' if len(pods) == 1 else 'have'} ended"
            ended += ", or perhaps sooner if others end first"
            text = f"{text}; then wait: {ended}" if text else f"wait: {ended}"
    return f"{text[0].upper()}{text[1:]}."


def _of_owner(steps: do.Steps, in_gang: bool) -> Iterator[str]:
    whom = "its gang's waiting pods" if in_gang else "it"
    if changes := [_change(step, in_gang) for step in steps if isinstance(step, do.Resubmit)]:
        deleted, whom = whom, "them" if in_gang else "it"
        how = _joined([each for each in changes if each])
        yield f"delete {deleted} and submit {whom} again {how}".rstrip()
    for step in steps:
        match step:
            case do.RemoveGates(gates):
                yield f"have the scheduling gates {f'({gates}) ' * bool(gates)}removed from {whom}"
            case do.AddMembers(count):
                yield f"create {count:,} more {'pod' if count == 1 else 'pods'} like it in its gang"
            case do.CreateGroup(name, minimum):
                yield f"create the PodGroup {name} with a minimum of {minimum:,}"


def _change(step: do.Resubmit, in_gang: bool) -> str:
    match step:
        case do.AskFor(requests):
            return f"asking for at most {_exactly(requests)}{' each' * in_gang}"
        case do.Tolerate(taint):
            value = f"={taint.value}" if taint.value else ""
            return f"tolerating the taint {taint.key}{value}:{taint.effect}"
        case do.DropSelector(label):
            return f"without the node selector {label}"
        case do.DropConstraint(constraint):
            return f"without {_CONSTRAINTS[constraint]}"
        case do.SetTimeLimit(seconds, ends_by_ms):
            soon = f" (so as to end by {moment_in_words(ends_by_ms)})" if ends_by_ms else ""
            return f"with a time limit of {format_time_limit(seconds)}{soon}"
        case do.UseQueue(queue):
            return f"in the queue {queue}"
    return ""


def _of_operator(step: do.Step) -> str:
    match step:
        case do.Uncordon(nodes):
            return f"uncordon {_named(nodes)}"
        case do.AddNodes():
            return _add_nodes(step)
        case do.RaiseLimit(queue, resource, limit):
            return f"raise the limit of queue {queue} to {limit} {resource}"
        case do.SetPolicy(("queues", queue), dict()):
            return f"add the queue {queue} to the policy"
        case do.SetPolicy(key, None):
            return f"remove {'.'.join(key)} from the policy"
        case do.SetPolicy(key, value):
            return f"set {'.'.join(key)} to {encode(value).decode()} in the policy"
        case do.AllowDisruptions(budget, count):
            name, evictions = budget.partition("/")[2], "eviction" + "s" * (count != 1)
            return f"loosen the disruption budget {name} so that it allows {count:,} {evictions}"
    assert isinstance(step, do.Resume)
    return "end the pause (`fairtide resume`)"


def _add_nodes(step: do.AddNodes) -> str:
    nodes = "1 node" if step.count == 1 else f"{step.count:,} nodes"
    labels = ", ".join(f"{key}={value}" for key, value in step.labels.items())
    kind = f"like {step.like}" if step.like else f"to cluster {step.cluster}"
    room = _exactly({name: text for name, text in step.allocatable.items() if name != PODS})
    facts = [
        f"{room} free{' on each' * (step.count > 1)}" * bool(room),
        labels and f"the labels {labels}",
    ]
    return f"add {nodes} {kind}" + f" (with {_joined([*filter(None, facts)])})" * any(facts)


def _exactly(quantities: Quantities) -> str:
    """Rounded, they could be more than will fit."""
    return ", ".join(f"{text} {name}" for name, text in quantities.items())


def _named(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        return f"{', '.join(names[:_MOST_NAMED])} and {len(names) - _MOST_NAMED:,} more"
    return _joined(names)


def _joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
