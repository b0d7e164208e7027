"""Runs as each released format stored them. These folders are never edited."""

import shutil
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("format-*")), ids=lambda p: p.name
)
def test_a_finished_run_opens_and_an_interrupted_one_goes_on(study, stored):
    shutil.copytree(stored, study.root, dirs_exist_ok=True)
    assert study.states() == ["finished", "interrupted"]
    assert "the toy broke" in study.rlgrid("show", "ALE/Pong-v5/done/0")
    study.open_gate()
    study.snakemake()

    assert [(s["run"].split("/")[1], s["step"]) for s in study.events("start")] == [("cut", 5)]
    assert study.scores() == [10, 10]
    assert len(study.table("curves.csv")) == 20


def test_a_run_of_format_2_is_outdated_by_the_files_of_its_snapshot_alone(study):
    shutil.copytree(Path(__file__).with_name("format-2"), study.root, dirs_exist_ok=True)
    script = study.root / "stored_trainer.py"
    script.write_text(f"# a comment\n{script.read_text()}")
    (study.root / "toy_trainer.py").write_text("edited")
    assert [run["outdated"] for run in study.status()] == [False, False]
    script.write_text(f"import math\n{script.read_text()}")
    assert [run["outdated"] for run in study.status()] == [True, True]
    study.rlgrid("keep")
    study.open_gate()
    study.snakemake()
    assert [(run["outdated"], run["score"]) for run in study.status()] == [(False, 10)] * 2
