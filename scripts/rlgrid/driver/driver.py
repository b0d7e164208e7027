"""One call of `snakemake`: the checks before its jobs, and the summary after them."""

import sys
from typing import Any

from rlgrid.backends.base import Backend, backend_named
from rlgrid.backends.hooks import DECIDE
from rlgrid.backends.patches.defaults import on_inspection, set_defaults
from rlgrid.backends.patches.execution import Execution, on_execution
from rlgrid.backends.patches.freshness import let_hooks_decide
from rlgrid.backends.patches.local_executor import LocalExecutor
from rlgrid.driver import calls, doctor, extensions, preflight
from rlgrid.driver.agenda import READING_TARGETS
from rlgrid.driver.dry_run import print_cost_of_call
from rlgrid.driver.edits import warn_of_differences
from rlgrid.driver.parts import Parts
from rlgrid.runner.nodes.agent import work_for_chief
from rlgrid.runner.nodes.cluster import tf_cluster
from rlgrid.runs.run import Run
from rlgrid.study.checks import evaluation_commands
from rlgrid.terminal import console, decisions, live, plain_errors, summary
from rlgrid.terminal.text import outdated
from rlgrid.tracking.checks import check_tracking


class Driver(Parts):
    """Runs Snakemake in one pass or several. The rules call its parts."""

    def __init__(self, workflow: Any) -> None:
        super().__init__(workflow)
        if not workflow.is_main_process:  # a user's own rule, in a process of its own
            self._agenda.use_finished_runs()
            return
        self._cores_are_ours = set_defaults(workflow)
        workflow.register_resource("repositories", self.study.file.publish.parallel)
        let_hooks_decide(workflow, self._hooks)
        on_inspection(workflow, self._agenda.inspect)
        on_execution(workflow, self._execute)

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
            self.plan.study = self._wanted.as_stored  # the plan has read no folder yet
        with plain_errors():
            preflight.check_targets(execution.workflow, targets)
            self.reporting.check()
            preflight.check_options(execution)
            if self._agenda.evaluates:
                evaluation_commands.check_evaluations(self.study)

            if is_dry_run:
                succeeded = self._dry_run(execution)
            elif targets == {doctor.TARGET}:
                succeeded = self._run_doctor(execution)
            elif targets <= READING_TARGETS:
                succeeded = self._read(execution)
            elif (cluster := tf_cluster(self.study.runs)) and cluster.node:  # node 0 is the chief
                work_for_chief(cluster, {run.id: run for run in self.study.all_runs})
                succeeded = True
            else:
                succeeded = self._drive_with_hooks(execution)
        if not succeeded:
            sys.exit(1)

    # The four kinds of call. Each returns whether it has succeeded.

    def _dry_run(self, execution: Execution) -> bool:
        if self._agenda.trains:
            console.print_each(decisions.replacements(self.study, self.reporting.folder))
        self._edits.check(dry_run=True)
        preflight.check_scripts(self.study, self._to_train, self.root, self._to_evaluate)
        remarks = extensions.remarks(self.study, self._to_train, self.root)
        remarks += self._edits.other_software(self.plan.statuses, self._to_train)
        console.print_each(remarks, style="yellow")
        self.deciding.end_queue()
        execution.shorten_dry_run(self._hooks)
        succeeded = execution.run(execution.plugin.executor)
        if self._agenda.trains:
            console.print_each(decisions.overview(self.study))
            print_cost_of_call(execution.workflow, self.plan, self.evaluations, self.resources)
        return succeeded

    def _run_doctor(self, execution: Execution) -> bool:
        backend, runs = self._backend(execution, waits_out_outages=False), self.study.all_runs
        checking = self.doctor.checking
        with checking("study file", f"{len(runs):,} runs, whose scripts are here"):
            preflight.check_scripts(self.study, runs, self.root)
            extensions.remarks(self.study, runs, self.root)  # called only for what it refuses
            check_tracking(self.study)
        with checking("this machine"):
            if backend.shares_files:
                preflight.check_programs(self.study, runs, self.root)
                preflight.pull_images(self.study, runs, self.root, backend)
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
            return execution.run(LocalExecutor, self._hooks)
        with self.reporting.alone():
            succeeded = execution.run(LocalExecutor, self._hooks)
        if changes := outdated(self.study.outdated, self.study.outdated_evaluations):
            console.print(changes, style="yellow")
        if succeeded and "report" in execution.rules:
            return self._summarize(trained=None)
        return succeeded

    def _drive_with_hooks(self, execution: Execution) -> bool:
        """Call a user's `onsuccess` or `onerror` last of all, unless the call is stopped."""
        execution.call_hooks()
        try:
            succeeded = self._drive(execution)
        except Exception:
            execution.end(succeeded=False)
            raise
        execution.end(succeeded)
        return succeeded

    def _drive(self, execution: Execution) -> bool:
        """Train, evaluate and go for the call's targets, holding the study's lock."""
        backend, trains = self._backend(execution), self._agenda.trains
        is_whole_study = self._agenda.publishes or "all" in execution.targets
        with calls.driving(self.root, self.study, is_whole_study) as record:
            self.training.steering.listen()
            remarks = self._check_and_prepare(backend)
            calls.record_call(record, ended=False)
            if execution.targets == {"all"} and not execution.is_cut:
                self.plan.split_into_portions()
            # The next call knows a replacement run only by its folder, so then all get one now.
            self.plan.write_folders(for_all=self._wanted.resolver.editions.has_replaced)
            self.evaluations.write_folders()
            if is_whole_study:
                work = len(self._to_train), len(self._to_evaluate)
                summary.opening(self.study, self.plan.statuses, *work, backend.place)
            console.print_each(remarks, style="yellow")

            with live.showing(self.training.current_statuses, self.study.scale):
                is_settled = not self.deciding.is_open or self._settle(execution, backend)
                succeeded = self._run_pass(execution, backend.executor()) and is_settled
            publishes = self._agenda.publishes and "publish_all" in execution.rules
            self._salvage(execution, publishes, succeeded)
            calls.record_call(record, ended=True)

        if "report" not in execution.rules:
            return succeeded
        if self.training.trained and self.reporting.report:
            warn_of_differences(self.reporting.report.differences)
        if self.reporting.report:
            console.print_each(self.reporting.report.warnings(), style="yellow")
        has_metrics = self._summarize(self.training.trained)
        published = not publishes or self.publishing.summarize_and_tidy()
        complete = not trains or (self.plan.complete and self.study.is_settled)
        return published and complete and has_metrics and execution.failed_rules <= {"video"}

    # The steps of `_drive`.

    def _check_and_prepare(self, backend: Backend) -> list[str]:
        """Refuse what cannot work, then store the code and set up the backend. Return remarks."""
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
            console.print_each(decisions.replacements(self.study, self.reporting.folder))
            self._edits.check()

        if backend.shares_files:
            preflight.pull_images(self.study, to_train + to_evaluate, self.root, backend)
        self._edits.store_code(to_train + to_evaluate)
        self._prepare_backend(backend, to_train, to_evaluate)
        calls.record_wanted(self._wanted, self.study, trains=bool(to_train))
        return [*remarks, *self._edits.other_software(self.plan.statuses, to_train)]

    def _prepare_backend(
        self, backend: Backend, to_train: list[Run], to_evaluate: list[Run]
    ) -> None:
        if any(run.trainer["conda"] for run in [*to_train, *to_evaluate]):
            backend.execution.use_conda()
        self.resources.check_packing()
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
        return not execution.failed_rules and self.study.is_settled

    def _salvage(self, execution: Execution, publishes: bool, succeeded: bool) -> None:
        """Ask again for the report and repositories, which Snakemake skips after a failure."""
        if held_back := self.training.breaker.explanation():
            console.print(held_back, style="red")
        failed = execution.failed_rules & {"train", "evaluate", "aggregate"}
        stopped = self.training.steering.stopped
        is_cut_short = held_back or stopped or failed or (publishes and not succeeded)
        if is_cut_short and not execution.leaves_out("report"):
            self._agenda.use_finished_runs()
            execution.set_targets({"publish_all" if publishes else "report"})
            self._run_pass(execution, LocalExecutor)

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

    def _summarize(self, trained: int | None) -> bool:
        """Print the last lines; False if a needed metric is absent. `trained`: None in `report`."""
        report = self.reporting.folder.relative_to(self.root)
        statuses, evaluated = self.plan.latest(), self.evaluations.latest()
        return summary.closing(self.study, statuses, evaluated, report, trained)

    @property
    def _to_train(self) -> list[Run]:
        return [status.run for status in self.plan.to_train]

    @property
    def _to_evaluate(self) -> list[Run]:
        return [request.evaluation.run for request in self.evaluations.to_do.values()]
