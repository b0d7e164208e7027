"""Copies of runs in W&B and MLflow. The run folder is the truth, so their outage fails nothing.

During an attempt a side process sends a run, and later `snakemake sync` sends what is missing.
The runner imports this once per job, so all else is loaded only when a tracker is on.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run

if TYPE_CHECKING:
    from rlgrid.runs.status import Status
    from rlgrid.study import Study
    from rlgrid.tracking.side_process import Guard


@contextmanager
def following(seeds: Sequence[tuple[Run, RunFolder]], guard: "Guard") -> Iterator[dict[str, str]]:
    """Track runs that share a trainer during an attempt. Yield variables for its environment."""
    variables: dict[str, str] = {}
    with ExitStack() as stack:
        if _needs_tracker(seeds[0][0]):
            from rlgrid.tracking.side_process import side_process
            from rlgrid.tracking.tracked_run import tracked_runs

            copies = [tracked for seed in seeds for tracked in tracked_runs(*seed, training=True)]
            # W&B is entered last, so it ends first: MLflow may need rows that are fetched from it.
            for tracker in ("mlflow", "wandb"):
                runs = [tracked for tracked in copies if tracked.project.tracker == tracker]
                if runs:
                    variables |= stack.enter_context(side_process(runs, guard))
        yield variables


def links(folder: RunFolder) -> dict[str, str]:
    """Return the run's stored web address by tracker. Of several projects, the last used wins."""
    from rlgrid.tracking.sync_state import SyncState, tracking_folder

    paths = sorted(tracking_folder(folder).glob("*-*.json"), key=lambda path: path.stat().st_mtime)
    return {path.name.split("-")[0]: url for path in paths if (url := SyncState.read(path).url)}


def check(study: "Study") -> None:
    """Raise a UserError, before anything trains, if the study's tracking cannot work."""
    if any(map(_needs_tracker, study.runs)):
        from rlgrid.tracking.checks import check_study

        check_study(study)


def probe(run: Run, root: Path) -> list[tuple[str, str | None]]:
    """Try the run's trackers from this machine. Return each one's name, and its problem or None."""
    from rlgrid.tracking.probing import probe_all

    return probe_all(run, root)


def sync(study: "Study", statuses: "list[Status]") -> bool:
    """Upload what the trackers lack, and return whether all of it arrived."""
    from rlgrid.tracking.syncing import sync_study

    return sync_study(study, statuses)


def send_report(study: "Study", report: Path) -> bool:
    from rlgrid.tracking.syncing import sync_report

    return sync_report(study, report, publishing=True)


def _needs_tracker(run: Run) -> bool:
    return bool(run.tracking) or run.trainer["metrics"]["format"] == "wandb"
