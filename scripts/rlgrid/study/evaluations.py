"""The results of the study's `evaluations` so far. Reading them needs no code and no driver."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlgrid import suggest
from rlgrid.files import Damaged, fingerprint, last_lines
from rlgrid.nested import merge
from rlgrid.runs.evaluations import EVALUATIONS, EvaluationFolder, for_evaluation
from rlgrid.runs.run import Run, canonical
from rlgrid.runs.status import Status
from rlgrid.study.measures import RETURNS
from rlgrid.study.sections.resources import Resources
from rlgrid.study.sections.study_file import Evaluation
from rlgrid.study.study import Study

CARD_KEYS = ("usage", "library", "packages")  # all else that an evaluation writes is a list


class Outcome(NamedTuple):
    score: float | None  # the mean return, NaN if it is not finite; None if there is none yet
    error: str | None = None
    means: Mapping[str, float] = {}  # the same for each list that it gave, `returns` too

    def why_not(self, key: str) -> str | None:
        """Return why there is no list of that name, or None if the evaluation has yet to run."""
        if self.score is None:
            return self.error
        again = "If it would give one today, run it again with `--forcerun evaluate`."
        return f"its evaluation gave no list {key!r}. {suggest(key, self.means)} {again}"


class EvaluationStatus(NamedTuple):
    status: Status
    name: str
    folder: EvaluationFolder | None
    outcome: Outcome


def env_of(run: Run, evaluation: Evaluation) -> str:
    return evaluation.env.replace("{env}", run.env)


def as_evaluated(run: Run, evaluation: Evaluation) -> Run:
    """Return the run with the env, params and resources of the evaluation."""
    env, params = env_of(run, evaluation), merge(run.params, evaluation.params)
    return for_evaluation(run, evaluation.resources.given(Resources), env=env, params=params)


def settings_hash(run: Run, evaluation: Evaluation) -> str:
    """Return the start of the evaluation's folder name. The rest stands for its code."""
    params = json.dumps(canonical(evaluation.params), sort_keys=True)
    asked = evaluation.episodes, env_of(run, evaluation), params
    return fingerprint(asked, run.trainer["evaluate"], run.trainer["files"])[:12]


def survey(study: Study, statuses: Iterable[Status]) -> list[EvaluationStatus]:
    """Return the status of each evaluation that the study wants. A diverged run has none."""
    if not study.file.evaluations:
        return []
    found = []
    for status in statuses:
        run, result = status.run, status.result
        has_diverged = result and result.score is None
        if run.trainer["evaluate"] and run.is_compared and not has_diverged:
            for name, evaluation in study.file.evaluations.items():
                folder = latest(status.folder.root, run, evaluation) if result else None
                found.append(EvaluationStatus(status, name, folder, outcome_in(folder)))
    return found


def outcome(status: Status, evaluation: Evaluation) -> Outcome:
    """Return the outcome of a finished run's evaluation, from the folder that `latest` picks."""
    return outcome_in(latest(status.folder.root, status.run, evaluation))


def outcome_in(folder: EvaluationFolder | None) -> Outcome:
    if not folder:
        return Outcome(None)
    with (
        suppress(OSError, ValueError, LookupError, TypeError, AttributeError),
        open(f"{folder.path_text}/result.json", "rb") as file,  # noqa: PTH123
    ):
        lists = json.load(file).items()
        means = {key: _mean(values) for key, values in lists if key not in CARD_KEYS}
        return Outcome(means[RETURNS], means=means)
    if said := last_lines(folder.failure, 1):  # the driver has given it up, and says why
        return Outcome(None, said[0])
    with suppress(Damaged):  # with no driver there, only its last attempt tells of a failure
        for attempt in folder.read_attempts()[-1:]:
            # "rejected" means that a retry would not help. Any other failure may yet be retried.
            return Outcome(None, attempt.error if attempt.outcome == "rejected" else None)
    return Outcome(None)


def _mean(values: list[float]) -> float:
    mean = sum(values) / len(values) if values else math.nan
    return mean if math.isfinite(mean) else math.nan


def stored_folders(root: Path, start: str) -> list[EvaluationFolder]:
    """Return the evaluations whose ids begin with `start`, RUN/SETTINGS. Their code differs."""
    parent, _, settings = start.rpartition("/")
    with suppress(OSError):
        names = sorted(os.listdir(f"{root}/{EVALUATIONS}/{parent}"))  # noqa: PTH208
        return [EvaluationFolder(root, f"{parent}/{n}") for n in names if n.startswith(settings)]
    return []


def latest(root: Path, run: Run, evaluation: Evaluation) -> EvaluationFolder | None:
    """Return the evaluation's folder that a call has asked for last, if any has."""
    folders = stored_folders(root, f"{run.id}/{settings_hash(run, evaluation)}")
    return max(folders, key=_time_asked) if len(folders) > 1 else next(iter(folders), None)


def _time_asked(folder: EvaluationFolder) -> float:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return float(json.loads(folder.settings.read_bytes())["asked"])
    return 0
