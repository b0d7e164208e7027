"""A table that goes into a paper claims no more than the headline does."""

import math

import pytest
from made_up_runs import MadeUpStudy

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


def test_a_model_that_mostly_failed_is_not_bold_and_the_files_are_provisional(tmp_path):
    made = study(tmp_path, seeds=5)
    for run in made.study.runs:
        if run.model == "new" and run.seed > 1:
            made.fail(run, "boom")
        else:
            made.finish(run, [(100, score(run))])
    files = files_of(made)
    assert "**" not in files["ablation.md"] and "(n = 6/15)" in files["ablation.md"]
    assert len(files) == 6
    assert all("Provisional" in text and "9 runs missing" in text for text in files.values())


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
        ((2, math.nan, math.nan), 2, "2.000 "),
    ],
)
def test_there_are_digits_enough_to_show_an_interval(estimate, like, shown):
    assert f"{value(Estimate(*estimate), like)} {interval(Estimate(*estimate), like)}" == shown


def test_a_run_diverged_where_its_returns_turned_nan(tmp_path):
    made = MadeUpStudy(tmp_path)
    made.finish(made.study.runs[0], [(10, 1), (50, 2), (60, math.nan), (100, math.nan)])
    assert step_reached(made.statuses()[0]) == 60
