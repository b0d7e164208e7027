"""Trainers that call W&B themselves."""

import json
import shutil

import pytest
from tracking_harness import (  # noqa: F401
    HERE,
    only_folder,
    own_trainer,
    server_fixture,
    start_job,
    sync,
    the_run,
)

from rlgrid import tracking
from rlgrid.metrics import MetricsError, read_curve
from rlgrid.metrics.formats.wandb_files import FETCHED
from rlgrid.study.sections.metrics import Metrics
from rlgrid.tracking.wandb_history import store_history

FROM_WANDB = {"format": "wandb", "return": "charts/episodic_return", "step": "global_step"}
ANEW = {"resumed_count": "as_logged"}  # offline, the script cannot find its checkpoint
WHOLE = list(range(10, 101, 10))


def write(study, wandb=None, params=None, **trainer):
    trainers = own_trainer(study, "wandb_script.py", **trainer)
    study.write(trainers=trainers, steps=100, params=params or {}, tracking={"wandb": wandb or {}})


def crash_then_finish(study):
    start_job(study).finish(code=1)
    study.open_gate()
    start_job(study).finish()


def test_it_resumes_its_run_and_is_scored_on_its_own_files(study, server):
    write(study, params={"crash_at": 60}, metrics=FROM_WANDB, resume="continue")
    crash_then_finish(study)
    run, folder = the_run(server), only_folder(study)
    assert run.column("global_step") == [10, 20, 30, 40, 50, *WHOLE[3:]]  # and no mirror's rows
    assert run.facts["groupName"] == "A/m"
    curve = folder.curve_csv.read_text().split()[1:]
    assert curve == [f"{step},{step + 0.5 * (step > 30)}" for step in WHOLE]
    assert tracking.links(folder)["wandb"].endswith(run.id)
    assert not (folder.work / FETCHED).exists()


@pytest.mark.slow
def test_a_restart_that_is_scored_from_wandb_gets_a_run_of_its_own(study, server):
    write(study, params={"crash_at": 60}, metrics=FROM_WANDB)
    crash_then_finish(study)
    assert [run.column("global_step") for run in server.runs.values()] == [WHOLE[:5], WHOLE]


@pytest.mark.slow
def test_it_goes_offline_when_refused_and_sync_uploads_each_part(study, server):
    server.fault = "refuse"
    write(study, params={"crash_at": 60}, logs_to="wandb", metrics=ANEW, resume="continue")
    crash_then_finish(study)
    empty = only_folder(study).path / "tracking/wandb/offline-run-0-killed/run-killed.wandb"
    empty.parent.mkdir()
    empty.touch()
    server.fault = None
    assert sync(study)
    assert the_run(server).column("global_step") == WHOLE[:5] + WHOLE
    assert tracking.links(only_folder(study))["wandb"].endswith(the_run(server).id)


@pytest.mark.slow
def test_offline_parts_go_up_before_those_of_later_attempts(study, server):
    write(study, params={"crash_at": 60}, metrics=FROM_WANDB | ANEW, resume="continue")
    start_job(study, WANDB_MODE="offline").finish(code=1)
    study.open_gate()
    start_job(study).finish()
    assert the_run(server).column("global_step") == WHOLE[:5] + WHOLE
    assert only_folder(study).read_result().score == 100.5


def test_an_old_clients_last_row_counts_without_a_tracker_and_goes_up_with_sync(study, server):
    place = "$WANDB_DIR/wandb/$WANDB_MODE-run-0-old"
    (study.root / "old.sh").write_text(f'mkdir -p "{place}"; cp "$1" "{place}/run-old.wandb"')
    shutil.copy(HERE / "client-0.16.6.wandb", study.root / "log")
    metrics = {"format": "wandb", "return": "eval.return", "kind": "eval"}
    trainers = {"toy": {"command": "sh {root}/old.sh {root}/log", "metrics": metrics}}
    study.write(trainers=trainers, steps=None)
    start_job(study, WANDB_API_KEY="").finish()
    assert (only_folder(study).read_result().score, server.requests) == (30.5, 0)

    study.write(trainers=trainers, steps=None, tracking={"wandb": {}})
    assert sync(study)
    assert the_run(server).column("_step") == [10, 20, 30]


@pytest.mark.slow
def test_the_server_makes_up_for_a_file_that_a_kill_cut_off(study, server):
    write(study, params={"crash_at": 60}, metrics=FROM_WANDB, resume="continue")
    start_job(study).finish(code=1)
    (part,) = only_folder(study).path.glob("tracking/wandb/run-*/*.wandb")
    part.write_bytes(part.read_bytes()[:7])
    study.open_gate()
    start_job(study).finish()
    curve = only_folder(study).curve_csv.read_text().split()[1:]
    assert curve == [f"{step},{step + 0.5 * (step > 30)}" for step in WHOLE]


class Remote:
    state, summary_metrics = "finished", {"_step": 1}

    def __init__(self, *rows):
        self.rows = [{"_step": index, **row} for index, row in enumerate(rows)]
        self.historyLineCount, self.lastHistoryStep = len(rows), len(rows) - 1

    def scan_history(self, **_):
        return self.rows


def test_a_history_that_lags_behind_its_run_is_not_kept(tmp_path):
    assert not store_history(Remote({"return": 1}), tmp_path / FETCHED)
    with pytest.raises(MetricsError, match="lacks what the trainer logged"):
        read_curve(tmp_path, Metrics(format="wandb").model_dump(by_alias=True))


def test_only_numbers_are_kept(tmp_path):
    rows = [{"return": "NaN", "video": {"path": "/home/me/v.mp4"}}, {"eval": {"return": 2}}]
    assert store_history(Remote(*rows), tmp_path / FETCHED)
    kept = list(map(json.loads, (tmp_path / FETCHED).read_text().splitlines()))
    assert kept == [{"_step": 0, "return": "NaN"}, {"_step": 1, "eval.return": 2}]
