"""A run's processes as they would start on this machine, without a job around them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rlgrid.runner import gpus
from rlgrid.runner.allocation import Allocation, Request
from rlgrid.runner.attempt import set_up
from rlgrid.runner.launch import Launch
from rlgrid.runner.node_processes import NodeProcesses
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
    software: dict[str, str],
    token: str,
    watch: Watch | None = None,
) -> list[tuple[Member, Launch]]:
    """With the code in the study folder. `software` are the variables of its conda environment."""
    run = replace(run, code=None)
    # No profile is at hand to give the defaults, but the last attempt had one.
    count = run.resources.get("gpus", earlier[-1].provenance.get("gpus", 0) if earlier else 0)
    request = Request(run.resources.get("threads", 1), count)
    allocation = Allocation(request, gpus.visible_devices()[:count] if count else [])
    attempt = Attempt(len(earlier) + 1, token, "", {}, resumed=resumed)
    setup = replace(set_up(run, folder, attempt, {}), nodes=1, chief_and_workers=False)
    with _setting(software):
        processes = NodeProcesses(run, folder, allocation, setup, node=0, watch=watch)
    return list(zip(members(run), processes.launches, strict=True))


@contextmanager
def _setting(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
