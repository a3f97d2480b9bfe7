"""Random clusters in which many unlike pods wait, often behind holds, while the policy changes.

The plain random clusters have a few pods each, so their backlogs are mostly one line long.
"""

import json

import pytest
from msgspec.structs import replace

from fairtide.model.policy import parse_policy
from support.random_cluster import Case, Step, _Maker
from support.random_cluster_run import Run

# Each fails if one condition of a shortcut is left out.
SEEDS = (74, 114, 173, 192, 294, 1317)


class CrowdedMaker(_Maker):
    def __init__(self, seed):
        super().__init__(seed)
        self.on |= {name for name in ("node-rules", "resources", "gangs") if self.chance(0.4)}
        self.on -= {name for name in ("pod-rules", "classes", "revocable") if self.chance(0.5)}
        self.priorities = self.pick([[0], [0, 1], [0, 1], [0, 1, 2]])
        self.document = None

    def case(self):
        first = [self.policy(), *(self.new_node() for _ in range(self.between(2, 5)))]
        if "revocable" in self.on:
            first += [self.usage(node) for node in self.nodes]
        early = self.early_birds() if self.chance(0.5) else self.arrivals(3 * len(self.nodes))
        steps = [Step(0, first + early)]
        for _ in range(self.between(3, 6)):
            actions = self.arrivals(self.pick([0, 1, 4, 10]))
            for _ in range(self.between(0, 3)):
                actions += self.happening()
            if self.chance(0.2):
                actions.append(self.oddity())
            if self.chance(0.25):
                actions.append(self.policy())
            steps.append(Step(self.pick([0, 1, 30, 130, 700]), actions))
        return Case(self.seed, steps, self.conduct)

    def policy(self):
        """After the first, only the sections that change in place."""
        event = super().policy()
        new = json.loads(event.document)
        new["holds"] = {"wait_minutes": self.pick([0, 1, 10]), "max_holds": self.pick([1, 2, 4])}
        if self.chance(0.25):
            new.setdefault("round", {})["max_nodes_searched"] = self.pick([1, 12, 24])
        in_place = {name: new.get(name, {}) for name in ("queues", "scarcity", "round", "holds")}
        self.document = (self.document or new) | in_place
        return replace(event, document=parse_policy(self.document).document())


def run(seed):
    return Run(CrowdedMaker(seed).case(), ("guarantees", "reference"))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_shortcut_changes_the_outcome(seed):
    run(seed).play()
