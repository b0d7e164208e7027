"""The headline, and what diverged, failed and ragged runs do to it. Nothing is drawn here."""

import math
from dataclasses import replace

import numpy as np
import pytest
from made_up_runs import MadeUpStudy

from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.page.answer import answer
from rlgrid.analysis.page.caveats import about_runs
from rlgrid.analysis.style import Style
from rlgrid.terminal import console, tables

NAN = math.nan
UNCLEAR = "n scores highest, but is not clearly ahead of m"


def compare(made):
    return Analysis(made.study, made.statuses(), made.report, store=False).main


def headline(made):
    return answer(compare(made), str)


def scored(root, m, n, **settings):
    made = MadeUpStudy(root, models=["m", "n"], seeds=len(m), **settings)
    made.finish_all(lambda run: {"m": m, "n": n}[run.model][run.seed])
    return made


@pytest.mark.parametrize("intervals", ["calibrated", "percentile"])
@pytest.mark.parametrize(
    ("seeds", "lead", "title"),
    [
        (4, 10, "n is ahead of m"),
        (4, 2, UNCLEAR),
        (3, 1000, "n scores highest, but so few seeds cannot say how surely"),
        (1, 10, "n scores highest, but one seed cannot say how surely"),
        (2, 0, "m and n are level"),
    ],
)
def test_the_answer_says_how_sure_it_is(tmp_path, intervals, seeds, lead, title):
    scores = list(range(seeds))
    made = scored(tmp_path, scores, [s + lead for s in scores], report={"intervals": intervals})
    assert headline(made).title == title


@pytest.mark.parametrize(("variants", "clear"), [(1, True), (12, False)])
def test_the_best_of_a_sweep_needs_a_larger_lead(tmp_path, variants, clear):
    models = {"m": {}, "n": {"sweep": {"x": list(range(variants))}}}
    made = MadeUpStudy(tmp_path, models=models, seeds=6)
    made.finish_all(lambda run: run.seed + 3.6 * (run.params.get("x") == 0))
    assert (headline(made).title == "n[x=0] is ahead of m") == clear


@pytest.mark.parametrize(
    ("sound", "lucky", "normalize"),
    [(100, 105, {}), (100, 100, {}), (0, 0, {}), (-200, -150, {}), (40, 30, {"A": [100, 0]})],
)
def test_a_model_that_mostly_diverges_is_behind(tmp_path, sound, lucky, normalize):
    made = scored(tmp_path, [lucky] * 3 + [NAN] * 9, [sound] * 12, normalize=normalize)
    title, detail = headline(made)
    assert title == "n is ahead of m"
    assert "m diverged in 9 of 12 runs" in detail
    comparison = compare(made)
    assert comparison.improvements["n", "m"].value >= 0.75
    means = [comparison.overall.rows[model].normalized["mean"].value for model in "mn"]
    assert means[0] < means[1]


def test_divergence_that_the_iqm_cuts_off_is_in_the_title(tmp_path):
    made = scored(tmp_path, [100] * 20, [NAN] + [105] * 19)
    assert headline(made).title == "n is ahead of m; n diverged in 1 of 20 runs"
    made.finish_all(lambda run: 105 if run.model == "m" else None)
    assert headline(made).title == "m has the same IQM as n, but diverges less"


def test_an_env_on_which_all_runs_diverged_stays_in_the_comparison(tmp_path):
    made = MadeUpStudy(tmp_path, envs=["A", "B", "C"], models=["m", "n"], seeds=2)
    scores = {("A", "m"): 10, ("A", "n"): 9, ("B", "n"): 5}
    made.finish_all(lambda run: scores.get((run.env, run.model), NAN))
    overall = compare(made).overall
    assert (overall.envs, overall.ranking) == (["A", "B", "C"], ["n", "m"])
    assert overall.rows["m"].normalized["mean"].value == pytest.approx(1 / 3)


def test_a_published_nan_is_a_diverged_run(tmp_path):
    (tmp_path / "b.csv").write_text("env,seed,score\nA,0,90\nA,1,nan\nA,2,nan\n")
    made = MadeUpStudy(tmp_path, baselines=[{"path": "b.csv"}], seeds=2)
    made.finish_all(lambda run: 50)
    row = compare(made).envs[0].rows["b"]
    assert (row.raw["mean"].value, str(row.count)) == (30, "3/3, 2 diverged")


