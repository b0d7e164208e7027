"""Random faults while a study trains. The tests run a few; benchmarks/chaos_kills.py, hundreds."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import chain

import psutil

from harness import REPOSITORY, TINY_PPO, TOY, StudyFolder, alive, kill, wait_until

TWO_LANES = {"gpus": 1, "runs_per_gpu": 2, "runs_per_job": 5}
NO_MEMORY = "OutOfMemoryError: Container killed due to memory usage"
NO_PULL = "CannotPullContainerError: failed to register layer: no space left on device"
KILLS = ("kill_driver", "kill_runner", "kill_trainer", "kill_everything")
ON_A_CLUSTER = ("preempt", "time_limit", "run_out_of_memory", "unknown_error")
UNKNOWN = "Error 7041: the widget has a new mood"


@contextmanager
def own_disk(study):
    """Mount a small disk on results/, so that it can be filled. That takes root."""
    (results := study.root / "results").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", results], check=True)
    try:
        yield
    finally:
        study.close()
        subprocess.run(["umount", "--lazy", results], check=True)


@contextmanager
def full_disk(study):
    filler = study.root / "results/filler"
    assert os.path.ismount(filler.parent)
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(2**20))
    try:
        yield
    finally:
        filler.unlink()


class Local:
    """The faults of local runs. Each is a method, which returns whether it found a victim."""

    faults = (*KILLS, "cancel", "fill_disk")
    arguments = ("--cores", "4")

    def __init__(self, study, generator, rig):
        self.study, self.generator, self.rig = study, generator, rig
        self.driver = study.start(*self.arguments)

    def strike(self, fault):
        if self.driver.process.poll() is not None:
            self.driver = self.study.start("--rerun-incomplete")
        self.tend()
        # A driver's first second goes into starting Python; faults there would teach little.
        if "Study toy" not in self.driver.output:
            return False
        time.sleep(self.generator.uniform(0, 0.6))
        return getattr(self, fault)()

    def tend(self):
        pass

    def kill_driver(self):
        kill(self.driver.process)
        return self.driver.process.wait() is not None

    def kill_runner(self):
        return self.one_of(self.processes()["runner"], kill)

    def kill_trainer(self):
        return self.one_of(self.processes()["trainer"], kill)

    def kill_everything(self):
        kill(self.driver.process, *chain(*self.processes().values()))
        return self.driver.process.wait() is not None

    def cancel(self):
        return self.one_of(self.processes()["runner"], psutil.Process.terminate)

    def fill_disk(self):
        with full_disk(self.study):
            self.linger()
        return True

    def linger(self):
        time.sleep(self.generator.uniform(0.5, 4))

    def one_of(self, victims, harm):
        with suppress(psutil.NoSuchProcess):
            if victims:
                harm(self.generator.choice(victims))
                return True
        return False

    def processes(self):
        """Return the runners and trainers that work for this study, orphans included."""
        found = {"runner": [], "trainer": [], "other": []}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd().startswith(f"{self.study.root.parent}/"):
                    in_work, words = process.cwd().endswith("/work"), process.cmdline()
                    is_runner = {"rlgrid.runner", "rlgrid.backends.batch.container"} & set(words)
                    kind = "trainer" if in_work else "runner" if is_runner else "other"
                    found[kind].append(process)
        return found


class Sbatch:
    """A wrapper around the real sbatch, which can be made to answer with an unknown error."""

    def __init__(self, study, rig):
        self.folder = study.scratch / "bin"
        self.folder.mkdir()
        (self.folder / "sbatch").write_text(
            f"#!/bin/sh\nhere='{self.folder}'\n"
            f'[ -e "$here/before" ] || id=$({rig.state}/bin/sbatch "$@") || exit\n'
            'while [ -e "$here/until-gone" ] && squeue -h | grep -q .; do sleep 0.2; done\n'
            '[ -e "$here/before" ] || [ -e "$here/after" ] || { echo "$id"; exit; }\n'
            f"echo 'sbatch: error: {UNKNOWN}' >&2; exit 1\n"
        )
        (self.folder / "sbatch").chmod(0o755)
        study.environ["PATH"] = f"{self.folder}:{study.environ['PATH']}"

    @contextmanager
    def failing(self, after_submitting):
        (mark := self.folder / ("after" if after_submitting else "before")).touch()
        try:
            yield
        finally:
            mark.unlink()


class Slurm(Local):
    faults = (*Local.faults, *ON_A_CLUSTER, "restart_controller")
    arguments = ("--profile", "profiles/slurm", "--jobs", "4")

    def __init__(self, study, generator, rig):
        self.sbatch = Sbatch(study, rig)
        super().__init__(study, generator, rig)

    def jobs(self, state):
        return self.rig.run("squeue", "-h", "-o", "%i", f"--states={state}").split()

    def tend(self):
        for job in self.jobs("PENDING"):  # Slurm holds a requeued job back for two minutes
            self.rig.run("scontrol", "update", f"job={job}", "StartTime=now", check=False)

    def cancel(self):
        return self.one_of(self.jobs("PENDING,RUNNING"), lambda job: self.rig.run("scancel", job))

    def preempt(self):
        if victims := self.jobs("RUNNING"):
            intruder = self.rig.occupy("high")
            wait_until(lambda: intruder in self.jobs("RUNNING"), seconds=300)
            self.rig.run("scancel", intruder)
        return bool(victims)

    def time_limit(self):
        warn = ("scancel", "--batch", "--signal=USR1")
        return self.one_of(self.jobs("RUNNING"), lambda job: self.rig.run(*warn, job, check=False))

    def run_out_of_memory(self):
        """Have a trainer take more memory than its job has asked for, so that Slurm kills it."""
        pids = {start["pid"] for start in self.study.events("start") if "run" in start}
        toys = [trainer for trainer in self.processes()["trainer"] if trainer.pid in pids]
        return self.one_of(toys, self.overfill)

    def overfill(self, trainer):
        trainer.send_signal(signal.SIGUSR2)
        wait_until(lambda: not alive(trainer.pid))

    def unknown_error(self):
        with self.sbatch.failing(after_submitting=self.generator.random() < 0.5):
            self.linger()
        return True

    def restart_controller(self):
        with self.rig.outage():
            self.linger()
        return True


class Batch(Local):
    faults = (*Local.faults, *ON_A_CLUSTER, "fail_pulls", "fail_s3", "fail_batch")
    arguments = ("--profile", "profiles/aws-batch", "--jobs", "4")

    def running(self):
        return [id for id, job in list(self.rig.jobs.items()) if job["status"] == "RUNNING"]

    def cancel(self):
        terminate = self.rig.terminatejob
        return self.one_of(self.running(), lambda id: terminate({"jobId": id, "reason": "chaos"}))

    def preempt(self):
        return self.one_of(self.running(), self.rig.kill_container)

    def time_limit(self):
        containers = [self.rig.containers[id] for id in self.running()]
        return self.one_of(containers, lambda container: container.send_signal(signal.SIGALRM))

    def run_out_of_memory(self):
        return self.one_of(self.running(), lambda id: self.rig.kill_container(id, NO_MEMORY))

    def fail_pulls(self, reason=NO_PULL):
        self.rig.fails_with = reason
        self.preempt()  # so that a job is sent meanwhile
        self.linger()
        self.rig.fails_with = None
        return True

    def unknown_error(self):
        return self.fail_pulls(UNKNOWN)

    def fail_s3(self, service="s3"):
        self.rig.outage(service, True, self.generator.choice(["down", "throttled", "expired"]))
        self.linger()
        self.rig.outage(service, False)
        return True

    def fail_batch(self):
        return self.fail_s3("batch")


BACKENDS = {"local": Local, "slurm": Slurm, "batch": Batch}


def trainers(study):
    """Return the toy trainer, and one that trains four seeds in a process."""
    shutil.copy(REPOSITORY / "tests/seeds_trainer.py", study.root)
    words = "python -S {root}/seeds_trainer.py --seeds {seeds} --out {work_dirs} --steps {steps}"
    command = [*words.split(), "--env", "{env}", "--root", str(study.root), "{params}"]
    return {"toy": TOY, "many": {"command": command, "resume": "continue", "seeds_per_process": 4}}


def write_study(study, seeds, with_sb3, packs):
    small = {"mem": "250MB"}
    packed = small | (TWO_LANES if packs else {})
    models = {
        "gain1": {"params": {"gain": 1, "pause": 0.04}, "resources": packed},
        # It answers SIGTERM with exit code 0, and on Slurm it is not requeued.
        "gain2": {
            "params": {"gain": 2, "pause": 0.04, "on_term": "exit0"},
            "resources": small | {"partition": "fragile"},
        },
        "many": {"trainer": "many", "params": {"pause": 0.04}, "resources": packed},
    }
    # The last seed waits, so that there is something to strike until the end.
    overrides = [{"when": {"seed": seeds - 1, "model": "gain*"}, "params": {"gate": 95}}]
    if with_sb3:
        models["ppo"] = TINY_PPO["models"]["ppo"] | {"trainer": "sb3", "steps": 20_000}
        models["ppo"]["params"] = models["ppo"]["params"] | {"device": "cpu"}
        overrides += [
            {"when": {"model": "ppo"}, "skip": True},
            {"when": {"model": "ppo", "env": "CartPole-v1", "seed": 0}, "skip": False},
        ]
    grid = {"envs": ["CartPole-v1", "B"], "models": models, "seeds": seeds, "overrides": overrides}
    study.write(**grid, trainers=trainers(study), steps=100, checkpoint_every="1s")


def run_chaos(study, backend, rig, count, seed, with_sb3=False):
    """Train under random faults. Return how often each struck, and the damage by kind."""
    with own_disk(study):
        return _run_chaos(study, BACKENDS[backend], rig, count, random.Random(seed), with_sb3)


def _run_chaos(study, kind, rig, count, generator, with_sb3):
    struck, finished_after = Counter(), {}
    faults, seeds = list(kind.faults * count)[:count], max(2, count // (6 if rig else 10))
    generator.shuffle(faults)
    write_study(study, seeds, with_sb3, packs=bool(rig))
    chaos = kind(study, generator, rig)
    study.wait_for("start")

    def strike(fault):
        # Once only cancelled or failed runs are left to this call, nothing is there to strike.
        patience = time.monotonic() + 20
        while not chaos.strike(fault):
            if time.monotonic() > patience:
                chaos.kill_driver()
                return False
            time.sleep(0.1)
        return True

    for fault in faults:
        wait_until(lambda fault=fault: strike(fault), seconds=600)
        struck[fault] += 1
        for folder in study.folders():
            if (folder / "trained").exists():
                finished_after.setdefault(folder, len(_attempts(folder)))
    study.open_gate()
    for _ in range(2):  # the first call may still meet the last faults' jobs
        wait_until(lambda: chaos.tend() or chaos.driver.process.poll() is not None, seconds=1800)
        chaos.driver = study.start("--rerun-incomplete")
    chaos.driver.finish(seconds=1800)

    clean = StudyFolder(study.root.with_name("clean"))
    write_study(clean, seeds, with_sb3, packs=False)
    clean.open_gate()
    clean.start("--cores", "16").finish(seconds=1800)

    pairs = list(zip(study.table(), clean.table(), strict=True))
    return struck, {
        "runs lost": sum(ours["state"] != "finished" for ours, _ in pairs),
        "runs trained again after finishing": sum(
            len(_attempts(folder)) != finished_after.get(folder, len(_attempts(folder)))
            or sum(attempt["outcome"] == "exited" for attempt in _attempts(folder)) > 1
            for folder in study.folders()
        ),
        "second writers": len(study.events("second writer")),
        "scores unlike the clean study's": sum(a["score"] != b["score"] for a, b in pairs),
        "curve points unlike the clean study's": len(_points(study) ^ _points(clean)),
        "processes left": sum(map(len, chaos.processes().values())),
        "tracebacks": sum("Traceback" in call.output for call in study.calls),
    }


def _attempts(folder):
    return json.loads((folder / "attempts.json").read_text())


def _points(study):
    columns = ("env", "model", "seed", "step", "return")
    return {tuple(row[column] for column in columns) for row in study.table("curves.csv")}
