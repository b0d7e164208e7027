"""Studies whose runs are written straight into their folders, with chosen returns."""

import csv
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from rlgrid.analysis.figures import catalog
from rlgrid.analysis.report import ReportWriter
from rlgrid.runs import scoring
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status, read_status
from rlgrid.study import ResolvedStudy, load_study

TRAINER = {"command": "train {run_json}", "metrics": {"kind": "eval"}}
Points = Sequence[tuple[int, float]]


class MadeUpStudy:
    def __init__(self, root: Path, **settings: Any) -> None:
        self.root, self.report = root, root / "report"
        self.settings = {"envs": ["A"], "models": ["m"], "trainer": "t", "trainers": {"t": TRAINER}}
        self.also: Callable[[Run, int], dict[str, float]] = lambda run, step: {}
        self.edit(**settings)

    def edit(self, **settings: Any) -> None:
        self.settings |= settings
        path = self.root / "study.yaml"
        path.write_text(json.dumps(self.settings))
        self.study = ResolvedStudy.of(load_study(path))

    def finish(self, run: Run, points: Points, torch: str = "2.8", **note: Any) -> None:
        folder = self._attempt(run, points[-1][0], torch, outcome="exited")
        folder.work.mkdir(exist_ok=True)
        rows = ({"step": step, "return": value, **self.also(run, step)} for step, value in points)
        lines = (json.dumps(row) + "\n" for row in rows)
        (folder.work / "metrics.jsonl").write_text("".join(lines))
        (folder.work / "rlgrid.json").write_text(json.dumps(note))
        folder.trained.touch()
        folder.result_json.unlink(missing_ok=True)
        scoring.store(run, folder)

    def finish_all(self, score: Callable[[Run], float | None]) -> None:
        """Each run rises from 0 to its score. None leaves it pending."""
        for run in self.study.runs:
            if (final := score(run)) is not None:
                self.finish(run, [(0, 0.0), (50, final / 2), (100, final)])

    def fail(self, run: Run, error: str) -> None:
        self._attempt(run, 10, "2.8", outcome="failed", error=error)

    def statuses(self) -> list[Status]:
        return [read_status(run, RunFolder(self.root, run.id)) for run in self.study.runs]

    def write(self) -> str:
        """Write the report, and return its page."""
        report = ReportWriter(self.study, self.statuses(), self.report)
        report.write_tables()
        report.write_page()
        return (self.report / "index.html").read_text(encoding="utf-8")

    def write_without_figures(self) -> str:
        """They take most of a report's time."""
        with patch.object(catalog, "FIGURES", []):
            return self.write()

    def rows(self, table: str, **wanted: str) -> list[dict[str, str]]:
        with (self.report / table).open(encoding="utf-8", newline="") as file:
            return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]

    def _attempt(self, run: Run, step: int, torch: str, **ending: Any) -> RunFolder:
        folder = RunFolder(self.root, run.id)
        folder.write_run(run)
        provenance = {
            "commit": "c0ffee1",
            "dirty": False,
            "command": ["train", "--env", run.env, "--seed", str(run.seed)],
            "host": "node1",
            "packages": {"rlgrid": "0.1.0", "torch": torch},
            "gpus": 0,
        }
        pace = [(0.0, 0), (60.0 + 20 * len(run.model) + run.seed, step)]
        folder.write_attempts([Attempt(1, "token", "", provenance, pace=pace, **ending)])
        return folder
