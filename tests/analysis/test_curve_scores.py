"""`scores`: from a curve to a number, and from there to every table."""

import math
import re

import pytest
from made_up_runs import TRAINER, MadeUpStudy

import rlgrid
from rlgrid import UserError
from rlgrid.analysis import manifest, measurements
from rlgrid.analysis.analysis import Analysis
from rlgrid.publish import choice
from rlgrid.runs.curve_scores import Score, score_curve

AREA, BEST = Score("area"), Score("best")
RAMP = [(0, 0.0), (50, 10.0), (100, 4.0)]
SCORES = {"auc": "area", "peak": "best", "early": {"at": 50}, "solved": {"steps_to": 10}}
WITH_COST = {"t": TRAINER | {"metrics": {"kind": "eval", "also": {"cost": "charts/cost"}}}}


def at(step):
    return Score("at", target=step)


def steps_to(threshold, sign=1):
    return Score("steps_to", target=threshold, sign=sign)


@pytest.mark.parametrize(
    ("points", "score", "expected"),
    [
        (RAMP, AREA, 6),
        (RAMP, BEST, 10),
        (RAMP, Score("best", sign=-1), 0),
        (RAMP, at(90), 10),
        (RAMP, at(48), 10),  # its evaluation came a rollout late
        (RAMP, steps_to(10), 50),
        (RAMP, steps_to(11), 100),
        (RAMP[1:], steps_to(5, sign=-1), 100),
        (RAMP[1:], AREA, 8.5),  # it starts late
        ([(0, 0.0), (30, 10.0)], AREA, 8.5),  # it ends early
        ([(0, 0.0), (30, 10.0)], at(80), 10),
        ([(0, 0.0), (200, 20.0)], AREA, 5),  # it overshoots
        ([*RAMP, (150, 99.0)], BEST, 10),
        ([(0, 0.0), (104, 10.0)], steps_to(10), 100),
        ([(0, 0.0), (20, math.nan), *RAMP[1:]], AREA, 6),
        ([(0, 0.0), (50, math.nan)], BEST, math.nan),
    ],
)
def test_a_curve_of_evaluations(points, score, expected):
    assert score_curve(points, score, 100, "eval").value == pytest.approx(expected, nan_ok=True)


def test_a_lucky_episode_solves_nothing():
    episodes = [(step, 0.9 * (step in (1, 30) or step > 500)) for step in range(1, 1001)]

    def value(score):
        return score_curve(episodes, score, 1000, "train").value

    assert value(steps_to(0.9)) == 556  # the first whose last tenth has only successes
    assert value(at(520)) == pytest.approx(0.9 * 20 / 52)
    assert score_curve(episodes[:400], BEST, 1000, "train").value == pytest.approx(0.09)


def test_a_curve_that_begins_far_too_late_has_no_score():
    assert score_curve(RAMP[1:], at(10), 100, "eval") is None