def test_the_terminal_gives_the_reports_mean(tmp_path):
    made = scored(tmp_path, [10, NAN], [120, 30], normalize={"A": [100, 0]})
    with console.capture() as printed:
        console.print(tables.cell_table(made.statuses(), made.study.scale))
    assert "65.5 (1 diverged)" in printed.get()
    assert compare(made).envs[0].rows["m"].raw["mean"].value == 65.5


def test_a_lead_must_survive_its_failed_runs(tmp_path):
    made = scored(tmp_path, [10, 11, 12] * 2, [20, 21, 22] + [None] * 3)
    assert headline(made).title == "n is ahead of m (provisional)"
    for run in made.study.runs:
        if run.model == "n" and run.seed >= 3:
            made.fail(run, "out of memory")
    title, detail = headline(made)
    assert title == f"{UNCLEAR} (provisional)"
    assert "3 failed runs" in detail


def test_a_lead_must_survive_an_env_on_which_all_its_runs_failed(tmp_path):
    made = MadeUpStudy(tmp_path, envs=["A", "B"], models=["m", "n"], seeds=5)
    for run in made.study.runs:
        if (run.env, run.model) == ("B", "n"):
            made.fail(run, "out of memory")
        else:
            made.finish(run, [(0, 0), (100, 100 + run.seed + 20 * (run.model == "n"))])
    assert headline(made).title == f"{UNCLEAR} (provisional)"


@pytest.mark.parametrize("timed", [False, True])
def test_a_mean_curve_has_all_its_seeds_at_every_point(tmp_path, timed):
    made = MadeUpStudy(tmp_path, seeds=3)
    for run, (start, end) in zip(made.study.runs, [(0, 80), (20, 100), (10, 90)], strict=True):
        made.finish(run, [(start, 50 * run.seed), (end, 50 * run.seed)])
    comparison = compare(made)
    rows = comparison.mean_curve("A", comparison.evidence.curves("A", "m", timed), 7)
    assert rows[:, 1] == pytest.approx([50] * 7)
    assert np.isfinite(rows).all()


@pytest.mark.parametrize("end", [50, 100], ids=["it stops", "it goes on"])
def test_a_diverged_seed_stays_in_the_curves_as_the_worst_outcome(tmp_path, end):
    made = MadeUpStudy(tmp_path, seeds=2, normalize={"A": [10, 110]})
    sound, broken = made.study.runs
    made.finish(sound, [(0, 60), (100, 60)])
    made.finish(broken, [(step, 90 if step < 50 else NAN) for step in range(0, end + 1, 10)])
    assert made.statuses()[1].result.score is None
    comparison = compare(made)
    rows = comparison.mean_curve("A", comparison.evidence.curves("A", "m"), 6)
    assert rows[:, 1] == pytest.approx([75, 75, 75, 35, 35, 35])
    assert comparison.efficiency.curves["m"][-1, :2] == pytest.approx([100, 0.25])


def test_notes_are_grouped_by_their_text(tmp_path):
    made = MadeUpStudy(tmp_path, seeds=3)
    made.finish_all(lambda run: 1)
    statuses = made.statuses()
    for status, notes in zip(statuses, [["odd"], [], ["odd", "late"]], strict=True):
        status.result = replace(status.result, notes=notes)
    found = list(about_runs(statuses, Style(made.study.file.report, {}, [], tmp_path), set()))
    assert ("Note on 2 runs", "A m seed 0, A m seed 2: odd") in found
    assert ("Note on 1 run", "A m seed 2: late") in found


def test_seeds_that_share_their_steps_get_a_band_at_those_alone(tmp_path):
    made = MadeUpStudy(tmp_path, seeds=2)
    for run in made.study.runs:
        made.finish(run, [(0, run.seed), (30, 1 - run.seed), (100, 5)])
    comparison = compare(made)
    rows = comparison.mean_curve("A", comparison.evidence.curves("A", "m"), 60)
    assert rows[:, :2].tolist() == [[0, 0.5], [30, 0.5], [100, 5]]
