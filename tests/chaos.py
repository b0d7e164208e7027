"""Random faults while a study trains. The tests run a few; benchmarks/chaos_kills.py, hundreds."""

import json
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from itertools import chain

import psutil

from harness import TINY_PPO, StudyFolder, kill, wait_until

TWO_LANES = {"gpus": 1, "runs_per_gpu": 2, "runs_per_job": 5}


class Local:
    """Each fault is a method, which returns whether it has found something to strike."""

    faults = ("kill_driver", "kill_runner", "kill_trainer", "kill_everything", "cancel")
    arguments = ("--cores", "4")
    resources = None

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

    def one_of(self, victims, harm):
        with suppress(psutil.NoSuchProcess):
            if victims:
                harm(self.generator.choice(victims))
                return True
        return False

    def processes(self):
        """The runners and trainers that work for this study, orphans included."""
        found = {"runner": [], "trainer": [], "other": []}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd().startswith(f"{self.study.root.parent}/"):
                    in_work, words = process.cwd().endswith("/work"), process.cmdline()
                    is_runner = {"rlgrid.runner", "rlgrid.backends.batch.container"} & set(words)
                    kind = "trainer" if in_work else "runner" if is_runner else "other"
                    found[kind].append(process)
        return found


class Slurm(Local):
    faults = (*Local.faults, "preempt", "restart_controller")
    arguments = ("--profile", "profiles/slurm", "--jobs", "4")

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

    def restart_controller(self):
        with self.rig.outage():
            time.sleep(self.generator.uniform(0, 3))
        return True


class Batch(Local):
    faults = (*Local.faults, "preempt", "fail_s3", "fail_batch")
    arguments = ("--profile", "profiles/aws-batch", "--jobs", "4")

    def running(self):
        return [id for id, job in list(self.rig.jobs.items()) if job["status"] == "RUNNING"]

    def cancel(self):
        terminate = self.rig.terminatejob
        return self.one_of(self.running(), lambda id: terminate({"jobId": id, "reason": "chaos"}))

    def preempt(self):
        return self.one_of(self.running(), self.rig.kill_container)

    def fail_s3(self, service="s3"):
        self.rig.outage(service, True, self.generator.choice(["down", "throttled", "expired"]))
        time.sleep(self.generator.uniform(0.5, 4))
        self.rig.outage(service, False)
        return True

    def fail_batch(self):
        return self.fail_s3("batch")


class SlurmPacks(Slurm):
    faults = (*Slurm.faults, "time_limit")
    resources = TWO_LANES

    def time_limit(self):
        warn = ("scancel", "--batch", "--signal=USR1")
        return self.one_of(self.jobs("RUNNING"), lambda job: self.rig.run(*warn, job, check=False))


class BatchPacks(Batch):
    faults = (*Batch.faults, "time_limit")
    resources = TWO_LANES

    def time_limit(self):
        containers = [self.rig.containers[id] for id in self.running()]
        return self.one_of(containers, lambda container: container.send_signal(signal.SIGALRM))


BACKENDS = {"local": Local, "slurm": Slurm, "batch": Batch}
WITH_PACKS = {"slurm": SlurmPacks, "batch": BatchPacks}


def write_study(study, seeds, with_sb3, resources=None):
    models = {
        "gain1": {"params": {"gain": 1, "pause": 0.04}},
        # It answers SIGTERM with exit code 0, and on Slurm it is not requeued.
        "gain2": {
            "params": {"gain": 2, "pause": 0.04, "on_term": "exit0"},
            "resources": {"partition": "fragile"},
        },
    }
    # The last seed waits, so that there is something to strike until the end.
    overrides = [{"when": {"seed": seeds - 1, "model": "gain*"}, "params": {"gate": 95}}]
    if with_sb3:
        models["ppo"] = TINY_PPO["models"]["ppo"] | {"trainer": "sb3", "steps": 20_000}
        models["ppo"]["params"] = models["ppo"]["params"] | {"device": "cpu"}  # GPUs are pretended
        overrides += [
            {"when": {"model": "ppo"}, "skip": True},
            {"when": {"model": "ppo", "env": "CartPole-v1", "seed": 0}, "skip": False},
        ]
    grid = {"envs": ["CartPole-v1", "B"], "models": models, "seeds": seeds, "overrides": overrides}
    study.write(**grid, steps=100, checkpoint_every="1s", resources=resources or {})


def run_chaos(study, backend, rig, count, seed, with_sb3=False, packs=False):
    """Returns how often each fault struck, and each kind of damage with its count."""
    generator, struck, finished_after = random.Random(seed), Counter(), {}
    kind = (WITH_PACKS if packs else BACKENDS)[backend]
    faults, seeds = list(kind.faults * count)[:count], max(1, count // (3 if packs else 10))
    generator.shuffle(faults)
    write_study(study, seeds, with_sb3, kind.resources)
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
    write_study(clean, seeds, with_sb3)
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
