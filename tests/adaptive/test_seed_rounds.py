"""`seeds: {min, max}`: which seeds are wanted, when that ends, and what the report then claims."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

from analysis.made_up_runs import TRAINER, MadeUpStudy
from rlgrid.adaptive.seeds import in_rounds
from rlgrid.analysis import leads
from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.page.answer import answer
from rlgrid.runs import scoring
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.status import read_status
from rlgrid.study import evaluations
from rlgrid.study.seed_rounds import SeedRounds

NOISE = [0, 1, -1, 0.5, -0.5, 0, 1, -1, 0.5, -0.5, 0]


class Rounds(MadeUpStudy):
    def __init__(self, root, least=3, most=8, **settings):
        seeds = {"min": least, "max": most}
        usual = {"envs": ["A", "B", "C"], "models": ["m", "n"], "seeds": seeds}
        super().__init__(root, **usual | settings)

    def status(self, run):
        return read_status(run, RunFolder(self.root, run.id))

    def wanted(self):
        return in_rounds(self.study, self.status)

    def train(self, score):
        """What is wanted now."""
        for run in self.wanted().runs:
            if not self.status(run).result:
                self.finish(run, [(0, 0.0), (100, score(run))])
        return self.wanted().seed_rounds

    def settle(self, score):
        for _ in range(10):
            if (seed_rounds := self.train(score)).settled:
                return seed_rounds
        raise AssertionError(seed_rounds)

    def comparison(self):
        study = self.wanted()
        return Analysis(study, list(map(self.status, study.runs)), self.report, store=False).main

    def headline(self):
        return answer(self.comparison(), str)


def around(**levels):
    return lambda run: 100 + levels.get(run.model, 0) + NOISE[run.seed]


def test_a_plain_number_of_seeds_is_left_alone(tmp_path):
    made = Rounds(tmp_path, seeds=8)
    assert made.wanted() == made.study


def test_a_clear_lead_stops_after_the_first_round(tmp_path):
    made = Rounds(tmp_path)
    start = made.wanted()
    assert {run.seed for run in start.runs} == {0, 1, 2}
    said = start.seed_rounds.describe()
    assert "Round 1 of at most 4" in said and "3 seeds" in said and "4, 6, 8" in said
    seed_rounds = made.train(around(n=20))
    assert (seed_rounds.settled, seed_rounds.seeds) == (True, {"m": 3, "n": 3})
    said = seed_rounds.describe(str.upper)
    assert "3 seeds of at most 8" in said and "N is decided" in said
    title, detail = made.headline()
    assert title == "n is ahead of m"
    assert "testing after each round of seeds" in detail
    assert seed_rounds.describe() in detail


def test_a_model_that_is_clearly_behind_gets_no_more(tmp_path):
    made = Rounds(tmp_path, models=["m", "n", "poor"])
    seed_rounds = made.settle(around(n=0.1, poor=-20))
    assert seed_rounds.seeds == {"m": 8, "n": 8, "poor": 3}
    said = seed_rounds.describe()
    assert "limit of 8 seeds" in said and "n is undecided against m" in said and "poor at 3" in said
    assert made.headline().title == "n scores highest, but is not clearly ahead of m"


@pytest.mark.parametrize(("equals", "seeds"), [(2, 3), (12, 4)])
def test_among_many_models_it_takes_more_to_be_dropped(tmp_path, equals, seeds):
    made = Rounds(tmp_path, models=["poor", *(f"m{index}" for index in range(equals))])
    assert made.train(around(poor=-7.5)).seeds["poor"] == seeds


def test_a_dropped_model_is_back_if_the_leader_falls(tmp_path):
    def score(run):
        return around(steady=-10)(run) - 40 * (run.model != "steady" and run.seed >= 3)

    made = Rounds(tmp_path, most=11, models=["m", "n", "steady"])
    assert made.train(score).dropped == ("steady",)
    seed_rounds = made.settle(score)
    assert seed_rounds.seeds["steady"] > 3
    assert seed_rounds.leader == made.comparison().overall.ranking[0] == "steady"
    assert not seed_rounds.dropped


def test_a_lead_that_one_look_would_name_is_not_enough_for_several(tmp_path):
    made = Rounds(tmp_path, least=5, most=5, envs=["A"])
    assert made.settle(around(n=1.8)).undecided == ("m",)
    comparison = made.comparison()
    assert made.headline().title == "n scores highest, but is not clearly ahead of m"
    assert not comparison.is_ahead(comparison.envs[0], "n", "m")
    made.edit(seeds=5)
    comparison = made.comparison()
    assert made.headline().title == "n is ahead of m"
    assert comparison.is_ahead(comparison.envs[0], "n", "m")


def test_on_one_env_the_rounds_go_on_until_the_seeds_can_decide(tmp_path):
    made = Rounds(tmp_path, most=4, envs=["A"])
    assert made.settle(around(n=50)).undecided == ("m",)
    assert "it takes 5 on each env" in made.headline().detail
    made.edit(seeds={"min": 3, "max": 5})
    assert made.settle(around(n=50)).seeds == {"m": 5, "n": 5}
    assert made.headline().title == "n is ahead of m"


def test_the_level_of_a_look_changes_only_beyond_eight_rounds():
    tails = [leads.tail(SeedRounds(5, most, {}, settled=False)) for most in (5, 20, 47, 48, 200)]
    assert tails[0] == tails[1] == tails[2] > tails[3] > tails[4] > 0.025 / 14


def test_the_headline_names_the_model_that_is_undecided(tmp_path):
    made = Rounds(tmp_path, most=3, models=["m", "n", "wild"])
    made.settle(lambda run: 70 + 40 * NOISE[run.seed] if run.model == "wild" else around(n=9)(run))
    assert made.comparison().overall.ranking == ["n", "m", "wild"]
    assert made.headline().title == "n scores highest, but is not clearly ahead of wild"


def test_seeds_that_are_stored_already_change_no_decision(tmp_path):
    def score(run):
        return around(n=20 if run.seed < 3 else -20)(run)

    made = Rounds(tmp_path)
    made.finish_all(score)
    assert made.wanted().seed_rounds.seeds == {"m": 3, "n": 3}
    assert made.headline().title == "n is ahead of m"


def test_a_larger_limit_keeps_the_rounds_and_the_decisions(tmp_path):
    made = Rounds(tmp_path, most=4, models=["m", "n", "poor"])
    made.settle(around(poor=-20))
    made.edit(seeds={"min": 3, "max": 11})
    seed_rounds = made.wanted().seed_rounds
    assert (seed_rounds.seeds, seed_rounds.settled) == ({"m": 6, "n": 6, "poor": 3}, False)
    assert seed_rounds.rounds == [3, 4, 6, 8, 11]


@pytest.mark.parametrize("fails", [False, True])
def test_an_open_round_claims_nothing(tmp_path, fails):
    made = Rounds(tmp_path, least=4)
    *done, last = made.wanted().runs
    made.finish_all(lambda run: around(n=50)(run) if run in done else None)
    if fails:
        made.fail(last, "it crashed")
    assert not made.wanted().seed_rounds.settled
    assert len(made.wanted().runs) == 24
    assert made.headline().title == "n scores highest so far (provisional)"


def test_diverged_runs_count_as_the_worst(tmp_path):
    seed_rounds = Rounds(tmp_path).train(
        lambda run: math.nan if run.model == "m" else around()(run)
    )
    assert (seed_rounds.settled, seed_rounds.leader) == (True, "n")


@pytest.mark.parametrize(
    ("settings", "score"),
    [
        ({"models": ["m"]}, around()),
        ({}, lambda run: math.nan),
        (
            {
                "envs": ["A", "B"],
                "overrides": [
                    {"when": {"env": "A", "model": "m"}, "skip": True},
                    {"when": {"env": "B", "model": "n"}, "skip": True},
                ],
            },
            around(),
        ),
    ],
    ids=["one model", "all diverge", "no shared env"],
)
def test_with_nothing_to_compare_it_stops_at_once(tmp_path, settings, score):
    made = Rounds(tmp_path, **settings)
    seed_rounds = made.train(score)
    assert seed_rounds.reached == 3 and "nothing to compare" in seed_rounds.describe()
    assert seed_rounds.describe() in made.headline().detail


def test_an_env_that_a_model_skips_decides_nothing(tmp_path):
    skip = {"when": {"env": "B", "model": "n"}, "skip": True}
    made = Rounds(tmp_path, least=5, envs=["A", "B"], overrides=[skip])
    seed_rounds = made.train(lambda run: around(n=20)(run) + 1000 * (run.env == "B"))
    assert (seed_rounds.settled, seed_rounds.leader) == (True, "n")


def test_variants_go_on_against_each_other(tmp_path):
    made = Rounds(tmp_path, most=4, models={"m": {}, "n": {"sweep": {"x": [0, 1]}}})
    seed_rounds = made.settle(lambda run: around(n=20)(run) + run.params.get("x", 0) / 10)
    assert seed_rounds.seeds == {"m": 3, "n[x=0]": 4, "n[x=1]": 4}
    title = "n[x=1] is ahead of m, but not clearly of its own variant n[x=0]"
    assert made.headline().title == title


@pytest.mark.parametrize(
    ("published", "seeds", "title", "said"),
    [
        ({"p": [119, 120, 121]}, (4, 3), "n scores highest, but is not", "undecided against p"),
        ({"p": [199, 200, 201]}, (3, 3), "p is ahead of n", "the lead of p is decided"),
        ({"p": [199, 201], "q": [198, 201]}, (3, 3), "p scores highest", "get no more seeds"),
        ({"p": [110]}, (3, 3), "n is ahead of m", "Not judged: p."),
        ({"p": [200]}, (3, 3), "p scores highest, but one seed", "Not judged: p."),
    ],
)
def test_published_models_are_compared_but_get_no_seeds(tmp_path, published, seeds, title, said):
    runs = [f"{m},{i},{s}" for m, scores in published.items() for i, s in enumerate(scores)]
    rows = [f"{env},{run}" for env in "ABC" for run in runs]
    (tmp_path / "b.csv").write_text("\n".join(["env,model,seed,score", *rows]))
    made = Rounds(tmp_path, most=4, baselines=[{"path": "b.csv"}])
    seed_rounds = made.settle(around(n=20.1))
    assert seed_rounds.seeds == dict(zip("nm", seeds, strict=True))
    assert said in seed_rounds.describe()
    assert made.headline().title.startswith(title)


def test_it_goes_by_a_further_metric_and_its_direction(tmp_path):
    trainers = {"t": TRAINER | {"metrics": {"kind": "eval", "also": ["cost"]}}, "plain": TRAINER}
    models = {"m": {}, "n": {}, "unmeasured": {"trainer": "plain"}}
    report = {"rank_by": "cost", "lower_is_better": ["cost"]}
    made = Rounds(tmp_path, models=models, trainers=trainers, report=report)
    made.also = lambda run, step: {"cost": around(n=20)(run)}
    seed_rounds = made.train(around(n=20))
    assert (seed_rounds.settled, seed_rounds.leader, seed_rounds.unjudged) == (
        True,
        "m",
        ("unmeasured",),
    )
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert made.headline().title == "m is ahead of n, by cost"
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_the_leader_is_not_ahead_in_a_metric_that_does_not_rank(tmp_path):
    made = Rounds(tmp_path, trainers={"t": TRAINER | {"metrics": {"kind": "eval", "also": ["x"]}}})
    made.also = lambda run, step: {"x": around()(run)}
    assert made.settle(around(n=20)).leader == "n"
    study = made.wanted()
    other = Analysis(study, list(map(made.status, study.runs)), made.report, False).comparisons["x"]
    assert not other.is_ahead(other.overall, "n", "m")


def test_it_waits_for_the_evaluation_that_ranks(tmp_path):
    trainers = {"t": TRAINER | {"evaluate": "play {env} {output}"}}
    made = Rounds(tmp_path, trainers=trainers, evaluations={"e": {}}, report={"rank_by": "e"})
    made.train(around(n=20))
    for run in made.wanted().runs:
        assert made.wanted().seed_rounds == SeedRounds(3, 8, {"m": 3, "n": 3}, settled=False)
        name = evaluations.settings_hash(run, made.study.file.evaluations["e"])
        result = tmp_path / EvaluationFolder(tmp_path, f"{run.id}/{name}").target
        result.parent.mkdir(parents=True)
        result.write_text(json.dumps({"returns": [around(m=20)(run)]}))
    assert made.headline().title == "m is ahead of n, by e"


def test_only_the_parents_of_wanted_runs_stay(tmp_path):
    trainers = {"t": TRAINER | {"parent_args": "--from {parent}"}}
    models = {"m": {"init_from": {"env": "B"}}}
    made = Rounds(tmp_path, envs=["A"], trainers=trainers, models=models)
    assert len(made.study.parents) == 8
    assert sorted(run.seed for run in made.wanted().all_runs if run.purpose == "parent") == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("settings", "curves"),
    [
        ({"envs": ["A"]}, 0),
        ({"envs": ["A", "B"], "normalize": {"A": [0, 1], "B": [0, 1]}}, 0),
        ({"envs": ["A", "B"]}, 16),
    ],
)
def test_curves_are_read_once_and_only_for_a_scale(tmp_path, monkeypatch, settings, curves):
    made = Rounds(tmp_path, most=4, **settings)
    made.finish_all(around())
    read, points = [], scoring.points
    monkeypatch.setattr(scoring, "points", lambda *given: read.append(given) or points(*given))
    assert made.wanted().seed_rounds.settled
    assert len(read) == curves


def test_the_first_round_loads_no_statistics():
    code = "import sys, rlgrid.adaptive.seeds; print({'scipy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("seed", range(4))
def test_the_headline_agrees_with_the_rule(tmp_path, seed):
    made = Rounds(tmp_path, most=6, envs=["A", "B"], models=["a", "b", "c"])
    random = np.random.default_rng(seed)
    lift = {"a": 0, "b": 1, "c": 3}
    made.finish_all(lambda run: (10 if run.env == "A" else 1) * random.normal(5 + lift[run.model]))
    seed_rounds, comparison = made.wanted().seed_rounds, made.comparison()
    first, *others = comparison.overall.ranking
    assert first == seed_rounds.leader
    assert ("is ahead of" in made.headline().title) == (not seed_rounds.undecided)
    for model in set(others) - set(seed_rounds.dropped):
        is_decided = comparison.lead(comparison.overall, first, model).is_decided
        assert is_decided == (model not in seed_rounds.undecided)


def test_a_score_of_the_curves_decides_the_rounds(tmp_path):
    made = Rounds(tmp_path, steps=100, scores={"auc": "area"}, report={"rank_by": "auc"})
    for run in made.wanted().runs:
        halfway, end = (90, 90) if run.model == "n" else (0, 100)
        made.finish(run, [(0, 0.0), (50, halfway + NOISE[run.seed]), (100, end)])
    seed_rounds = made.wanted().seed_rounds
    assert (seed_rounds.settled, seed_rounds.leader, seed_rounds.reached) == (True, "n", 3)
