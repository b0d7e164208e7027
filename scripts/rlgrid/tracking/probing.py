"""Trying trackers from this machine, each in a process of its own, since clients can hang."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rlgrid import UserError
from rlgrid.credentials import cause
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run
from rlgrid.tracking.projects import Project
from rlgrid.tracking.tracked_run import client_for, tracked_runs

REQUEST_TIMEOUT = 15.0  # seconds
PROBE_TIMEOUT = 60.0  # seconds; a client takes long to load from a cluster's shared disk


def probe_trackers(run: Run, root: Path) -> list[tuple[str, str | None]]:
    """Try the run's trackers. Return each one's name, and its problem or None."""
    projects = [tracked.project for tracked in tracked_runs(run, RunFolder(root, run.id))]
    with ThreadPoolExecutor() as pool:
        problems = pool.map(lambda project: _probe_in_subprocess(project, root), projects)
        return list(zip(map(str, projects), problems, strict=True))


def _probe_in_subprocess(project: Project, root: Path) -> str | None:
    """Return what keeps this machine from using the project, or None."""
    given = json.dumps(asdict(replace(project, timeout=min(project.timeout, REQUEST_TIMEOUT))))
    with TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer")  # no pipe, which W&B's service would hold open
        try:
            code = subprocess.call(
                [sys.executable, "-P", "-m", __name__, given, answer],
                cwd=root,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=PROBE_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            advice = "check its address and any proxy"
            return f"{project} gave no answer in {PROBE_TIMEOUT:g} s: {advice}."
        if not answer.exists():
            return f"{project}'s client ended with exit code {code}: install it again."
        return answer.read_text() or None


if __name__ == "__main__":
    project = Project(**json.loads(sys.argv[1]))
    problem = ""
    try:
        client_for(project).probe(project, Path.cwd())
    except UserError as error:
        problem = cause(error)
    except Exception as error:
        problem = f"{project} fails here ({cause(error)}): check tracking.{project.tracker}."
    Path(sys.argv[2]).write_text(problem)
    os._exit(0)  # the clients' exit hooks can wait for ever
