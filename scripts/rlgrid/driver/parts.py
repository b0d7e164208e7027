"""Loading the study for a call, and building the parts of the driver that the rules use."""

import atexit
import gc
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.backends.base import RUNNER
from rlgrid.backends.hooks import CHECKUP, DECIDE, RuleHooks
from rlgrid.backends.resources import RuleResources
from rlgrid.driver import calls, doctor
from rlgrid.driver.agenda import Agenda
from rlgrid.driver.deciding import Deciding
from rlgrid.driver.edits import Edits
from rlgrid.driver.evaluating import Evaluating
from rlgrid.driver.evaluations import Evaluations
from rlgrid.driver.own_rules import StudyForRules
from rlgrid.driver.plan import Plan
from rlgrid.driver.publishing import Publishing
from rlgrid.driver.reporting import Reporting
from rlgrid.driver.repositories import Repositories
from rlgrid.driver.training import Training
from rlgrid.gc_paused import gc_paused
from rlgrid.runner.software.conda import conda_spec
from rlgrid.runs.run import Run
from rlgrid.study import DEFAULT_FILE, ResolvedStudy, Study, load_study
from rlgrid.terminal import plain_errors

NO_MODULE = (
    "rlgrid cannot be a `module`. Write `from rlgrid import WORKFLOW`, "
    'and then `include: WORKFLOW / "Snakefile"`.'
)


class Parts:
    """The driver's parts, and the hooks among them for each rule."""

    def __init__(self, workflow: Any) -> None:
        # By default, the collector walks a large study's objects over and over while they are made.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)  # saves the half second of a last collection at exit
        self.root = Path.cwd()
        with plain_errors(), gc_paused():
            if not workflow.modifier.is_main_snakefile():
                raise UserError(NO_MODULE)
            calls.repeat_interrupted_call(self.root)
            study = _load(workflow, self.root)
            carries_on = calls.carries_on(self.root, study)
            self._wanted = WantedRuns(study, self.root, trains=True, carries_on=carries_on)
            self._agenda = Agenda()
            self.plan = Plan(self._wanted.current, self.root, self._agenda)
        self.resources = RuleResources(workflow, _resource_keys(self.study))
        self._runner = RUNNER

        plan, wanted, worktree = self.plan, self._wanted, self._wanted.worktree
        self._edits = Edits(wanted)
        self.evaluations = Evaluations(plan, worktree)
        self.repositories = Repositories(plan, self.evaluations, worktree)

        self.training = Training(plan)
        self.evaluating = Evaluating(self.evaluations, self.repositories)
        self.deciding = Deciding(wanted, plan, self.training, self.evaluations, self.evaluating)
        self.reporting = Reporting(plan, self.evaluations, worktree)
        self.publishing = Publishing(plan, self.repositories)
        self.doctor = doctor.Doctor(worktree, self.resources)
        self.study_for_rules = StudyForRules(plan, self.deciding)
        self._hooks: dict[str, RuleHooks] = {
            **dict.fromkeys(["train", "trial"], self.training),
            DECIDE: self.deciding,
            **dict.fromkeys(["aggregate", "report"], self.reporting),
            **dict.fromkeys(["evaluate", "video"], self.evaluating),
            **dict.fromkeys(["repository", "upload"], self.publishing),
            **dict.fromkeys(["publish_all", "sync"], RuleHooks()),
            **dict.fromkeys([doctor.TARGET, CHECKUP], self.doctor),
        }

    @property
    def study(self) -> ResolvedStudy:
        return self.plan.study

    def runner(self, _: Any) -> str:
        """Return the command by which the backend starts the runner."""
        return self._runner

    def conda(self, run: Run) -> str | None:
        return conda_spec(run.trainer, self.root)


def _resource_keys(study: ResolvedStudy) -> list[Iterable[str]]:
    of_evaluations = [each.resources.model_fields_set for each in study.file.evaluations.values()]
    return [*of_evaluations, *(run.resources for run in [*study.all_runs, *study.runs_to_come])]


def _load(workflow: Any, root: Path) -> Study:
    """Read the study file. Snakemake would merge files, drop duplicate keys and misread `1e-4`."""
    settings = workflow.config_settings
    if len(settings.configfiles) > 1:
        raise UserError("--configfile takes one study file, which replaces config.yaml.")
    path = settings.configfiles[0] if settings.configfiles else DEFAULT_FILE
    with suppress(ValueError):
        path = path.relative_to(root)
    return load_study(path, settings.config_args or [])
