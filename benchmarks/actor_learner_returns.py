"""Whether examples/actor_learner solves CartPole in each of its setups."""

import argparse
import shutil
import sys
from contextlib import ExitStack

from measuring import scratch, table

from harness import REPOSITORY, StudyFolder, wait_until  # isort: skip (measuring finds tests/)
from actor_learner.test_actor_learner import EXAMPLE, SECONDS, log, processes  # isort: skip
from slurm_cluster import SlurmCluster  # isort: skip

SETUPS = {
    "plain": [],
    "killed": [],
    "remote": ["use=remote"],
    "slurm": ["use=two-nodes", "--profile", "profiles/slurm"],
}
SOLVED = 400


def last_evaluation(setup: str, study: StudyFolder) -> float:
    shutil.copytree(REPOSITORY / EXAMPLE, study.root / EXAMPLE)
    config = ["--configfile", f"{EXAMPLE}/study.yaml", "--config", "name=al", "seeds=1"]
    driver = study.start(*config, *SETUPS[setup], GLOO_SOCKET_IFNAME="lo")
    if setup == "killed":
        wait_until(lambda: log(study, "evaluator-0").count("return") >= 4, SECONDS)
        processes(study)["actor", 1].kill()
    driver.finish(seconds=SECONDS)
    return study.scores("al")[0]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--setups", nargs="+", choices=SETUPS, default=["plain", "killed", "remote"])
scores = {}
for setup in parser.parse_args().setups:
    with scratch() as folder, ExitStack() as stack:
        study = StudyFolder(folder / "study")
        if setup == "slurm":
            stack.callback((cluster := SlurmCluster()).stop)
            study.environ |= cluster.environ
        stack.callback(study.close)
        scores[setup] = last_evaluation(setup, study)
table("CartPole-v1", ["Setup", "Last evaluation"], [list(row) for row in scores.items()])
sys.exit(min(scores.values()) < SOLVED)
