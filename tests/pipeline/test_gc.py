"""`rlgrid ls` and `rlgrid gc`."""

import json
import os
import pty
import shutil
import subprocess
from argparse import Namespace
from pathlib import Path

import pytest

from harness import BIN, TOY
from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.cli import gc, ls
from rlgrid.cli.inventory.reasons import Inventory
from rlgrid.runs.folder import DRIVERS, RunFolder
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import Job
from rlgrid.study import load_study

CHILD = {"toy": TOY | {"parent_args": "--from {parent}"}}


@pytest.fixture
def here(study, monkeypatch):
    monkeypatch.chdir(study.root)
    study.write()
    return study


def store(*assignments, file="config.yaml"):
    """Folders as a call leaves them before training, each with a checkpoint."""
    folders = []
    for run in load_study(Path(file), assignments).all_runs:
        folders.append(folder := RunFolder(Path.cwd(), run.id))
        folder.write_run(run)
        put(folder.work / "checkpoint")
    return folders


def put(path, text="x"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def collect(*ignored):
    gc.main(Namespace(yes=True, all=False, ignore=list(map(Path, ignored))))


def left(*folders):
    return [(folder.work / "checkpoint").exists() for folder in folders]


def test_a_child_that_names_an_older_result_by_its_path_stays_with_it(here):
    here.write(trainers=CHILD)

    def call():
        wanted = WantedRuns(load_study(Path("config.yaml")), here.root, trains=True)
        wanted.worktree.draft.save()
        [run] = wanted.current.all_runs
        folder = RunFolder(here.root, run.id)
        folder.write_run(run)
        put(folder.work / "checkpoint")
        return folder

    put((old := call()).result_json)
    [child] = store("steps=7", f"init_from={{path: {old.relative}/work}}")
    put(child.result_json)
    put("toy_trainer.py", "edited")
    call()
    collect()
    assert left(old, child) == [True, True]


def test_a_result_of_older_code_stays_with_its_children_until_it_is_replaced(here):
    here.write(trainers=CHILD, init_from={"env": "C"})

    def call():
        wanted = WantedRuns(load_study(Path("config.yaml")), here.root, trains=True)
        runs = wanted.current.all_runs
        wanted.worktree.draft.save()
        for run, folder in zip(
            runs, made := [RunFolder(here.root, r.id) for r in runs], strict=True
        ):
            folder.write_run(run)
            put(folder.work / "checkpoint")
        return made

    for folder in (old := call()):
        put(folder.result_json)
    put("toy_trainer.py", "edited")
    new = call()
    collect()
    assert left(*old, *new) == [True] * 4
    for folder in new:
        put(folder.result_json)
    put(f"results/evaluations/{old[1].id}/{'0' * 18}/result.json")
    notes = [item.note for item in Inventory().unwanted if item.tree in ("runs", "evaluations")]
    assert notes == ["of older code"] * 3
    collect()
    assert left(*old, *new) == [False, False, True, True]


def test_what_any_study_file_wants_stays(here):
    presets = {"short": {"steps": 2}, "wide": {"params": {"gain": 3}}}
    here.write(presets=presets, use="wide", trainers=CHILD)
    put("lab/base.yaml", f"trainer: toy\ntrainers: {json.dumps(CHILD)}\nmodels: m\n")
    put("lab/deep/other.yml", "extends: ../base.yaml\nenvs: B\nsteps: 5\ninit_from: {env: C}")
    put("conf/hydra.yaml", "models: [a]\nlr: 1\ndefaults: []")
    put(".venv/pyvenv.cfg"), put(".venv/lib/broken.yaml", "envs: [")
    wanted = store() + store("use=[]") + store("use=short") + store("use=[wide,short]")
    wanted += store(file="lab/deep/other.yml")
    (trial,) = store("steps=3")

    collect()
    assert left(*wanted) == [True] * 6
    assert not trial.path.exists()


@pytest.mark.parametrize(
    "text", ["envs: [A\nmodels: m", "env: A\nmodels: m\nsteps: 3", "extends: gone.yaml"]
)
def test_a_study_file_that_cannot_be_read_stops_it(here, text, capsys):
    (trial,) = store("steps=3")
    put("old/paper.yaml", text)
    with pytest.raises(UserError, match=r"old/paper\.yaml"):
        collect()
    ls.main(Namespace(all=False, json=False, ignore=[]))
    assert "old/paper.yaml" in capsys.readouterr().err
    assert left(trial) == [True]
    collect("old/paper.yaml")
    assert left(trial) == [False]


def test_without_any_study_file_nothing_goes(here):
    folders = store()
    Path("config.yaml").unlink()
    with pytest.raises(UserError, match="no study file"):
        collect()
    assert left(*folders) == [True]


def test_what_runs_or_may_be_queued_stays_with_its_ancestors(here, monkeypatch):
    here.write(trainers=CHILD)
    family = store("init_from={env: B, init_from: {env: C}}")
    (queued,), (ended,) = store("steps=3"), store("steps=4")
    queued.write_job(Job("slurm", "7"))
    ended.write_job(Job("aws-batch", "8", {"url": "s3://lab/runs"}, ended=True))
    monkeypatch.setenv("PATH", str(BIN))  # without squeue
    lock = family[-1].lock()
    assert lock.try_acquire("a runner")

    collect()
    assert left(*family, queued, ended) == [True] * 4 + [False]
    lock.release()
    collect()
    assert left(*family) == [False] * 3


def test_files_that_a_study_names_stay(here):
    (start,), (teacher,), (other,) = store("steps=3"), store("steps=4"), store("steps=5")
    Path("best").symlink_to(start.work / "checkpoint")
    scores = put("results/reports/paper/runs.csv")
    here.write(
        trainers=CHILD,
        init_from={"path": "best"},
        params={"teacher": f"{{root}}/{teacher.relative}/work"},
        baselines={"path": str(scores)},
    )
    collect()
    assert left(start, teacher, other) == [True, True, False]
    assert scores.exists()


def test_what_rlgrid_did_not_make_stays(here, tmp_path):
    (trial,), (damaged,), (moved,) = store("steps=3"), store("steps=4"), store("steps=5")
    damaged.run_json.write_text("{")
    shutil.copytree(trial.path, copy := Path("results/runs/A/backup") / trial.path.name)
    moved.path.rename(tmp_path / "archive")
    moved.path.symlink_to(tmp_path / "archive")
    data = put(tmp_path / "data/file")
    (trial.work / "data").symlink_to(data.parent)
    Path("results/reset").symlink_to(data.parent)
    manifest = {
        "study": "old",
        "env": "A",
        "model": "m",
        "files": ["0/model", "../../../mlflow.db"],
    }
    ours = [
        put("results/publish/old/repo/rlgrid-manifest.json", json.dumps(manifest)),
        put("results/publish/old/repo/0/model").parent,
        put("results/reports/old/index.html"),
        put("results/logs/old/report.log").parent,
        put(f"results/evaluations/{trial.id}/0123456789ab/result.json").parent,
        trial.work,
        trial.run_json,
    ]
    names = "mlflow.db plots/a.png logs/my_rule/1.log reports/old/notes.md publish/old/repo/LICENSE"
    own = [put(f"results/{name}") for name in names.split()] + [put(trial.path / "notes.txt")]

    collect()
    assert [path for path in ours if path.exists()] == []
    assert [path for path in [*own, data, copy / "work/checkpoint"] if not path.exists()] == []
    assert left(damaged, moved) == [True, True]
    assert Inventory().unwanted == []


def test_it_asks_first(here):
    (trial,) = store("steps=3")
    assert "nothing was removed" in here.rlgrid("gc")

    def answer(text):
        ours, theirs = pty.openpty()
        os.write(ours, text)
        return subprocess.check_output([BIN / "rlgrid", "gc"], stdin=theirs, text=True)

    assert str(trial.relative) in answer(b"\n")
    assert left(trial) == [True]
    assert "Removed 1 folder" in answer(b"y\n")
    assert left(trial) == [False]


def test_a_driver_that_has_not_said_what_it_wants_stops_it(here):
    lock = Lock(DRIVERS / "toy")
    assert lock.try_acquire("snakemake")
    with pytest.raises(UserError, match="A driver has not yet said"):
        collect()
    lock.release()


def test_a_week_of_leftovers_beside_a_live_driver(here, capsys):
    def verdicts():
        capsys.readouterr()
        ls.main(Namespace(all=False, json=True, ignore=[]))
        rows = json.loads(capsys.readouterr().out)
        return {row["path"]: (row["kept"] or [row["note"]])[0] for row in rows}

    here.snakemake()
    (first,) = here.folders()
    script = here.root / "toy_trainer.py"
    script.write_text(script.read_text().replace("+ options.seed", "- options.seed"))
    here.snakemake()
    (second,) = set(here.folders()) - {first}
    found = verdicts()
    assert found[str(first.relative_to(here.root))] == "of older code"
    assert (
        found[str(second.relative_to(here.root))] == found["results/reports/toy"] == "config.yaml"
    )

    trial = here.start("--cores=1", "--config", "seeds=[5,6]", "params={gate: 2}")
    here.wait_for("start", 3)
    collect()
    assert len(here.folders()) == 3 and not first.exists()
    here.open_gate()
    trial.finish()
    assert here.scores("toy-scratch") == [5, 4]

    here.rlgrid("debug", "A/m/0")
    here.rlgrid("reset", "A/m/5", "--config", "seeds=[5,6]", "params={gate: 2}")
    collect()
    assert here.folders() == [second]
    assert set(verdicts().values()) == {
        "config.yaml",
        "rlgrid's bookkeeping",
        "the code of runs that are kept",
    }
    assert len(list(here.root.glob("results/code/*/"))) == 1
    assert "Nothing to train" in here.snakemake()
