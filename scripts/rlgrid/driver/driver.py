"""The driver: Snakemake schedules, and this is all that we do around it."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from rlgrid import UserError, analysis, publish, tracking
from rlgrid.backends import engine
from rlgrid.backends.base import RUNNER, Backend, backend_named
from rlgrid.backends.queues import survey
from rlgrid.backends.resources import Resources
from rlgrid.driver import calls, preflight
from rlgrid.driver.plan import Plan
from rlgrid.driver.supervisor import Supervisor
from rlgrid.runner.agent import work_for_chief
from rlgrid.runner.cluster import tf_cluster
from rlgrid.runs.folder import RESULT_PATTERN, report_folder
from rlgrid.runs.status import Status
from rlgrid.study import DEFAULT_FILE, Study, load_study
from rlgrid.terminal import console, errors, live, summary, warn_unreachable

# These only read, so they need no lock and work beside a live driver.
READING_TARGETS = {"report", "sync"}


class Driver:
    result_pattern = RESULT_PATTERN

    def __init__(self, workflow: Any) -> None:
        # By default, the collector walks a large study's objects over and over while they are made.
        gc.set_threshold(50_000)
        self.workflow, self.root = workflow, Path.cwd()
        with _plain_errors():
            calls.repeat_interrupted_call(self.root)
            self.study = _load(workflow, self.root)
        self.resources = Resources(workflow, {run.id: run for run in self.study.all_runs})
        self.runner = RUNNER
        self._targets: set[str] = set()
        self._supervisor: Supervisor | None = None
        self._reported: list[Status] = []
        self._all_went_well = True
        self._cores_are_ours = engine.adjust_before_checks(workflow)
        engine.wrap_execution(workflow, self._execute)

    # What the rules call.

    def unfinished(self, _: Any) -> list[str]:
        """Finished runs stay out of the DAG: that is fast, and -F cannot touch them."""
        return [status.folder.target for status in self._plan.to_train]

    def parent(self, wildcards: Any) -> list[str]:
        with _plain_errors():
            if (run := engine.run_id(wildcards)) not in self._plan.by_id:
                raise UserError(f"{run} is no run of the study {self.study.name!r}.")
        return self._plan.unfinished_parent(run)

    def conda(self, wildcards: Any) -> str | None:
        return preflight.conda_spec(
            self._plan.by_id[engine.run_id(wildcards)].run.trainer, self.root
        )

    def priority(self, wildcards: Any) -> int:
        return self._plan.priorities.get(engine.run_id(wildcards), 0)

    def report(self) -> None:
        with self._step():
            trained = self._supervisor.trained if self._supervisor else None
            idle = self._supervisor and not self._plan.to_train
            statuses = self._plan.statuses if idle else self._survey()
            compared = [status for status in statuses if not status.run.is_parent]
            analysis.write_report(self.study, compared, self._report_folder)
            report = self._report_folder.relative_to(self.root)
            summary.closing(self.study, statuses, report, trained)
            self._reported = compared

    def publish(self) -> None:
        self.report()
        with self._step():
            if self._reported and not (self._supervisor and self._supervisor.interrupted):
                self._all_went_well &= publish.publish_all(self.study, self._reported, self.root)
                self._all_went_well &= tracking.send_report(self.study, self._report_folder)

    def sync(self) -> None:
        with self._step():
            self._all_went_well &= tracking.sync(self.study, self._survey())

    # What happens around the rules.

    def _execute(self, proceed: Callable[[Any], None], plugin: Any, settings: Any) -> None:
        engine.adjust_for_execution(self.workflow)
        self._targets = set(self.workflow.dag_settings.targets)
        with _plain_errors():
            engine.check_targets(self.workflow, self._targets)
            analysis.check_baselines(self.study, self.root)
            if plugin.common_settings.dryrun_exec:
                preflight.check_scripts(self.study, [s.run for s in self._plan.to_train], self.root)
                proceed(plugin.executor)
            elif plugin.common_settings.touch_exec:
                raise UserError("--touch cannot finish a run: only its trainer can.")
            elif self._targets and self._targets <= READING_TARGETS:
                engine.quieten(self.workflow)
                proceed(engine.LOCAL_EXECUTOR)
            elif (cluster := tf_cluster(self.study.runs)) and cluster.node:
                work_for_chief(cluster, {run.id: run for run in self.study.all_runs})
            else:
                backend = backend_named(plugin.name)(
                    self.root, self.workflow, settings, self.resources, self._cores_are_ours
                )
                with calls.driving(self.root, self.study, self._whole) as record:
                    self._prepare(backend, record)
                    self._train(backend, proceed, record)
        if not self._all_went_well:
            sys.exit(1)

    def _prepare(self, backend: Backend, record: Path) -> None:
        """Every refusal comes before the first write."""
        plan = self._plan
        plan.check(backend.name)
        tracking.check(self.study)
        if "publish_all" in self._targets:
            publish.check(self.study, self.root)
        runs = [status.run for status in plan.to_train]
        preflight.check_scripts(self.study, runs, self.root)
        if backend.shares_software:
            preflight.check_programs(self.study, runs, self.root)
        if any(run.trainer["conda"] for run in runs):
            engine.use_conda(self.workflow)
        self.runner = backend.prepare(runs)
        calls.record_call(record, ended=False)
        plan.write_folders()
        if self._whole:
            summary.opening(self.study, plan.statuses, len(plan.to_train), backend.name)

    def _train(self, backend: Backend, proceed: Callable[[Any], None], record: Path) -> None:
        self._supervisor = Supervisor(self._plan.statuses)
        engine.install_scheduler(self._supervisor)
        engine.quieten(self.workflow)
        with live.showing(self._supervisor.snapshot):
            succeeded = engine.all_jobs_succeed(lambda: proceed(backend.executor))
        if self._supervisor.interrupted:
            console.print("Stopped. `snakemake --rerun-incomplete` carries on.", style="yellow")
            sys.exit(1)
        if held := self._supervisor.breaker.verdict():
            console.print(held, style="red")
            succeeded = False
        if not succeeded and not self._reported:  # Snakemake runs nothing below a failed job
            self.publish() if "publish_all" in self._targets else self.report()
        calls.record_call(record, ended=True)
        complete = self._finished_only or all(status.result for status in self._reported)
        self._all_went_well &= succeeded and complete

    @cached_property
    def _plan(self) -> Plan:
        return Plan(self._survey(), train=not self._finished_only)

    @property
    def _whole(self) -> bool:
        """Whether the targets ask for the whole study, not just for some runs or a user's rule."""
        return not self._targets or bool(self._targets & {"all", "publish_all"})

    @property
    def _finished_only(self) -> bool:
        return "publish_all" in self._targets and self.study.file.publish.finished_only

    @property
    def _report_folder(self) -> Path:
        return report_folder(self.root, self.study.output_name)

    def _survey(self) -> list[Status]:
        return survey(self.study.all_runs, self.root, warn_unreachable)

    @contextmanager
    def _step(self) -> Iterator[None]:
        """In a rule, an exception would get a traceback and be retried."""
        try:
            yield
        except (UserError, OSError) as error:
            errors.print(f"Error: {error}", style="red")
            self._all_went_well = False


def _load(workflow: Any, root: Path) -> Study:
    """Snakemake's loader would merge files, drop duplicate keys and read `1e-4` as text."""
    settings = workflow.config_settings
    if len(settings.configfiles) > 1:
        raise UserError("--configfile takes one study file, which replaces config.yaml.")
    path = settings.configfiles[0] if settings.configfiles else DEFAULT_FILE
    with suppress(ValueError):
        path = path.relative_to(root)
    return load_study(path, settings.config_args or [])


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        errors.print(f"Error: {error}", style="red")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
