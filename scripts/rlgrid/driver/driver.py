"""One call of `snakemake`: the checks before its jobs, and the summary after them."""

import atexit
import gc
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.backends import patches
from rlgrid.backends.base import RUNNER, Backend, backend_named
from rlgrid.backends.hooks import CHECKUP, DECIDE, RUNNER_RULES, RuleHooks
from rlgrid.backends.patches import Execution
from rlgrid.backends.resources import RuleResources
from rlgrid.driver import calls, doctor, extensions, preflight
from rlgrid.driver.agenda import READING_TARGETS, Agenda
from rlgrid.driver.deciding import Deciding, StudyForRules
from rlgrid.driver.edits import Edits
from rlgrid.driver.evaluating import Evaluating
from rlgrid.driver.evaluations import Evaluations
from rlgrid.driver.plan import Plan
from rlgrid.driver.publishing import Publishing, Trackers
from rlgrid.driver.reporting import Reporting
from rlgrid.driver.repositories import Repositories
from rlgrid.driver.training import Training
from rlgrid.gc_paused import gc_paused
from rlgrid.runner.nodes.agent import work_for_chief
from rlgrid.runner.nodes.cluster import tf_cluster
from rlgrid.runner.software.conda import conda_spec
from rlgrid.runs.run import Run
from rlgrid.study import DEFAULT_FILE, Study, load_study
from rlgrid.study.checks import evaluation_commands
from rlgrid.terminal import console, decisions, live, plain_errors, summary
from rlgrid.terminal.text import outdated
from rlgrid.tracking.checks import check_tracking

NO_MODULE = (
    "rlgrid cannot be a `module`. Write `from rlgrid import WORKFLOW`, "
    'and then `include: WORKFLOW / "Snakefile"`.'
)


