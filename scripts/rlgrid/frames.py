"""`rlgrid.load`: a study's results as pandas frames. It never trains, and writes nothing."""

import json
import warnings
from collections.abc import Iterable
from contextlib import chdir
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from rlgrid import UserError, suggest
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.analysis import manifest, trials
from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.curves import as_curve
from rlgrid.nested import flatten
from rlgrid.runs import extra_metrics, scoring
from rlgrid.runs.folder import RunFolder, report_folder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status, mark_early_stops_failed, read_status
from rlgrid.study import DEFAULT_FILE, ResolvedStudy, load_study
from rlgrid.study.measures import evaluation_behind
from rlgrid.terminal.text import outdated

RUN_TYPES = {"seed": "int64", "steps": "int64", "diverged": "boolean"}
RUN_TYPES |= dict.fromkeys(["score", "normalized", "seconds"], "float64")


class LoadedStudy:
    """A study's runs as they were when it was loaded. Load it again for newer ones."""

    def __init__(self, path: str | Path = ".", name: str | None = None) -> None:
        path = Path(path).expanduser().resolve()
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        is_study = (path / RESULTS).exists() or (path / DEFAULT_FILE).exists()
        given = path
        if not is_study and (path / "runs").is_dir():  # a copy of results/, by any name
            self._link_folder = TemporaryDirectory()
            Path(self._link_folder.name, RESULTS).symlink_to(path)
            path = path.parent if path.name == RESULTS.name else Path(self._link_folder.name)
        self._root = path if path.is_dir() else _study_folder(path)
        self._study = _find_study(self._root, given, name)
        self._statuses = [read_status(r, RunFolder(self._root, r.id)) for r in self._study.runs]
        mark_early_stops_failed(self._statuses)
        self._finished = [status for status in self._statuses if status.result]
        if changes := outdated(self._study.outdated, self._study.outdated_evaluations):
            warnings.warn(f"Some results are outdated: {changes}", stacklevel=3)

    def __repr__(self) -> str:
        count = f"{len(self._finished):,} of {len(self._statuses):,}"
        return f"<study {self._study.name!r}: {count} runs finished>"

    def runs(self) -> pd.DataFrame:
        """Return a row for each run, finished or not.

        The columns are those of runs.csv: `env`, `model`, `seed`, `state`, `steps`, `score` and so
        on, with one for each other metric. Then come the params, by their dotted names; one that is
        called like another column becomes `params.NAME`.
        """
        frame = self._analysis.runs().astype(RUN_TYPES).drop(columns="params")
        params = _param_columns((run.params for run in self._study.runs), taken=list(frame))
        return pd.concat([frame, params], axis=1)

    def curves(self, metric: str = RETURN) -> pd.DataFrame:
        """Return a row for each point of each finished run.

        The columns are `env`, `model`, `seed`, `step`, the metric under its own name, and the
        params. `metric` is any of `metrics()`, whether or not the study declares it.
        """
        if evaluation_behind(self._study.file, metric):
            raise UserError(f"{metric!r} is an evaluation, which has no curve. See runs().")
        if score := self._study.file.scores.get(metric):
            raise UserError(f"{metric!r} is a score of the curves of {score.of!r}. See runs().")
        found = [(status.run, _points(status, metric)) for status in self._finished]
        if found and not any(points for _, points in found):
            raise UserError(f"No run has logged {metric!r}. {suggest(metric, self.metrics())}")
        return _curve_frame(found, metric)

    def running(self) -> pd.DataFrame:
        """Return the returns of the running runs so far, with the columns of `curves` and `state`.

        A long curve is averaged down to about 100 points. These runs count in no statistic.
        """
        frame = _curve_frame([(status.run, status.returns) for status in self._statuses], RETURN)
        frame.insert(5, "state", "running", allow_duplicates=True)
        return frame

    def summary(self) -> pd.DataFrame:
        """Return a row for each `metric`, `scope`, `model` and `statistic`, as in summary.csv.

        `value`, `low` and `high` are normalised, with a 95% interval. For a single env, `raw`,
        `raw_low` and `raw_high` are in the metric's own units.
        """
        return self._analysis.summary()

    def trials(self) -> pd.DataFrame:
        """Return a row for each run of a trial: the columns of trials.csv, then the params."""
        frame = trials.frame(self._study, self._root)
        params = _param_columns(map(json.loads, frame.pop("params")), taken=list(frame))
        return pd.concat([frame, params], axis=1)

    def metrics(self) -> list[str]:
        """Return the study's metrics, scores and evaluations, then every other logged name."""
        # One run of each env and model is enough to tell the names.
        cells = {(status.run.env, status.run.label): status for status in self._finished}
        logged = (extra_metrics.logged_names(each.run, each.folder) for each in cells.values())
        own = self._analysis.measured if self._study.file.evaluations else self._study.metrics
        return list(dict.fromkeys([*own, *sorted(set().union(*logged))]))

    @cached_property
    def _analysis(self) -> Analysis:
        report = report_folder(self._root, self._study.output_name)
        analysis = Analysis(self._study, self._statuses, report, store=False)
        if self._study.file.baselines and not analysis.published.runs:  # they affect own ranges
            warnings.warn(f"Published scores: {' '.join(analysis.published.notes)}", stacklevel=4)
        return analysis


