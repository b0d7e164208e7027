"""Faults that never pass. The call must end by itself, name the cause, and send few jobs."""

import re
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import psutil

from chaos import (
    BACKENDS,
    NO_MEMORY,
    NO_PULL,
    TWO_LANES,
    UNKNOWN,
    Sbatch,
    full_disk,
    own_disk,
    trainers,
)
from harness import kill, wait_until

MOST_JOBS = 8  # as docs/recovery.md promises for two retries
LASTING = {
    "local": ("memory", "full disk"),
    "slurm": ("memory", "unknown error", "full disk"),
    "batch": ("memory", "image", "unknown error"),
}
CAUSES = {
    "memory": "memory",
    "image": "`container-image`",
    "unknown error": UNKNOWN,
    "full disk": "is full",
}


class Outcome(NamedTuple):
    most_jobs: int  # that were sent for one run
    names_cause: bool
    lost: int  # runs that the next call, without the fault, did not finish

    @property
    def is_clean(self):
        return 0 < self.most_jobs <= MOST_JOBS and self.names_cause and not self.lost


def outlast(study, backend, rig, fault, *arguments):
    """Train single runs, a pack and a seed group under a fault, and then again without it."""
    hog = study.root.parent / f"hog-{study.root.name}"
    params = {"gate": 1} | ({"hog": str(hog)} if backend == "slurm" else {})
    models = {
        "alone": {},
        "packed": {"resources": TWO_LANES if rig else {}, "params": {"gain": 2}},
        "many": {"trainer": "many"},
    }
    settings = {"params": params, "resources": {"mem": "250MB"}}
    steps = 10 + list(CAUSES).index(fault)  # or it would find another study's runs in S3
    study.write(models=models, trainers=trainers(study), seeds=2, steps=steps, **settings)
    arguments = (*BACKENDS[backend].arguments, "--printshellcmds", *arguments)
    study.commit("toy_trainer.py", "seeds_trainer.py")
    with own_disk(study):
        with _under_fault(study, backend, rig, fault, arguments, hog) as (driver, tend):
            wait_until(lambda: tend() or driver.process.poll() is not None, seconds=900)
        output, jobs = driver.finish(code=1), _jobs_by_run(study, backend, rig, driver)
        study.open_gate()
        study.start(*arguments).process.wait(600)
        lost = sum(state != "finished" for state in study.states())
    return Outcome(max(jobs.values(), default=0), CAUSES[fault] in output, lost)


@contextmanager
def _under_fault(study, backend, rig, fault, arguments, hog):
    """Start a driver under the fault. Yield it, and a function that keeps the fault going."""

    def trainers_at_work():
        for start in study.events("start"):
            with suppress(psutil.Error):
                if (trainer := psutil.Process(start["pid"])).cwd().endswith("/work"):
                    yield trainer

    def kill_containers():
        ancestors = set()
        with suppress(psutil.Error):
            ancestors = {parent.pid for each in trainers_at_work() for parent in each.parents()}
        for id, container in list(rig.containers.items()):
            if id in rig.jobs and container.pid in ancestors:  # an ended one's pid may be reused
                rig.kill_container(id, NO_MEMORY)

    tend = {
        ("local", "memory"): lambda: kill(*trainers_at_work()),
        ("batch", "memory"): kill_containers,
        # Each job is accepted, but its answer is lost, and it is soon gone.
        ("slurm", "unknown error"): lambda: kill(*trainers_at_work()),
    }.get((backend, fault), lambda: None)
    with ExitStack() as stack:
        if (backend, fault) == ("slurm", "memory"):
            hog.touch()
            stack.callback(hog.unlink)
        elif (backend, fault) == ("slurm", "unknown error"):
            stack.enter_context(Sbatch(study, rig).failing(after_submitting=True))
        elif backend == "batch" and fault != "memory":
            rig.fails_with = NO_PULL if fault == "image" else UNKNOWN
            stack.callback(setattr, rig, "fails_with", None)
        if backend == "batch":
            rig.jobs.clear()
        driver = study.start(*arguments)
        if fault == "full disk":
            study.wait_for("start")
            stack.enter_context(full_disk(study))
            study.open_gate()
        yield driver, tend


def _jobs_by_run(study, backend, rig, driver):
    """Count each run's jobs, as the scheduler saw them or, locally, as Snakemake printed them."""
    if backend == "local":
        jobs = [line for line in driver.output.splitlines() if "rlgrid.runner" in line]
    elif backend == "slurm":
        jobs = [job["JobName"] for job in rig.jobs(study)]
    else:
        jobs = [job["container"]["command"][-1] for job in rig.jobs.values()]

    def plan(pack):
        if backend == "slurm":
            return (study.root / "results/jobs" / pack[0] / "run.json").read_text()
        return rig.read(f"studies/{pack[0]}/plan.json").decode()

    named = (re.sub(r"packs/[\d-]+", plan, job) for job in jobs)
    return Counter(run for job in named for run in set(re.findall(r"A/\w+/\d+-", job)))
