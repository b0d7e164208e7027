"""PPO on CartPole: the JAX example, to its report, beside RL Zoo under `xargs -P2`.

Each has its own hyperparameters. Both play the same evaluations, with the most likely action.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np

from measuring import SNAKEMAKE, measure, scratch, study_of, table

STEPS, EVALUATIONS, EPISODES = 100_000, 5, 10
EXAMPLE = Path("examples/many_seeds")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=20, help="each costs the Zoo half a minute")
seeds = parser.parse_args().seeds

with study_of() as study:
    shutil.copytree(Path(__file__).parents[1] / EXAMPLE, study.root / EXAMPLE)
    settings = ["name=toy", f"seeds={seeds}", f"steps={STEPS}"]
    settings += [f"params={{evaluations: {EVALUATIONS}, eval_episodes: {EPISODES}}}"]
    arguments = ["--cores", "2", "--configfile", EXAMPLE / "study.yaml", "--config", *settings]
    ours = measure(SNAKEMAKE, *arguments, cwd=study.root)
    points = sorted(study.table("curves.csv"), key=lambda row: (int(row["seed"]), int(row["step"])))
    our_curves = np.array([float(row["return"]) for row in points]).reshape(seeds, EVALUATIONS)

with scratch() as folder:
    (folder / "runs.txt").write_text(
        "".join(
            f"--algo ppo --env CartPole-v1 -n {STEPS} --seed {seed} -f logs/{seed} "
            "--num-threads 1 --verbose 0 "
            f"--eval-freq {STEPS // EVALUATIONS} --eval-episodes {EPISODES}\n"
            for seed in range(seeds)
        )
    )
    xargs = ["xargs", "-a", "runs.txt", "-L1", "-P2", sys.executable, "-m", "rl_zoo3.train"]
    zoo = measure("env", "OMP_NUM_THREADS=1", *xargs, cwd=folder)
    files = folder.glob("logs/*/ppo/*/evaluations.npz")
    zoo_curves = np.array([np.load(path)["results"].mean(axis=1) for path in files])

table(
    f"PPO on CartPole, {STEPS:,} steps × {seeds} seeds, on 2 cores",
    [
        *("Trainer", "Wall s", "CPU s", "Speed by wall time", "Speed by CPU time"),
        *("Final return", "Of the worst seed", "Over all evaluations"),
    ],
    [
        [
            *(name, cost.wall, cost.cpu, zoo.wall / cost.wall, zoo.cpu / cost.cpu),
            *(curves[:, -1].mean(), curves[:, -1].min(), curves.mean()),
        ]
        for name, cost, curves in [
            ("RL Zoo under xargs", zoo, zoo_curves),
            ("rlgrid with rejax", ours, our_curves),
        ]
    ],
)