def _study_folder(file: Path) -> Path:
    """Return a study file's folder: the nearest parent or the cwd with runs, or else its own."""
    folders = [*file.parents, Path.cwd()]
    return next((folder for folder in folders if (folder / RESULTS / "runs").is_dir()), file.parent)


def _find_study(root: Path, given: Path, name: str | None) -> ResolvedStudy:
    """Load the study at the user's path: its file or, if missing or broken, its latest report."""
    reports = {p.parent.name: p.parent for p in (root / RESULTS).glob(f"reports/*/{manifest.NAME}")}
    file = given if given.is_file() else root / DEFAULT_FILE
    if file.exists() and not name:
        try:
            with chdir(root):
                return WantedRuns(load_study(file), root).as_stored
        except UserError as error:
            if len(reports) != 1 or file == given:  # no report is surely of this file
                raise
            instead = f"These are the runs of the latest report of {next(iter(reports))!r}."
            warnings.warn(f"{error}\n{instead}", stacklevel=4)
    if not reports:
        advice = "Before copying results/, run `snakemake report` in its study folder."
        raise UserError(f"{given} has no {DEFAULT_FILE}, and no report that lists runs. {advice}")
    # A call with `--config` reports as NAME-scratch. Prefer the study's real report.
    real = [found for found in reports if not found.endswith("-scratch")] or list(reports)
    if not name and len(real) > 1:
        choices = ", ".join(sorted(real))
        raise UserError(f"{given} holds several studies. Give one as `name`: {choices}.")
    chosen = report_folder(root, name).name if name else real[0]
    if chosen not in reports:
        raise UserError(f"No study there is called {name!r}. {suggest(chosen, reports)}")
    return manifest.read(reports[chosen])


def _points(status: Status, metric: str) -> list[tuple[int, float]]:
    """Return a finished run's whole curve. Empty if it has not logged the metric."""
    run, folder = status.run, status.folder
    if metric == RETURN:
        return scoring.points(run, folder)
    logged = run.trainer["metrics"].get("also", {}).get(metric, metric)
    found = extra_metrics.series(run, folder, [logged], store=False, unscored=True)[logged]
    return [] if isinstance(found, str) else found.points


def _curve_frame(found: list[tuple[Run, list[tuple[int, float]]]], metric: str) -> pd.DataFrame:
    curves = [(run, as_curve(points)) for run, points in found if points]
    runs = [run for run, _ in curves]
    columns = ["env", "model", "seed", "step", metric]
    names = pd.DataFrame([[run.env, run.label, run.seed] for run in runs], columns=columns[:3])
    params = _param_columns((run.params for run in runs), taken=columns)
    frame = pd.concat([names, params], axis=1)
    frame = frame.loc[frame.index.repeat([len(curve) for _, curve in curves])]
    steps, values = np.concatenate([as_curve([]), *(curve for _, curve in curves)]).T
    frame.insert(3, "step", steps.astype("int64"))
    frame.insert(4, metric, values, allow_duplicates=True)
    return frame.reset_index(drop=True)


def _param_columns(rows: Iterable[dict[str, Any]], taken: list[str]) -> pd.DataFrame:
    frame = pd.DataFrame(list(map(flatten, rows)))
    return frame.rename(columns={name: f"params.{name}" for name in taken})
