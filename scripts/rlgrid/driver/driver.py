"""One call of `snakemake`: the checks before its jobs, and the summary after them."""

import atexit
import gc
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlgrid import UserError, tracking
from rlgrid.backends import patches
from rlgrid.backends.base import RUNNER, Backend, backend_named
from rlgrid.backends.hooks import CHECKUP, DECIDE, RUNNER_RULES, RuleHooks
from rlgrid.backends.patches import Execution
from rlgrid.backends.resources import Resources
from rlgrid.driver import calls, doctor, portions, preflight
from rlgrid.driver.code import Code
from rlgrid.driver.deciding import Deciding
from rlgrid.driver.evaluating import Evaluating
from rlgrid.driver.evaluations import Evaluations
from rlgrid.driver.for_rules import StudyForRules
from rlgrid.driver.plan import Plan
from rlgrid.driver.publishing import Publishing
from rlgrid.driver.reporting import Reporting
from rlgrid.driver.repositories import Repositories
from rlgrid.driver.trackers import Trackers
from rlgrid.driver.training import Training
from rlgrid.gc_paused import gc_paused
from rlgrid.runner.agent import work_for_chief
from rlgrid.runner.cluster import tf_cluster
from rlgrid.runner.conda import conda_spec
from rlgrid.runs.run import Run
from rlgrid.study import DEFAULT_FILE, Study, contract, load_study
from rlgrid.terminal import console, decisions, live, plain_errors, summary
from rlgrid.terminal.text import outdated

# These only read, so they need no lock and work beside a live driver.
READING_TARGETS = {"report", "sync"}
NO_MODULE = (
    "rlgrid cannot be a `module`. Write `from rlgrid import WORKFLOW`, "
    'and then `include: WORKFLOW / "Snakefile"`.'
)


