"""Questions about waiting pods change nothing, and their work is bounded."""

from collections import Counter

from fairtide.engine.explain import forecast
from fairtide.engine.explain.explainer import Explainer
from fairtide.ledger import Ledger
from support.random_cluster import random_case
from support.random_cluster_run import Run
from support.scenario_commands import Commands

SEEDS = range(25)


class QuestionedRun(Run):
    """After each round, the engine's own ledger is asked about every waiting pod."""

    def __init__(self, case):
        super().__init__(case, properties=("settles",))
        self.explainer, self.answers = Explainer(self.ledger), Counter()

    def _round(self, now_ms, actions=()):
        result = super()._round(now_ms, actions)
        before = list(self.ledger.dump())
        survey = self.explainer.survey()
        obstacles = {pod_id: self.explainer.obstacles(pod_id) for pod_id in survey.places}
        assert list(self.ledger.dump()) == before
        afresh = Explainer(Ledger.load(before))
        assert {pod_id: afresh.obstacles(pod_id) for pod_id in obstacles} == obstacles
        assert afresh.survey() == survey
        assert all(time_ms > now_ms for time_ms in survey.starts_ms.values())
        self.answers["estimate"] += len(survey.starts_ms)
        self.answers["obstacle"] += sum(map(len, obstacles.values()))
        return result


def test_asking_changes_neither_the_ledger_nor_a_later_round():
    answers = Counter()
    for seed in SEEDS:
        asked = QuestionedRun(random_case(seed)).play()
        unasked = Run(random_case(seed), properties=("settles",)).play()
        outputs = [[result[:4] for *_, result in run.history] for run in (asked, unasked)]
        assert outputs[0] == outputs[1], seed
        assert list(asked.ledger.dump()) == list(unasked.ledger.dump()), seed
        answers += asked.answers
    assert answers.keys() == {"estimate", "obstacle"}


def estimated(limits_hours):
    """Of pods that wait for one node, in this order."""
    commands = Commands()
    pods = [f"pod p{n} cpu=1 limit={hours}h" for n, hours in enumerate(limits_hours)]
    for command in ("node n1 cpu=1", "pod r cpu=1 on=n1 limit=1h", *pods, "round"):
        commands.run(command)
    return commands.run("outlook")


def test_past_the_bound_on_steps_a_pod_has_only_its_place(monkeypatch):
    monkeypatch.setattr(forecast, "MOST_STEPS", 20)
    printed = estimated([1] * 9)
    assert (printed[0], printed[-1]) == ("p0 is 1 of 9, by 1h", "p8 is 9 of 9")


def test_no_pod_is_estimated_ahead_of_a_line_that_takes_no_part(monkeypatch):
    monkeypatch.setattr(forecast, "MOST_PLAYED", 2)
    assert estimated([1, 1, 2, 3, 4]) == [
        *("p0 is 1 of 5, by 1h", "p1 is 2 of 5, by 2h", "p2 is 3 of 5, by 3h"),
        *("p3 is 4 of 5", "p4 is 5 of 5"),
    ]