class Driver:
    """What the rules call. It builds the parts, and runs Snakemake in one pass or several."""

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
        self._build_parts()
        self._runner = RUNNER
        if not workflow.is_main_process:  # a user's own rule, in a process of its own
            self._agenda.use_finished_runs()
            return
        self._cores_are_ours = patches.set_defaults(workflow)
        workflow.register_resource("repositories", self.study.file.publish.parallel)
        patches.let_hooks_decide(workflow, self._hooks)
        patches.on_inspection(workflow, self._agenda.inspect)
        patches.on_execution(workflow, self._execute)

    def _build_parts(self) -> None:
        plan, wanted, worktree = self.plan, self._wanted, self._wanted.worktree
        self._edits = Edits(wanted)
        self.evaluations = Evaluations(plan, worktree)
        self.repositories = Repositories(plan, self.evaluations, worktree)

        self.training = Training(plan)
        self.evaluating = Evaluating(self.evaluations, self.repositories)
        self.deciding = Deciding(wanted, plan, self.training, self.evaluations, self.evaluating)
        self.reporting = Reporting(plan, self.evaluations, worktree)
        self.publishing = Publishing(plan, self.repositories)
        self.trackers = Trackers(plan)
        self.doctor = doctor.Doctor(worktree, self.resources)
        self.study_for_rules = StudyForRules(plan, self.deciding)
        self._hooks: dict[str, RuleHooks] = {
            **dict.fromkeys(["train", "trial"], self.training),
            DECIDE: self.deciding,
            **dict.fromkeys(["aggregate", "report"], self.reporting),
            **dict.fromkeys(["evaluate", "video"], self.evaluating),
            **dict.fromkeys(["repository", "upload"], self.publishing),
            **dict.fromkeys(["publish_all", "sync"], self.trackers),
            **dict.fromkeys([doctor.TARGET, CHECKUP], self.doctor),
        }

    @property
    def study(self) -> Study:
        return self.plan.study

    def runner(self, _: Any) -> str:
        """Return the command by which the backend starts the runner."""
        return self._runner

    def conda(self, run: Run) -> str | None:
        return conda_spec(run.trainer, self.root)

    def _execute(self, execution: Execution) -> None:
        """Take the place of Snakemake's own execution, and exit with 1 if anything has failed."""
        targets, is_dry_run = execution.targets, execution.plugin.common_settings.dryrun_exec
        self._agenda.begin(
            targets,
            finished_only=self.study.file.publish.finished_only,
            forces_evaluations=execution.forces("evaluate"),
            has_own_rules=not (is_dry_run or targets <= {"all", *self._hooks}),
        )
        if not self._agenda.trains:
            self.plan.use(self._wanted.as_stored)
        with plain_errors():
            preflight.check_targets(execution.workflow, targets)
            self.reporting.check()
            _check_options(execution)
            if self._agenda.evaluates:
                evaluation_commands.check_evaluations(self.study)

            if is_dry_run:
                succeeded = self._dry_run(execution)
            elif targets == {doctor.TARGET}:
                succeeded = self._check_up(execution)
            elif targets <= READING_TARGETS:
                succeeded = self._read(execution)
            elif (cluster := tf_cluster(self.study.runs)) and cluster.node:  # node 0 is the chief
                work_for_chief(cluster, {run.id: run for run in self.study.all_runs})
                succeeded = True
            else:
                succeeded = self._drive(execution)
        if not succeeded:
            sys.exit(1)

    # The four kinds of call. Each returns whether it has succeeded.

    def _dry_run(self, execution: Execution) -> bool:
        if self._agenda.trains:
            self._announce_new_searches()
        self._edits.check(dry_run=True)
        _warn(self._edits.other_software(self.plan.statuses, self._to_train))
        preflight.check_scripts(self.study, self._to_train, self.root, self._to_evaluate)
        _warn(extensions.remarks(self.study, self._to_train, self.root))
        self.deciding.end_queue()
        succeeded = execution.run(execution.plugin.executor)
        if self._agenda.trains:
            for line in decisions.overview(self.study):
                console.print(line)
        return succeeded

    def _check_up(self, execution: Execution) -> bool:
        backend, runs = self._backend(execution, waits_out_outages=False), self.study.all_runs
        checking = self.doctor.checking
        with checking("study file", f"{len(runs):,} runs, whose scripts are here"):
            preflight.check_scripts(self.study, runs, self.root)
            extensions.remarks(self.study, runs, self.root)  # called only for what it refuses
            check_tracking(self.study)
        with checking("this machine"):
            if backend.shares_files:
                preflight.check_programs(self.study, runs, self.root)
                preflight.pull_images(self.study, runs, self.root, backend.name)
        with checking("set-up"):
            self._wanted.worktree.draft.save()
            self._prepare_backend(backend, list(self.doctor.runs.values()), [])
            with checking("resources"):
                backend.try_requests(runs)
            with self.doctor.examining(backend):
                execution.run(backend.executor(), self._hooks)
        return self.doctor.summarize()

    def _read(self, execution: Execution) -> bool:
        """Run `report` or `sync` on what has finished, without the study's lock."""
        execution.keep_local(allow_remote_rules=False)
        execution.hide_job_logs(self._hooks)
        if "report" not in execution.targets:
            return execution.run(patches.LocalExecutor, self._hooks)
        with self.reporting.alone():
            succeeded = execution.run(patches.LocalExecutor, self._hooks)
        if changes := outdated(self.study.outdated, self.study.outdated_evaluations):
            console.print(changes, style="yellow")
        if succeeded and "report" in execution.rules:
            self._summarize(trained=None)
        return succeeded

    def _drive(self, execution: Execution) -> bool:
        """Train, evaluate and go for the call's targets, holding the study's lock."""
        backend, trains = self._backend(execution), self._agenda.trains
        is_whole_study = self._agenda.publishes or "all" in execution.targets
        with calls.driving(self.root, self.study, is_whole_study) as record:
            self.training.listen()
            remarks = self._check_and_prepare(backend)
            calls.record_call(record, ended=False)
            if _wants_only_all(execution):
                self.plan.split_into_portions()
            # The next call knows a replacement run only by its folder, so then all get one now.
            self.plan.write_folders(for_all=self._wanted.resolver.editions.has_replaced)
            self.evaluations.write_folders()
            if is_whole_study:
                work = len(self._to_train), len(self._to_evaluate)
                summary.opening(self.study, self.plan.statuses, *work, backend.name)
            _warn(remarks)

            with live.showing(self.training.current_statuses):
                is_settled = not self.deciding.is_open or self._settle(execution, backend)
                succeeded = self._run_pass(execution, backend.executor()) and is_settled
            publishes = self._agenda.publishes and "publish_all" in execution.rules
            self._salvage(execution, publishes, succeeded)
            calls.record_call(record, ended=True)

        if "report" not in execution.rules:
            return succeeded
        if self.training.trained:
            self._edits.after_training(self.plan.latest())
        self._summarize(self.training.trained)
        published = not publishes or self.publishing.summarize()
        complete = not trains or (self.plan.complete and self.study.is_settled)
        return published and complete and execution.failed_rules <= {"video"}

    # The steps of `_drive`.

    def _check_and_prepare(self, backend: Backend) -> list[str]:
        """Refuse what cannot work, before anything is written. Return the remarks to print."""
        self.plan.check(backend.name)
        check_tracking(self.study)
        to_come = self.study.runs_to_come if self._agenda.trains else []
        to_train = self._to_train + to_come
        for_study = self._to_evaluate + self.evaluations.as_evaluated(to_come)
        to_evaluate = for_study + (self.publishing.check() if self._agenda.publishes else [])
        preflight.check_scripts(self.study, to_train, self.root, for_study)
        remarks = extensions.remarks(self.study, to_train, self.root)
        if backend.shares_files:
            preflight.check_programs(self.study, to_train, self.root, for_study)
        if self._agenda.trains:
            self._announce_new_searches()
            self._edits.check()

        if backend.shares_files:
            preflight.pull_images(self.study, to_train + to_evaluate, self.root, backend.name)
        self._edits.save(to_train + to_evaluate)
        self._prepare_backend(backend, to_train, to_evaluate)
        calls.record_wanted(self._wanted, self.study, trains=bool(to_train))
        return [*remarks, *self._edits.other_software(self.plan.statuses, to_train)]

    def _prepare_backend(
        self, backend: Backend, to_train: list[Run], to_evaluate: list[Run]
    ) -> None:
        if any(run.trainer["conda"] for run in [*to_train, *to_evaluate]):
            backend.execution.use_conda()
        self._runner = backend.prepare(to_train, to_evaluate)
        backend.execution.keep_local(allow_remote_rules=backend.shares_files)
        backend.execution.hide_job_logs(self._hooks)

    def _settle(self, execution: Execution, backend: Backend) -> bool:
        """Run the tunings and rounds of seeds in a pass of their own, if the targets need them.

        Return whether all of the study's runs are then known, and none has failed.
        """
        with execution.only_until(DECIDE):
            self._run_pass(execution, backend.executor())
        if DECIDE not in execution.rules:
            return True
        execution.failed_rules -= {"trial"}  # a trial that has lost is no failure of the call
        self._agenda.end_training()
        self.repositories.follow_plan()
        if execution.failed_rules or not self.study.is_settled:
            execution.count_as_failed()
            return False
        return True

    def _salvage(self, execution: Execution, publishes: bool, succeeded: bool) -> None:
        """Ask again for the report and repositories, which Snakemake skips after a failure."""
        if held_back := self.training.breaker.verdict():
            console.print(held_back, style="red")
        failed = execution.failed_rules & {"train", "evaluate", "aggregate"}
        is_cut_short = held_back or self.training.stopped or failed or (publishes and not succeeded)
        if is_cut_short and not execution.leaves_out("report"):
            self._agenda.use_finished_runs()
            execution.set_targets({"publish_all" if publishes else "report"})
            self._run_pass(execution, patches.LocalExecutor)

    def _run_pass(self, execution: Execution, executor: type) -> bool:
        """Run Snakemake once, and return whether all jobs succeeded. Exit if it was stopped."""
        succeeded = execution.run(executor, self._hooks)
        if self.training.interrupted:
            console.print("Stopped. `snakemake --rerun-incomplete` carries on.", style="yellow")
            sys.exit(1)
        return succeeded

    def _backend(self, execution: Execution, waits_out_outages: bool = True) -> Backend:
        kind = backend_named(execution.plugin.name)
        return kind(self.root, execution, self.resources, self._cores_are_ours, waits_out_outages)

    def _announce_new_searches(self) -> None:
        """Say which tunings may replace a winner that the last report has shown."""
        for line in decisions.replacements(self.study, self.reporting.folder):
            console.print(line)

    def _summarize(self, trained: int | None) -> None:
        report = self.reporting.folder.relative_to(self.root)
        summary.closing(self.study, self.plan.latest(), self.evaluations.latest(), report, trained)

    @property
    def _to_train(self) -> list[Run]:
        return [status.run for status in self.plan.to_train]

    @property
    def _to_evaluate(self) -> list[Run]:
        return [request.evaluation.run for request in self.evaluations.to_do.values()]


