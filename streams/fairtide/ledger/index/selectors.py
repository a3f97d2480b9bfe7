"""The selector index: which pods affinity, anti-affinity and spread refer to.

Each pod knows the selections that it is in, so a placement rule costs a few look-ups.

Exclusive placement gives each job the anti-affinity `job Exists, job NotIn [own]`, which matches
all other jobs' pods. Terms that differ only in the values of their last `NotIn` are kept as one
*family*, of the pods that any of them matches, and for each term the few that it *exempts*. So two
pods are in the same selections exactly if the same terms match them.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import attrgetter

from fairtide.ledger.index.topology import file_under, index_by, locate_in
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.selections import AntiAffinity, Matcher, Selection, Terms, term_matcher
from fairtide.model.events import NamespaceEvent, object_id
from fairtide.model.matching import selects
from fairtide.model.shape import PodTerm, Shape, digest_of

_NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
_KEY = attrgetter("key")

_Label = tuple[str, str]


class _Matched(Selection[Pod]):
    """The pods that pass every one of its matchers."""

    __slots__ = ("anchor", "matchers")

    def __init__(self, key: str, matchers: list[Matcher]) -> None:
        super().__init__(key)
        self.matchers = matchers
        self.anchor: set[_Label] | None = None  # labels of which each of its pods has one


class _Family(_Matched):
    """Of those, the ones that some term doesn't exempt."""

    __slots__ = ("exempting", "exemptions", "label")

    def __init__(self, key: str, matcher: Matcher, label: str) -> None:
        super().__init__(key, [matcher])
        self.label = label
        self.exemptions: dict[frozenset[str], Selection[Pod]] = {}  # by the label's values
        self.exempting: dict[str, set[Selection[Pod]]] = {}  # the same, by each one


