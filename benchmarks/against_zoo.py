"""The built-in trainer beside RL Zoo and SBX, in CPU time from the call to the report.

Each side trains two seeds on two slots, with one thread a run, the same hyperparameters and the
same evaluations. The Zoo plays an evaluation's episodes in turn, which is its default; rlgrid plays
them together, and also evaluates at step 0. Name rows to run only those.
All of them take about an hour on two cores.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass, field

import numpy as np
import yaml

from measuring import SNAKEMAKE, Cost, measure, scratch, study_of, table

SEEDS, EVALUATIONS, EPISODES = 2, 5, 10
# SBX's README says to train it like this.
SBX = """
import rl_zoo3, rl_zoo3.exp_manager, rl_zoo3.train, sbx
rl_zoo3.ALGOS.update(ppo=sbx.PPO, sac=sbx.SAC)
rl_zoo3.train.train()
"""
# XLA sizes its pool of threads by NPROC.
ONE_THREAD = ["OMP_NUM_THREADS=1", "NPROC=1", "XLA_FLAGS=--xla_cpu_multi_thread_eigen=false"]


@dataclass
class Work:
    """`params` are for all sides; the other mappings hold what each side spells in its own way."""

    algo: str
    env: str
    steps: int
    params: dict = field(default_factory=dict)
    ours: dict = field(default_factory=dict)
    zoo: dict = field(default_factory=dict)
    sbx: dict | None = None  # None where SBX is not measured


WIDE = "log_std_init=-2, ortho_init=False, net_arch=dict(pi=[256, 256], vf=[256, 256])"
# All but the first and the last have RL Zoo's tuned hyperparameters.
WORK = {
    "ppo-defaults": Work("ppo", "HalfCheetah-v5", 300_000, sbx={}),
    "ppo-cheetah": Work(
        "ppo",
        "HalfCheetah-v5",
        300_000,
        {"normalize": True, "n_steps": 512, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.92}
        | {"learning_rate": 2.0633e-5, "ent_coef": 0.000401762, "clip_range": 0.1}
        | {"max_grad_norm": 0.8, "vf_coef": 0.58096},
        ours={
            "policy_kwargs": {"log_std_init": -2, "ortho_init": False}
            | {"activation_fn": "ReLU", "net_arch": [256, 256]}
        },
        zoo={"policy_kwargs": f"dict({WIDE}, activation_fn=nn.ReLU)"},
        sbx={"policy_kwargs": f"dict({WIDE}, activation_fn=__import__('jax').nn.relu)"},
    ),
    "ppo-cartpole": Work(
        "ppo",
        "CartPole-v1",
        100_000,
        {"n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98}
        | {"gae_lambda": 0.8, "learning_rate": "lin_1e-3", "clip_range": "lin_0.2"},
    ),
    "sac-pendulum": Work("sac", "Pendulum-v1", 20_000, {"learning_rate": 1e-3}, sbx={}),
    "sac-cheetah": Work("sac", "HalfCheetah-v5", 20_000, {"learning_starts": 10_000}, sbx={}),
    "td3-pendulum": Work(
        "td3",
        "Pendulum-v1",
        20_000,
        {"gamma": 0.98, "buffer_size": 200_000, "learning_starts": 10_000},
        ours={"action_noise": {"normal": 0.1}},
        zoo={"noise_type": "normal", "noise_std": 0.1},
    ),
    "dqn-cartpole": Work(
        "dqn",
        "CartPole-v1",
        50_000,
        {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000}
        | {"learning_starts": 1000, "target_update_interval": 10, "train_freq": 256}
        | {"gradient_steps": 128, "exploration_fraction": 0.16, "exploration_final_eps": 0.04}
        | {"policy_kwargs": {"net_arch": [256, 256]}},
    ),
    "a2c-cartpole": Work("a2c", "CartPole-v1", 500_000, {"n_envs": 8}),
    "ppo-pong": Work(
        "ppo",
        "PongNoFrameskip-v4",
        30_720,
        {"policy": "CnnPolicy", "frame_stack": 4, "n_envs": 8, "n_steps": 128, "n_epochs": 4}
        | {"batch_size": 256, "learning_rate": "lin_2.5e-4", "clip_range": "lin_0.1"}
        | {"ent_coef": 0.01},
        ours={"wrappers": ["AtariWrapper"], "eval_deterministic": False},
        zoo={"env_wrapper": ["stable_baselines3.common.atari_wrappers.AtariWrapper"]},
    ),
    "ppo-short": Work("ppo", "CartPole-v1", 1000, {"n_steps": 200, "batch_size": 50}),
}


def episodes(work: Work) -> int:
    """Return the episodes of an evaluation. Ten games of Pong would outweigh so short a run."""
    return 1 if "Pong" in work.env else EPISODES


def with_rlgrid(work: Work) -> tuple[Cost, float]:
    evaluations = {"eval_every": work.steps // EVALUATIONS, "eval_episodes": episodes(work)}
    models = {work.algo: {"params": work.params | work.ours | evaluations}}
    grid = {"envs": [work.env], "models": models, "seeds": SEEDS, "steps": work.steps}
    with study_of(trainer="sb3", **grid) as study:
        cost = measure(SNAKEMAKE, "--cores", "2", cwd=study.root)
        return cost, statistics.fmean(float(row["score"]) for row in study.table())


def with_zoo(work: Work, program: list[str], spelled: dict) -> tuple[Cost, float]:
    params = {"policy": "MlpPolicy", "n_timesteps": work.steps} | work.params | spelled
    with scratch() as folder:
        (folder / "params.yml").write_text(yaml.safe_dump({work.env: params, "atari": params}))
        (folder / "runs.txt").write_text(
            "".join(
                f"--algo {work.algo} --env {work.env} --conf-file params.yml --seed {seed} "
                f"-f logs/{seed} --num-threads 1 --verbose 0 "
                f"--eval-freq {work.steps // EVALUATIONS} --eval-episodes {episodes(work)}\n"
                for seed in range(SEEDS)
            )
        )
        xargs = ["xargs", "-a", "runs.txt", "-L1", "-P2", sys.executable, *program]
        cost = measure("env", *ONE_THREAD, *xargs, cwd=folder)
        last = [np.load(path)["results"][-1].mean() for path in folder.rglob("evaluations.npz")]
    return cost, statistics.fmean(last)


def rows(names: list[str]):
    for name in names:
        work = WORK[name]
        sides = [with_rlgrid(work), with_zoo(work, ["-m", "rl_zoo3.train"], work.zoo)]
        if work.sbx is not None:
            sides.append(with_zoo(work, ["-c", SBX], work.sbx))
        costs, returns = zip(*sides, strict=True)
        yield [
            name,
            ", ".join(f"{cost.cpu:,.0f}" for cost in costs),
            ", ".join(f"{cost.cpu / costs[0].cpu:.2f}" for cost in costs[1:]),
            ", ".join(f"{cost.megabytes:,.0f}" for cost in costs),
            ", ".join(f"{score:,.0f}" for score in returns),
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help=", ".join(WORK))
    table(
        "Each cell has rlgrid, RL Zoo and then SBX",
        ["Work", "CPU s", "rlgrid's speed against them", "MB", "Return"],
        rows(parser.parse_args().names or list(WORK)),
    )