class Driver:
    def __init__(self, workflow: Any) -> None:
        # By default, the collector walks a large study's objects over and over while they are made.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)  # or it walks all that is loaded once more, for half a second
        self.root = Path.cwd()
        with plain_errors(), gc_paused():
            if not workflow.modifier.is_main_snakefile():
                raise UserError(NO_MODULE)
            calls.repeat_interrupted_call(self.root)
            self.code = Code(_load(workflow, self.root), self.root)
            self.plan = Plan(self.code.wanted.current, self.root)
        asked = [
            played.resources.model_fields_set for played in self.study.file.evaluations.values()
        ]
        runs = [*self.study.all_runs, *self.study.runs_to_come]
        self.resources = Resources(workflow, [*asked, *(run.resources for run in runs)])
        self.training = Training(self.plan)
        self.evaluations = Evaluations(self.plan, self.code.worktree)
        self.reporting = Reporting(self.evaluations)
        self.repositories = Repositories(self.evaluations)
        self.publishing = Publishing(self.repositories)
        self.evaluating = Evaluating(self.evaluations, self.publishing)
        self.deciding = Deciding(self.code, self.training, self.evaluations, self.evaluating)
        self.study_for_rules = StudyForRules(self.plan, self.deciding)
        self.trackers = Trackers(self.plan)
        self.doctor = doctor.Doctor(self.code.worktree, self.resources)
        self._stages: dict[str, RuleHooks] = {
            **dict.fromkeys(["train", "trial"], self.training),
            DECIDE: self.deciding,
            **dict.fromkeys(["aggregate", "report"], self.reporting),
            **dict.fromkeys(["evaluate", "video"], self.evaluating),
            **dict.fromkeys(["repository", "upload"], self.publishing),
            **dict.fromkeys(["publish_all", "sync"], self.trackers),
            **dict.fromkeys([doctor.TARGET, CHECKUP], self.doctor),
        }
        self._runner = RUNNER
        if not workflow.is_main_process:  # a user's own rule, in a process of its own
            self.plan.trains = self.evaluations.plays = False
            return
        self._cores_are_ours = patches.set_defaults(workflow)
        workflow.register_resource("repositories", self.study.file.publish.parallel)
        patches.consult(workflow, self._stages)
        patches.on_inspection(workflow, self.plan.show_all)
        patches.on_execution(workflow, self._execute)

    @property
    def study(self) -> Study:
        return self.plan.study

    def runner(self, _: Any) -> str:
        """The backend's way to start `python -m rlgrid.runner`."""
        return self._runner

    def conda(self, run: Run) -> str | None:
        return conda_spec(run.trainer, self.root)

    def _execute(self, execution: Execution) -> None:
        targets, kind = execution.targets, execution.plugin.common_settings
        finished_only = "publish_all" in targets and self.study.file.publish.finished_only
        self.plan.trains = not (finished_only or targets <= READING_TARGETS)
        self.evaluations.plays = not targets <= READING_TARGETS
        self.evaluations.forced = execution.forces("evaluate")
        if not self.plan.trains:
            self.plan.study = self.code.wanted.standing
        with plain_errors():
            preflight.check_targets(execution.workflow, targets)
            self.reporting.check()
            _check_options(execution)
            if self.evaluations.plays:
                contract.check_evaluations(self.study)
            if kind.dryrun_exec:
                if self.plan.trains:
                    self._say_what_is_replaced()
                self.code.check(dry_run=True)
                for remark in self.code.other_software(self.plan.statuses, self._to_train):
                    console.print(remark, style="yellow")
                preflight.check_scripts(self.study, self._to_train, self.root, self._to_play)
                for remark in preflight.check_extensions(self.study, self._to_train, self.root):
                    console.print(remark, style="yellow")
                self.deciding.end_queue()
                all_went_well = execution.run(execution.plugin.executor)
                for line in decisions.overview(self.study) if self.plan.trains else ():
                    console.print(line)
            elif targets == {doctor.TARGET}:
                all_went_well = self._check_up(execution)
            elif targets <= READING_TARGETS:
                all_went_well = self._read(execution)
            elif (cluster := tf_cluster(self.study.runs)) and cluster.node:
                work_for_chief(cluster, {run.id: run for run in self.study.all_runs})
                all_went_well = True
            else:
                all_went_well = self._drive(execution)
        if not all_went_well:
            sys.exit(1)

    def _read(self, execution: Execution) -> bool:
        execution.keep_local(but_those_that_ask=False)
        execution.quieten(self._stages)
        if "report" not in execution.targets:
            return execution.run(patches.LocalExecutor, self._stages)
        with self.reporting.alone():
            succeeded = execution.run(patches.LocalExecutor, self._stages)
        if changes := outdated(self.study.outdated, self.study.outdated_evaluations):
            console.print(changes, style="yellow")
        if succeeded and "report" in execution.rules:
            self._summarize(trained=None)
        return succeeded

    def _check_up(self, execution: Execution) -> bool:
        backend, runs = self._backend(execution), self.study.all_runs
        checking, backend.sits_out_outages = self.doctor.checking, False
        with checking("study file", f"{len(runs):,} runs, whose scripts are here"):
            preflight.check_scripts(self.study, runs, self.root)
            preflight.check_extensions(self.study, runs, self.root)
            tracking.check(self.study)
        with checking("this machine"):
            if backend.shares_files:
                preflight.check_programs(self.study, runs, self.root)
                preflight.pull_images(self.study, runs, self.root, backend.name == "slurm")
        with checking("set-up"):
            self.code.worktree.draft.save()
            self._ready(backend, list(self.doctor.runs.values()), [])
            with checking("resources"):
                backend.try_requests(runs)
            with self.doctor.examining(backend):
                execution.run(backend.executor(), self._stages)
        return self.doctor.summarize()

    def _backend(self, execution: Execution) -> Backend:
        kind = backend_named(execution.plugin.name)
        return kind(self.root, execution, self.resources, self._cores_are_ours)

    def _drive(self, execution: Execution) -> bool:
        backend = self._backend(execution)
        publishes = "publish_all" in execution.targets
        whole, trains = publishes or "all" in execution.targets, self.plan.trains
        self.reporting.needs_all_runs = bool(execution.targets - self._stages.keys() - {"all"})
        with calls.driving(self.root, self.study, whole) as record:
            self.training.listen()
            remarks = self._prepare(backend, publishes)
            calls.record_call(record, ended=False)
            if _is_plain(execution):
                portions.put_off(self.plan)
            # Only a folder can tell the next call that an outdated run is being replaced.
            self.plan.write_folders(for_all=self.code.wanted.resolver.editions.has_replaced)
            self.evaluations.write_folders()
            if whole:
                work = len(self._to_train), len(self._to_play)
                summary.opening(self.study, self.plan.statuses, *work, backend.name)
            for remark in remarks:
                console.print(remark, style="yellow")
            with live.showing(self.training.snapshot):
                is_whole = not self.deciding.is_open or self._settle(execution, backend)
                succeeded = self._run(execution, backend.executor()) and is_whole
            if held := self.training.breaker.verdict():
                console.print(held, style="red")
            publishes = publishes and "publish_all" in execution.rules
            failed = execution.failed_rules & {"train", "evaluate", "aggregate"}
            lacks_runs = held or self.training.stopped or failed
            if (lacks_runs or (publishes and not succeeded)) and not execution.leaves_out("report"):
                # Snakemake runs nothing below a failed job, so ask again, without those.
                self.plan.trains = self.evaluations.plays = False
                execution.aim_at({"publish_all" if publishes else "report"})
                self._run(execution, patches.LocalExecutor)
            calls.record_call(record, ended=True)
        if "report" not in execution.rules:
            return succeeded
        if self.training.trained:
            self.code.after_training(self.plan.latest())
        self._summarize(self.training.trained)
        published = not publishes or self.publishing.summarize()
        complete = (self.plan.complete and self.study.is_settled) or not trains
        return published and complete and not execution.failed_rules - {"video"}

    def _settle(self, execution: Execution, backend: Backend) -> bool:
        """If the targets need runs that are not yet known, train the study ahead of them."""
        with execution.only_until(DECIDE):
            self._run(execution, backend.executor())
        if DECIDE not in execution.rules:
            return True
        execution.failed_rules -= {"trial"}  # one that has lost is no failure of the call
        self.plan.has_trained, self.evaluations.plays = True, False
        self.repositories.follow_plan()
        if execution.failed_rules or not self.study.is_settled:
            execution.count_as_failed()
            return False
        return True

    def _prepare(self, backend: Backend, publishes: bool) -> list[str]:
        """Every refusal comes before the first write. Returns remarks for the opening lines."""
        self.plan.check(backend.name)
        tracking.check(self.study)
        to_come = self.study.runs_to_come if self.plan.trains else []
        to_train, to_play = self._to_train + to_come, self._to_play + self.evaluations.of(to_come)
        to_evaluate = to_play + (self.publishing.check() if publishes else [])
        preflight.check_scripts(self.study, to_train, self.root, to_play)
        remarks = preflight.check_extensions(self.study, to_train, self.root)
        if backend.shares_files:
            preflight.check_programs(self.study, to_train, self.root, to_play)
        if self.plan.trains:
            self._say_what_is_replaced()
            self.code.check()
        if backend.shares_files:
            runs = [*to_train, *to_evaluate]
            preflight.pull_images(self.study, runs, self.root, backend.name == "slurm")
        self.code.save([*to_train, *to_evaluate])
        self._ready(backend, to_train, to_evaluate)
        calls.claim(self.code.wanted, self.study, trains=bool(to_train))
        remarks += self.code.other_software(self.plan.statuses, to_train)
        return remarks

    def _say_what_is_replaced(self) -> None:
        for line in decisions.replacements(self.study, self.reporting.folder):
            console.print(line)

    def _ready(self, backend: Backend, to_train: list[Run], to_evaluate: list[Run]) -> None:
        if any(run.trainer["conda"] for run in [*to_train, *to_evaluate]):
            backend.execution.use_conda()
        self._runner = backend.prepare(to_train, to_evaluate)
        backend.execution.keep_local(but_those_that_ask=backend.shares_files)
        backend.execution.quieten(self._stages)

    def _run(self, execution: Execution, executor: type) -> bool:
        succeeded = execution.run(executor, self._stages)
        if self.training.interrupted:
            console.print("Stopped. `snakemake --rerun-incomplete` carries on.", style="yellow")
            sys.exit(1)
        return succeeded

    def _summarize(self, trained: int | None) -> None:
        report = self.reporting.folder.relative_to(self.root)
        summary.closing(self.study, self.plan.latest(), self.evaluations.latest(), report, trained)

    @property
    def _to_train(self) -> list[Run]:
        return [status.run for status in self.plan.to_train]

    @property
    def _to_play(self) -> list[Run]:
        return [entry.run for entry in self.evaluations.to_do.values()]