class SelectorIndex:
    """The selections in use. A pod is added and removed while it is on no node."""

    def __init__(
        self,
        pods: Mapping[str, Pod],
        namespaces: Mapping[str, NamespaceEvent],
        touch: Callable[[Pod], None],
    ) -> None:
        self.relabels = 0  # of namespaces
        self._pods = pods
        self._namespaces = namespaces
        self._touch = touch
        # By shape and namespace, with the pods that have them.
        self._terms: dict[tuple[str, str], tuple[Terms[Pod], set[Pod]]] = {}
        self._users: Counter[Selection[Pod]] = Counter()  # among those terms
        self._selections: dict[str, _Matched] = {}
        self._families: dict[Selection[Pod], tuple[_Family, frozenset[str]]] = {}  # by exemption
        self._anchored: dict[_Label, set[_Matched]] = {}
        self._unanchored: set[_Matched] = set()
        self._pods_by_label: dict[str, dict[str, set[Pod]]] = {}  # only keys that selections named

    def add(self, pod: Pod) -> None:
        """Match a pod against the selections, and start the ones that its own terms need."""
        if self._pods_by_label:
            self._file_labels(pod, True)
        if self._selections:
            for selection in self._unanchored:
                self._rematch(selection, pod)
            for label in pod.event.labels.items():
                for selection in self._anchored.get(label, ()):
                    self._rematch(selection, pod)
        if pod.profile.has_terms:
            key = (pod.profile.shape.key, pod.event.namespace)
            if key not in self._terms:
                self._terms[key] = (self._start_terms(pod.profile.shape, key[1]), set())
            pod.terms, owners = self._terms[key]
            owners.add(pod)

    def remove(self, pod: Pod) -> None:
        """Undo `add`."""
        if self._pods_by_label:
            self._file_labels(pod, False)
        for selection in pod.selections:
            selection.pods.discard(pod)
        terms, pod.terms, pod.selections = pod.terms, None, ()
        if terms is not None:
            key = (pod.profile.shape.key, pod.event.namespace)
            owners = self._terms[key][1]
            owners.remove(pod)
            if not owners:
                del self._terms[key]
                self._stop_terms(terms)

    def relabel_namespace(self, name: str) -> None:
        """Match a namespace's pods again after its labels changed."""
        self.relabels += 1
        affected = {
            selection
            for selection in self._selections.values()
            if any(matcher.namespace_selector for matcher in selection.matchers)
        }
        for pod in self._pods.values() if affected else ():
            if pod.event.namespace == name:
                anchored = (self._anchored.get(label, ()) for label in pod.event.labels.items())
                for selection in self._unanchored.union(*anchored) & affected:
                    self._rematch(selection, pod)

    def matches(self, matcher: Matcher, pod: Pod) -> bool:
        """Whether the matcher chooses the pod."""
        event = pod.event
        if matcher.selector is None or not selects(matcher.selector, event.labels):
            return False
        if event.namespace in matcher.namespaces:
            return True
        if not matcher.namespace_selector:
            return matcher.namespace_selector is not None
        namespace = self._namespaces.get(object_id(event.cluster, event.namespace))
        labels = {**(namespace.labels if namespace else {}), _NAMESPACE_NAME_LABEL: event.namespace}
        return selects(matcher.namespace_selector, labels)

    def _start_terms(self, shape: Shape, namespace: str) -> Terms[Pod]:
        near = None
        near_keys = tuple(term.topology_key for term in shape.pod_affinity)
        if near_keys:
            near = self._use([term_matcher(term, namespace) for term in shape.pod_affinity])
            for topology_key in near_keys:
                index_by(near, topology_key)
        apart = tuple(self._anti_affinity(term, namespace) for term in shape.pod_anti_affinity)
        spread = tuple((self._use([Matcher(r.selector, (namespace,))]), r) for r in shape.spread)
        return Terms(near, near_keys, apart, spread)

    def _anti_affinity(self, term: PodTerm, namespace: str) -> AntiAffinity[Pod]:
        matcher, last = term_matcher(term, namespace).without_exemption()
        selection: Selection[Pod]
        if last is not None:
            selection, exempt = self._use_family(matcher, last.key, frozenset(last.values))
            index_by(exempt, term.topology_key)
        else:
            selection, exempt = self._use([matcher]), None
        index_by(selection, term.topology_key)
        return AntiAffinity(selection, exempt, term.topology_key)

    def _stop_terms(self, terms: Terms[Pod]) -> None:
        apart = [term.exempt or term.selection for term in terms.apart]
        for selection in filter(None, (terms.near, *apart, *(each for each, _ in terms.spread))):
            self._users[selection] -= 1
            if not self._users[selection]:
                del self._users[selection]
                if isinstance(selection, _Matched):
                    self._stop(selection)
                else:
                    self._stop_exemption(selection)

    def _use(self, matchers: list[Matcher]) -> Selection[Pod]:
        key = digest_of(matchers)
        selection = self._selections.get(key) or self._start(_Matched(key, matchers))
        self._users[selection] += 1
        return selection

    def _use_family(
        self, matcher: Matcher, label: str, values: frozenset[str]
    ) -> tuple[_Family, Selection[Pod]]:
        key = digest_of((matcher, label))
        family = self._selections.get(key) or _Family(key, matcher, label)
        assert isinstance(family, _Family)
        exempt = family.exemptions.get(values)
        if exempt is None:
            unmatched = self._exempt_from_all(family)
            exempt = family.exemptions[values] = Selection(digest_of((key, sorted(values))))
            self._families[exempt] = (family, values)
            for value in values:
                family.exempting.setdefault(value, set()).add(exempt)
            if key in self._selections:
                self._rematch_values(family, values ^ unmatched)
            else:
                self._start(family)
        self._users[exempt] += 1
        return family, exempt

    def _stop_exemption(self, exempt: Selection[Pod]) -> None:
        family, values = self._families.pop(exempt)
        del family.exemptions[values]
        for value in values:
            family.exempting[value].remove(exempt)
            if not family.exempting[value]:
                del family.exempting[value]
        for pod in list(exempt.pods):
            self._set_match(exempt, pod, False)
        if family.exemptions:
            self._rematch_values(family, self._exempt_from_all(family) - values)
        else:
            self._stop(family)

    def _exempt_from_all(self, family: _Family) -> set[str]:
        terms, some_values = len(family.exemptions), next(reversed(family.exemptions), ())
        return {value for value in some_values if len(family.exempting[value]) == terms}

    def _rematch_values(self, family: _Family, values: Iterable[str]) -> None:
        for value in values:
            for pod in self.labelled(family.label, value):
                self._rematch(family, pod)

    def _start(self, selection: _Matched) -> _Matched:
        self._selections[selection.key] = selection
        options = [
            {(each.key, value) for value in each.values}
            for matcher in selection.matchers
            for each in matcher.selector or ()
            if each.operator == "In"
        ]
        candidates: Iterable[Pod] = self._pods.values()
        if options:
            selection.anchor = min(options, key=self._commonness)
            candidates = [pod for label in selection.anchor for pod in self.labelled(*label)]
            for label in selection.anchor:
                self._anchored.setdefault(label, set()).add(selection)
        else:
            self._unanchored.add(selection)
        for pod in candidates:
            self._rematch(selection, pod)
        return selection

    def _commonness(self, labels: set[_Label]) -> int:
        return sum(len(self.labelled(*at)) + len(self._anchored.get(at, ())) for at in labels)

    def _stop(self, selection: _Matched) -> None:
        del self._selections[selection.key]
        self._unanchored.discard(selection)
        for label in selection.anchor or ():
            self._anchored[label].discard(selection)
            if not self._anchored[label]:
                del self._anchored[label]
        for pod in list(selection.pods):
            self._set_match(selection, pod, False)

    def _file_labels(self, pod: Pod, present: bool) -> None:
        for key, value in pod.event.labels.items():
            if key in self._pods_by_label:
                file_under(self._pods_by_label[key], value, pod, present)

    def labelled(self, key: str, value: str) -> Collection[Pod]:
        """The pods with a label, on nodes or not."""
        if key not in self._pods_by_label:
            by_value = self._pods_by_label[key] = {}
            for pod in self._pods.values():
                if key in pod.event.labels:
                    file_under(by_value, pod.event.labels[key], pod, True)
        return self._pods_by_label[key].get(value, ())

    def _rematch(self, selection: _Matched, pod: Pod) -> None:
        matches = True
        for matcher in selection.matchers:
            matches = matches and self.matches(matcher, pod)
        if isinstance(selection, _Family) and selection.label in pod.event.labels:
            exempting = selection.exempting.get(pod.event.labels[selection.label], ())
            matches = matches and len(exempting) < len(selection.exemptions)
            for exempt in exempting:
                self._set_match(exempt, pod, matches)
        self._set_match(selection, pod, matches)

    def _set_match(self, selection: Selection[Pod], pod: Pod, matches: bool) -> None:
        if matches == (pod in selection.pods):
            return
        selections = pod.selections
        at = bisect_left(selections, selection.key, key=_KEY)
        if matches:
            selection.pods.add(pod)
            pod.selections = (*selections[:at], selection, *selections[at:])
        else:
            selection.pods.discard(pod)
            pod.selections = selections[:at] + selections[at + 1 :]
        if pod.node is None:
            self._touch(pod)  # its line depends on its selections
        else:
            locate_in(selection, pod, matches)
