"""A table that goes into a paper claims no more than the headline does."""

import math
import re
from itertools import product

import pytest
from made_up_runs import TRAINER, MadeUpStudy

from rlgrid.analysis.page.run_details import step_reached
from rlgrid.analysis.report import ReportWriter
from rlgrid.analysis.stats.estimates import Estimate
from rlgrid.analysis.text import interval, value


def files_of(made):
    ReportWriter(made.study, made.statuses(), made.report).write_tables()
    return {path.name: path.read_text() for path in made.report.glob("*.[mt][de]*")}


def study(root, **settings):
    report = {"reference": "old"}
    return MadeUpStudy(root, envs=list("ABC"), models=["old", "new"], report=report, **settings)


def score(run):
    return run.seed + 100 * (run.model == "new")


def test_a_clear_lead_is_bold_and_every_table_has_its_n(tmp_path):
    (made := study(tmp_path, seeds=5)).finish_all(score)
    files = files_of(made)
    assert files["ablation.md"].count("**") == 2 * 4 and "(n = 15/15)" in files["ablation.md"]
    for name in ("envs.md", "envs.tex", "ablation.md", "ablation.tex"):
        assert "n = 5 unless" in files[name] and "Provisional" not in files[name]
    assert "failed runs" not in files["ablation.md"] and "takes at" not in files["ablation.md"]
    assert "on CPUs of unknown type" in files["compute.tex"]


def test_only_a_table_that_is_too_wide_for_a_column_spans_the_page(tmp_path):
    (made := MadeUpStudy(tmp_path, seeds=3)).finish_all(score)
    files = files_of(made)
    assert r"\begin{table}" in files["envs.tex"] and r"\begin{table*}" in files["table.tex"]
    assert r"{\scriptsize $[" in files["envs.tex"]


@pytest.mark.parametrize("intervals", ["calibrated", "percentile"])
def test_a_lead_is_positive_for_the_better_model_and_as_in_the_ablation(tmp_path, intervals):
    made = MadeUpStudy(
        tmp_path,
        envs=["A", "B"],
        models=["a", "b", "c", "β-VAE 50%"],
        seeds=6,
        trainers={"t": TRAINER | {"metrics": {"kind": "eval", "also": "cost"}}},
        report={"reference": "b", "lower_is_better": ["cost"], "intervals": intervals},
    )
    costs = {"a": 100, "b": 200, "c": 400, "β-VAE 50%": 800}
    made.also = lambda run, step: {"cost": costs[run.model] + 1.7 * run.seed**2}
    made.finish_all(lambda run: 1000 - costs[run.model] + run.seed)
    ablation = files_of(made)["ablation.md"]
    numbers = (made.report / "numbers.tex").read_text()
    entries = re.findall(r"set\{(.*)/lead\}\{(.*)\}\{(.*)\}\{(.*)\}", numbers)
    leads = {key: ends for key, *ends in entries}
    assert len(leads) == 2 * 3 * 4 * 3  # metrics, scopes and ordered pairs
    for where in ("", "A/", "cost/", "cost/A/"):
        ahead, behind = leads[f"{where}c/--VAE-50-"], leads[f"{where}--VAE-50-/c"]
        assert float(ahead[1]) > 0 and behind == [f"-{ahead[index]}" for index in (0, 2, 1)]
    assert "**{}** [{}, {}]".format(*leads["A/a/b"]) in ablation
    assert "**{}** [{}, {}]".format(*leads["cost/A/b/c"]) in ablation


def test_a_model_that_mostly_failed_is_not_bold_and_the_files_are_provisional(tmp_path):
    made = study(tmp_path, seeds=5)
    for run in made.study.runs:
        if run.model == "new" and run.seed > 1:
            made.fail(run, "boom")
        else:
            made.finish(run, [(100, score(run))])
    files = files_of(made)
    assert "**" not in files["ablation.md"] and "(n = 6/15)" in files["ablation.md"]
    assert (
        "failed runs count as" in files["ablation.md"] and "least 4 seeds" in files["ablation.md"]
    )
    for name, suffix in product(["table", "envs", "ablation"], ["md", "tex"]):
        assert "Provisional, with 9 runs missing" in files[f"{name}.{suffix}"]


def test_a_skipped_cell_is_named_where_envs_are_pooled(tmp_path):
    skip = {"when": {"env": "C", "model": "new"}, "skip": True}
    (made := study(tmp_path, seeds=3, overrides=[skip])).finish_all(score)
    files = files_of(made)
    assert "| 2 of 3 envs" in files["ablation.md"] and "leaves out C," in files["ablation.md"]
    assert "Compared on 2 of 3 envs." in files["table.tex"]


@pytest.mark.parametrize(
    ("estimate", "like", "shown"),
    [
        ((0.5, 0.4, 0.6), 1, "0.500 [0.400, 0.600]"),
        ((0.0125, 0.0121, 0.0129), 0.0125, "0.0125 [0.0121, 0.0129]"),
        ((10000.31, 10000.27, 10000.35), 10000, "10000.31 [10000.27, 10000.35]"),
        ((0.00003, 0.00002, 0.00004), 1, "0.000030 [0.000020, 0.000040]"),
        ((3.1e-7, 3e-7, 3.2e-7), 3.1e-7, "3.1e-07 [3e-07, 3.2e-07]"),
        ((500, 500 - 1e-13, 500), 500, "500.0 [500.0, 500.0]"),
        ((-0.078, -0.16, -0.00042), 1, "-0.078 [-0.160, -0.0004]"),
        ((0.078, 1e-17, 0.16), 1, "0.078 [0.000, 0.160]"),
        ((2, math.nan, math.nan), 2, "2.000 "),
    ],
)
def test_there_are_digits_enough_to_show_an_interval(estimate, like, shown):
    assert f"{value(Estimate(*estimate), like)} {interval(Estimate(*estimate), like)}" == shown


def test_a_run_diverged_where_its_returns_turned_nan(tmp_path):
    made = MadeUpStudy(tmp_path)
    made.finish(made.study.runs[0], [(10, 1), (50, 2), (60, math.nan), (100, math.nan)])
    assert step_reached(made.statuses()[0]) == 60
