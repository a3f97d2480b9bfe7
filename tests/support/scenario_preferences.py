"""A scenario's preferences. A weight follows `*`, and is 1 if left out."""

import re

from fairtide.model.shape import NodeTerm, PodTerm, PreferredNodes, PreferredPods, Requirement


def _weighted(options, name):
    for each in filter(None, options.pop(name, "").split(",")):
        term, _, weight = each.partition("*")
        key, value, *over = re.split("[:@]", term)
        yield int(weight or 1), (Requirement(key, "In", (value,)),), *over


def preferred_nodes(options):
    found = _weighted(options, "prefer")
    return tuple(PreferredNodes(weight, NodeTerm(tests)) for weight, tests in found)


def preferred_pods(options):
    return tuple(
        PreferredPods(sign * weight, PodTerm(over, selector))
        for sign, name in ((1, "prefer-near"), (-1, "prefer-apart"))
        for weight, selector, over in _weighted(options, name)
    )
