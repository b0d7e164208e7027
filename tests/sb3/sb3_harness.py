"""Runs the trainer in real processes, forked from one that has already imported torch."""

import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

import preloaded

COMMAND = [sys.executable, "-m", "rlgrid.trainers.sb3"]
ENVIRON = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
TINY = {"policy_kwargs": {"net_arch": [8]}, "eval_episodes": 2}
OWN_PATH = {"policy_kwargs": {"net_arch": [8], "activation_fn": "SiLU"}}  # not on the fast path

# A process has only one such server.
TRAINER = [
    "pytest",
    "rlgrid.trainers.sb3.training.loop",
    "torch._dynamo",
    "minigrid.wrappers",
    "mujoco",
]
FORKS = preloaded.SERVER
FORKS.set_forkserver_preload(preloaded.LIBRARIES + TRAINER)


@dataclass
class Attempt:
    code: int
    out: str
    err: str


class Folder:
    """One run's settings and work folder."""

    def __init__(self, root: Path, env: str, algo: str, steps=64, *, seed=0, every=300, **params):
        self.root = root
        self.environ = {"RLGRID_CODE": str(root), "RLGRID_PARENT": ""}
        self.work = root / "work"
        self.work.mkdir(parents=True)
        self.run_json = root / "run.json"
        settings = {"env": env, "algo": algo, "seed": seed, "steps": steps, "format": 1}
        settings |= {"params": TINY | params, "checkpoint_every": every}
        settings["trainer"] = {"command": COMMAND}
        self.run_json.write_text(json.dumps(settings))

    def starting_from(self, parent: Path) -> "Folder":
        self.environ["RLGRID_PARENT"] = str(parent)
        return self

    def attempt(self, *faults) -> Attempt:
        """Run the trainer once. Each fault is called in its process first."""
        process = FORKS.Process(target=_trainer, args=(self, faults))
        process.start()
        process.join(timeout=600)
        process.kill()
        out, err = ((self.root / name).read_text() for name in ("out", "err"))
        return Attempt(process.exitcode, out, err)

    def finish(self, *faults) -> Attempt:
        attempt = self.attempt(*faults)
        assert attempt.code == 0, attempt.err
        return attempt

    def rows(self) -> list[dict]:
        return list(map(json.loads, (self.work / "metrics.jsonl").read_text().splitlines()))

    def curve(self, name="return") -> dict[int, float]:
        return {row["step"]: row[name] for row in self.rows() if name in row}

    def progress(self) -> dict:
        return json.loads((self.work / "rlgrid.json").read_text())

    def checkpoints(self) -> list[Path]:
        return sorted(self.work.glob("checkpoints/*.zip"))

    def tensors(self) -> list[bytes]:
        """Every weight and optimiser moment of the saved model."""
        import torch
        from stable_baselines3.common.save_util import load_from_zip_file

        _, *saved = load_from_zip_file(self.work / "model.zip", load_data=False, device="cpu")
        leaves = torch.utils._pytree.tree_leaves(
            [part[name] for part in saved for name in sorted(part)]
        )
        tensors = [leaf.detach().numpy().tobytes() for leaf in leaves if torch.is_tensor(leaf)]
        assert tensors
        return tensors


def assert_same_result(one: Folder, other: Folder) -> None:
    timeless = [
        json.dumps([row | {"speed": "speed" in row} for row in f.rows()]) for f in (one, other)
    ]
    assert timeless[0] == timeless[1]
    assert one.progress() == other.progress()
    if one.tensors() != other.tensors():
        pytest.fail("the saved models differ")


def assert_refused(folder: Folder, message: str, *faults) -> None:
    attempt = folder.attempt(*faults)
    assert attempt.code == 78, attempt.err
    [line] = attempt.err.splitlines()
    assert message in line
    assert not list(folder.work.iterdir())


def refusal(folder: Folder) -> str:
    """Why the trainer would not start, asked in this process."""
    from rlgrid.trainers.sb3.errors import SettingsError
    from rlgrid.trainers.sb3.settings import read_settings
    from rlgrid.trainers.sb3.training.loop import TrainingLoop

    with mock.patch.dict(os.environ, folder.environ), pytest.raises(SettingsError) as error:
        TrainingLoop(read_settings(folder.run_json), folder.work, None)
    return " ".join(str(error.value).split())


def after_step(step: int, action) -> None:
    """In the trainer's process, call `action` once training has reached `step`."""
    from stable_baselines3.common.callbacks import BaseCallback

    on_step = BaseCallback.on_step

    def watching(callback):
        if callback.model.num_timesteps >= step:
            BaseCallback.on_step = on_step
            action()
        return on_step(callback)

    BaseCallback.on_step = watching


@dataclass
class Send:
    """A fault: signals at a step, or that many CPU-seconds later, in whatever code runs then.

    A fast machine gets them 40 steps later at most, so that it cannot finish first.
    """

    step: int
    signals: tuple[int, ...] = (signal.SIGKILL,)
    delay: float = 0

    def __call__(self):
        signal.signal(signal.SIGPROF, lambda *_: self.now())
        after_step(self.step, self.later if self.delay else self.now)

    def later(self):
        signal.setitimer(signal.ITIMER_PROF, self.delay)
        after_step(self.step + 40, self.now)

    def now(self):
        for number in self.signals:
            os.kill(os.getpid(), number)


def _trainer(folder: Folder, faults) -> None:
    from rlgrid.trainers.sb3.__main__ import main

    os.environ.update(ENVIRON | folder.environ)
    os.chdir(folder.work)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder.root / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    for fault in faults:
        fault()
    sys.exit(main([str(folder.run_json)]))
