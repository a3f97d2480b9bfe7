"""The ways to count a gang's seats: first only on the nodes that it likes best, last on all."""

from collections.abc import Callable

from fairtide.engine.placement.fit import Fit
from fairtide.engine.topology.openings import Openings
from fairtide.ledger.state.objects import Node, Pod

_MOST_CHOICES = 3  # its first, second and third; after those, any node will do

Costs = Callable[[Pod], Callable[[Node], int]]


def ways_to_count(plain: Openings, costs: Costs | None) -> list[Openings]:
    """Without `costs`, preferences don't count."""
    scope = plain.survey.scope
    pods = [kind.pods[0] for kind in scope.all_kinds()]
    disliked = {
        pod.profile: _disliked(plain, pod, costs) for pod in pods if costs and pod.profile.prefers
    }
    shunning = frozenset(
        pod.profile
        for pod in pods
        if pod.profile not in disliked and _shuns_some(plain, plain.survey.fit_of(pod))
    )
    firsts = {profile: nodes[0] for profile, nodes in disliked.items() if nodes}
    main, ways = pods[0].profile, []
    if (firsts or main in shunning) and {*firsts, *shunning} != {main}:
        ways.append(plain._replace(less_liked=firsts, shunning=shunning))
    # A launcher that finds no node to its liking mustn't cost the workers theirs.
    if main in shunning:
        ways.append(plain._replace(shunning=frozenset([main])))
    ways += [plain._replace(less_liked={main: nodes}) for nodes in disliked.get(main, ())]
    return [*ways, plain]


def _shuns_some(plain: Openings, fit: Fit) -> bool:
    """Whether it shuns some of its nodes, and not all."""

    def is_mixed() -> bool:
        return len({any(fit.aversion(node)) for node in fit.eligibility.nodes}) > 1

    return plain.fits.has_unlike_groups() and fit.until_reshaped(Openings, is_mixed)


def _disliked(plain: Openings, pod: Pod, costs: Costs) -> list[list[Node]]:
    """The nodes with room that are worse than its first choice, than its second, and so on."""
    survey, scope = plain.survey, plain.survey.scope
    domains = survey.could_hold(scope, survey.options(scope, None, scope.required), plain.when)
    if not domains:
        return []
    fit, cost_of = survey.fit_of(pod), costs(pod)
    nodes = fit.now.nodes(domains[0].nodes if scope.placed else None)
    # As for a single pod, a preference counts for more than sparing a node's accelerators.
    ranks = {node: (cost_of(node), fit.aversion(node)) for node in nodes}
    choices = sorted(set(ranks.values()))[:-1][:_MOST_CHOICES]
    return [[node for node, rank in ranks.items() if rank > choice] for choice in choices]
