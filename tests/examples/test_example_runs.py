"""The examples and one template, trained briefly with the real packages that they name."""

import json
import shutil
import signal
import sys
from importlib.util import find_spec

import numpy as np
import psutil
import pytest

from harness import REPOSITORY, wait_until

pytestmark = pytest.mark.slow

# The package that each needs, and a word of its trainer's command.
OUTSIDE_TRAINERS = {
    "hydra": ("hydra", "hydra_csv.py"),
    "mlflow": ("mlflow", "argparse_mlflow.py"),
}
QUICK_ZOO = ["--config", "name=toy", "seeds=1", "envs=CartPole-v1"]


def example(study, name, *settings):
    shutil.copytree(REPOSITORY / "examples", study.root / "examples", dirs_exist_ok=True)
    file = f"examples/{name}.yaml"
    return ["--configfile", file, "--config", "name=toy", "seeds=1", *settings]


@pytest.fixture
def zoo(study, require):
    """RL Zoo's template, with the tests' own environment as its .venv."""
    require(find_spec("rl_zoo3"), "rl_zoo3 is not installed")
    for name in ("Snakefile", "config.yaml"):
        (study.root / name).unlink()
    study.rlgrid("init", "--trainer", "rl-zoo")
    (study.root / ".venv").symlink_to(sys.prefix)
    return study


def interrupt(study, call, word):
    """Sends SIGINT to the trainer once it has logged a step, and checks that its run has failed."""

    def progress():
        assert call.process.poll() is None, call.output
        records = study.root.glob("results/runs/*/*/*/attempts.json")
        return any(json.loads(path.read_text())[-1]["pace"][-1][1] for path in records)

    wait_until(progress)
    for process in call.process.children(recursive=True):
        if process.status() != psutil.STATUS_ZOMBIE and word in " ".join(process.cmdline()[:3]):
            process.send_signal(signal.SIGINT)
    call.finish(code=1)

    (run,) = study.table()
    assert (run["state"], run["score"]) == ("failed", "")


@pytest.mark.parametrize("name", OUTSIDE_TRAINERS)
def test_an_outside_trainer_goes_from_a_grid_to_a_report(study, require, name):
    package, _ = OUTSIDE_TRAINERS[name]
    require(find_spec(package), f"{package} is not installed")
    arguments = example(study, name, "envs=CartPole-v1", "steps=640")
    study.snakemake("--cores", "1", *arguments)

    runs, curves = study.table(), study.table("curves.csv")
    assert [run["state"] for run in runs] == ["finished"] * 2
    assert (study.root / "results/reports/toy/index.html").exists()
    for run in runs:
        # CartPole pays 1 for each step, so the returns add up to the step at which they end.
        total = 0
        for point in (point for point in curves if point["model"] == run["model"]):
            total += float(point["return"])
            assert total == int(point["step"])
        assert total == int(run["steps"]) >= 0.9 * 640
    assert runs[0]["score"] != runs[1]["score"], "the params did not reach the trainer"


@pytest.mark.parametrize("name", OUTSIDE_TRAINERS)
def test_an_interrupted_outside_trainer_is_not_finished(study, require, name):
    package, word = OUTSIDE_TRAINERS[name]
    require(find_spec(package), f"{package} is not installed")
    arguments = example(study, name, "envs=CartPole-v1", "models=fixed", "steps=1e9")
    call = study.start("--retries", "0", *arguments)
    interrupt(study, call, word)


def test_the_rl_zoo_template_goes_from_init_to_a_report(zoo):
    zoo.snakemake("--cores", "1", *QUICK_ZOO, "steps=1e4", "params={n_epochs: 1}")

    runs, curves = zoo.table(), zoo.table("curves.csv")
    assert [(run["state"], run["steps"]) for run in runs] == [("finished", "10000")] * 2
    assert (zoo.root / "results/reports/toy/index.html").exists()
    for run in runs:
        (path,) = (zoo.root / run["path"]).glob("work/ppo/*/evaluations.npz")
        returns = np.load(path)["results"].mean(axis=1)
        curve = [point for point in curves if point["model"] == run["model"]]
        assert [int(point["step"]) for point in curve] == [5000, 10000]
        assert [float(point["return"]) for point in curve] == pytest.approx(returns)
        assert float(run["score"]) == pytest.approx(returns[-1])
    assert runs[0]["score"] != runs[1]["score"], "the params did not reach the trainer"


def test_rl_zoo_is_not_finished_though_it_saves_and_exits_0_when_interrupted(zoo):
    call = zoo.start("--retries", "0", *QUICK_ZOO, "models=ppo", "steps=1e9")
    interrupt(zoo, call, "rl_zoo3.train")

    assert list(zoo.folders()[0].glob("work/ppo/*/CartPole-v1.zip"))
    assert "exited 0 at step" in call.output


@pytest.mark.parametrize(
    ("name", "package", "env"),
    [
        ("sb3_mujoco", "mujoco", "Hopper-v4"),
        ("sb3_dm_control", "dm_control", "dm_control/cartpole-balance-v0"),
    ],
)
def test_the_built_in_trainer_steps_a_real_simulator(study, require, name, package, env):
    require(find_spec(package), f"{package} is not installed")
    quick = "params={eval_every: 100, eval_episodes: 1, eval_max_steps: 50}"
    arguments = example(study, name, f"envs={env}", "steps=100", quick, "resources={mem: 1GB}")
    study.snakemake("--cores", "1", *arguments)

    runs = study.table()
    assert [run["state"] for run in runs] == ["finished"] * 2
    assert all(float(run["score"]) > 0 and run["normalized"] for run in runs)


def test_the_built_in_trainer_is_tuned_and_its_winner_published(study):
    quick = "tune={budget: 1, envs: CartPole-v1}", "params={eval_every: 128, eval_episodes: 1}"
    chosen = "envs=CartPole-v1", "models=ppo", "steps=1280", "publish={video: false}"
    study.snakemake("publish_all", *example(study, "tuning", *quick, *chosen))

    trials = study.table("trials.csv")
    assert sum(int(trial["steps"]) for trial in trials) <= 1280
    [winner] = {trial["params"] for trial in trials if trial["chosen"] == "True"}
    assert [run["params"] for run in study.table()] == [winner]
    assert list(study.root.glob("results/publish/toy/*/model.zip"))
