"""The file from which a trainer that is told its checkpoint goes on."""

import glob
import re
from pathlib import Path

from rlgrid.metrics.log import open_log
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run

LAST_CHECKPOINT = "last-checkpoint.zip"  # the built-in trainer's, once it has finished


def newest_checkpoint(run: Run, work: Path) -> Path | None:
    """Of the files and folders that match `checkpoint`. A kill can leave an empty one."""
    pattern = run.trainer.get("checkpoint") or ""
    names = glob.glob(pattern, root_dir=work, recursive=True)  # noqa: PTH207 (it skips dot files)
    found = [work / name for name in names if _has_content(work / name)]
    return max(found, key=_recency, default=None)


def lacks_checkpoint(run: Run, work: Path) -> bool:
    return bool(run.trainer.get("checkpoint")) and not newest_checkpoint(run, work)


def kept_checkpoint(run: Run, finished: RunFolder) -> bool:
    """Whether the run's trainer could go on from there, as far as can be told from outside."""
    if run.is_built_in:
        return (finished.work / LAST_CHECKPOINT).exists()
    if run.trainer.get("checkpoint"):
        return not lacks_checkpoint(run, finished.work)
    return finished.has_work_besides(open_log(finished.work, run.trainer["metrics"]).marks())


def _has_content(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.is_file() and path.stat().st_size > 0


def _recency(path: Path) -> tuple[int, list[int]]:
    """Some file systems count whole seconds, so the numbers in the name break a tie."""
    return path.stat().st_mtime_ns, [int(digits) for digits in re.findall(r"\d+", str(path))]