def race(root, **settings):
    """`fast` gets to 10 at step 50. `slow` ends higher, but for seed 0, which stays at 8."""
    usual = {"models": ["fast", "slow"], "seeds": 4, "steps": 100, "scores": SCORES}
    made = MadeUpStudy(root, **usual | settings)
    made.also = lambda run, step: {"charts/cost": 10 - step / (10 if run.model == "fast" else 20)}
    for run in made.study.runs:
        values = (10.0 + run.seed, 10.0) if run.model == "fast" else (2.0, 12.0 if run.seed else 8)
        made.finish(run, [(0, 0.0), (run.steps // 2, values[0]), (run.steps, values[1])])
    return made


def analysed(made, store=False):
    return Analysis(made.study, made.statuses(), made.report, store)


def test_each_has_its_column_and_tables_and_no_run_is_dropped(tmp_path):
    made = race(tmp_path, report={"rank_by": "solved", "labels": {"auc": "AUC"}})
    made.finish(made.study.runs[-1], [(0, 0.0), (50, 20.0), (100, math.nan)])
    page = made.write_without_figures()

    columns = ["auc", "peak", "early", "solved", "solved.reached"]
    assert [[row[c] for c in columns] for row in made.rows("runs.csv", model="slow")] == [
        ["3.0", "8.0", "2.0", "100.0", "False"],
        *[["4.0", "12.0", "2.0", "100.0", "True"]] * 2,
        ["", "", "", "", "False"],
    ]
    [row] = made.rows("summary.csv", metric="solved", model="slow", kind="env", statistic="mean")
    assert (row["n"], row["diverged"], row["unreached"], row["raw"]) == ("4", "1", "1", "100.25")
    assert float(row["raw_low"]) >= 0 and float(row["raw_high"]) <= 101
    assert "fast is ahead of slow, by solved" in page and "peak flatters" in page
    assert re.search("never reached 10.* 1 of 4 runs of slow on A", page)
    table = (made.report / "envs.md").read_text()
    assert "(n = 4/4, 1 diverged, 1 never)" in table
    assert "Scores of AUC (the mean return over the budget)" in table
    assert manifest.read(made.report).file.scores == made.study.file.scores

    loaded = rlgrid.load(tmp_path / "study.yaml")
    assert loaded.runs().auc.tolist()[:2] == [7.5, 3]
    with pytest.raises(UserError, match=r"'auc' .*score.* 'return'"):
        loaded.curves("auc")


def test_each_takes_the_references_and_direction_of_its_metric(tmp_path):
    of_cost = {"spent": {"area": None, "of": "cost"}, "least": {"best": True, "of": "cost"}}
    made = race(
        tmp_path,
        envs=["A", "B"],
        normalize={"A": [0, 20]},
        overrides={"when": {"env": "B"}, "steps": 200},
        trainers=WITH_COST,
        scores=SCORES | of_cost | {"safe": {"steps_to": 5, "of": "cost"}},
        report={"lower_is_better": "cost", "rank_by": "safe"},
    )
    analysis = analysed(made)
    runs = analysis.runs().query("seed == 0 and env == 'A'")
    assert runs[["spent", "least", "safe"]].to_numpy().tolist() == [[5, 0, 50], [7.5, 5, 100]]
    ranges = {
        name: {env: scale.ends for env, scale in evidence.scales.items()}
        for name, evidence in analysis.evidence.items()
    }
    assert ranges["auc"] == {"A": (0, 20), "B": (0, 9)}  # from the worst value on any curve
    assert ranges["solved"] == {"A": (100, 0), "B": (200, 0)}
    assert ranges["spent"]["A"] == (10, 5)
    assert made.study.score("A", made.study.rank_by) == Score("steps_to", "cost", 5, -1)


def test_a_score_is_of_the_whole_curve_with_or_without_the_cache(tmp_path, monkeypatch):
    made = MadeUpStudy(tmp_path, steps=5000, scores={"peak": "best"})
    made.finish(made.study.runs[0], [(step, 10.0 * (step == 777)) for step in range(5001)])
    assert analysed(made, store=True).runs().peak.tolist() == [10]
    made.edit(scores={"peak": {"steps_to": 10}})
    assert analysed(made, store=True).runs().peak.tolist() == [777]
    monkeypatch.delattr(measurements, "score_curve")
    assert analysed(made).runs().peak.tolist() == [777]


def test_baselines_with_curves_are_scored_over_the_studys_budget(tmp_path):
    curves = {"long": [(0, 0), (100, 8), (200, 50)], "short": [(0, 0), (40, 5)]}
    rows = [f"A,{model},{step},{score}" for model, c in curves.items() for step, score in c]
    (tmp_path / "curves.csv").write_text("\n".join(["env,model,step,score", *rows]))
    (tmp_path / "final.csv").write_text("env,score\nA,3")
    made = race(tmp_path, baselines=[{"path": "curves.csv"}, {"path": "final.csv"}])
    made.edit(report={"rank_by": "auc"})
    evidence = analysed(made).evidence
    assert [[evidence[score].cell("A", model).scores for score in SCORES] for model in curves] == [
        [[4], [8], [0], [100]],
        [[4], [5], [], [100]],
    ]
    page = made.write_without_figures()
    assert "auc is not measured for final" in page
    assert re.search("<b>auc: .*early.* 1 of 1 run of short on A", page)


def test_a_caption_tells_unfinished_runs_from_those_without_the_metric(tmp_path):
    made = MadeUpStudy(tmp_path, seeds=3, steps=100, scores={"early": {"at": 10}})
    made.finish(made.study.runs[0], RAMP)
    made.finish(made.study.runs[1], RAMP[1:])
    assert "no point near" in made.write_without_figures()
    table = (made.report / "table.md").read_text()
    assert "1 run missing" in table and "early for 1 finished run" in table


def test_a_score_chooses_the_seed_to_publish(tmp_path):
    made = race(tmp_path, models=["fast"], report={"rank_by": "early"})
    seeds = [choice.scored(s, s.folder) for s in made.statuses()]
    seeds = choice.with_metric_scores(seeds, made.study)
    assert choice.best(seeds, made.study).status.run.seed == 3


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({"x": "aera"}, "scores.x: expected area, best, {at: STEP} or {steps_to: VALUE}"),
        ({"x": None}, "scores.x: expected area, best"),
        ({"x": {"area": "cost"}}, "{area: true, of: METRIC}"),
        ({"x": {"at": 5, "steps_to": 1}}, "scores.x: a score is of exactly one kind"),
        ({"x": {"at": 0.5}}, "scores.x.at: expected a whole number"),
        ({"x": {"at": "1e5"}}, "scores.x.at: no run gets to step 100,000"),
        ({"x": {"step_to": 1}}, "scores.x.step_to: unknown key. Did you mean 'steps_to'?"),
        ({"x": {"at": 5, "of": "cots"}}, "scores.x.of: 'cots' has no curve"),
        ({"cost": "area"}, "scores.cost: the tables already have a 'cost'"),
    ],
)
def test_a_mistake_names_its_key_and_cause(tmp_path, scores, message):
    with pytest.raises(UserError, match=rf"study\.yaml:1: .*{re.escape(message)}"):
        MadeUpStudy(tmp_path, steps=100, trainers=WITH_COST, scores=scores)
