"""Finding the checkpoint from which a trainer resumes."""

import glob
import re
from pathlib import Path

from rlgrid.metrics.log import open_log
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run

LAST_CHECKPOINT = "last-checkpoint.zip"  # the built-in trainer's, once it has finished


def newest_checkpoint(run: Run, work: Path) -> Path | None:
    """Return the newest match of the trainer's `checkpoint`, but none that a kill left empty."""
    pattern = run.trainer.get("checkpoint") or ""
    names = glob.glob(pattern, root_dir=work, recursive=True)  # noqa: PTH207 (to skip dot files)
    found = [work / name for name in names if _has_content(work / name)]
    return max(found, key=_recency, default=None)


def lacks_checkpoint(run: Run, work: Path) -> bool:
    """Whether the trainer has a `checkpoint` glob, and nothing in `work` matches it."""
    return bool(run.trainer.get("checkpoint")) and not newest_checkpoint(run, work)


def has_checkpoint_to_extend(run: Run, finished: RunFolder) -> bool:
    """Return whether a finished run seems to have left a checkpoint for `run` to go on from."""
    if run.is_built_in:
        return (finished.work / LAST_CHECKPOINT).exists()
    if run.trainer.get("checkpoint"):
        return not lacks_checkpoint(run, finished.work)
    return finished.has_work_besides(open_log(finished.work, run.metrics).marks())


def _has_content(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.is_file() and path.stat().st_size > 0


def _recency(path: Path) -> tuple[int, list[int]]:
    """Sort by time, and then by the path's numbers, since times may be whole seconds."""
    return path.stat().st_mtime_ns, [int(digits) for digits in re.findall(r"\d+", str(path))]
