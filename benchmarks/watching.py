"""On real studies: the dry run's estimate after one seed, and the alert for a run far behind.

For the alert, each run's curve is replayed beside its finished fellows, at ten moments. It is
replayed as it was, and broken: from half way, it has only the returns of its first tenth.
"""

import os
import re
import subprocess
import time
from contextlib import chdir
from itertools import cycle
from statistics import fmean

import yaml
from humanfriendly import parse_size, parse_timespan

from measuring import SNAKEMAKE, study_of, table
from rlgrid import WORKFLOW
from rlgrid.files import disk_usage
from rlgrid.metrics.live import LiveSummary
from rlgrid.runs import scoring
from rlgrid.runs.alerts import alerts
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.status import Status, read_status
from rlgrid.study import load_study

SMALL = {"policy_kwargs": {"net_arch": [64, 64]}, "batch_size": 64, "learning_rate": 1e-3}
STUDIES = {
    "The demo": yaml.safe_load((WORKFLOW / "config.yaml").read_text()),
    "SAC and TD3 on Pendulum": {
        "trainer": "sb3",
        "envs": ["Pendulum-v1"],
        "models": ["sac", "td3"],
        "params": SMALL | {"eval_every": 500, "eval_episodes": 3},
        "seeds": 5,
        "steps": 10_000,
    },
    "A sweep of PPO on Hopper": {
        "trainer": "sb3",
        "envs": ["Hopper-v5"],
        "models": {"ppo": {"sweep": {"n_epochs": [2, 20]}}},
        "params": {"normalize": True, "eval_every": 2048, "eval_episodes": 2},
        "seeds": 5,
        "steps": 40_000,
    },
    "RL Zoo's PPO, by episode": {
        "envs": ["CartPole-v1"],
        "models": ["ppo"],
        "seeds": 6,
        "steps": 30_000,
        "trainers": {
            "toy": {
                "command": "python -m rl_zoo3.train --env {env} --seed {seed} -n {steps}",
                "metrics": {"format": "monitor", "path": "**/0.monitor.csv", "scale": 8},
                "min_progress": 0.5,
            }
        },
    },
}


def snakemake(study, *arguments: str) -> str:
    command = [SNAKEMAKE, "--cores", "2", *arguments]
    options = {"cwd": study.root, "env": os.environ | study.environ, "text": True}
    return subprocess.check_output(command, stderr=subprocess.STDOUT, **options)


def statuses_of(study) -> tuple[list[Status], object]:
    with chdir(study.root):
        planned = load_study()
    return [read_status(run, RunFolder(study.root, run.id)) for run in planned.runs], planned.scale


def estimate_over_truth(study) -> list[float]:
    """Return the ratios for CPU hours, disk and the time to the end."""
    snakemake(study, "--config", "seeds=1")
    said = r"about (\S+) CPU hours.* and (.*) of disk.\nTime to the end: about ([^,]*)"
    hours, size, clock = re.search(said, snakemake(study, "-n")).groups()
    began = time.monotonic()
    snakemake(study)
    wall = time.monotonic() - began
    later = [status for status in statuses_of(study)[0] if status.run.seed]
    return [
        3600 * float(hours) / sum(status.seconds for status in later),
        parse_size(size) / sum(disk_usage(status.folder.path_text) for status in later),
        sum(map(parse_timespan, clock.split())) / wall,
    ]


def share_flagged(study, is_broken: bool) -> float:
    statuses, scales = statuses_of(study)
    flags = []
    for status in statuses:
        points = scoring.points(status.run, status.folder)
        last = points[-1][0]
        early = cycle([value for step, value in points if 10 * step <= last] or [points[0][1]])
        if is_broken:
            points = [(step, next(early) if 2 * step > last else v) for step, v in points]
        for tenths in range(7 if is_broken else 1, 11):
            summary = LiveSummary("return")
            for step, value in points:
                if 10 * step <= tenths * last:
                    summary.add(step, {"return": value})
            attempt = Attempt(1, "", "", {}, returns=summary.returns())
            running = Status(status.run, status.folder, "running", attempts=[attempt])
            flags.append(bool(alerts([running, *(s for s in statuses if s is not status)], scales)))
    return fmean(flags)


def rows():
    for name, settings in STUDIES.items():
        with study_of(**settings) as study:
            ratios = estimate_over_truth(study)
            yield [name, *ratios, *(f"{share_flagged(study, broken):.0%}" for broken in (0, 1))]


table(
    "The estimate over the truth, and the share of moments with an alert",
    ["Study", "CPU hours", "Disk", "Time to the end", "As it was", "Broken"],
    rows(),
)
