"""The trials of a study's tunings, as rows."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from rlgrid.runs.folder import RunFolder
from rlgrid.runs.status import read_status
from rlgrid.study import Study
from rlgrid.study.tunings import Params, TrialRun, Tuned

COLUMNS = ["model", "env", "trial", "seed", "params", "steps", "score", "state", "chosen"]


class Trial(NamedTuple):
    """All the runs of one config."""

    number: int
    params: Params
    percent: int  # of the steps, at the furthest score
    seeds: int  # that have a score there
    score: float | None  # on one env, their mean; on several, its merit
    lost: bool
    chosen: bool
    culprit: str | None = None  # the id of the run by which it has lost


def frame(study: Study, root: Path) -> pd.DataFrame:
    """A row for each run of a trial."""
    rows = [
        [
            *(tuned.tuning.templates[0].label, run.env, entry.trial, run.seed),
            *(json.dumps(run.params, ensure_ascii=False), entry.steps, entry.score),
            *(_state(entry, root), tuned.has_winner and entry.trial == tuned.ranking[0]),
        ]
        for tuned in study.tuned
        for entry in sorted(tuned.runs, key=lambda e: (e.trial, e.run.env, e.run.seed))
        for run in [entry.run]
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"score": float})


def _state(entry: TrialRun, root: Path) -> str:
    if entry.score is not None:  # whatever has become of its folder
        return "finished" if entry.steps == entry.run.steps else "held"
    status = read_status(entry.run, RunFolder(root, entry.run.id))
    if entry.lost:
        return "diverged" if status.is_done else "failed"
    return status.state


def ranked(tuned: Tuned) -> list[Trial]:
    """Those that have a score or have lost, best first."""
    places = {number: place for place, number in enumerate(tuned.ranking)}
    return sorted(_trials(tuned), key=lambda trial: places.get(trial.number, len(places)))


def _trials(tuned: Tuned) -> Iterator[Trial]:
    runs = {entry.run.id: entry.run for entry in tuned.runs}
    lost = {entry.trial: entry.run.id for entry in tuned.runs if entry.lost}
    scores: dict[int, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for (id, steps), score in tuned.scores.items():
        if (run := runs.get(id)) and run.trial and run.steps and score is not None:
            scores[run.trial.number][100 * steps // run.steps][id] = score
    for number, params in enumerate(tuned.params):
        if number in lost:
            yield Trial(number, params, 0, 0, None, lost=True, chosen=False, culprit=lost[number])
        elif number in scores:
            furthest = scores[number][percent := max(scores[number])]
            on_one_env = len(tuned.tuning.templates) == 1
            score = fmean(furthest.values()) if on_one_env else tuned.merits.get(number)
            seeds = len({runs[id].seed for id in furthest})
            chosen = tuned.has_winner and number == tuned.ranking[0]
            yield Trial(number, params, percent, seeds, score, lost=False, chosen=chosen)