def _warn(remarks: Iterable[str]) -> None:
    for remark in remarks:
        console.print(remark, style="yellow")


def _resource_keys(study: Study) -> list[Iterable[str]]:
    """Return the keys of `resources` that each evaluation and each run sets."""
    of_evaluations = [each.resources.model_fields_set for each in study.file.evaluations.values()]
    return [*of_evaluations, *(run.resources for run in [*study.all_runs, *study.runs_to_come])]


def _check_options(execution: Execution) -> None:
    workflow, kind = execution.workflow, execution.plugin.common_settings
    if kind.touch_exec:
        raise UserError("--touch cannot finish a run: only its trainer can.")
    if workflow.remote_execution_settings.immediate_submit:
        raise UserError("--immediate-submit cannot work: the call must stay to follow its jobs.")
    if not kind.local_exec and RUNNER_RULES & workflow.group_settings.overwrite_groups.keys():
        raise UserError("--groups is for your own rules: a run must be a job that we can follow.")


def _wants_only_all(execution: Execution) -> bool:
    """Whether the only target is `all`, and no option such as `--until` cuts the DAG."""
    settings = execution.workflow.dag_settings
    cuts = settings.until or settings.omit_from or settings.batch or settings.allowed_rules
    return execution.targets == {"all"} and not cuts


def _load(workflow: Any, root: Path) -> Study:
    """Read the study file. Snakemake would merge files, drop duplicate keys and misread `1e-4`."""
    settings = workflow.config_settings
    if len(settings.configfiles) > 1:
        raise UserError("--configfile takes one study file, which replaces config.yaml.")
    path = settings.configfiles[0] if settings.configfiles else DEFAULT_FILE
    with suppress(ValueError):
        path = path.relative_to(root)
    return load_study(path, settings.config_args or [])
