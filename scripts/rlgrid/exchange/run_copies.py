"""An archive's runs and evaluations: their records and curves, without their logs."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rlgrid.code.stored import first_edition
from rlgrid.exchange.cleaning import Cleaner
from rlgrid.exchange.study_copy import StudyCopy, without_site
from rlgrid.files import digest, write_json
from rlgrid.metrics import ExtraMetrics
from rlgrid.nested import with_texts
from rlgrid.runs import extra_file, extra_metrics, scoring
from rlgrid.runs.checkpoints import newest_checkpoint
from rlgrid.runs.evaluations import EvaluationFolder, model_files
from rlgrid.runs.folder import CURVE, RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Attempt, Result
from rlgrid.runs.run import CodeRecord, Run
from rlgrid.runs.status import Status

SETTINGS = ("params", "swept", "trainer")
NAMES = ("env", "model", "algo", "study", "tags", "parent", "shorter")
AUTHORS_FACTS = ("host", "interpreter", "commit", "dirty")
EXACT_FACTS = ("cpu", "gpu", "packages")  # a host called a100 must not rename the GPU


class RunCopies:
    """Writes runs below the archive's study folder, `target`."""

    def __init__(self, target: Path, study: StudyCopy, cleaner: Cleaner) -> None:
        self._target, self._study, self._cleaner = target, study, cleaner
        self._digest = cache(digest)
        self._settings: dict[tuple[int, int], tuple[Run, dict[str, Any]]] = {}
        # A run keeps its folder, though cleaning has changed the settings that give its hash.
        self.renamed: dict[str, str] = {}

    def cleaned(self, run: Run) -> Run:
        """Return the run as the archive's study file gives it."""
        key = id(run.params), id(run.trainer)  # seeds share them
        if key not in self._settings:
            settings = {name: self._study.cleaned(getattr(run, name)) for name in SETTINGS}
            self._settings[key] = run, settings
        own = {name: with_texts(getattr(run, name), self._cleaner.clean_setting) for name in NAMES}
        if run.parent and "run" not in run.parent:
            path = self._study.place(run.parent["path"])
            own["parent"] = {"path": path, "hash": self._digest(self._target / path)}
        own |= {"resources": without_site(run.resources), "tracking": {}, "place": None}
        planned = replace(run, **self._settings[key][1], **own)
        stored = self._cleaner.clean_setting(run.id)
        if planned.id != first_edition(stored):
            self.renamed[planned.id] = first_edition(stored)
        return planned.placed(stored, None)

    def write(self, status: Status, run: Run, code: CodeRecord | None) -> RunFolder:
        """Write a run that has begun. `run` is what `cleaned` gave for it."""
        folder = RunFolder(self._target, run.id)
        if code and self._cleaner.is_anonymous:
            code = code | {"commit": None, "dirty": None}
        write_json(folder.run_json, folder.as_stored(run.placed(run.id, code)), durable=False)
        attempts = status.folder.read_attempts()
        if attempts and status.state == "failed":  # without its logs, nothing else would say so
            attempts[-1] = replace(attempts[-1], outcome="failed", error=status.error)
        self.write_attempts(attempts, folder)
        if status.result:
            self._write_result(status, status.result, run, folder)
        return folder

    def write_model(self, status: Status, folder: RunFolder) -> None:
        work = status.folder.work
        paths = list(model_files(status.run, status.folder).values())
        if status.run.trainer.get("checkpoint"):
            paths += filter(None, [newest_checkpoint(status.run, work)])
        for path in paths:
            self._study.copy(
                path, folder.work / self._cleaner.clean_setting(str(path.relative_to(work)))
            )

    def write_evaluation(self, source: EvaluationFolder, folder: EvaluationFolder) -> None:
        self.write_attempts(source.read_attempts(), folder)
        for path in (source.result_json, source.failure):
            if path.exists():
                text = self._cleaner.clean_remark(path.read_text(encoding="utf-8"))
                (folder.path / path.name).write_text(text, encoding="utf-8")

    def write_attempts(self, attempts: list[Attempt], folder: JobFolder) -> None:
        records = []
        for attempt in attempts:
            own: dict[str, Any] = {"offsets": {}, "inode": None, "returns": []}
            own["started"] = attempt.started[:19]  # without the time zone
            own["provenance"] = self._provenance(scoring.short_provenance(attempt))
            own |= self._remarks({"error": attempt.error, "turned_nan": attempt.turned_nan})
            records.append(vars(attempt) | own)
        write_json(folder.path / "attempts.json", records, durable=False)

    def _write_result(self, status: Status, result: Result, run: Run, folder: RunFolder) -> None:
        stored = scoring.find(status.run, status.folder)
        curve = stored and stored.curve_text()
        curve = curve or scoring.as_csv(scoring.points(status.run, status.folder))
        folder.curve_csv.write_text(curve)
        folder.trained.touch()
        result = replace(
            result,
            provenance=self._provenance(result.provenance),
            commits=[] if self._cleaner.is_anonymous else result.commits,
            scoring=scoring.scoring_settings(run),
            sizes={CURVE: len(curve), "run.json": folder.run_json.stat().st_size},
            **self._remarks({"notes": result.notes, "trainer": result.trainer}),
        )
        write_json(folder.result_json, vars(result), durable=False)
        if logged := set(status.run.trainer["metrics"].get("also", {}).values()):
            found = extra_metrics.readings(status.run, status.folder, logged, store=False)
            metrics = {
                n: self._remarks(r) if isinstance(r, str) else r for n, r in sorted(found.items())
            }
            notes = {min(logged): self._remarks(extra_file.notes(status.run, status.folder))}
            extra_file.write(run, folder, ExtraMetrics(sorted(logged), metrics, notes), False)

    def _provenance(self, provenance: dict[str, Any]) -> dict[str, Any]:
        hidden = dict.fromkeys(AUTHORS_FACTS) if self._cleaner.is_anonymous else {}
        exact = {key: provenance[key] for key in EXACT_FACTS if key in provenance}
        return {**self._remarks(provenance | hidden), **exact}

    def _remarks(self, value: Any) -> Any:
        if isinstance(value, dict):  # its keys are ours
            return {key: self._remarks(item) for key, item in value.items()}
        return with_texts(value, self._cleaner.clean_remark)
