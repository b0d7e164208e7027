"""What the tables and the page say about a study."""

import html
import math
import shutil
from unittest.mock import patch

import pytest
from made_up_runs import MadeUpStudy

from rlgrid.analysis.tables.latex import for_latex
from rlgrid.runs import scoring

UNIT = {"A": [0, 1], "B": [0, 1]}


def tables(study):
    return {path.name: path.read_bytes() for path in study.report.glob("[!.]*.*")}


def test_a_study_with_nothing_finished_lists_every_run(tmp_path):
    study = MadeUpStudy(tmp_path, seeds=2)
    study.fail(study.study.runs[1], "ValueError: <boom>")
    page = study.write()
    assert "No scores yet" in page
    assert "ValueError: &lt;boom&gt;" in page
    assert "logs/attempt-1.log" in page
    assert [(row["state"], row["score"]) for row in study.rows("runs.csv")] == [
        ("pending", ""),
        ("failed", ""),
    ]
    assert study.rows("summary.csv") == study.rows("curves.csv") == []


def test_scores_are_exact_and_normalised_by_references_or_the_own_range(tmp_path):
    study = MadeUpStudy(tmp_path, envs=["A", "B"], seeds=2, normalize={"A": [10, 20]})
    study.finish_all(lambda run: {"A": 12 + 1 / 3, "B": 4000}[run.env] * (1 + run.seed))
    page = study.write()
    first = study.rows("runs.csv", env="A", seed="0")[0]
    assert float(first["score"]) == 12 + 1 / 3
    assert float(first["normalized"]) == pytest.approx(7 / 30)
    assert (tmp_path / first["path"] / "result.json").exists()
    assert [row["normalized"] for row in study.rows("runs.csv", env="B")] == ["0.5", "1.0"]
    means = {row["scope"]: row for row in study.rows("summary.csv", statistic="mean")}
    assert [row["scale"] for row in means.values()] == ["mixed", "references", "own range"]
    assert float(means["all"]["value"]) == pytest.approx((0.85 + 0.75) / 2)
    assert (means["B"]["raw"], means["all"]["raw"]) == ("6000", "")
    assert "no reference scores for B," in page


def test_models_are_compared_on_shared_envs_and_no_run_vanishes(tmp_path):
    study = MadeUpStudy(tmp_path, envs=["A", "B"], models=["m", "n", "o"], seeds=3, normalize=UNIT)
    scores = {("A", "m"): [0.2, 0.4, math.nan], ("A", "n"): [0.5] * 3, ("B", "m"): [9] * 3}
    study.finish_all(lambda run: scores.get((run.env, run.model), [None] * 3)[run.seed])
    page = study.write()
    rows = study.rows("summary.csv", scope="all", statistic="mean")
    assert [(r["model"], r["value"], r["n"], r["expected"], r["diverged"]) for r in rows] == [
        ("m", "0.2", "3", "6", "1"),
        ("n", "0.5", "3", "6", "0"),
    ]
    assert [row["seed"] for row in study.rows("runs.csv", diverged="True")] == ["2"]
    for words in ["Compared on 1 of 2 envs", "3/6, 1 diverged", "0/6", "A m seed 2"]:
        assert words in page


def test_models_without_a_shared_env_get_no_overall_score(tmp_path):
    study = MadeUpStudy(tmp_path, envs=["A", "B"], models=["a", "b"])
    study.finish_all(lambda run: 1 if run.env.lower() == run.model else None)
    assert "No overall comparison yet" in study.write()
    assert {row["scope"] for row in study.rows("summary.csv")} == {"A", "B"}


def test_a_single_score_gets_no_figure_of_intervals(tmp_path):
    study = MadeUpStudy(tmp_path, seeds=2)
    study.finish_all(lambda run: None if run.seed else 1)
    assert "A smaller optimality gap is better" not in study.write()
    assert not list(study.report.glob("figures/intervals*"))


def test_percentile_intervals_are_named_and_change_no_value(tmp_path):
    study = MadeUpStudy(tmp_path, seeds=3, normalize=UNIT)
    study.finish_all(lambda run: [0.2, 0.3, 0.7][run.seed])
    assert "calibrated 95% intervals" in study.write()
    before = study.rows("summary.csv")
    study.edit(report={"intervals": "percentile"})
    assert "calibrated" not in study.write()
    assert "95\\% percentile intervals" in (study.report / "table.tex").read_text()
    after = study.rows("summary.csv")
    assert [(r["value"], r["raw"]) for r in after] == [(r["value"], r["raw"]) for r in before]
    [mean] = study.rows("summary.csv", scope="A", statistic="mean")
    assert (mean["low"], mean["high"]) == (mean["raw_low"], mean["raw_high"]) == ("0.2", "0.7")


