"""Pods that keep arriving at a real API server, and a stand-in for the kubelets that run them."""

import time
from collections import Counter

from support.kube import (
    cpu_by_node,
    node,
    pod,
    pods,
    remove,
    set_phase,
    thing,
)

_NODES = 2
_NODE_CPUS = 4
_MOST_UNFINISHED = 10  # about twice what fits
_LONGEST_RUN_S = 1.0


class PodLoad:
    def __init__(self, cluster, rng):
        self.unfinished = 0
        self.last_bind_s = 0.0  # when it was seen
        self._cluster, self._rng = cluster, rng
        self._made = 0
        self._node_of = {}  # by uid
        self._evicted = set()
        self._ends_s = {}  # by uid
        cluster.create(thing("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100))
        cluster.create(*(node(f"k{index}", _NODE_CPUS) for index in range(_NODES)))

    def turn(self, *, submitting):
        listed = pods(self._cluster)
        for name, cpu_milli in cpu_by_node(listed.values()).items():
            assert cpu_milli <= _NODE_CPUS * 1000, f"node {name} is overbooked"
        for name, raw in listed.items():
            if "nodeName" in raw["spec"]:
                self._run(name, raw)
        self.unfinished = len(listed)
        if submitting and self.unfinished < _MOST_UNFINISHED:
            self.unfinished += 1
            self._made += 1
            priority = {"priorityClassName": "urgent"} if self._rng.random() < 0.2 else {}
            cpus = self._rng.randint(1, _NODE_CPUS // 2)
            self._cluster.create(pod(f"p{self._made}", cpus, queue="pods", **priority))

    def judge(self, decisions):
        """Each pod was bound where it was last placed, and evicted only if preempted."""
        of_pods = [each for each in decisions if not each.job]
        placed = {each.uid: each.node for each in of_pods if each.kind == "placed"}
        assert len(self._node_of) == self._made, "a pod went without being bound"
        assert self._node_of == placed, "a pod was bound elsewhere than it was placed"
        told_to_stop = {each.uid for each in of_pods if each.pending}
        assert self._evicted <= told_to_stop, "a pod was evicted without a decision"
        return Counter({"pods bound": len(self._node_of), "pods evicted": len(self._evicted)})

    def _run(self, name, raw):
        uid, now_s = raw["metadata"]["uid"], time.monotonic()
        if uid not in self._node_of:
            self._node_of[uid], self.last_bind_s = raw["spec"]["nodeName"], now_s
            self._ends_s[uid] = now_s + self._rng.uniform(0, _LONGEST_RUN_S)
            set_phase(self._cluster, name, "Running")
        elif "deletionTimestamp" in raw["metadata"]:
            self._evicted.add(uid)
            remove(self._cluster, name)
        elif now_s >= self._ends_s[uid]:
            set_phase(self._cluster, name, "Succeeded")
            remove(self._cluster, name)
