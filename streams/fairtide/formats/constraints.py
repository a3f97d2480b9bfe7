"""A pod's required constraints. `preferences.py` reads the others, and nothing is left out."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from msgspec import Meta, field

from fairtide.formats.fields import Fields, read_fields, unknown_fields
from fairtide.formats.pod_spec import PodSpec
from fairtide.model.errors import InputError, quoted
from fairtide.model.shape import NodeAffinity, NodeTerm, PodTerm, Requirement, Spread, Toleration

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_PREFERENCE = "ScheduleAnyway"
_LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
INCLUSION_POLICIES = ("Honor", "Ignore")


class _Expression(Fields):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeTermFields(Fields):
    """A `NodeSelectorTerm`."""

    match_expressions: tuple[_Expression, ...] = ()
    match_fields: tuple[_Expression, ...] = ()

    def term(self) -> NodeTerm:
        """The same, as a shape holds it."""
        return NodeTerm(_requirements(self.match_expressions), _requirements(self.match_fields))


class NodeSelector(Fields):
    """The terms of a pod's or a volume's node affinity."""

    node_selector_terms: tuple[NodeTermFields, ...] = ()

    def affinity(self) -> NodeAffinity:
        """The same, as a shape holds it."""
        return NodeAffinity(tuple(each.term() for each in self.node_selector_terms))


class _LabelSelector(Fields):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Expression, ...] = ()


class PodTermFields(Fields):
    """A `PodAffinityTerm`."""

    topology_key: str = ""
    label_selector: _LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: _LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class _NodeAffinity(Fields):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: Any = field(default=None, name=_PREFERRED)


class _PodAffinity(Fields):
    required: tuple[PodTermFields, ...] = field(default=(), name=_REQUIRED)
    preferred: Any = field(default=None, name=_PREFERRED)


class _Affinity(Fields):
    node_affinity: _NodeAffinity = field(default_factory=_NodeAffinity)
    pod_affinity: _PodAffinity = field(default_factory=_PodAffinity)
    pod_anti_affinity: _PodAffinity = field(default_factory=_PodAffinity)


class SpreadFields(Fields):
    """A `TopologySpreadConstraint`."""

    topology_key: str = ""
    max_skew: Annotated[int, Meta(ge=1, lt=2**31)] = 1
    min_domains: Annotated[int, Meta(ge=1, lt=2**31)] = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: _LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class _Toleration(Fields):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: Any = None


def _requirements(expressions: tuple[_Expression, ...]) -> tuple[Requirement, ...]:
    return tuple(Requirement(each.key, each.operator, each.values) for each in expressions)


def _selector(
    selector: _LabelSelector | None, *more: Requirement
) -> tuple[Requirement, ...] | None:
    if selector is None:
        return None
    equal = (
        Requirement(key, "In", (value,)) for key, value in sorted(selector.match_labels.items())
    )
    # An API server has already merged the label keys in, so each test is kept once.
    return tuple(dict.fromkeys((*equal, *_requirements(selector.match_expressions), *more)))


def label_selector(raw: object, path: str) -> tuple[Requirement, ...] | None:
    """The tests of a `LabelSelector`. One that is absent matches nothing, and gives None."""
    if raw is None:
        return None
    selector = read_fields(raw, _LabelSelector, path)
    # Read without it, `selector: {app: web}` would select everything.
    for unknown in unknown_fields(raw, _LabelSelector, path):
        raise InputError(f"{unknown}: unknown field; labels go under matchLabels")
    for index, test in enumerate(selector.match_expressions):
        if test.operator not in _LABEL_OPERATORS:
            raise InputError(
                f"{path}.matchExpressions[{index}].operator: {quoted(test.operator)} is not one "
                f"of {', '.join(_LABEL_OPERATORS)}"
            )
    return _selector(selector)


class Constraints:
    """The constraints of a pod with these labels."""

    def __init__(self, spec: PodSpec, labels: Mapping[str, str]) -> None:
        self._spec, self._labels = spec, labels
        self.affinity = read_fields(spec.affinity, _Affinity, "spec.affinity")

    def node_affinity(self) -> tuple[NodeAffinity, ...]:
        """The required node affinity, if any."""
        required = self.affinity.node_affinity.required
        return () if required is None else (required.affinity(),)

    def pod_affinity(self) -> tuple[PodTerm, ...]:
        """The pods that it must be near."""
        return tuple(map(self.pod_term, self.affinity.pod_affinity.required))

    def pod_anti_affinity(self) -> tuple[PodTerm, ...]:
        """The pods that it must keep away from."""
        return tuple(map(self.pod_term, self.affinity.pod_anti_affinity.required))

    def spread(self) -> tuple[Spread, ...]:
        """The spread constraints that are more than a preference."""
        rules = (read_fields(raw, SpreadFields, path) for raw, path in self._spreads())
        return tuple(map(self.spread_rule, rules))

    def raw_preferred_spread(self) -> list[dict[str, Any]]:
        """The others, as they were written."""
        written = self._spec.topology_spread_constraints
        return [raw for raw in written if raw.get("whenUnsatisfiable") == _PREFERENCE]

    def spread_rule(self, spread: SpreadFields) -> Spread:
        """As a shape holds it."""
        return Spread(
            spread.topology_key,
            spread.max_skew,
            _selector(spread.label_selector, *self._own("In", spread.match_label_keys)),
            spread.min_domains,
            honor_node_affinity=spread.node_affinity_policy == "Honor",
            honor_taints=spread.node_taints_policy == "Honor",
        )

    def tolerations(self) -> tuple[Toleration, ...]:
        """The taints that it tolerates."""
        return tuple(
            Toleration(each.key, each.operator or "Equal", each.value, each.effect)
            for each in (read_fields(raw, _Toleration, path) for raw, path in self._tolerations())
        )

    def not_understood(self) -> Iterator[str]:
        """Each field or value, within a required constraint, that Fairtide doesn't know."""
        yield from unknown_fields(self._spec.affinity, _Affinity, "spec.affinity")
        for raw, path in self._tolerations():
            yield from unknown_fields(raw, _Toleration, path)
        for raw, path in self._spreads():
            yield from unknown_fields(raw, SpreadFields, path)
            for key, known in (
                ("whenUnsatisfiable", ("DoNotSchedule",)),
                ("nodeAffinityPolicy", INCLUSION_POLICIES),
                ("nodeTaintsPolicy", INCLUSION_POLICIES),
            ):
                if raw.get(key) not in (None, *known):
                    yield f"{path}.{key}: {raw[key]}"

    def _tolerations(self) -> Iterator[tuple[dict[str, Any], str]]:
        for index, raw in enumerate(self._spec.tolerations):
            yield raw, f"spec.tolerations[{index}]"

    def _spreads(self) -> Iterator[tuple[dict[str, Any], str]]:
        for index, raw in enumerate(self._spec.topology_spread_constraints):
            if raw.get("whenUnsatisfiable") != _PREFERENCE:
                yield raw, f"spec.topologySpreadConstraints[{index}]"

    def _own(self, operator: str, keys: tuple[str, ...]) -> list[Requirement]:
        """Tests against the pod's own values of the label keys that it has."""
        labels = self._labels
        return [Requirement(key, operator, (labels[key],)) for key in keys if key in labels]

    def pod_term(self, term: PodTermFields) -> PodTerm:
        """As a shape holds it."""
        own = self._own("In", term.match_label_keys) + self._own("NotIn", term.mismatch_label_keys)
        return PodTerm(
            term.topology_key,
            _selector(term.label_selector, *own),
            term.namespaces,
            _selector(term.namespace_selector),
        )
