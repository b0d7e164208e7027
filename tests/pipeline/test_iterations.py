"""Trainers that count iterations, round their steps, or only print."""

import json
import subprocess

import pytest
from ruamel.yaml import YAML

from rlgrid import UserError
from rlgrid.runs.attempt_logs import curve_of
from rlgrid.runs.folder import RunFolder
from rlgrid.study import load_study

# It learns in proportion to its env steps, and faster with fewer envs. It numbers from 0.
COUNTER = """
import sys
iterations, envs, seed = map(int, sys.argv[1:])
for n in range(iterations):
    print(f"Iteration {n}/{iterations}  mean reward: {(n + 1) * 10 * envs * (1 + 1 / envs)}")
"""
PER_ITERATION = "10 * {params.envs}"
PATTERN = r"Iteration (?P<step>\d+).*reward: (?P<return>\S+)"


def counting(study, trainer=(), **settings):
    (study.root / "count.py").write_text(COUNTER)
    toy = {
        "command": "python -S {root}/count.py {iterations} {params.envs} {seed}",
        "steps_per_iteration": PER_ITERATION,
        "metrics": {"format": "text", "pattern": PATTERN, "scale": PER_ITERATION, "kind": "eval"},
    }
    trainers = {"toy": toy | dict(trainer)}
    study.write(**{"steps": 1000, "params": {"envs": 2}} | settings, trainers=trainers)


def test_a_sweep_over_envs_is_compared_in_env_steps(study):
    counting(study, sweep={"envs": [2, 30, 250]})
    study.snakemake()
    rows = study.table()
    assert [row["command"].split()[-3] for row in rows] == ["50", "4", "1"]
    ends = [(int(row["steps"]), round(float(row["score"]))) for row in rows]
    assert ends == [(1000, 1500), (1200, 1240), (2500, 2510)]
    assert ["2,500" in row["notes"] for row in rows] == [False, False, True]


def test_a_tuning_over_envs_compares_at_equal_env_steps(study):
    """By iterations, the most envs would be ahead at every check."""
    tune = {"space": {"envs": [1, 2, 4, 8]}, "budget": 8}
    counting(study, params={"envs": 8}, models={"m": {"tune": tune}}, steps=8000)
    study.snakemake()
    assert json.loads(study.table()[0]["params"]) == {"envs": 1}


def test_numbering_from_0_favours_no_number_of_envs(study):
    tune = {"space": {"envs": [1, 20, 50]}, "budget": 6}
    metrics = {"format": "text", "pattern": PATTERN, "scale": PER_ITERATION}
    counting(study, {"metrics": metrics}, models={"m": {"tune": tune}}, steps=20_000)
    (study.root / "count.py").write_text(COUNTER.replace(" * (1 + 1 / envs)", ""))
    study.snakemake()
    trials = study.table("trials.csv")
    assert len({(row["steps"], row["score"]) for row in trials}) == len(
        {r["steps"] for r in trials}
    )


def test_a_log_in_iterations_is_told_its_scale(study):
    counting(study, {"metrics": {"format": "text", "pattern": PATTERN}})
    assert f'`metrics.scale: "{PER_ITERATION}"`' in study.snakemake(code=1)


def test_the_advised_block_scores_a_printing_trainer_without_training_again(study):
    counting(study, {"metrics": {}})
    output = study.snakemake(code=1)
    line = next(line for line in output.splitlines() if line.startswith("    metrics: "))
    assert line in study.rlgrid("status")
    advised = YAML(typ="safe").load(line)["metrics"]
    counting(study, {"metrics": advised | {"scale": PER_ITERATION, "kind": "eval"}})
    study.snakemake()
    assert study.scores() == [1500]
    assert study.status()[0]["attempts"] == 1


def test_what_a_failed_attempt_printed_is_no_part_of_the_next(study):
    script = "test -e ../tried && { echo 5 1; echo 10 2; exit; }; touch ../tried; echo 99 7; exit 1"
    metrics = {"format": "text", "pattern": r"^(?P<step>\d+) (?P<return>\d+)"}
    study.write(trainers={"toy": {"command": ["sh", "-c", script, "{seed}"], "metrics": metrics}})
    study.snakemake()
    assert study.curve() == [(5, 1), (10, 2)]
    attempts = json.loads((study.folders()[0] / "attempts.json").read_text())
    assert {step for _, step in attempts[1]["pace"]} <= {0, 5, 10}


