"""Train or resume the run that a run.json describes, in the current folder."""

import json
import math
import shutil
import sys
from pathlib import Path

from rlgrid.files import remove_drafts
from rlgrid.gc_paused import gc_paused

from . import files
from .errors import SettingsError, report
from .names import make_study_importable
from .resuming import checkpoints
from .resuming.stopping import EXIT_STOPPED, StopRequest, TrainingStopped

EXTRA_PACKAGES = ("gymnasium", "stable_baselines3", "torch")


def main(arguments: list[str]) -> int:
    stop = StopRequest()
    work = Path.cwd()
    make_study_importable()
    try:
        if len(arguments) != 1:
            raise SettingsError("usage: python -m rlgrid.trainers.sb3 RUN_JSON")
        run_json = Path(arguments[0])
        model = work / files.MODEL
        if model.exists() and _needs_extending(run_json, work):
            checkpoints.resume_from_last(work)
            model.unlink()  # Last, so that an attempt after a kill repeats both steps.
        if not model.exists():
            _train(run_json, work, stop)
    except SettingsError as error:
        return report(error)
    except TrainingStopped:
        return EXIT_STOPPED
    shutil.rmtree(work / checkpoints.FOLDER, ignore_errors=True)
    return 0


def _needs_extending(run_json: Path, work: Path) -> bool:
    """Return whether this run extends another, lacks its own last steps, and has not diverged."""
    from .settings import read_settings

    run = read_settings(run_json)
    if not run.shorter:
        return False
    last = json.loads((work / files.METRICS).read_text().splitlines()[-1])
    return last["step"] < run.steps and not math.isnan(last["return"])


def _train(run_json: Path, work: Path, stop: StopRequest) -> None:
    # Imported late: torch takes seconds, which neither a signal nor a finished run should wait for.
    try:
        with gc_paused():
            from .settings import read_settings
            from .training.loop import TrainingLoop
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in EXTRA_PACKAGES:
            raise
        raise SettingsError(
            f"{package} is not installed; in a clone of rlgrid, run: pip install '.[sb3]'"
        ) from error
    for folder in (work, work / checkpoints.FOLDER):
        remove_drafts(folder)
    TrainingLoop(read_settings(run_json), work, stop).train_and_save()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