def test_mixed_software_inexact_resumes_and_unequal_budgets_are_flagged(tmp_path):
    study = MadeUpStudy(tmp_path, models=["m", "n"])
    flags = ["Mixed software", "Not resumed exactly", "Unequal budgets"]
    study.finish_all(lambda run: 1)
    assert not any(flag in study.write() for flag in flags)
    study.finish(study.study.runs[1], [(500, 2)], torch="2.9", resumed_exactly=False)
    assert all(flag in study.write() for flag in flags)


def test_sample_efficiency_stops_where_the_first_run_does(tmp_path):
    study = MadeUpStudy(tmp_path, envs=["A", "B"], seeds=2, normalize=UNIT)
    for run in study.study.runs:
        end = 80 if run.seed else 100
        study.finish(run, [(0, 0), (end, end / 100)])
    study.write()
    last = study.rows("efficiency.csv")[-1]
    assert (last["step"], last["iqm"]) == ("80", "0.8")


def test_a_large_sweep_shows_each_models_best_and_tabulates_all(tmp_path):
    study = MadeUpStudy(tmp_path, models={"m": {"sweep": {"x": list(range(30))}}, "weak": {}})
    study.finish_all(lambda run: run.params.get("x", -5))
    assert "Figures show 10 of 31 models" in study.write()
    assert len(study.rows("summary.csv", scope="all", statistic="iqm")) == 31
    assert study.rows("improvement.csv", model="m[x=29]", other="weak")
    assert (study.report / "figures/sweeps.pdf").exists()


def test_names_stay_text(tmp_path):
    env, model = '=HYPERLINK("x"),é雪', r"@<script>$\frac$ a_b|50% & [c]"
    study = MadeUpStudy(tmp_path, envs=[env], models=[model, "_m"], seeds=2)
    study.finish_all(lambda run: -1.5 - run.seed)
    page = study.write()
    assert "<script>" not in page
    assert model in html.unescape(page)
    for table in ["runs.csv", "curves.csv"]:
        assert study.rows(table, env=f"'{env}", model=f"'{model}")
    assert study.rows("runs.csv")[0]["score"] == "-1.5"
    latex, markdown = ((study.report / f"table.{end}").read_text() for end in ("tex", "md"))
    spelt = r"@\textless{}script\textgreater{}\$\textbackslash{}frac\$ a\_b\textbar{}50\%"
    assert for_latex(model).startswith(spelt) and spelt[:18] in latex and "<script" not in latex
    assert r"@\<script\>\$\\frac\$ a\_b\|50% \& \[c\]" in markdown


@pytest.mark.parametrize("score", [0, 1e-30, -1e300, math.inf])
def test_extreme_scores_do_not_sink_the_report(tmp_path, score):
    study = MadeUpStudy(tmp_path, seeds=3, normalize=UNIT)
    study.finish_all(lambda run: score * (1 + run.seed))
    assert "3 of 3 runs finished" in study.write()


def test_a_damaged_or_deleted_curve_costs_only_that_curve(tmp_path):
    study = MadeUpStudy(tmp_path, seeds=2)
    study.finish_all(lambda run: 1 + run.seed)
    study.write()
    folder = study.statuses()[0].folder
    folder.curve_csv.write_text("step,return\n1")
    assert "Unreadable curves" not in study.write()  # the logs give it again
    folder.curve_csv.unlink()
    shutil.rmtree(folder.work)
    assert "Unreadable curves" in study.write()
    assert {row["seed"] for row in study.rows("curves.csv")} == {"1"}
    assert study.rows("summary.csv")[0]["n"] == "2"


def test_the_report_follows_the_study_and_a_revert_restores_every_byte(tmp_path):
    study = MadeUpStudy(tmp_path, models=["m", "gone"], seeds=2)
    study.finish_all(lambda run: len(run.model) + run.seed / 7)
    study.write()
    before = tables(study)
    study.edit(models=["m"])
    study.write()
    assert not any(b"gone" in text for name, text in tables(study).items() if name != "index.html")
    study.edit(models=["m", "gone"])
    study.write()
    assert tables(study) == before


def test_only_the_new_runs_curve_is_read(tmp_path):
    study = MadeUpStudy(tmp_path, seeds=3)
    study.finish_all(lambda run: run.seed or None)
    study.write()
    study.finish(study.study.runs[0], [(100, 7)])
    with patch.object(scoring, "points", wraps=scoring.points) as points:
        study.write()
    assert [call.args[0].seed for call in points.call_args_list] == [0]
    assert len(study.rows("curves.csv")) == 7


def test_a_torn_cache_of_curves_is_made_anew(tmp_path):
    study = MadeUpStudy(tmp_path, seeds=2)
    study.finish_all(lambda run: run.seed)
    study.write()
    before = tables(study)
    (study.report / ".curves.npz").write_text("torn")
    study.write()
    assert tables(study) == before
