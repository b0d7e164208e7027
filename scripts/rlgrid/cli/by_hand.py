"""How a run's processes start outside a job, for `rlgrid commands` and `rlgrid debug`."""

import os
from dataclasses import replace
from unittest.mock import patch

from rlgrid.runner.attempts.running import make_attempt_setup
from rlgrid.runner.devices import gpus
from rlgrid.runner.devices.allocation import Allocation, ResourceRequest
from rlgrid.runner.processes.launch import Launch
from rlgrid.runner.processes.on_node import NodeProcesses
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.roles import Member, members
from rlgrid.runs.run import Run
from rlgrid.watch.watch import Watch


def launches(
    run: Run,
    folder: RunFolder,
    earlier: list[Attempt],
    resumed: bool,
    conda_variables: dict[str, str],
    token: str,
    watch: Watch | None = None,
) -> list[tuple[Member, Launch]]:
    """Return how each process of the run's next attempt would start here, from the worktree.

    `token` marks those processes, and `watch` keeps them out of the folder that was copied.
    """
    run = replace(run, code=None)
    # No profile gives defaults here, so the default number of GPUs is the last attempt's.
    gpus_before = earlier[-1].provenance.get("gpus", 0) if earlier else 0
    count = run.resources.get("gpus", gpus_before)
    request = ResourceRequest(run.resources.get("threads", 1), count)
    allocation = Allocation(request, gpus.visible_devices()[:count] if count else [])
    attempt = Attempt(len(earlier) + 1, token, "", {}, resumed=resumed)
    setup = replace(make_attempt_setup(run, folder, attempt, {}), nodes=1, chief_and_workers=False)
    with patch.dict(os.environ, conda_variables):  # only while the launches copy the environment
        processes = NodeProcesses(run, folder, allocation, setup, node=0, watch=watch)
    return list(zip(members(run), processes.launches, strict=True))
