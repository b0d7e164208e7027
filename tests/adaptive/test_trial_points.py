"""Which points of its log a trial is scored on."""

import json
import math
from dataclasses import replace

import pytest

from rlgrid.runs import trials
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Trial
from rlgrid.runs.status import read_status
from rlgrid.study import load_study

STUDY = """
envs: A
steps: 100
models: {m: {tune: {space: {lr: [1, 2]}, budget: 2}}}
trainer: t
trainers: {t: {command: "train {run_json}", metrics: {kind: eval}}}
"""


@pytest.fixture
def scored(tmp_path):
    """Of a trial that took over a minute and has finished."""

    def points(logged, hold):
        (file := tmp_path / "study.yaml").write_text(STUDY)
        run = replace(load_study(file).tunings[0].trial(1, {"lr": 1}, 0, 0), purpose=Trial(1, hold))
        (folder := RunFolder(tmp_path, run.id)).write_run(run)
        pace = [(0.0, 0), (90.0, logged[-1][0])]
        folder.write_attempts([Attempt(1, "token", "", {}, pace=pace, outcome="exited")])
        folder.work.mkdir(exist_ok=True)
        rows = (json.dumps({"step": step, "return": value}) + "\n" for step, value in logged)
        (folder.work / "metrics.jsonl").write_text("".join(rows))
        folder.trained.touch()
        return trials.points_to_score(read_status(run, folder))

    return points


def test_a_finished_trial_is_scored_where_it_was_asked_to_stop(scored):
    assert scored([(step, step) for step in range(10, 101, 10)], 20) == [(10, 10), (20, 20)]


@pytest.mark.parametrize(("hold", "steps"), [(10, [0, 40]), (50, [0, 40, 80]), (100, [0, 40, 80])])
def test_a_nan_between_evaluations_is_a_gap(scored, hold, steps):
    logged = [(step, math.nan if step % 40 else step) for step in range(0, 101, 10)]
    assert scored(logged, hold) == [(step, step) for step in steps]


def test_a_trial_has_diverged_only_where_no_number_follows(scored):
    logged = [(step, math.nan if step > 30 else step) for step in range(10, 101, 10)]
    assert scored(logged, 20) == [(10, 10), (20, 20)]
    assert scored(logged, 50) is None


def test_a_last_rollout_is_not_taken_for_a_count_of_frames(scored):
    assert scored([(99, 1), (198, 2)], 100) == [(99, 1), (198, 2)]
    assert scored([(step, 1) for step in (200, 300, 400)], 100) == [(50, 1), (75, 1), (100, 1)]
