"""A project on disk, whose run is trained by the real runner, without Snakemake around it."""

import json
import re
import subprocess
import sys
import uuid
from pathlib import Path

from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.runner.processes.launch import auxiliary_launch
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.status import read_status
from rlgrid.study import load_study

# Each trainer gets its work/ in the variable WORK, and logs a number with `log`.
HEAD = """\
import glob, importlib, json, os, pkgutil, shutil, subprocess, sys, time
from pathlib import Path
HERE = Path(__file__).resolve().parent
def log(value):
    Path(os.environ["WORK"], "metrics.jsonl").write_text(json.dumps({"step": 1, "return": float(value)}))
"""  # noqa: E501
SHELL_LOG = 'echo "{\\"step\\": 1, \\"return\\": $V}" > "$WORK/metrics.jsonl"\n'


def write(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        if text.startswith("#!"):
            (root / name).chmod(0o755)


class Project:
    def __init__(self, root, contents, command="python {root}/train.py", seeds=1, **trainer):
        self.root = root
        write(root, contents)
        environ = {"WORK": "{work_dir}", "SEED": "{seed}"} | trainer.pop("environ", {})
        self.trainer = {"command": command, "environ": environ, **trainer}
        self.configure(seeds=seeds)

    def configure(self, **settings):
        study = {"envs": ["A"], "models": ["ppo"], "steps": 1, "trainer": "t", **settings}
        (self.root / "config.yaml").write_text(
            json.dumps(study | {"trainers": {"t": self.trainer}})
        )

    def wanted(self, **options):
        return WantedRuns(load_study(self.root / "config.yaml"), self.root, **options)

    def queue(self):
        """Do what a call does before its first job, and return the runs."""
        wanted = self.wanted(trains=True)
        wanted.worktree.draft.save()
        for run in wanted.current.runs:
            if not (folder := RunFolder(self.root, run.id)).result_json.exists():
                folder.write_run(run)
        return wanted.current.runs

    def start(self, run):
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "rlgrid.runner", f"results/runs/{run.id}"], cwd=self.root
        )

    def status(self, run):
        return read_status(run, RunFolder(self.root, run.id))

    def finish(self, run):
        """Train a run, and return its score."""
        self.start(run).wait()
        status = self.status(run)
        assert status.result, (self.root / status.log).read_text() if status.log else status
        return status.result.score

    def train(self):
        return [self.finish(run) for run in self.queue()]

    def changes(self):
        """Return the files that outdate any of its runs."""
        names = {name for own in self.wanted().as_stored.outdated.values() for name in own}
        return sorted(name.removeprefix(f"{self.root.parent}/") for name in names)

    def by_hand(self, top):
        """Train without a runner. Return the score, and the files below `top` that strace saw."""
        (run,) = self.wanted().current.runs
        folder, trace = RunFolder(self.root, "by/hand/0"), top.parent / "trace"
        folder.work.mkdir(parents=True)
        launch = auxiliary_launch(run, folder, None, run.trainer["command"], {}, uuid.uuid4().hex)
        strace = ["strace", "-fqy", "-o", trace, "-e", "trace=open,openat,execve", "-z"]
        environ = launch.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        subprocess.run([*strace, *launch.command], cwd=launch.cwd, env=environ, check=True)
        text = trace.read_text()
        paths = re.findall(r"O_RDONLY.*= \d+<(.*)>$", text, re.M) + re.findall(
            r'execve\("(/.*?)"', text
        )
        read = {
            path
            for path in map(Path, paths)
            if path.is_relative_to(top)
            and path.is_file()
            and not {"results", "venv", ".git"}.intersection(path.relative_to(top).parts)
        }
        return json.loads((folder.work / "metrics.jsonl").read_text())["return"], read
