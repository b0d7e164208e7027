"""A search method other than rlgrid's own, written against `adaptive/method.py` alone."""

import random

import hill

from rlgrid.adaptive.method import END, Search, TrialCheck
from rlgrid.adaptive.space import Cube
from rlgrid.adaptive.tuner import Tuner
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.status import read_status
from rlgrid.study import load_study


def random_search(task, scores, drawn):
    """Train each trial to the end, on one env and one seed."""
    cube, chance = Cube(task.space), random.Random(task.sampler_seed)
    trials = range(int(task.budget))
    params = [drawn.get(t, cube.params_at([chance.random() for _ in cube.axes])) for t in trials]
    checks = [TrialCheck(trial, 0, 0, END) for trial in trials]
    finals = {c.trial: scores[c].score for c in checks if c in scores}
    ranking = sorted((t for t in finals if finals[t] is not None), key=finals.get, reverse=True)
    return Search(params, checks, ranking, {}, done=len(finals) == len(checks), plan="at random")


def test_a_tuner_runs_what_its_method_asks_for(study):
    hill.write(study, budget=3)
    loaded = load_study(study.root / "config.yaml")
    editions = WantedRuns(loaded, study.root).resolver.editions
    tuner = Tuner(loaded.tunings[0], editions, random_search)
    assert tuner.state.plan == "at random"
    assert [(entry.trial, entry.run.hold) for entry in tuner.state.runs] == [
        (n, 20) for n in range(3)
    ]

    lost = {entry.run.id for entry in tuner.state.runs}
    assert tuner.learn(lambda run: read_status(run, RunFolder(study.root, run.id)), lost)
    assert (tuner.state.done, tuner.state.lost) == (True, {0, 1, 2})
