"""A study folder made by `rlgrid init`, driven through the real commands."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil

from preloaded import Fork
from rlgrid.cli import scaffold

REPOSITORY = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
TOY = {
    "command": "python -S {root}/toy_trainer.py --root {root} --env {env} --algo {algo} "
    "--seed {seed} --steps {steps} {params}",
    "resume": "continue",
}


TOY_CURVE = [(step, float(step)) for step in range(1, 11)]  # of seed 0, undisturbed
# Enough real training to be interrupted, and no more.
TINY_PPO = {
    "trainer": "sb3",
    "envs": ["CartPole-v1"],
    "models": {"ppo": {"params": {"n_steps": 128, "n_epochs": 2, "eval_episodes": 2}}},
    "checkpoint_every": "1s",
}
# It crawls and does not halt, since a trainer saves only between two steps.
HELD_CARTPOLE = """
import os, time
from pathlib import Path
from gymnasium.envs.classic_control import CartPoleEnv

events = Path(os.environ.get("TOY_EVENTS") or f"{os.environ['RLGRID_ROOT']}/events.jsonl")

def step(env, action, really=CartPoleEnv.step):
    if (events.parent / "hold").exists():
        time.sleep(0.001)
    return really(env, action)

CartPoleEnv.step = step
"""


def weights(folder):
    with zipfile.ZipFile(folder / "work/model.zip") as model:
        return model.read("policy.pth")


def wait_until(condition, seconds=120):
    """Returns the condition's first true value. The limit only keeps a failure from hanging."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
        pause = min(1.2 * pause, 0.2)  # some conditions start a process
    return value


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def kill(*processes):
    """SIGKILL for all at the same moment, as far as they can tell."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


class Call:
    """A command in the background, in a process group of its own, as a shell would start it."""

    def __init__(self, command, cwd, environ, log, preloaded=False):
        self.log, self.is_snakemake = log, command[0].name == "snakemake"
        log.touch()
        if preloaded:
            self.process = Fork(command, cwd, environ, log)
            return
        with log.open("w") as output:
            self.process = psutil.Popen(
                command,
                cwd=cwd,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=_default_signals,
            )

    @property
    def output(self):
        return self.log.read_text()

    def finish(self, code=0, seconds=300):
        try:
            actual = self.process.wait(seconds)
        except psutil.TimeoutExpired:
            actual = "still running"
        assert actual == code, f"exit code {actual}:\n{self.output}"
        assert "Traceback" not in self.output, self.output
        return self.output

    def signal_group(self, number):
        os.killpg(self.process.pid, number)

    def kill_tree(self):
        with suppress(psutil.NoSuchProcess):
            kill(self.process, *(family := self.process.children(recursive=True)))
            wait_until(lambda: not any(alive(process.pid) for process in family))
        self.process.wait()


def _default_signals():
    # The tests themselves may run under nohup or in the background.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class StudyFolder:
    preloaded = False  # the tests turn it on; benchmarks pay what users pay

    def __init__(self, root):
        self.root = root
        scaffold.init(root)
        shutil.copy(Path(__file__).with_name("toy_trainer.py"), root)
        self.scratch = root.parent / f"{root.name}-calls"
        self.scratch.mkdir()
        self.environ = {"TMPDIR": str(self.scratch)}
        self.calls = []

    def write(self, file="config.yaml", **settings):
        defaults = {"name": "toy", "envs": ["A"], "models": ["m"], "seeds": 1, "steps": 10}
        study = {**defaults, "trainer": "toy", "trainers": {"toy": TOY}, **settings}
        (self.root / file).write_text(json.dumps(study, indent=1))

    def write_held_ppo(self, **settings):
        """Real training that no machine gets through quickly while the file `hold` exists."""
        (self.root / "held.py").write_text(HELD_CARTPOLE)
        self.write(**TINY_PPO | {"envs": ["held:CartPole-v1"]}, **settings)

    def commit(self, *files):
        """Returns the commit."""
        git = ["git", "-C", self.root, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", *files], ["commit", "-m", "Save"]):
            subprocess.run([*git, *command], check=True, capture_output=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    def start(self, *arguments, program="snakemake", **environ):
        log = self.scratch / f"{len(self.calls)}.log"
        command, environ = [BIN / program, *arguments], self.environ | environ
        # Only a new Python reads variables such as PYTHONPATH and PYTHONHASHSEED.
        fresh = program not in ("snakemake", "rlgrid") or any(
            name.startswith("PYTHON") for name in environ
        )
        preloaded = self.preloaded and not fresh
        self.calls.append(Call(command, self.root, os.environ | environ, log, preloaded))
        return self.calls[-1]

    def snakemake(self, *arguments, code=0, **environ):
        return self.start(*arguments, **environ).finish(code)

    def rlgrid(self, *arguments, code=0, **environ):
        return self.start(*arguments, program="rlgrid", **environ).finish(code)

    def status(self, *arguments):
        output = self.rlgrid("status", "--json", *arguments)
        return json.loads(output[output.index("[\n") :])  # a warning may come first

    def states(self):
        return [run["state"] for run in self.status()]

    def table(self, name="runs.csv", study="toy"):
        with (self.root / "results/reports" / study / name).open(newline="") as file:
            return list(csv.DictReader(file))

    def scores(self, study="toy"):
        return [float(row["score"]) for row in self.table(study=study)]

    def events(self, kind):
        path = self.root / "events.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [row for row in map(json.loads, lines) if row["event"] == kind]

    def wait_for(self, kind, count=1):
        return wait_until(lambda: len(found := self.events(kind)) >= count and found)

    def folders(self):
        return sorted(self.root.glob("results/runs/*/*/*"))

    def wait_for_step(self, step, runs=1):
        def reached():
            driver = next(call for call in reversed(self.calls) if call.is_snakemake)
            assert driver.process.poll() is None, driver.output
            files = self.root.glob("results/runs/*/*/*/work/metrics.jsonl")
            return sum(f'"step": {step},' in file.read_text() for file in files) >= runs

        wait_until(reached)

    def curve(self):
        """Of a study's only run."""
        return [(int(row["step"]), float(row["return"])) for row in self.table("curves.csv")]

    def open_gate(self):
        (self.root / "go").touch()

    def close(self):
        """End whatever a failed test left running."""
        for call in self.calls:
            if call.process.poll() is None:
                call.kill_tree()
        with suppress(OSError):
            self.open_gate()
