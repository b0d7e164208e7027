"""Two colleagues' copies of a study, and `rlgrid merge`."""

import json
import shutil

import pytest

from harness import TOY, StudyFolder, wait_until
from rlgrid.exchange import merging

PLAY = ["sh", "-c", """echo '{"returns": [3]}' > "$0" """, "{output}", "{episodes}"]
EVALUATED = {
    "trainers": {"toy": TOY | {"evaluate": PLAY, "files": "checkpoint"}},
    "evaluations": {"again": {"episodes": 1}},
}
TUNED = {"m": {"tune": {"space": {"gain": [1, 2, 3]}, "budget": 4}}}


@pytest.fixture
def other(tmp_path):
    copy = StudyFolder(tmp_path / "their study")
    copy.preloaded = True
    yield copy
    copy.close()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def edit_trainers(*copies):
    for copy in copies:
        with (copy.root / "toy_trainer.py").open("a") as script:
            script.write("edited = True\n")


def test_it_takes_what_we_lack_keeps_ours_and_can_be_repeated(study, other):
    for copy, seeds in [(study, "[0,1]"), (other, "[1,2]")]:
        copy.write(seeds=3, **EVALUATED)
        copy.snakemake("--config", f"seeds={seeds}")
    ours, theirs = contents(study.folders()[1]), contents(other.root)

    output = study.rlgrid("merge", other.root)
    assert "Took 1 run, 1 evaluation from" in output
    assert "1 run trained in both copies" in output and "3 of the study's 3 runs" in output
    assert contents(other.root) == theirs and contents(study.folders()[1]) == ours
    assert contents(study.folders()[2]) == contents(other.folders()[1])
    assert "Took nothing new" in study.rlgrid("merge", other.root / "results")
    assert "Nothing to train.\n" in study.snakemake()
    assert study.scores() == [10, 11, 12] and len(study.events("start")) == 2


def test_their_finished_search_replaces_one_that_we_have_only_begun(study, other):
    for copy in (study, other):
        copy.write(models=TUNED, seeds=2, params={"gate": 9})
    other.open_gate()
    other.snakemake()
    driver = study.start()
    wait_until(lambda: list(study.root.glob("results/tuning/*.json")))
    assert "Their tuning was not taken" in study.rlgrid("merge", other.root)
    study.rlgrid("stop")
    driver.finish(code=1)
    started = len(study.events("start"))

    assert "1 tuning" in study.rlgrid("merge", other.root)
    study.snakemake()
    assert len(study.events("start")) == started
    assert study.table("trials.csv") == other.table("trials.csv")
    assert "1 tuning" not in study.rlgrid("merge", other.root)


def test_a_search_that_has_ended_here_keeps_its_trials_and_its_winner(study, other):
    for copy in (study, other):
        copy.write(models=TUNED)
        copy.snakemake()
    (ledger,) = other.root.glob("results/tuning/*.json")
    stored = json.loads(ledger.read_text())
    stored["ended"][0][1]["ranking"].reverse()
    ledger.write_text(json.dumps(stored))
    trials = study.table("trials.csv")
    held = next(other.root.glob("results/runs/*/*/*/held-*"))
    (held.parent / "held-99").touch()
    (held.parent / "result.json").unlink(missing_ok=True)

    output = study.rlgrid("merge", other.root)
    assert "Took nothing new" in output and "with different winners" in output
    study.snakemake()
    assert study.table("trials.csv") == trials


def test_it_says_why_a_run_is_not_in_the_report_and_that_ours_are_outdated(study, other):
    for copy in (study, other):
        copy.write()
    study.snakemake()
    edit_trainers(study, other)
    other.snakemake()
    other.snakemake("--config", "steps=20", "seeds=2")
    output = study.rlgrid("merge", other.root)
    assert "1 run stored, but not in the report, since your study has no such seed" in output
    assert "since yours differ in steps" in output and "1 of those are outdated" in output
    assert "`rlgrid reset` yours" in output
    study.rlgrid("reset", "m/0")
    study.rlgrid("merge", other.root)
    assert "Nothing to train.\n" in study.snakemake()


def test_their_code_and_keeps_come_along(study, other):
    other.write()
    other.snakemake()
    edit_trainers(study, other)
    study.write()
    assert "Their code differs from yours" in study.rlgrid("merge", other.root)
    assert "edited = True" in study.rlgrid("diff")
    other.rlgrid("keep")
    output = study.rlgrid("merge", other.root)
    assert "1 kept edit" in output and not study.status()[0]["outdated"]


def test_beside_a_driver_it_spares_the_running_run_and_saves_the_others(study, other):
    for copy in (study, other):
        copy.write(seeds=3, params={"gate": 2})
    other.open_gate()
    other.snakemake()
    driver = study.start("--cores", "1")
    study.wait_for_step(2)
    output = study.rlgrid("merge", other.root)
    assert "Took 2 runs" in output and "1 run running or queued here" in output
    study.open_gate()
    driver.finish()
    assert study.scores() == [10, 11, 12] and len(study.events("start")) == 1


def test_a_kill_in_the_middle_of_a_run_leaves_none_of_it(study, other, monkeypatch):
    for copy in (study, other):
        copy.write(seeds=2)
    other.snakemake()
    copy_tree = merging.copy_tree

    def dies(source, target, folder):
        copy_tree(source, target, folder)
        if (target / "work").exists():
            shutil.rmtree(target / "work")
            raise KeyboardInterrupt

    monkeypatch.setattr(merging, "copy_tree", dies)
    with pytest.raises(KeyboardInterrupt):
        merging.Merge(study.root, other.root).run()
    assert study.states() == ["pending"] * 2
    assert "Took 2 runs" in study.rlgrid("merge", other.root)
    assert all((folder / "work/checkpoint").exists() for folder in study.folders())


def test_wrong_folders_and_later_formats_are_refused(study, other):
    for copy in (study, other):
        copy.write()
    assert "does not exist" in study.rlgrid("merge", "nowhere", code=1)
    assert "holds no results/runs" in study.rlgrid("merge", other.root, code=1)
    other.snakemake()
    assert "own folder" in other.rlgrid("merge", ".", code=1)
    result = other.folders()[0] / "result.json"
    result.write_text(json.dumps(json.loads(result.read_text()) | {"format": 99}))
    assert "has format 99" in study.rlgrid("merge", other.root, code=1)
    assert not study.folders()
