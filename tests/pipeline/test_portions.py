"""A large study reaches Snakemake in portions. Here, more than four runs are large."""

import re

import pytest

from harness import TOY, wait_until
from rlgrid.driver import portions
from rlgrid.driver.plan import Plan
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt, Job
from rlgrid.study import ResolvedStudy, load_study

SMALL_PORTIONS = """
import rlgrid.driver.portions
rlgrid.driver.portions.FIRST = 2

onstart:
    shell("echo start >> hooks")
onsuccess:
    shell("echo success >> hooks")
onerror:
    shell("echo error >> hooks")
"""
SCORE = """echo '{"returns": [3]}' > "$0" """
PLAY = ["sh", "-c", SCORE, "{output}", "{episodes}", "{first_seed}", "{run_json}", "{model_dir}"]
GATED = {"params": {"gate": 1}}


@pytest.fixture
def study(study):
    with (study.root / "Snakefile").open("a") as snakefile:
        snakefile.write(SMALL_PORTIONS)
    return study


def started(study):
    return [re.sub("-.*", "", start["run"]) for start in study.events("start")]


def hooks(study):
    return (study.root / "hooks").read_text().split()


def test_later_runs_keep_their_order_parents_and_evaluations_and_can_be_stopped(study):
    study.write(
        models={"a": GATED, "b": {"init_from": {"env": "P"}}},
        seeds=2,
        trainers={
            "toy": TOY | {"evaluate": PLAY, "parent_args": "--parent {parent}", "files": ["*"]}
        },
        evaluations={"again": {"episodes": 1}},
    )
    driver = study.start("--cores", "1")
    study.wait_for_step(1)
    assert len(study.folders()) == 2
    assert "Stopped A a seed 1." in study.rlgrid("stop", "A/a/1")
    study.open_gate()

    assert "Training 6 on this machine." in driver.finish(code=1)
    assert started(study) == ["A/a/0", "P/b/0", "A/b/0", "P/b/1", "A/b/1"]
    evaluated = {(row["model"], row["seed"]) for row in study.table() if row["again"]}
    assert evaluated == {("a", "0"), ("b", "0"), ("b", "1")}


@pytest.mark.slow
def test_a_run_that_waits_for_its_next_try_outlasts_a_portion(study):
    study.write(seeds=5, **GATED)
    driver = study.start("--cores", "1")
    study.wait_for_step(1)
    study.rlgrid("stop", "A/m/0")
    wait_until(lambda: len(study.folders()) == 4 and len(study.events("start")) == 2)
    study.rlgrid("retry", "A/m/0")
    study.open_gate()
    driver.finish()
    assert study.scores() == [10, 11, 12, 13, 14]


def test_a_call_that_carries_on_gives_the_first_calls_code_to_runs_without_a_folder(study):
    study.write(seeds=5, **GATED)
    driver = study.start("--cores", "1")
    study.wait_for_step(1)
    driver.kill_tree()
    assert len(study.folders()) == 2
    (study.root / "toy_trainer.py").write_text("raise SystemExit('half an edit')")
    study.open_gate()

    study.snakemake("--rerun-incomplete", "--cores", "2")
    assert study.scores() == [10, 11, 12, 13, 14]
    assert hooks(study) == ["start", "start", "success"]


@pytest.mark.slow
def test_packs_of_every_portion_are_adopted_from_a_dead_driver(study, slurm):
    study.write(seeds=8, resources={"runs_per_job": 2}, **GATED)
    arguments = "--profile", "profiles/slurm", "--jobs", "3"
    driver = study.start(*arguments)
    study.wait_for_step(1, runs=3)
    wait_until(lambda: sum(bool(run["job"]) for run in study.status()) >= 5)
    driver.kill_tree()

    driver = study.start(*arguments)
    wait_until(lambda: "Training 8 on Slurm." in driver.output)
    study.open_gate()
    driver.finish()
    assert sorted(started(study)) == [f"A/m/{seed}" for seed in range(8)]
    assert len(slurm.jobs(study)) < 8


def test_a_dry_run_and_until_have_every_run(study):
    study.write(seeds=5)
    assert re.search(r"^train +5$", study.snakemake("--dry-run"), re.MULTILINE)
    study.snakemake("--until", "train")
    assert len(study.events("end")) == 5


@pytest.fixture
def here(study, monkeypatch):
    monkeypatch.setattr(portions, "FIRST", 2)
    monkeypatch.chdir(study.root)


def test_the_first_portion_has_what_is_under_way_and_each_trainer(study, here):
    study.write(
        seeds=10,
        trainers={"toy": TOY, "other": TOY | {"version": 2}},
        overrides=[{"when": {"seed": 5}, "trainer": "other"}],
    )
    loaded = load_study()
    folders = [RunFolder(study.root, run.id) for run in loaded.runs]
    folders[0].write_attempts([Attempt(1, "", "", {}, outcome="failed")])
    folders[6].write_job(Job("elsewhere", id="17"))
    plan = Plan(ResolvedStudy.of(loaded), study.root)
    for status in plan.statuses[7:]:
        status.state = "running"

    plan.split_into_portions()
    assert [plan.by_id[run].run.seed for run in plan.later] == [1, 2, 3, 4, 0]
    plan.release_portion()
    assert not plan.later


def test_no_portion_parts_the_seeds_of_a_process(study, here):
    many = {"command": "train {algo} {seeds} {work_dirs}", "seeds_per_process": 3}
    study.write(models=["a", "b"], seeds=6, trainers={"toy": many})
    plan = Plan(ResolvedStudy.of(load_study()), study.root)

    def given():
        runs = (status.run for status in plan.statuses if status.run.id not in plan.later)
        return sorted(f"{run.model}{run.seed}" for run in runs)

    plan.split_into_portions()
    assert given() == ["a0", "a1", "a2"]
    plan.release_portion()
    assert given() == ["a0", "a1", "a2", "b0", "b1", "b2"]
    assert len(study.folders()) == 3  # the scheduler reads there which seeds go together


def test_status_lists_thousands_of_runs_as_it_lists_a_few(study):
    study.write(seeds=1001)
    header, first, *_, last = study.rlgrid("status", "--all").splitlines()[1:]
    assert header.split() == ["env", "model", "seed", "state", "progress"]
    assert (first, last) == ("A    m      0     pending", "A    m      1000  pending")


def test_a_retry_outlasts_the_next_portion(study):
    study.write(seeds=6, overrides=[{"when": {"seed": [0, 5]}, **GATED}])
    driver = study.start("--cores", "1")
    study.wait_for("start")
    study.rlgrid("stop", "A/m/0")
    study.wait_for("start", 6)
    study.rlgrid("retry", "A/m/0")
    study.open_gate()
    driver.finish()
    assert len(study.scores()) == 6
