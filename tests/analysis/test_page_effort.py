"""What the page says was spent, and on whom."""

import html
import json
import re
from dataclasses import replace

import pytest
from made_up_runs import TRAINER, MadeUpStudy

from rlgrid.analysis.figures.sizes import paper_style
from rlgrid.analysis.page import tuning
from rlgrid.analysis.style import Style
from rlgrid.analysis.trials import TrialSummary
from rlgrid.runs import scoring
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.study.evaluations import settings_hash
from rlgrid.study.tunings import TrialRun, TuningState

TUNE = {"space": {"lr": [1, 2]}, "budget": 4}


def compute_of(made):
    """By purpose: runs, steps, wall time and restarts."""
    table = made.write_without_figures().partition("Restarts")[2].partition("</table>")[0]
    rows = [re.findall("<td.*?>(.*?)</td>", row) for row in html.unescape(table).split("<tr")[1:]]
    return {row[-8]: [*row[-7:-4], row[-1]] for row in rows}


def attempt(number, start, end, seconds, outcome, resumed=False):
    pace = [(0.0, start), (seconds, end)]
    return Attempt(number, f"token {number}", "", {}, pace=pace, outcome=outcome, resumed=resumed)


def with_tunings(made, runs=()):
    tuned = [
        TuningState(t, "return", [], list(runs), {}, 0, "", [], {}, False)
        for t in made.study.tunings
    ]
    made.study = replace(made.study, tuned=tuned)
    return made.study


def test_compute_counts_discarded_attempts_failures_and_evaluations(tmp_path):
    trainers = {"t": TRAINER | {"evaluate": "play {model} {output}"}}
    made = MadeUpStudy(tmp_path, seeds=3, trainers=trainers, evaluations={"e": {"episodes": 1}})
    again, failed, _ = made.study.runs
    made.finish(again, [(0, 0.0), (100, 1.0)])
    folder = RunFolder(tmp_path, again.id)
    lost = [attempt(1, 0, 30, 3, "stopped"), attempt(2, 30, 70, 4, "failed", resumed=True)]
    folder.write_attempts([*lost, attempt(3, 0, 100, 10, "exited")])
    folder.result_json.unlink()
    scoring.store(again, folder)
    made.fail(failed, "it broke")
    start = settings_hash(again, made.study.file.evaluations["e"])
    played = EvaluationFolder(tmp_path, f"{again.id}/{start}")
    played.write_attempts([attempt(1, 0, 0, 2, "exited")])
    (played.path / "result.json").write_text(json.dumps({"returns": [1]}))
    assert compute_of(made) == {
        "Scored runs": ["1", "100", "10.0 s", "2"],
        "Unfinished runs": ["1", "10", "81.0 s", "–"],
        "Discarded attempts": ["1", "70", "7.0 s", "–"],
        "Evaluations": ["1", "–", "2.0 s", "–"],
        "Total": ["–", "180", "100.0 s", "2"],
    }


def test_compute_counts_trials_also_once_their_folders_are_gone(tmp_path):
    made = MadeUpStudy(tmp_path, steps=100, models={"m": {"tune": TUNE}}, seeds=1)
    held, deleted = (made.study.tunings[0].trial(n, {"lr": n}, 0, 0) for n in (1, 2))
    attempts = [attempt(1, 0, 10, 1, "held"), attempt(2, 10, 50, 4, "held", resumed=True)]
    RunFolder(tmp_path, held.id).write_attempts(attempts)
    with_tunings(made, [TrialRun(held, 50, 1.0, False), TrialRun(deleted, 10, 0.0, False)])
    assert compute_of(made)["Trials"] == ["2", "60", "5.0 s", "–"]


def test_compute_counts_a_parent_once(tmp_path):
    made = MadeUpStudy(
        tmp_path, models={"a": {"init_from": {"env": "P"}}}, envs=["A", "B"], seeds=1
    )
    for run in made.study.all_runs:
        made.finish(run, [(0, 0.0), (100, 1.0)])
    spent = compute_of(made)
    assert (spent["Parents"][:2], spent["Total"][1]) == (["1", "100"], "300")


@pytest.mark.parametrize(
    ("other", "got"),
    [
        ({"tune": TUNE}, None),
        ({"tune": TUNE | {"envs": ["B"]}}, "4 full runs on B"),
        ({"tune": TUNE | {"budget": 1}}, "1 full run on each of A, B"),
        ({"tune": TUNE | {"per_env": True}}, "4 full runs on each of A, B in 2 tunings"),
        ({"sweep": {"lr": [1, 2, 3]}}, "a sweep of 3 variants in 6 full runs on each of A, B"),
        ({}, "none"),
    ],
)
def test_unequal_tuning_says_what_each_model_got(tmp_path, other, got):
    models = {"m": {"tune": TUNE}, "n": other}
    study = with_tunings(MadeUpStudy(tmp_path, envs=["A", "B"], steps=9, models=models, seeds=2))
    found = dict(tuning.caveats(study, Style(study.file.report, {}, [], tmp_path)))
    said = found.get("Unequal tuning", "")
    assert bool(said) == bool(got)
    assert not got or f"m got 4 full runs on each of A, B; n got {got}." in said


def test_the_legend_of_a_tuning_has_only_dots_that_show(tmp_path):
    study = with_tunings(MadeUpStudy(tmp_path, steps=100, models={"m": {"tune": TUNE}}))
    [(param, values)] = study.tunings[0].space.items()
    params = {param: values[0] if isinstance(values, list) else next(iter(values.values()))[0]}
    ranked = [
        TrialSummary(1, params, chosen=True, percent=100, score=3),
        TrialSummary(0, {}, percent=100, score=2),  # the model's own, which leaves the param unset
        TrialSummary(2, params, percent=30, score=1),
    ]
    report = study.file.report
    with paper_style(report.figures):
        canvas = tuning._draw(study.tuned[0], ranked, "return", Style(report, {}, [], tmp_path))
    assert [text.get_text() for text in canvas.figure.legends[0].texts] == ["to 30%", "winner"]
