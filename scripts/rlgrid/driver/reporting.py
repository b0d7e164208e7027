"""The tables and the report: what they depend on, and one writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlgrid import UserError, analysis, suggest
from rlgrid.analysis.baselines.published import baseline_files, read_baselines
from rlgrid.backends.hooks import RuleHooks
from rlgrid.backends.retries import AskAgain
from rlgrid.driver.evaluations import Evaluations
from rlgrid.files import fingerprint, source_digest, stamp
from rlgrid.runs.folder import report_folder
from rlgrid.runs.job_folder import LOCKS
from rlgrid.runs.lock import Lock
from rlgrid.runs.status import Status
from rlgrid.study import Study
from rlgrid.study.evaluations import EvaluationStatus

if TYPE_CHECKING:
    from rlgrid.analysis.report import Report


def check_names(study: Study, published: set[str]) -> None:
    """Those in `report`. `published` are the models of the baselines."""
    report = study.file.report
    models = {name: name for name in sorted(published)} | {r.label: r.model for r in study.runs}
    known = {*study.file.models, *models}
    if report.reference and report.reference not in known and not study.source.changes:
        problem = f"no model is called {report.reference!r}. {suggest(report.reference, known)}"
        raise study.source.error(["report", "reference"], problem)
    for names in (models, dict.fromkeys(run.env for run in study.runs), study.metrics):
        first: dict[str, str] = {}
        for name in names:
            label = report.label(name, models.get(name, name))
            if (twin := first.setdefault(label, name)) != name:
                problem = f"{twin!r} and {name!r} would both be shown as {label!r}"
                raise study.source.error(["report", "labels"], problem)


class Reporting(RuleHooks):
    def __init__(self, evaluations: Evaluations) -> None:
        self.plan = plan = evaluations.plan
        self._evaluations = evaluations
        self.folder = report_folder(plan.root, plan.study.output_name)
        self.needs_all_runs = False  # as a user's own targets do
        self._lock = Lock(plan.root / LOCKS / ".reports" / self.folder.name)
        self._alone = False
        self._seen: list[Status] = []
        self._evaluated: list[EvaluationStatus] | None = None
        self._digest = ""
        self._report: Report | None = None

    @property
    def study(self) -> Study:
        return self.plan.study

    def check(self) -> None:
        published = read_baselines(self.study, self.plan.root)
        check_names(self.study, {run.model for run in published.runs})

    # What the rules ask.

    def baseline_files(self, _: Any) -> list[Path]:
        return baseline_files(self.study, Path())

    def runs_digest(self, _: Any) -> str:
        if (evaluated := self._evaluations.latest()) is not self._evaluated:  # also for new runs
            self._seen, self._evaluated, self._report = self.plan.latest(), evaluated, None
            runs = [(s.run.label, s.key) for s in self._compared]
            outcomes = [tuple(found.outcome) for found in evaluated]
            trials = [(s.run.id, s.state) for s in self._seen if s.run.trial]
            tuned = [(t.tuning.budget, t.ranking, t.spent, t.done) for t in self.study.tuned]
            self._digest = fingerprint(runs, outcomes, trials, tuned, self.study.seeding)
        return self._digest

    def table_settings(self, wildcards: Any) -> str:
        study, stamps = self.study, [(str(f), stamp(f)) for f in self.baseline_files(wildcards)]
        file = study.file
        logged = {name: trainer.metrics.also for name, trainer in file.trainers.items()}
        played = {name: (e.episodes, e.env, e.params) for name, e in file.evaluations.items()}
        measured = logged, played, file.scores, file.baselines, stamps
        return fingerprint(study.suites, study.normalize, file.report, measured, self._code_state())

    def page_settings(self, _: Any) -> str:
        source = self.study.source
        file = self.study.file.model_dump(exclude={"on_code_change"})
        return fingerprint(file, source.path.name, source.changes, self._code_state())

    def _code_state(self) -> tuple[object, ...]:
        """The page and the tables' captions both tell of it."""
        study = self.study
        return study.outdated, study.outdated_evaluations, self._evaluations.worktree.kept.names

    def code_digest(self, _: Any) -> str:
        return source_digest(analysis)

    def write_tables(self) -> None:
        self._current().write_tables()

    def write_page(self) -> None:
        self._current().write_page()

    def _current(self) -> "Report":
        """Both rules draw on one analysis."""
        from rlgrid.analysis.report import Report  # matplotlib takes a second to load

        self.runs_digest(None)
        self._report = self._report or Report(self.study, self._compared, self.folder)
        return self._report

    @property
    def _compared(self) -> list[Status]:
        return [status for status in self._seen if status.run.is_compared]

    # Around the jobs.

    def must_run(self, job: Any) -> bool | None:
        """A run that more training cannot mend has no job whose failure would stop those rules."""
        lacks_runs = self.needs_all_runs and self.plan.trains and not self.plan.complete
        return lacks_runs or None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """`snakemake report` may be writing beside a driver, and each deletes the outputs first."""
        self._wait_for_lock()
        self._alone = True
        try:
            yield
        finally:
            self._lock.release()

    def starting(self, job: Any) -> None:
        if not self._alone:
            self._wait_for_lock()
        if self.must_run(job):
            raise UserError("your rules get the tables only once every run has finished.")

    def succeeded(self, job: Any) -> None:
        if not self._alone:
            self._lock.release()

    def failed(self, job: Any, ask_again: AskAgain) -> None:
        self.succeeded(job)
        super().failed(job, ask_again)

    def _wait_for_lock(self) -> None:
        self._lock.acquire("writing the report")
