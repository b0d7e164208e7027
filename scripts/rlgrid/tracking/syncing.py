"""`snakemake sync`, and the report that `publish_all` sends."""

import hashlib
from pathlib import Path

from rlgrid import UserError
from rlgrid.credentials import cause
from rlgrid.runs.folder import report_folder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.status import LIVE, Status
from rlgrid.study import Study
from rlgrid.terminal import console, errors
from rlgrid.tracking.projects import Project, projects
from rlgrid.tracking.senders import sender_for
from rlgrid.tracking.sync_state import SyncState, short_hash
from rlgrid.tracking.tracked_run import TrackedRun, client_for, tracked_runs

UPLOAD_SECONDS = 1800  # for the backlog of one run
MAX_FAILURES = 3  # in a row; then the tracker itself is at fault


def sync_study(study: Study, statuses: list[Status]) -> bool:
    """Send each run that has started and is not live. Return whether everything arrived."""
    by_tracker: dict[str, list[TrackedRun]] = {}
    live = set()
    for status in statuses:
        for tracked in tracked_runs(status.run, status.folder):
            waiting = by_tracker.setdefault(tracked.project.tracker, [])
            if status.state in LIVE:
                live.add(status.run.id)
            elif status.folder.read_attempts():
                waiting.append(tracked)
    if not by_tracker:
        raise UserError("There is nothing to sync: the study sets no `tracking`.")
    outcomes = [_sync_runs(waiting) for waiting in by_tracker.values() if waiting]
    if live:
        console.print(
            f"Runs skipped as running or queued: {len(live)}. Run `snakemake sync` again later."
        )
    elif not outcomes:
        console.print("There is nothing to sync: no run has started.")
    report = report_folder(Path.cwd(), study.output_name)
    return sync_report(study, report, publishing=False) and all(outcomes)


def _sync_runs(runs: list[TrackedRun]) -> bool:
    """Send those of one tracker's runs that it lacks, and return whether all arrived."""
    behind = [tracked for tracked in runs if tracked.state.done != tracked.fingerprint()]
    sent = failures = 0
    for tracked in behind:
        try:
            with sender_for(tracked, UPLOAD_SECONDS) as sender:
                sender.finish()
            sent += 1
            failures = 0
        except Exception as error:
            errors.print(f"{tracked.run}: {tracked.project}: {cause(error)}", style="red")
            failures += 1
            if failures == MAX_FAILURES:
                break
    current = len(runs) - len(behind)
    left = len(behind) - sent
    console.print(f"{runs[0].project}: {sent} sent, {current} up to date, {left} left.")
    return not left


def sync_report(study: Study, report: Path, publishing: bool = True) -> bool:
    """Send the report; return False on failure. Unless `publishing`, send only one left unsent."""
    files = [*report.glob("summary.csv"), *sorted(report.glob("figures/*.png"))]
    if not files:
        return True
    tracking = study.file.tracking.model_dump(exclude_none=True)
    outcomes = [
        _send_report(project, f"{study.output_name} report", report, files, publishing)
        for project in projects(tracking, study.name)
    ]
    return all(outcomes)


def _send_report(
    project: Project, name: str, report: Path, files: list[Path], publishing: bool
) -> bool:
    root = Path.cwd()
    state = SyncState.read(project.state_path(root / RESULTS / ".tracking" / report.name))
    fingerprint = short_hash([hashlib.sha256(path.read_bytes()).hexdigest() for path in files])
    is_pending = state.path.exists() and not state.done
    if state.done == fingerprint or not (publishing or is_pending):
        return True
    state.save(done=None)  # marks the report as pending, until it has arrived
    if publishing and project.offline:
        console.print(f"{project} is offline. `snakemake sync` sends the report.")
        return True
    try:
        client_for(project).upload_report(project, state, name, files, root)
    except Exception as error:
        errors.print(f"Cannot send the report to {project}: {cause(error)}", style="red")
        return False
    state.save(done=fingerprint)
    where = f": {state.url}" if state.url else "."
    console.print(f"{project} has the report{where}")
    return True
