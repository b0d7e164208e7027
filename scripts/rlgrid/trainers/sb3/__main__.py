"""Train the run that a run.json describes, in the current folder, or carry on with it."""

import math
import os
import sys
from pathlib import Path

from rlgrid.files import remove_drafts

from . import checkpoints, files
from .errors import SettingsError
from .names import find_study_modules
from .stopping import EXIT_STOPPED, Stop, Stopped

EXTRA = ("gymnasium", "stable_baselines3", "torch")


def main(arguments: list[str]) -> int:
    stop = Stop()
    work = Path.cwd()
    find_study_modules()
    try:
        if len(arguments) != 1:
            raise SettingsError("usage: python -m rlgrid.trainers.sb3 RUN_JSON")
        if (work / files.MODEL).exists() and _is_of_shorter_run(Path(arguments[0]), work):
            checkpoints.take_up_last(work)
            (work / files.MODEL).unlink()
        if not (work / files.MODEL).exists():
            _train(Path(arguments[0]), work, stop)
    except SettingsError as error:
        print("sb3:", *str(error).split(), file=sys.stderr)
        return os.EX_CONFIG
    except Stopped:
        return EXIT_STOPPED
    checkpoints.remove_all(work)
    return 0


def _is_of_shorter_run(run_json: Path, work: Path) -> bool:
    """Whether the model in work/ is yet to be extended."""
    from .settings import read_run

    if not (run := read_run(run_json)).shorter:
        return False
    last = files.last_row(work)
    return last["step"] < run.steps and not math.isnan(last["return"])


def _train(run_json: Path, work: Path, stop: Stop) -> None:
    # Imported late: torch takes seconds, which neither a signal nor a finished run should wait for.
    try:
        from .settings import read_run
        from .training import Training
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in EXTRA:
            raise
        raise SettingsError(
            f"{package} is not installed; in a clone of rlgrid, run: pip install '.[sb3]'"
        ) from error
    for folder in (work, work / checkpoints.FOLDER):
        remove_drafts(folder)
    Training(read_run(run_json), work, stop).complete()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
