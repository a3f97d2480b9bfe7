"""The selector index: where the pods are that affinity, anti-affinity and spread refer to.

Each pod knows the selections that match it, and each of those knows its pods by topology domain, so
a placement rule costs a few look-ups.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter

from fairtide.ledger.state.objects import Pod, domain_of
from fairtide.ledger.state.selections import Domains, Matcher, Selection, Terms, term_matcher
from fairtide.model.events import NamespaceEvent, object_id
from fairtide.model.matching import selects
from fairtide.model.shape import digest_of

_NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
_KEY = attrgetter("key")


def _file(domains: Domains[Pod], pod: Pod, topology_key: str, present: bool) -> None:
    domain = domain_of(pod.node, topology_key) if pod.node else None
    if domain is None:
        return
    if present:
        domains.setdefault(domain, set()).add(pod)
    elif pods := domains.get(domain):
        pods.discard(pod)
        if not pods:
            del domains[domain]


def locate(pod: Pod, present: bool) -> None:
    """Enter a pod under its node's domains, or take it out."""
    for selection in pod.selections:
        for topology_key, domains in selection.located.items():
            _file(domains, pod, topology_key, present)
    if pod.terms:
        for selection, topology_key in pod.terms.apart:
            _file(selection.repelling.setdefault(topology_key, {}), pod, topology_key, present)


class SelectorIndex:
    """The selections in use. A pod is added and removed while it is on no node."""

    def __init__(
        self,
        pods: Mapping[str, Pod],
        namespaces: Mapping[str, NamespaceEvent],
        touch: Callable[[Pod], None],
    ) -> None:
        self._pods = pods
        self._namespaces = namespaces
        self._touch = touch
        self._selections: dict[str, Selection[Pod]] = {}
        self._anchored: dict[tuple[str, str], set[Selection[Pod]]] = {}
        self._unanchored: set[Selection[Pod]] = set()
        self._pods_by_label: dict[str, dict[str, set[Pod]]] = {}  # only keys that selections named

    def add(self, pod: Pod) -> None:
        """Match a pod against the selections, and start the ones that its own terms need."""
        labels = pod.event.labels
        if self._pods_by_label:
            for key in labels.keys() & self._pods_by_label.keys():
                self._pods_by_label[key].setdefault(labels[key], set()).add(pod)
        if self._selections:
            anchored = (self._anchored.get(label, ()) for label in labels.items())
            for selection in self._unanchored.union(*anchored):
                self._rematch(selection, pod)
        if pod.profile.has_terms:
            pod.terms = self._terms(pod)

    def remove(self, pod: Pod) -> None:
        """Undo `add`."""
        labels = pod.event.labels
        if self._pods_by_label:
            for key in labels.keys() & self._pods_by_label.keys():
                by_value = self._pods_by_label[key]
                by_value[labels[key]].discard(pod)
                if not by_value[labels[key]]:
                    del by_value[labels[key]]
        for selection in pod.selections:
            selection.pods.discard(pod)
        pod.selections = ()
        terms, pod.terms = pod.terms, None
        for selection in terms.selections() if terms else ():
            selection.users -= 1
            if not selection.users:
                self._stop(selection)

    def relabel_namespace(self, name: str) -> None:
        """Match a namespace's pods again after its labels changed."""
        affected = [
            selection
            for selection in self._selections.values()
            if any(matcher.namespace_selector for matcher in selection.matchers)
        ]
        for pod in self._pods.values() if affected else ():
            if pod.event.namespace == name:
                for selection in affected:
                    self._rematch(selection, pod)

    def _terms(self, pod: Pod) -> Terms[Pod]:
        shape, namespace = pod.profile.shape, pod.event.namespace
        near_keys = tuple(term.topology_key for term in shape.pod_affinity)
        near_matchers = [term_matcher(term, namespace) for term in shape.pod_affinity]
        return Terms(
            near=self._use(near_matchers, near_keys) if near_keys else None,
            near_keys=near_keys,
            apart=tuple(
                (self._use([term_matcher(term, namespace)], [term.topology_key]), term.topology_key)
                for term in shape.pod_anti_affinity
            ),
            spread=tuple(
                (self._use([Matcher(rule.selector, (namespace,))], [rule.topology_key]), rule)
                for rule in shape.spread
            ),
        )

    def _use(self, matchers: list[Matcher], topology_keys: Iterable[str]) -> Selection[Pod]:
        key = digest_of(matchers)
        selection = self._selections.get(key) or self._start(Selection(key, tuple(matchers)))
        selection.users += 1
        for topology_key in topology_keys:
            if topology_key not in selection.located:
                domains = selection.located[topology_key] = {}
                for pod in selection.pods:
                    _file(domains, pod, topology_key, True)
        return selection

    def _start(self, selection: Selection[Pod]) -> Selection[Pod]:
        self._selections[selection.key] = selection
        candidates: Iterable[Pod] = self._pods.values()
        if selection.anchor is None:
            self._unanchored.add(selection)
        else:
            candidates = [pod for label in selection.anchor for pod in self._labelled(*label)]
            for label in selection.anchor:
                self._anchored.setdefault(label, set()).add(selection)
        for pod in candidates:
            self._rematch(selection, pod)
        return selection

    def _stop(self, selection: Selection[Pod]) -> None:
        del self._selections[selection.key]
        self._unanchored.discard(selection)
        for label in selection.anchor or ():
            self._anchored[label].discard(selection)
            if not self._anchored[label]:
                del self._anchored[label]
        for pod in list(selection.pods):
            self._set_match(selection, pod, False)

    def _labelled(self, key: str, value: str) -> Iterable[Pod]:
        if key not in self._pods_by_label:
            by_value = self._pods_by_label[key] = {}
            for pod in self._pods.values():
                if key in pod.event.labels:
                    by_value.setdefault(pod.event.labels[key], set()).add(pod)
        return self._pods_by_label[key].get(value, ())

    def _rematch(self, selection: Selection[Pod], pod: Pod) -> None:
        matches = all(self.matches(matcher, pod) for matcher in selection.matchers)
        if matches != (pod in selection.pods):
            self._set_match(selection, pod, matches)

    def _set_match(self, selection: Selection[Pod], pod: Pod, matches: bool) -> None:
        selections = pod.selections
        at = bisect_left(selections, selection.key, key=_KEY)
        if matches:
            selection.pods.add(pod)
            pod.selections = (*selections[:at], selection, *selections[at:])
        else:
            selection.pods.discard(pod)
            pod.selections = selections[:at] + selections[at + 1 :]
        for topology_key, domains in selection.located.items():
            _file(domains, pod, topology_key, matches)
        if pod.node is None:
            self._touch(pod)  # its line depends on its selections

    def matches(self, matcher: Matcher, pod: Pod) -> bool:
        """Whether the matcher chooses the pod."""
        event = pod.event
        if matcher.selector is None or not selects(matcher.selector, event.labels):
            return False
        if event.namespace in matcher.namespaces:
            return True
        if matcher.namespace_selector is None:
            return False
        namespace = self._namespaces.get(object_id(event.cluster, event.namespace))
        labels = {**(namespace.labels if namespace else {}), _NAMESPACE_NAME_LABEL: event.namespace}
        return selects(matcher.namespace_selector, labels)