def _check_options(execution: Execution) -> None:
    workflow, kind = execution.workflow, execution.plugin.common_settings
    if kind.touch_exec:
        raise UserError("--touch cannot finish a run: only its trainer can.")
    if workflow.remote_execution_settings.immediate_submit:
        raise UserError("--immediate-submit cannot work: the call must stay to follow its jobs.")
    if not kind.local_exec and RUNNER_RULES & workflow.group_settings.overwrite_groups.keys():
        raise UserError("--groups is for your own rules: a run must be a job that we can follow.")


def _is_plain(execution: Execution) -> bool:
    """Whether the call wants the whole study, and has no rule that waits for single runs."""
    settings = execution.workflow.dag_settings
    cuts = settings.until or settings.omit_from or settings.batch or settings.allowed_rules
    return execution.targets == {"all"} and not cuts


def _load(workflow: Any, root: Path) -> Study:
    """Snakemake's loader would merge files, drop duplicate keys and read `1e-4` as text."""
    settings = workflow.config_settings
    if len(settings.configfiles) > 1:
        raise UserError("--configfile takes one study file, which replaces config.yaml.")
    path = settings.configfiles[0] if settings.configfiles else DEFAULT_FILE
    with suppress(ValueError):
        path = path.relative_to(root)
    return load_study(path, settings.config_args or [])
