"""The list of a report's runs, by which `rlgrid.load` reads results/ without the study file."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlgrid.files import Damaged, read_json, write_text
from rlgrid.runs.formats import from_stored_form, stored_form
from rlgrid.runs.run import Run
from rlgrid.study import ResolvedStudy, Study
from rlgrid.study.reading.source import Source
from rlgrid.study.sections.study_file import StudyFile

NAME = ".study.json"


def write(report: Path, study: Study) -> None:
    """Store the study's runs in the report's folder. Seeds share one copy of their settings."""
    places: dict[object, int] = {}
    cells: list[dict[str, object]] = []
    runs = []
    for run in study.runs:
        key = run.env, run.label, id(run.params), run.steps, run.trainer["name"]
        if key not in places:
            places[key] = len(cells)
            cells.append(stored_form(run))
        runs.append([places[key], run.seed, run.id])
    kept: dict[str, Any] = dict.fromkeys(["name", "envs", "report", "baselines", "scores"], True)
    kept["evaluations"] = {"__all__": {"episodes", "env", "params"}}
    file = study.file.model_dump(include=kept, exclude_unset=True, by_alias=True)
    file["models"] = list(study.file.models)
    stored: dict[str, Any] = {"file": file, "suites": study.suites, "normalize": study.normalize}
    stored |= {"cells": cells, "runs": runs}
    write_text(report / NAME, json.dumps(stored), durable=False)


def read(report: Path) -> ResolvedStudy:
    """Rebuild the study of a report, as far as an analysis needs it."""
    path = report / NAME
    stored = read_json(path)
    try:
        cells = [Run(**from_stored_form(cell)) for cell in stored["cells"]]
        runs = [replace(cells[cell], seed=seed, place=id) for cell, seed, id in stored["runs"]]
        normalize = {env: (low, high) for env, (low, high) in stored["normalize"].items()}
        file = StudyFile.model_validate(stored["file"])
        source = Source([path], {}, {})
        return ResolvedStudy(source, file, runs, {}, stored["suites"], normalize, {})
    except (LookupError, TypeError, ValueError) as error:
        raise Damaged(path, error) from None
