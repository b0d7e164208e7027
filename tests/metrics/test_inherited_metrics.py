"""An extension's record and curve, in each format of log."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from logged_runs import Logged, rising

from harness import TOY
from rlgrid.runner.attempts.preparing import begin_attempt, prepare_from_parent
from rlgrid.runs import attempt_logs, scoring
from rlgrid.runs.copying import copy_tree
from rlgrid.runs.folder import RunFolder
from rlgrid.study import load_study


def planned(root, **metrics):
    trainers = {"toy": TOY | {"metrics": metrics}}
    settings = {"envs": "A", "models": "m", "trainer": "toy", "trainers": trainers}
    (root / "config.yaml").write_text(json.dumps(settings | {"steps": 200, "extend_from": 100}))
    return load_study(root / "config.yaml").all_runs


def attempt(run, root, rows, outcome="exited"):
    (folder := RunFolder(root, run.id)).write_run(run)
    prepare_from_parent(run, folder)
    attempts = folder.read_attempts()
    attempts.append(
        replace(begin_attempt(run, folder, attempts), pace=[(2.0, rows[-1][0])], outcome=outcome)
    )
    Logged(folder.work, **run.trainer["metrics"]).log(rows)
    (folder.work / "checkpoint").write_text("saved")
    folder.write_attempts(attempts)
    if outcome == "exited":
        folder.trained.touch()
    return folder


@pytest.mark.parametrize("count", ["check", "from_zero"])
@pytest.mark.parametrize("format", ["jsonl", "csv", "tensorboard", "mlflow", "evaluations"])
def test_the_curve_and_the_time_begin_at_step_0(tmp_path, format, count):
    shorter, run = planned(tmp_path, format=format, resumed_count=count)
    theirs = attempt(shorter, tmp_path, rising(10, 100))
    rest = rising(10, 100, plus=100) if count == "from_zero" else rising(110, 200)
    folder = attempt(run, tmp_path, rest)
    shutil.rmtree(theirs.path)

    assert not attempt_logs.began_again(run, folder, folder.read_attempts())
    result, curve = scoring.score(run, folder)
    assert curve.points() == rising(10, 200)
    assert (result.steps, result.seconds, result.attempts) == (200, 4, 2)


def test_after_a_discarded_attempt_it_goes_on_from_a_new_copy(tmp_path):
    shorter, run = planned(tmp_path)
    attempt(shorter, tmp_path, rising(10, 100))
    attempt(run, tmp_path, rising(110, 150, plus=1), "stopped")
    attempt(run, tmp_path, rising(10, 50, plus=2), "discarded")
    result, curve = scoring.score(run, attempt(run, tmp_path, rising(110, 200)))
    assert curve.points() == rising(10, 200)
    assert result.seconds == 4


def test_no_link_of_a_copy_leads_back_into_the_original(tmp_path):
    (work := tmp_path / "old/work").mkdir(parents=True)
    (work / "5.pt").write_text("old")
    (work / "latest").symlink_to(work / "5.pt")
    copy_tree(work, tmp_path / "draft", work.parent)
    assert (tmp_path / "draft/latest").readlink() == Path("5.pt")
