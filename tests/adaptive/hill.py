"""A study that tunes hill_trainer.py."""

import json
import shutil
from pathlib import Path

HILL = {
    "command": "python -S {root}/hill_trainer.py --root {root} --env {env} --algo {algo} "
    "--seed {seed} --steps {steps} {params}",
    "resume": "continue",
}
SPACE = {"lr": {"log": [1e-4, 1]}, "width": [1, 3, 5]}


def write(study, budget=3, space=SPACE, trainer=HILL, tune=None, **settings):
    if not (study.root / "hill_trainer.py").exists():
        shutil.copy(Path(__file__).with_name("hill_trainer.py"), study.root)
    models = {"m": {"tune": {"space": space, "budget": budget, **(tune or {})}}}
    study.write(**{"steps": 20, "models": models, "trainers": {"toy": trainer}} | settings)


def trials(study):
    """All that a tuning has decided."""
    return [row | {"params": json.loads(row["params"])} for row in study.table("trials.csv")]


def winner(study):
    [params] = {row["params"] for row in study.table("trials.csv") if row["chosen"] == "True"}
    return json.loads(params)
