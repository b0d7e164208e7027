"""The built-in suites. A study's own suite of the same name is merged on top.

Each env has the scores that map to 0 and 1; docs/statistics.md credits their sources. Settings
such as `steps` enter the hash of a run, so a suite sets only what defines it.
"""

from collections.abc import Mapping
from typing import Any

# A random policy, and the score at which the task counts as solved.
CLASSIC_CONTROL = {
    "CartPole-v1": (23.7, 500),
    "Acrobot-v1": (-497.1, -100),
    "MountainCar-v0": (-200, -110),
    "MountainCarContinuous-v0": (-33.3, 90),
    "Pendulum-v1": (-1207.6, -151.9),
}

MINIGRID = (
    *("Unlock", "UnlockPickup", "BlockedUnlockPickup", "DoorKey-8x8", "KeyCorridorS3R3"),
    *("MultiRoom-N6", "ObstructedMaze-1Dlh", "ObstructedMaze-2Dlh", "ObstructedMaze-2Dlhb"),
)

# A random policy and a human player, as listed by DreamerV3.
ATARI_100K = {
    "ALE/Alien-v5": (227.8, 7127.7),
    "ALE/Amidar-v5": (5.8, 1719.5),
    "ALE/Assault-v5": (222.4, 742),
    "ALE/Asterix-v5": (210, 8503.3),
    "ALE/BankHeist-v5": (14.2, 753.1),
    "ALE/BattleZone-v5": (2360, 37187.5),
    "ALE/Boxing-v5": (0.1, 12.1),
    "ALE/Breakout-v5": (1.7, 30.5),
    "ALE/ChopperCommand-v5": (811, 7387.8),
    "ALE/CrazyClimber-v5": (10780.5, 35829.4),
    "ALE/DemonAttack-v5": (152.1, 1971),
    "ALE/Freeway-v5": (0, 29.6),
    "ALE/Frostbite-v5": (65.2, 4334.7),
    "ALE/Gopher-v5": (257.6, 2412.5),
    "ALE/Hero-v5": (1027, 30826.4),
    "ALE/Jamesbond-v5": (29, 302.8),
    "ALE/Kangaroo-v5": (52, 3035),
    "ALE/Krull-v5": (1598, 2665.5),
    "ALE/KungFuMaster-v5": (258.5, 22736.3),
    "ALE/MsPacman-v5": (307.3, 6951.6),
    "ALE/Pong-v5": (-20.7, 14.6),
    "ALE/PrivateEye-v5": (24.9, 69571.3),
    "ALE/Qbert-v5": (163.9, 13455),
    "ALE/RoadRunner-v5": (11.5, 7845),
    "ALE/Seaquest-v5": (68.4, 42054.7),
    "ALE/UpNDown-v5": (533.4, 11693.2),
}

# A random policy and TD3, as listed by SimbaV2.
MUJOCO = {
    "HalfCheetah-v4": (-289.415, 10574),
    "Hopper-v4": (18.791, 3226),
    "Walker2d-v4": (2.791, 3946),
    "Ant-v4": (-70.288, 3942),
    "Humanoid-v4": (120.423, 5165),
}

DMC_EASY_AND_MEDIUM = {
    "acrobot": ["swingup"],
    "ball_in_cup": ["catch"],
    "cartpole": ["balance", "balance_sparse", "swingup", "swingup_sparse"],
    "cheetah": ["run"],
    "finger": ["spin", "turn_easy", "turn_hard"],
    "fish": ["swim"],
    "hopper": ["hop", "stand"],
    "pendulum": ["swingup"],
    "quadruped": ["walk", "run"],
    "reacher": ["easy", "hard"],
    "walker": ["stand", "walk", "run"],
}
DMC_HARD = {"humanoid": ["stand", "walk", "run"], "dog": ["stand", "walk", "run", "trot"]}

# Scored by success rate, under the names of the trainers that log one (TD-MPC2, SimbaV2).
MYOSUITE = ("reach", "pose", "obj-hold", "key-turn", "pen-twirl")

# A random policy and the task's success threshold, as listed by SimbaV2.
HUMANOID_BENCH = {
    "h1-walk-v0": (2.377, 700),
    "h1-stand-v0": (10.545, 800),
    "h1-run-v0": (2.02, 700),
    "h1-reach-v0": (260.302, 12000),
    "h1-hurdle-v0": (2.214, 700),
    "h1-crawl-v0": (272.658, 700),
    "h1-maze-v0": (106.441, 1200),
    "h1-sit_simple-v0": (9.393, 750),
    "h1-sit_hard-v0": (2.448, 750),
    "h1-balance_simple-v0": (9.391, 800),
    "h1-balance_hard-v0": (9.044, 800),
    "h1-stair-v0": (3.112, 700),
    "h1-slide-v0": (3.191, 700),
    "h1-pole-v0": (20.09, 700),
}

# Scored by D4RL's own normalised return, which runs from 0 to 100.
D4RL = [
    f"{body}-{dataset}-v2"
    for body in ("hopper", "halfcheetah", "walker2d")
    for dataset in ("medium", "medium-replay", "medium-expert")
]


def _suite(references: Mapping[str, tuple[float, float]], **settings: Any) -> dict[str, Any]:
    return {"envs": list(references), "normalize": references, **settings}


def _dmc(tasks: dict[str, list[str]]) -> dict[str, Any]:
    names = (f"dm_control/{body}-{task}-v0" for body in tasks for task in tasks[body])
    return _suite(dict.fromkeys(names, (0, 1000)))


BUILT_IN_SUITES: dict[str, dict[str, Any]] = {
    "classic_control": _suite(CLASSIC_CONTROL),
    "minigrid": _suite({f"MiniGrid-{task}-v0": (0, 1) for task in MINIGRID}),
    "atari100k": _suite(ATARI_100K, steps=100_000),
    "mujoco": _suite(MUJOCO),
    "dmc_em": _dmc(DMC_EASY_AND_MEDIUM),
    "dmc_hard": _dmc(DMC_HARD),
    "myosuite": _suite({f"myo-{task}{end}": (0, 1) for task in MYOSUITE for end in ("", "-hard")}),
    "hb_locomotion": _suite(HUMANOID_BENCH),
    "d4rl_mujoco": _suite(dict.fromkeys(D4RL, (0, 100))),
}
