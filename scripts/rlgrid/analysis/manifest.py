"""Which runs a report is of, so that results/ can be read without the study file or its data."""

import json
from dataclasses import replace
from pathlib import Path

from rlgrid.files import Damaged, read_json, write_text
from rlgrid.runs.run import Run, from_stored_form, stored_form
from rlgrid.study import Study
from rlgrid.study.model import StudyFile
from rlgrid.study.source import Source

NAME = ".study.json"


def write(report: Path, study: Study) -> None:
    """Seeds that share their settings are written once."""
    places: dict[object, int] = {}
    cells: list[dict[str, object]] = []
    runs = []
    for run in study.runs:
        key = run.env, run.label, id(run.params), run.steps, run.trainer["name"]
        if (place := places.setdefault(key, len(cells))) == len(cells):
            cells.append(stored_form(run))
        runs.append([place, run.seed, run.id])
    asked = {"__all__": {"episodes", "env", "params"}}
    whole = dict.fromkeys(["name", "envs", "report", "baselines", "scores"], True)
    kept = whole | {"evaluations": asked}
    file = study.file.model_dump(include=kept, exclude_unset=True, by_alias=True)
    stored = {
        "file": file | {"models": list(study.file.models)},
        **{"suites": study.suites, "normalize": study.normalize, "cells": cells, "runs": runs},
    }
    write_text(report / NAME, json.dumps(stored), durable=False)


def read(report: Path) -> Study:
    stored = read_json(path := report / NAME)
    try:
        cells = [Run(**from_stored_form(cell)) for cell in stored["cells"]]
        runs = [replace(cells[cell], seed=seed, place=id) for cell, seed, id in stored["runs"]]
        normalize = {env: (low, high) for env, (low, high) in stored["normalize"].items()}
        file = StudyFile.model_validate(stored["file"])
        return Study(Source([path], {}, {}), file, runs, {}, stored["suites"], normalize, {})
    except (LookupError, TypeError, ValueError) as error:
        raise Damaged(path, error) from None
