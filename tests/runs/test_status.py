"""The quick reader of finished runs agrees with the careful one, whatever befalls a folder."""

import json
import math
import os
import shutil
from dataclasses import replace

import pytest

from rlgrid import UserError
from rlgrid.runs import codec, scoring, status
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Job
from rlgrid.runs.status import read_status
from rlgrid.study import load_study


@pytest.fixture
def finished(study, monkeypatch):
    study.write()
    monkeypatch.chdir(study.root)
    (run,) = load_study().runs
    (folder := RunFolder(study.root, run.id)).write_run(run)
    folder.work.mkdir()
    (folder.work / "metrics.jsonl").write_text('{"step": 10, "return": 3}\n')
    folder.trained.touch()
    scoring.store(run, folder)
    return run, folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes, indent=1) + "\n")


def score_for_another_study(run, folder):
    other = replace(run, study="other", min_progress=0.5)
    folder.write_run(other)
    scoring.store(other, folder)


MISHAPS = {
    "nothing": lambda run, folder: None,
    "an edited score": lambda run, folder: edit(folder.result_json, score=4.0),
    "a score that is text": lambda run, folder: edit(folder.result_json, score="4"),
    "an unknown key": lambda run, folder: edit(folder.result_json, more=1),
    "an older format": lambda run, folder: edit(folder.result_json, format=1),
    "a NaN": lambda run, folder: edit(folder.result_json, trainer={"loss": math.nan}),
    "a long result": lambda run, folder: edit(folder.result_json, notes=["x" * 100_000]),
    "an empty result": lambda run, folder: folder.result_json.write_text(""),
    "a list for a result": lambda run, folder: folder.result_json.write_text("[]"),
    "a cut curve": lambda run, folder: folder.curve_csv.write_text("step"),
    "no curve": lambda run, folder: folder.curve_csv.unlink(),
    "a cut run.json": lambda run, folder: folder.run_json.write_text("{"),
    "another study's scoring": score_for_another_study,
    "no folder": lambda run, folder: shutil.rmtree(folder.path),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_both_readers_agree(finished, monkeypatch, mishap):
    assert status._read_finished(*finished)
    MISHAPS[mishap](*finished)
    quick = read_status(*finished)
    monkeypatch.setattr(status, "_read_finished", lambda *_: None)
    assert repr(replace(quick, version=None)) == repr(read_status(*finished))


def test_a_run_has_begun_only_with_an_attempt_or_an_open_job(finished, monkeypatch):
    run, folder = finished
    assert read_status(run, folder).has_begun and read_status(run, folder).has_work
    shutil.rmtree(folder.path)
    assert not read_status(run, folder).has_folder

    folder.write_run(run)
    quick = read_status(run, folder)
    assert (quick.state, quick.has_begun, quick.has_work) == ("pending", False, False)
    with folder.lock().held("a runner that waits for a GPU"):
        assert read_status(run, folder).state == "running"
    monkeypatch.setattr(status, "_read_pending", lambda *_: None)
    assert read_status(run, folder) == quick

    for ended in (True, False):
        folder.write_job(Job("slurm", "7", ended=ended))
        assert read_status(run, folder).has_begun is not ended


def test_a_later_format_is_still_refused(finished):
    edit(finished[1].result_json, format=99)
    with pytest.raises(UserError, match="Upgrade"):
        read_status(*finished)


def test_the_key_follows_the_result_and_the_curve(finished):
    _, folder = finished
    keys = [read_status(*finished).key, read_status(*finished).key]
    edit(folder.result_json, score=4.0)
    keys.append(read_status(*finished).key)
    os.utime(folder.curve_csv, (0, 0))
    keys.append(read_status(*finished).key)
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def test_settings_with_an_infinity_can_be_read(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"limit": math.inf}))
    assert codec.read_json_quickly(str(tmp_path / "run.json")) == {"limit": math.inf}
