"""What the study's `evaluations` have found so far. Looking needs neither the code nor a driver."""

import math
import os
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from rlgrid.files import Damaged, fingerprint, read_json, stamp
from rlgrid.runs.evaluations import EVALUATIONS, EvaluationFolder
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status
from rlgrid.study.model import Evaluation


class Outcome(NamedTuple):
    score: float | None  # the mean return; None if there is none yet, or if it has failed
    error: str | None = None


def settings_hash(run: Run, evaluation: Evaluation) -> str:
    """How its folder's name begins. The rest stands for the code and the software."""
    asked = evaluation.episodes, evaluation.env, evaluation.params
    return fingerprint(asked, run.trainer["evaluate"], run.trainer["files"])[:12]


def outcome(status: Status, evaluation: Evaluation) -> Outcome:
    """Of a finished run, with the code that was asked for last."""
    root, start = status.folder.root, settings_hash(status.run, evaluation)
    folders = []
    with suppress(OSError):
        names = os.listdir(f"{root}/{EVALUATIONS}/{status.run.id}")  # noqa: PTH208
        ids = (f"{status.run.id}/{name}" for name in names if name.startswith(start))
        folders = [EvaluationFolder(root, id) for id in ids]
    if not folders:
        return Outcome(None)
    folder = max(folders, key=lambda folder: (stamp(folder.settings) or (0, 0))[1])
    with suppress(Damaged, TypeError, KeyError):
        returns = read_json(folder.result_json)["returns"]
        return Outcome(fmean(returns) if returns else math.nan)
    attempts = folder.read_attempts()
    return Outcome(None, attempts[-1].error if attempts else None)
