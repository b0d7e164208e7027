"""Writing the tables and the page, and telling Snakemake what they depend on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlgrid import UserError, analysis, suggest
from rlgrid.analysis.baselines.published import baseline_files, old_run_keys, read_baselines
from rlgrid.backends.hooks import RuleHooks
from rlgrid.backends.retries import RequestRetry
from rlgrid.code.worktree import Worktree
from rlgrid.driver.evaluations import Evaluations
from rlgrid.driver.plan import Plan
from rlgrid.files import fingerprint, source_digest, stamp
from rlgrid.runs.folder import report_folder
from rlgrid.runs.job_folder import LOCKS
from rlgrid.runs.lock import Lock
from rlgrid.runs.status import Status
from rlgrid.study import Study
from rlgrid.study.evaluations import EvaluationStatus

if TYPE_CHECKING:
    from rlgrid.analysis.report import ReportWriter


def check_names(study: Study, published: set[str]) -> None:
    """Refuse an unknown `report.reference` or clashing labels. `published` names baselines."""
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
    """The hooks of the rules `aggregate` and `report`."""

    def __init__(self, plan: Plan, evaluations: Evaluations, worktree: Worktree) -> None:
        self.plan, self._evaluations, self._worktree = plan, evaluations, worktree
        self.folder = report_folder(plan.root, plan.study.output_name)
        self._lock = Lock(plan.root / LOCKS / ".reports" / self.folder.name)
        self._holds_lock = False
        self._seen: list[Status] = []
        self._evaluated: list[EvaluationStatus] | None = None
        self._digest = ""
        self.report: ReportWriter | None = None  # once a job has asked for it

    def check(self) -> None:
        """Read the baselines, so that a mistake in them shows before anything trains."""
        published = read_baselines(self.plan.study, self.plan.root)
        check_names(self.plan.study, {run.model for run in published.runs})

    # What the rules ask.

    def baseline_files(self, _: Any) -> list[Path]:
        return baseline_files(self.plan.study, Path())

    def runs_digest(self, _: Any) -> str:
        """Return a digest of all that the report says of runs, evaluations and tunings."""
        evaluated = self._evaluations.latest()  # a new list whenever runs or evaluations change
        if evaluated is not self._evaluated:
            self._seen, self._evaluated = self.plan.latest(), evaluated
            self.report = None
            runs = [(s.run.label, s.key) for s in self._compared]
            outcomes = [tuple(found.outcome) for found in evaluated]
            trials = [(s.run.id, s.state) for s in self._seen if s.run.trial]
            tuned = [(t.tuning.budget, t.ranking, t.spent, t.done) for t in self.plan.study.tuned]
            self._digest = fingerprint(runs, outcomes, trials, tuned, self.plan.study.seed_rounds)
        return self._digest

    def table_settings(self, wildcards: Any) -> str:
        """Return a digest of the settings and baselines whose change writes the tables anew."""
        study, file = self.plan.study, self.plan.study.file
        stamps = [(str(f), stamp(f)) for f in self.baseline_files(wildcards)]
        old = old_run_keys(study, self.plan.root)
        logged = {name: trainer.metrics.also for name, trainer in file.trainers.items()}
        evaluated = {name: (e.episodes, e.env, e.params) for name, e in file.evaluations.items()}
        measured = logged, evaluated, file.scores, file.baselines, stamps, old
        scaled = study.suites, study.normalize
        spaces = [tuning.space for tuning in study.tunings]
        return fingerprint(scaled, file.report, measured, spaces, self._code_state())

    def page_settings(self, _: Any) -> str:
        """Return a digest of the study file, so that any change of it writes the page anew."""
        source = self.plan.study.source
        file = self.plan.study.file.model_dump(exclude={"on_code_change"})
        return fingerprint(file, source.path.name, source.changes, self._code_state())

    def _code_state(self) -> tuple[object, ...]:
        """Return what is outdated or kept, since the page and the tables' captions mention it."""
        study = self.plan.study
        return study.outdated, study.outdated_evaluations, list(self._worktree.kept.by_name)

    def code_digest(self, _: Any) -> str:
        """Return a digest of rlgrid's own analysis, so that an upgrade writes the report anew."""
        return source_digest(analysis)

    def writer(self) -> "ReportWriter":
        """Return the report on the latest results. Both rules share it."""
        from rlgrid.analysis.report import ReportWriter  # matplotlib takes a second to load

        self.runs_digest(None)  # drops the cached writer if the results have changed
        self.report = self.report or ReportWriter(self.plan.study, self._compared, self.folder)
        return self.report

    @property
    def _compared(self) -> list[Status]:
        return [status for status in self._seen if status.run.is_compared]

    # Around the jobs.

    def must_run(self, job: Any) -> bool | None:
        """Force the job while runs are missing that a user's rule needs, so that it can fail.

        A run that training cannot mend has no job of its own whose failure would stop that rule.
        """
        agenda = self.plan.agenda
        lacks_runs = agenda.needs_all_runs and agenda.trains and not self.plan.complete
        return lacks_runs or None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Hold the lock for a whole `snakemake report`, since a driver may be writing it too."""
        with self._lock.held("writing the report"):
            self._holds_lock = True
            yield

    def starting(self, job: Any) -> None:
        if not self._holds_lock:
            self._lock.acquire("writing the report")
        if self.must_run(job):
            raise UserError("your rules get the tables only once every run has finished.")

    def succeeded(self, job: Any) -> None:
        if not self._holds_lock:
            self._lock.release()

    def failed(self, job: Any, request_retry: RequestRetry) -> None:
        self.succeeded(job)  # only releases the lock
        super().failed(job, request_retry)
