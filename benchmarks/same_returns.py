"""Can the fast path's returns be told from those of Stable-Baselines3's own? Ten seeds a task.

A subclass of Adam that changes nothing sends a model down the own path. The two sides get
different seeds, since with the same ones they would begin alike, and the test needs independence.
Both have rlgrid's envs and evaluations.
"""

import numpy as np
from scipy import stats

from against_zoo import WORK
from measuring import SNAKEMAKE, measure, study_of, table

SEEDS = {"fast": list(range(10)), "own": list(range(10, 20))}
SMALL_SAC = {"learning_rate": 1e-3, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
TASKS = [
    ("ppo", "HalfCheetah-v5", 51_200, {"normalize": True}),
    ("sac", "Pendulum-v1", 6_000, SMALL_SAC),
    ("dqn", "CartPole-v1", 20_000, WORK["dqn-cartpole"].params),
]


def scores(algo: str, env: str, steps: int, params: dict, path: str) -> dict[str, np.ndarray]:
    """Return each seed's final return, and the mean of its curve."""
    policy = dict(params.get("policy_kwargs", {}))
    if path == "own":
        policy["optimizer_class"] = "own.Adam"
        if algo == "ppo":
            policy["optimizer_kwargs"] = {"eps": 1e-5}  # SB3 gives this only to Adam itself.
    params = params | {"policy_kwargs": policy, "eval_every": steps // 5, "eval_episodes": 3}
    grid = {"envs": [env], "models": {algo: {"params": params}}, "seeds": SEEDS[path]}
    with study_of(trainer="sb3", steps=steps, **grid) as study:
        (study.root / "own.py").write_text("import torch\nclass Adam(torch.optim.Adam): pass\n")
        measure(SNAKEMAKE, "--cores", "2", cwd=study.root)
        logs = [run / "logs/attempt-1.log" for run in study.folders()]
        assert all(f"{path} path" in log.read_text() for log in logs)
        points = study.table("curves.csv")
    curves = np.array(
        [[float(p["return"]) for p in points if int(p["seed"]) == seed] for seed in SEEDS[path]]
    )
    return {"Final return": curves[:, -1], "Mean of the curve": curves.mean(1)}


def rows():
    for algo, env, steps, params in TASKS:
        fast, own = (scores(algo, env, steps, params, path) for path in SEEDS)
        for name in fast:
            sides = (fast[name], own[name])
            cells = [f"{side.mean():,.0f} ± {stats.sem(side):,.0f}" for side in sides]
            gap = "{:,.0f} to {:,.0f}".format(
                *stats.ttest_ind(*sides, equal_var=False).confidence_interval()
            )
            yield [
                f"{algo}, {env}, {steps:,}",
                name,
                *cells,
                gap,
                stats.mannwhitneyu(*sides).pvalue,
            ]


table(
    "Means with their standard errors",
    ["Task", "Score", "Fast", "Own", "Fast − own, 95%", "Mann–Whitney p"],
    rows(),
)
