"""The trials of a study's tunings, as rows."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from rlgrid.runs.folder import RunFolder
from rlgrid.runs.status import read_status
from rlgrid.study import ResolvedStudy
from rlgrid.study.tunings import Params, TrialRun, TuningState

COLUMNS = ["model", "env", "trial", "seed", "params", "steps", "score", "state", "chosen"]


class TrialSummary(NamedTuple):
    number: int
    params: Params
    chosen: bool = False
    percent: int = 0  # of the steps, at the furthest score
    seeds: int = 0  # that have a score there
    score: float | None = None  # on one env, the seeds' mean; on several, the tuning's merit
    culprit: str | None = None  # the id of the run whose crash or divergence lost it
    never: int = 0  # of the runs behind `score`, those that missed a `steps_to` threshold


def frame(study: ResolvedStudy, root: Path) -> pd.DataFrame:
    """Return the table of trials.csv, with a row for each run of a trial."""
    rows = []
    for tuned in study.tuned:
        model = tuned.tuning.templates[0].label
        for entry in sorted(tuned.runs, key=lambda e: (e.trial, e.run.env, e.run.seed)):
            run, params = entry.run, json.dumps(entry.run.params, ensure_ascii=False)
            outcome = entry.steps, entry.score, _state(entry, root), _has_won(tuned, entry.trial)
            rows.append([model, run.env, entry.trial, run.seed, params, *outcome])
    return pd.DataFrame(rows, columns=COLUMNS).astype({"score": float})


def _has_won(tuned: TuningState, trial: int) -> bool:
    return tuned.has_winner and trial == tuned.ranking[0]


def _state(entry: TrialRun, root: Path) -> str:
    if entry.score is not None:  # the tuning's score counts, even if the folder is gone
        return "finished" if entry.steps == entry.run.steps else "held"  # held: paused at a check
    status = read_status(entry.run, RunFolder(root, entry.run.id))
    if entry.lost:  # it crashed or diverged
        return "diverged" if status.is_done else "failed"
    return status.state


def ranked(tuned: TuningState) -> list[TrialSummary]:
    """Return the trials that have a score or have lost, best first."""
    runs = {entry.run.id: entry.run for entry in tuned.runs}
    lost = {entry.trial: entry.run.id for entry in tuned.runs if entry.lost}
    scores: dict[int, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    missed = defaultdict(set)  # the ids of runs, by percent
    for (id, steps), score in tuned.scores.items():
        run = runs.get(id)
        if run and run.trial and run.steps and score is not None:
            scores[run.trial.number][100 * steps // run.steps][id] = score
            if (id, steps) in tuned.unreached:
                missed[100 * steps // run.steps].add(id)
    trials = []
    for number, params in enumerate(tuned.params):
        if number in lost:
            trials.append(TrialSummary(number, params, culprit=lost[number]))
        elif number in scores:
            percent = max(scores[number])
            furthest = scores[number][percent]
            on_one_env = len(tuned.tuning.templates) == 1
            score = fmean(furthest.values()) if on_one_env else tuned.merits.get(number)
            seeds = len({runs[id].seed for id in furthest})
            chosen = _has_won(tuned, number)
            never = len(missed[percent] & furthest.keys())
            trials.append(TrialSummary(number, params, chosen, percent, seeds, score, never=never))
    places = {number: place for place, number in enumerate(tuned.ranking)}
    return sorted(trials, key=lambda trial: places.get(trial.number, len(places)))
