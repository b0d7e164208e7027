import json
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from made_up_runs import TRAINER, MadeUpStudy

import rlgrid
from harness import REPOSITORY
from rlgrid import UserError


@pytest.fixture
def made(tmp_path):
    (root := tmp_path / "lab").mkdir()
    (root / "start.bin").write_text("weights")
    settings = {
        "name": "s",
        "seeds": 3,
        "params": {"net": {"width": 8}, "steps": "mine"},
        "sweep": {"lr": [0.1, 0.2]},
        "init_from": {"path": str(root / "start.bin")},
        "trainers": {"t": TRAINER | {"metrics": {"kind": "eval", "also": {"cost": "c"}}}},
        "report": {"lower_is_better": "cost"},
    }
    made = MadeUpStudy(root, **settings)
    made.report = root / "results/reports/s"
    made.also = lambda run, step: {"c": step / 10, "loss": -step}
    made.finish_all(lambda run: run.seed + 10 * run.params["lr"] if run.seed < 2 else None)
    shutil.copy(root / "study.yaml", root / "config.yaml")
    return made


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_the_frames_are_typed_have_the_params_and_leave_no_trace(made):
    before, study = files(made.root), rlgrid.load(made.root)
    runs, curves = study.runs(), study.curves("loss")

    assert runs.score.dropna().tolist() == [1, 2, 2, 3]
    assert runs.cost.tolist()[:4] == [10] * 4
    assert runs.loc[5, ["state", "lr", "net.width", "params.steps"]].tolist() == [
        *("pending", 0.2, 8, "mine")
    ]
    assert runs.dtypes[["seed", "diverged", "lr"]].tolist() == ["int64", "boolean", "float64"]
    assert list(curves)[:5] == ["env", "model", "seed", "step", "loss"]
    assert curves.query("seed == 1 and lr == 0.2").loss.tolist() == [0, -50, -100]
    assert study.curves("cost").cost.max() == 10
    assert study.metrics() == ["return", "cost", "c", "loss"]
    with pytest.raises(UserError, match="Did you mean 'loss'"):
        study.curves("los")
    summary = study.summary()
    assert files(made.root) == before

    made.write()
    written = pd.read_csv(made.report / "summary.csv")
    pd.testing.assert_frame_equal(summary, written, check_dtype=False)


@pytest.mark.parametrize("copy", ["laptop/results", "laptop/other name"])
def test_a_copy_of_results_is_enough(made, tmp_path, copy):
    made.write()
    here = rlgrid.load(made.root / "study.yaml")
    frames = here.runs(), here.curves("cost"), here.summary()
    shutil.copytree(made.root / "results", tmp_path / copy, ignore=shutil.ignore_patterns("work"))
    shutil.copy(made.root / "config.yaml", tmp_path / "kept.yaml")
    shutil.rmtree(made.root)

    there = rlgrid.load(tmp_path / copy)
    for ours, theirs in zip(
        frames, [there.runs(), there.curves("cost"), there.summary()], strict=True
    ):
        pd.testing.assert_frame_equal(ours, theirs)
    if copy.endswith("results"):
        shutil.copy(tmp_path / "kept.yaml", tmp_path / "laptop/config.yaml")
        with pytest.warns(UserWarning, match=r"start\.bin"):
            assert len(rlgrid.load(tmp_path / "laptop").runs()) == 6


def test_a_broken_study_file_is_not_answered_with_the_report_of_another(made):
    made.write()
    (made.root / "other.yaml").write_text("{extends: config.yaml, name: other, seedz: 2}")
    with pytest.raises(UserError, match="seedz"):
        rlgrid.load(made.root / "other.yaml")


def test_a_new_study_with_a_runs_folder_of_its_own_is_no_copy_of_results(made):
    (made.root / "results").rename(made.root / "runs")
    assert set(rlgrid.load(made.root).runs().state) == {"pending"}


def test_the_documented_example_draws_its_figure_without_torch(made):
    page = (REPOSITORY / "docs/python.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.S)
    check = "import sys; assert not {'torch', 'snakemake'} & set(sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", example + check], cwd=made.root)
    assert b"2.5" in printed
    assert (made.root / "medians.pdf").stat().st_size


def test_published_scores_that_cannot_be_read_are_warned_of(made):
    (made.root / "b.csv").write_text("env,model,seed,score\nA,old,0,oops\n")
    with (made.root / "config.yaml").open("r+") as file:
        settings = json.load(file) | {"baselines": [{"path": "b.csv"}]}
        file.seek(0)
        json.dump(settings, file)
    with pytest.warns(UserWarning, match=r"None is shown\. b\.csv.*oops"):
        rlgrid.load(made.root).summary()
