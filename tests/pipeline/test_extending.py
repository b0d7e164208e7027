"""`extend_from`, through the real commands."""

import json
import shutil

import pytest

from harness import REPOSITORY, TINY_PPO, TOY, weights

# It is told its checkpoint, and can count from zero, ignore it or write its log anew.
HABITS = """
import json, sys
from pathlib import Path

habit, steps, *checkpoint = sys.argv[1:]
done = int(Path(*checkpoint).read_text()) if checkpoint and habit != "deaf" else 0
with open("metrics.jsonl", "a" if habit == "deaf" else "w") as log:
    for step in range(done + 1, int(steps) + 1):
        logged = step - done * (habit == "from_zero")
        log.write(json.dumps({"step": logged, "return": step}) + "\\n")
Path(f"{steps}.pt").write_text(steps)
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def line(steps):
    return [(step, step) for step in range(1, steps + 1)]


def starts(study):
    return [start["step"] for start in study.events("start")]


def folder_of(study, steps):
    settings = study.root.glob("results/runs/A/*/*/run.json")
    (found,) = (path.parent for path in settings if json.loads(path.read_text())["steps"] == steps)
    return found


def write_habit(study, habit, **metrics):
    (study.root / "habits.py").write_text(HABITS)
    trainer = {
        "command": f"python -S {{root}}/habits.py {habit} {{steps}}",
        "resume": "continue",
        "resume_args": "{checkpoint}",
        "checkpoint": "*.pt",
        "metrics": metrics,
    }
    study.write(steps=30, extend_from=10, trainers={"toy": trainer})


def test_only_the_rest_is_trained_whatever_kills_it(study):
    study.write(params={"gate": 17})
    study.snakemake()
    before = contents(shorter := folder_of(study, 10))
    study.write(steps=20, params={"gate": 17})
    assert "With `extend_from: 10`, only the rest" in study.snakemake("-n")

    study.write(steps=20, extend_from=10, params={"gate": 17})
    call = study.start()
    study.wait_for_step(17)
    call.kill_tree()
    study.open_gate()
    output = study.snakemake()
    assert starts(study) == [0, 10, 15]
    assert study.curve() == line(20)
    note = "extended from step 10. Any schedule was laid out for the shorter budget"
    assert note in output
    assert note in (study.root / "results/reports/toy/index.html").read_text()

    study.write(steps=40, extend_from=20, params={"gate": 17})
    assert "extended from step 10 and from 20." in study.snakemake()
    assert starts(study) == [0, 10, 15, 20]
    assert study.curve() == line(40)
    longest = folder_of(study, 40)
    result, attempts = (
        json.loads((longest / f"{n}.json").read_text()) for n in ("result", "attempts")
    )
    assert result["attempts"] == len(list(longest.glob("logs/attempt-*.log"))) == 4
    assert result["seconds"] == pytest.approx(sum(a["pace"][-1][0] for a in attempts))
    assert contents(shorter) == before
    page = (study.root / "results/reports/toy/index.html").read_text()
    row = page.partition("Restarts")[2].partition("</table>")[0]
    assert row.rstrip().endswith(">1</td></tr>")  # the kill, and neither extension


def test_without_a_checkpoint_the_call_says_the_way_on(study):
    study.write(steps=20, extend_from=10, params={"save_every": 99})
    assert "Trying again" not in study.snakemake(code=1)
    advice = "kept no checkpoint. To train all 20 steps, drop `extend_from`"
    assert advice in study.status()[1]["error"]

    before = contents(study.root / "results/runs")
    for options in (["-n"], []):
        assert advice in study.snakemake(*options, code=1)
    assert contents(study.root / "results/runs") == before


def test_a_count_from_zero_in_a_log_that_is_written_anew(study):
    write_habit(study, "from_zero", resumed_count="from_zero")
    below_the_opening = study.snakemake().partition("Study toy:")[2]
    assert "no finished run of 10 steps to extend, so that is trained first" in below_the_opening
    assert study.curve() == line(30)


def test_a_trainer_that_starts_over_gives_no_straight_run_under_that_name(study):
    write_habit(study, "deaf")
    assert "cannot be extended: the trainer did not go on" in study.snakemake(code=1)
    assert study.states() == ["finished", "failed"]


@pytest.mark.slow
@pytest.mark.parametrize("recorded", [False, True])
def test_a_copy_that_a_kill_cut_short_is_made_again(study, recorded):
    study.write(steps=20, extend_from=10)
    study.snakemake()
    folder = folder_of(study, 20)
    inherited = json.loads((folder / "attempts.json").read_text())[:1]
    for name in ("trained", "result.json", "curve.csv", "attempts.json"):
        (folder / name).unlink()
    shutil.move(folder / "work", folder / "interrupted/copy")
    if recorded:
        (folder / "attempts.json").write_text(json.dumps(inherited))
    study.snakemake()
    assert starts(study) == [0, 10, 10]
    assert study.curve() == line(20)
    assert json.loads((folder / "result.json").read_text())["attempts"] == 2
    assert not (folder / "interrupted").exists()


@pytest.mark.slow
def test_a_warm_start_keeps_its_own_parent_also_for_debug(study):
    same = {
        "init_from": {"env": "P"},
        "trainers": {"toy": TOY | {"parent_args": "--from {parent}"}},
    }
    study.write(**same)
    study.snakemake()
    study.write(steps=20, extend_from=10, **same)
    assert "a copy of its run of 10 steps" in study.rlgrid("debug", "A/m/0")
    study.snakemake()
    assert starts(study) == [0, 0, 10, 10]
    assert len({start["argv"][-1] for start in study.events("start")[1:]}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "profile"), [("slurm", "slurm"), ("batch", "aws-batch")])
def test_on_other_backends(study, request, backend, profile):
    request.getfixturevalue(backend)
    study.write()
    study.snakemake()
    study.write(steps=20, extend_from=10, seeds=2)
    study.snakemake("--profile", f"profiles/{profile}")
    assert sorted(starts(study)) == [0, 0, 10, 10]
    assert study.scores() == [19.5, 20.5]
    assert len(study.table("curves.csv")) == 40


@pytest.mark.slow
def test_ppo_ends_as_a_straight_run_and_a_schedule_is_noted(study):
    params = TINY_PPO["models"]["ppo"]["params"]
    extended = {"algo": "ppo", "extend_from": 300, "params": params}
    models = {
        "ppo": {"params": params},
        "extended": extended,
        "falling": extended | {"params": params | {"learning_rate": "lin_1e-3"}},
    }
    study.write(**TINY_PPO | {"models": models, "steps": 700})
    output = study.snakemake()
    found = {
        folder.parent.name: folder
        for folder in study.folders()
        if json.loads((folder / "run.json").read_text())["steps"] == 700
    }
    assert weights(found["ppo"]) == weights(found["extended"]) != weights(found["falling"])
    (note,) = (line for line in output.splitlines() if "was extended" in line)
    assert "falling seed 0" in note
    assert "the schedule of learning_rate" in note


@pytest.mark.slow
def test_a_log_in_wandb_files_is_inherited(study):
    script = (
        "import sys, pathlib, wandb\n"
        "saved, run = pathlib.Path('saved'), wandb.init()\n"
        "for step in range(int(saved.read_text()) if saved.exists() else 0, int(sys.argv[1])):\n"
        "    run.log({'step': step + 1, 'return': step + 1})\n"
        "saved.write_text(sys.argv[1])\n"
        "run.finish()\n"
    )
    (study.root / "logging_to_wandb.py").write_text(script)
    trainer = {
        "command": "python {root}/logging_to_wandb.py {steps}",
        "resume": "continue",
        "metrics": {"format": "wandb", "step": "step", "return": "return"},
    }
    study.write(steps=20, extend_from=10, trainers={"toy": trainer})
    study.snakemake()
    assert study.curve() == line(20)


def test_seeds_go_on_together_but_for_one_that_had_diverged(study):
    shutil.copy(REPOSITORY / "tests/seeds_trainer.py", study.root)
    command = (
        "python -S {root}/seeds_trainer.py --root {root} --seeds {seeds} --out {work_dirs} "
        "--steps {steps} --nan 0"
    )
    trainers = {"toy": {"command": command, "resume": "continue"}}
    study.write(steps=20, extend_from=10, seeds=3, trainers=trainers)
    assert "It was not extended, since the shorter run had diverged" in study.snakemake()
    extended = [seed for start in study.events("start") if start["step"] for seed in start["seeds"]]
    assert sorted(extended) == [1, 2]
    assert [row["score"] for row in study.table()][1:] == ["119.5", "219.5"]


@pytest.mark.slow
def test_new_code_trains_both_again_and_gc_keeps_the_shorter_run(study):
    longer = {"algo": "m", "steps": 20}
    study.write(models={"m": longer | {"extend_from": 10}, "straight": longer})
    study.snakemake()
    trainer = study.root / "toy_trainer.py"
    trainer.write_text(trainer.read_text().replace("value = options", "value = 100 + options"))
    study.snakemake()
    assert study.scores() == [119.5, 119.5]
    study.rlgrid("gc", "--yes")
    assert len(study.folders()) == 3
    assert "Nothing to train" in study.snakemake()
    assert sorted(starts(study)) == [0, 0, 0, 0, 10, 10]


@pytest.mark.slow
def test_on_batch_the_shorter_runs_parent_comes_along(study, batch):
    script = 'test -z "$0" || test -e "$0/checkpoint" || exit 1; exec "$@"'
    trainers = {"toy": TOY | {"command": ["sh", "-c", script, "{parent}", *TOY["command"].split()]}}
    study.write(steps=20, extend_from=10, init_from={"env": "P"}, trainers=trainers)
    study.snakemake("--profile", "profiles/aws-batch")
    assert starts(study) == [0, 0, 10]