def test_only_a_quick_try_may_round_its_steps_far_down(study):
    script = "for n in $(seq 512 512 $0); do echo $n 1; done"
    metrics = {"format": "text", "pattern": r"^(?P<step>\d+) (?P<return>\d+)"}
    trainer = {"command": ["sh", "-c", script, "{steps}", "{seed}"], "metrics": metrics}
    study.write(trainers={"toy": trainer}, steps=1001)
    assert "enough for a quick try" in study.snakemake("--config", "seeds=1", "steps=1000")
    assert "needs more of them" in study.snakemake("--config", "steps=100", code=1)
    assert "exited 0 at step 512 of 1,001" in study.snakemake(code=1)
    study.write(trainers={"toy": trainer}, steps=1000)  # the quick try's very run
    assert study.states() == ["failed"]


def test_a_mistake_in_metrics_trains_nothing_again(study):
    counting(study, {"metrics": {}})
    study.snakemake(code=1)
    counting(study, {"metrics": {"format": "text", "pattern": PATTERN}})
    assert "exited 0 at step 49 of 1,000" in study.snakemake(code=1)
    assert study.status()[0]["attempts"] == 1


@pytest.mark.parametrize("kind", ["train", "eval"])
@pytest.mark.parametrize(
    ("logged", "steps"),
    [
        ("0 1 2 3 4", [20, 40, 60, 80, 100]),
        ("2 3 4", [60, 80, 100]),
        ("1 2 3 4 5", [20, 40, 60, 80, 100]),
        ("0 1 2 3 4 5", [0, 20, 40, 60, 80, 100]),
    ],
)
def test_iterations_are_counted_from_1_however_they_are_numbered(study, kind, logged, steps):
    metrics = {"scale": PER_ITERATION, "kind": kind}
    counting(study, {"metrics": metrics}, steps=100)
    run = load_study(study.root / "config.yaml").runs[0]
    folder = RunFolder(study.root, run.id)
    folder.work.mkdir(parents=True)
    rows = (f'{{"step": {n}, "return": 1}}\n' for n in logged.split())
    (folder.work / "metrics.jsonl").write_text("".join(rows))
    assert [step for step, _ in curve_of(run, folder, []).points()] == steps


@pytest.mark.parametrize(
    ("trainer", "settings", "problem"),
    [
        ({"steps_per_iteration": None}, {}, "command: `steps_per_iteration` and {iterations}"),
        ({"command": "true {params}"}, {}, "steps_per_iteration: `steps_per_iteration` and"),
        ({"steps_per_iteration": "24 + {params.envs}"}, {}, "a product of numbers and params"),
        ({"steps_per_iteration": "-2 * -3"}, {}, "expected a positive number"),
        ({"steps_per_iteration": "{params.n}"}, {}, "for m on A, it has no {params.n}"),
        ({}, {"params": {"envs": "many"}}, "must be a positive number, not many"),
        ({}, {"tune": {"space": {"envs": [4, 0]}, "budget": 4}}, "positive number, not 0"),
        ({}, {"steps": None}, "steps: trainer 'toy' needs it"),
    ],
)
def test_mistakes_are_refused_by_their_key(study, trainer, settings, problem):
    counting(study, trainer, **settings)
    with pytest.raises(UserError) as error:
        load_study(study.root / "config.yaml")
    assert problem in str(error.value)


def test_a_product_names_the_same_runs_however_it_is_spelled(study):
    def run_of(product):
        counting(study, {"steps_per_iteration": product})
        return load_study(study.root / "config.yaml").runs[0]

    assert run_of("10 * {params.envs}").id == run_of("{params.envs}*2*5.0").id
    assert run_of("10 * {params.envs}").id != run_of("11 * {params.envs}").id
    assert run_of({"params.envs": None}).iterations == 500  # as YAML reads it without quotes


def test_init_in_a_trainers_repository(study):
    folder = study.root / "clone"
    subprocess.run(["git", "init", "-q", folder], check=True)
    (folder / ".gitignore").write_bytes(b"# caf\xe9\r\nresults/\r\nslurm")
    (folder / "config.yaml").write_text("theirs: 1")
    assert "Did you mean 'cleanrl'?" in study.rlgrid("init", "clone", "--trainer", "clearl", code=1)

    output = study.rlgrid("init", "clone", "--trainer", "CleanRL")
    assert "Git ignores profiles/slurm/config.yaml," in output
    assert "snakemake --configfile cleanrl-study.yaml" in output
    assert (folder / "config.yaml").read_text() == "theirs: 1"
    assert load_study(folder / "cleanrl-study.yaml").runs
    ignored = b"# caf\xe9\r\nresults/\r\nslurm\n/.snakemake/\n/.venv/\n"
    assert (folder / ".gitignore").read_bytes() == ignored


def test_init_says_what_a_new_gitignore_hides(study, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "theirs"], check=True)
    assert "Added /.snakemake/, /results/" in study.rlgrid("init", tmp_path / "theirs")
    assert "/results/\n" in (tmp_path / "theirs/.gitignore").read_text()
