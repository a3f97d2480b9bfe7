"""Where the pods are that affinity, anti-affinity and spread refer to.

A *watch* is a pod selector that some known pod uses. Each pod knows the watches that match it, and
each watch knows its pods by topology domain, so a placement rule costs a few look-ups.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

from fairtide.ledger.nodes import Node
from fairtide.ledger.pods import Pod
from fairtide.ledger.selectors import selects
from fairtide.model.events import NamespaceEvent, object_id
from fairtide.model.shape import PodTerm, Selector, Spread, digest_of

Domain = tuple[str, str]  # a cluster, and a value of the topology label
Domains = dict[Domain, set[Pod]]

_NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
_KEY = attrgetter("key")


def domain_of(node: Node, topology_key: str) -> Domain | None:
    """The node's domain, if it has the label."""
    value = node.event.labels.get(topology_key) if node.event else None
    return None if value is None else (node.cluster, value)


class Matcher(NamedTuple):
    """A term's choice of pods, with its own namespace filled in."""

    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class Watch:
    """The pods that pass every one of its matchers."""

    __slots__ = ("anchor", "key", "located", "matchers", "pods", "repelling", "users")

    def __init__(self, key: str, matchers: tuple[Matcher, ...]) -> None:
        self.key = key
        self.matchers = matchers
        self.users = 0
        self.pods: set[Pod] = set()
        self.located: dict[str, Domains] = {}  # its pods on nodes, by topology key
        self.repelling: dict[str, Domains] = {}  # pods whose anti-affinity it is
        # Labels of which every matching pod has one.
        needed = (r for m in matchers for r in m.selector or () if r.operator == "In")
        narrowest = min(needed, key=lambda r: len(r.values), default=None)
        self.anchor = {(narrowest.key, value) for value in narrowest.values} if narrowest else None


class Terms(NamedTuple):
    """A pod's own rules about other pods."""

    near: Watch | None  # the pods that match all its affinity terms
    near_keys: tuple[str, ...]
    apart: tuple[tuple[Watch, str], ...]
    spread: tuple[tuple[Watch, Spread], ...]

    def watches(self) -> list[Watch]:
        """Each watch, as often as it is used."""
        paired = [watch for watch, _ in (*self.apart, *self.spread)]
        return [self.near, *paired] if self.near else paired


def term_matcher(term: PodTerm, own_namespace: str) -> Matcher:
    """The pods that a term of a pod in this namespace chooses."""
    if not term.namespaces and term.namespace_selector is None:
        return Matcher(term.selector, (own_namespace,))
    return Matcher(term.selector, term.namespaces, term.namespace_selector)


def _file(domains: Domains, pod: Pod, topology_key: str, present: bool) -> None:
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
    for watch in pod.watches:
        for topology_key, domains in watch.located.items():
            _file(domains, pod, topology_key, present)
    if pod.terms:
        for watch, topology_key in pod.terms.apart:
            _file(watch.repelling.setdefault(topology_key, {}), pod, topology_key, present)


class Peers:
    """The watches in use. A pod is added and removed while it is on no node."""

    def __init__(
        self,
        pods: Mapping[str, Pod],
        namespaces: Mapping[str, NamespaceEvent],
        touch: Callable[[Pod], None],
    ) -> None:
        self._pods = pods
        self._namespaces = namespaces
        self._touch = touch
        self._watches: dict[str, Watch] = {}
        self._anchored: dict[tuple[str, str], set[Watch]] = {}
        self._unanchored: set[Watch] = set()
        self._pods_by_label: dict[str, dict[str, set[Pod]]] = {}  # only keys that watches named

    def add(self, pod: Pod) -> None:
        """Match a pod against the watches, and start the ones that its own terms need."""
        labels = pod.event.labels
        if self._pods_by_label:
            for key in labels.keys() & self._pods_by_label.keys():
                self._pods_by_label[key].setdefault(labels[key], set()).add(pod)
        if self._watches:
            anchored = (self._anchored.get(label, ()) for label in labels.items())
            for watch in self._unanchored.union(*anchored):
                self._rematch(watch, pod)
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
        for watch in pod.watches:
            watch.pods.discard(pod)
        pod.watches = ()
        terms, pod.terms = pod.terms, None
        for watch in terms.watches() if terms else ():
            watch.users -= 1
            if not watch.users:
                self._stop(watch)

    def relabel_namespace(self, name: str) -> None:
        """Match a namespace's pods again after its labels changed."""
        affected = [
            watch
            for watch in self._watches.values()
            if any(matcher.namespace_selector for matcher in watch.matchers)
        ]
        for pod in self._pods.values() if affected else ():
            if pod.event.namespace == name:
                for watch in affected:
                    self._rematch(watch, pod)

    def _terms(self, pod: Pod) -> Terms:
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

    def _use(self, matchers: list[Matcher], topology_keys: Iterable[str]) -> Watch:
        key = digest_of(matchers)
        watch = self._watches.get(key) or self._start(Watch(key, tuple(matchers)))
        watch.users += 1
        for topology_key in topology_keys:
            if topology_key not in watch.located:
                domains = watch.located[topology_key] = {}
                for pod in watch.pods:
                    _file(domains, pod, topology_key, True)
        return watch

    def _start(self, watch: Watch) -> Watch:
        self._watches[watch.key] = watch
        candidates: Iterable[Pod] = self._pods.values()
        if watch.anchor is None:
            self._unanchored.add(watch)
        else:
            candidates = [pod for label in watch.anchor for pod in self._labelled(*label)]
            for label in watch.anchor:
                self._anchored.setdefault(label, set()).add(watch)
        for pod in candidates:
            self._rematch(watch, pod)
        return watch

    def _stop(self, watch: Watch) -> None:
        del self._watches[watch.key]
        self._unanchored.discard(watch)
        for label in watch.anchor or ():
            self._anchored[label].discard(watch)
            if not self._anchored[label]:
                del self._anchored[label]
        for pod in list(watch.pods):
            self._set_match(watch, pod, False)

    def _labelled(self, key: str, value: str) -> Iterable[Pod]:
        if key not in self._pods_by_label:
            by_value = self._pods_by_label[key] = {}
            for pod in self._pods.values():
                if key in pod.event.labels:
                    by_value.setdefault(pod.event.labels[key], set()).add(pod)
        return self._pods_by_label[key].get(value, ())

    def _rematch(self, watch: Watch, pod: Pod) -> None:
        matches = all(self.matches(matcher, pod) for matcher in watch.matchers)
        if matches != (pod in watch.pods):
            self._set_match(watch, pod, matches)

    def _set_match(self, watch: Watch, pod: Pod, matches: bool) -> None:
        watches = pod.watches
        at = bisect_left(watches, watch.key, key=_KEY)
        if matches:
            watch.pods.add(pod)
            pod.watches = (*watches[:at], watch, *watches[at:])
        else:
            watch.pods.discard(pod)
            pod.watches = watches[:at] + watches[at + 1 :]
        for topology_key, domains in watch.located.items():
            _file(domains, pod, topology_key, matches)
        if pod.node is None:
            self._touch(pod)  # its line depends on its watches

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
