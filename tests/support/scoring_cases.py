"""Seeded Kubernetes objects, in which each waiting pod has one kind of preference.

The cases share nodes. Each selector names its own case, so that no case bears on another.
"""

from random import Random

from support.kube import node, pod, thing

HOST = "kubernetes.io/hostname"
PLUGINS = ("NodeAffinity", "InterPodAffinity", "PodTopologySpread")
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NODES = 60  # more than Fairtide judges one by one, and so few that kube-scheduler scores all
_NAMESPACES = {"one": "blue", "two": "blue", "three": "red"}
_VALUES = {"zone": "abc", "rack": "defghijklmnopqrstuvw", "model": "xyz", "half": "01"}


def _test(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def shared_objects():
    """Some nodes lack a label, some are tainted, and two have room for no waiting pod."""
    random = Random("nodes")
    for name, team in _NAMESPACES.items():
        namespace = thing("v1", "Namespace", name)
        namespace["metadata"]["labels"] = {"team": team}
        yield namespace
    for number in range(_NODES):
        labels = {k: random.choice(vs) for k, vs in _VALUES.items() if random.random() < 0.93}
        labels |= {HOST: f"n{number}", "generation": str(random.randint(1, 5))}
        cpu = "1m" if number < 2 else random.randint(8, 64)
        made = node(f"n{number}", cpu, labels, pods="5000")
        taints = [{"key": "special", "effect": "NoSchedule"}] * (random.random() < 0.2)
        yield made | {"spec": {"taints": taints}}


class Case:
    """The pods that run, and the one that waits."""

    def __init__(self, plugin, seed):
        self.name = f"{plugin.lower()}-{seed}"
        self._random = random = Random(self.name)
        self._pick = random.choice
        self._homes = random.sample(range(_NODES), self._pick([4, 10, 30]))
        self.running = []
        spec = self._restrictions()
        if plugin == "NodeAffinity":
            terms = [self._node_term() for _ in range(random.randint(1, 4))]
            spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})[_PREFERRED] = terms
        elif plugin == "InterPodAffinity":
            self._run(random.randint(3, 9), lambda: self._pod_affinity(0, required=True))
            spec["affinity"] = spec.get("affinity", {}) | self._pod_affinity(1)["affinity"]
        else:
            self._run(random.randint(3, 12), dict)
            keys = random.sample(["zone", "zone", "model", "half", "rack", HOST], 2)
            keys = list(dict.fromkeys(keys))[: random.randint(1, 2)]
            spec["topologySpreadConstraints"] = list(map(self._spread, keys))
        self.waiting = pod(self.name, "10m", labels=self._labels(), namespace="one", **spec)

    def _chance(self, probability):
        return self._random.random() < probability

    def _labels(self):
        return {"case": self.name, "app": self._pick("aab"), "hash": self._pick("112")}

    def _run(self, count, more):
        for index in range(count):
            spec = {
                "nodeName": f"n{self._pick(self._homes)}",
                "schedulerName": self._pick(["fairtide", "another"]),
                "namespace": self._pick(["one", "one", "one", *_NAMESPACES]),
                "resources": {},
            }
            self.running.append(pod(f"{self.name}-{index}", labels=self._labels(), **spec | more()))

    def _restrictions(self):
        spec = {}
        if self._chance(0.3):
            spec["nodeSelector"] = {"half": self._pick("01")}
        if self._chance(0.2):
            term = {"matchExpressions": [_test("model", "NotIn", self._pick("xyz"))]}
            spec["affinity"] = {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [term]}}}
        if self._chance(0.4):
            spec["tolerations"] = [{"key": "special", "operator": "Exists"}]
        return spec

    def _node_test(self):
        key = self._pick(list(_VALUES))
        values = self._random.sample(_VALUES[key], self._pick([1, 1, 2]))
        return self._pick(
            [
                *(_test(key, operator, *values) for operator in ("In", "In", "In", "NotIn")),
                _test(key, self._pick(["Exists", "DoesNotExist"])),
                _test("generation", self._pick(["Gt", "Lt"]), self._pick("234")),
                _test(HOST, "In", *(f"n{number}" for number in self._homes[:3])),
            ]
        )

    def _node_term(self):
        tests = [self._node_test() for _ in range(self._pick([0, 1, 1, 1, 1, 2, 2]))]
        term = {"matchExpressions": tests}
        if self._chance(0.15):
            name = f"n{self._pick(self._homes)}"
            term["matchFields"] = [_test("metadata.name", self._pick(["In", "NotIn"]), name)]
        return {"weight": self._random.randint(1, 100), "preference": term}

    def _selector(self):
        app = self._pick("aab")
        tests = self._pick([[], [], [_test("app", "In", app)], [_test("app", "NotIn", app)]])
        return {"matchLabels": {"case": self.name}, "matchExpressions": tests}

    def _pod_term(self):
        term = {"topologyKey": self._pick([HOST, "rack", "zone", "zone", "half"])}
        if self._chance(0.95):
            term["labelSelector"] = self._selector()
            if self._chance(0.3):
                term[self._pick(["matchLabelKeys", "mismatchLabelKeys"])] = ["hash", "absent"]
        if self._chance(0.25):
            term["namespaces"] = self._random.sample(list(_NAMESPACES), 2)
        if self._chance(0.3):
            team = {"matchLabels": {"team": self._pick(["blue", "red"])}}
            term["namespaceSelector"] = self._pick([{}, team])
        return term

    def _pod_affinity(self, fewest, required=False):
        affinity = {}
        for _ in range(self._random.randint(fewest, fewest + 2)):
            kind = affinity.setdefault(self._pick(["podAffinity", "podAntiAffinity"]), {})
            weight = self._pick([1, 2, self._random.randint(1, 100)])
            term = {"weight": weight, "podAffinityTerm": self._pod_term()}
            kind.setdefault(_PREFERRED, []).append(term)
        if required and self._chance(0.3):
            affinity.setdefault("podAffinity", {})[_REQUIRED] = [self._pod_term()]
        return {"affinity": affinity}

    def _spread(self, key):
        rule = {"topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway"}
        rule["maxSkew"] = self._pick([1, 1, 2, 5])
        rule["labelSelector"] = self._selector() if self._chance(0.95) else {}
        if rule["labelSelector"] and self._chance(0.3):
            rule["matchLabelKeys"] = ["hash"]
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if self._chance(0.6):
                rule[policy] = self._pick(["Honor", "Ignore"])
        return rule
