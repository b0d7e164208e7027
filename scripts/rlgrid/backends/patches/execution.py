"""A call's runs of Snakemake."""

import logging
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import snakemake.workflow
from snakemake.dag import DAG
from snakemake.deployment.conda import Conda
from snakemake.exceptions import WorkflowError
from snakemake.logging import logger
from snakemake.scheduling.job_scheduler import JobScheduler
from snakemake.settings.types import DeploymentMethod, RerunTrigger

from rlgrid.backends.hooks import DECIDE, RUNNER_RULES
from rlgrid.backends.patches.scheduler import Scheduler
from rlgrid.backends.patches.tools import HooksByRule, change, existing, patch
from rlgrid.files import DISK_IS_FULL


def on_execution(workflow: Any, callback: Callable[["Execution"], None]) -> None:
    """In place of it. Hooks will not do: a user's replace ours, and none fires for an empty DAG."""

    @patch(workflow)
    def execute(original: Any, executor_plugin: Any, executor_settings: Any, **rest: Any) -> None:
        if not workflow.execution_settings.keep_metadata:
            # The tables' freshness rests on metadata. A profile that drops it, as those of
            # release 0.1 do, has also turned off the triggers that need it.
            change(workflow.execution_settings, keep_metadata=True)
            if not any(word.startswith("--rerun-triggers") for word in sys.argv):
                change(workflow.dag_settings, rerun_triggers=frozenset(RerunTrigger.all()))
        change(
            workflow.execution_settings,
            lock=False,  # it outlives a killed call; our own locks do not
            keep_going=True,
        )
        change(workflow.dag_settings, force_incomplete=True)
        if "train" in (omitted := workflow.dag_settings.omit_from):
            change(workflow.dag_settings, omit_from={*omitted, "trial", DECIDE})
        if workflow.dag_settings.until:
            _let_until_jobs_wait_for_each_other()
        callback(Execution(workflow, executor_plugin, executor_settings, partial(original, **rest)))


def _let_until_jobs_wait_for_each_other() -> None:
    """Snakemake starts nothing after a job of an --until rule, not even a run after its parent."""
    in_until = existing(DAG, "in_until")
    change(DAG, until_jobs=lambda dag: (job for job in dag.jobs if in_until(dag, job)))
    change(DAG, in_until=lambda dag, job: False)


@dataclass
class Execution:
    """Snakemake's own work, which we may do with another executor, and more than once."""

    workflow: Any
    plugin: Any
    settings: Any  # the plugin's
    _execute: Callable[..., None]
    failed_rules: set[str] = field(default_factory=set)

    @property
    def targets(self) -> set[str]:
        return set(self.workflow.dag_settings.targets) or {self.workflow.default_target or "all"}

    @property
    def rules(self) -> set[str]:
        """Those that the latest run's targets need, within --until and --omit-from."""
        return {job.name for job in self.workflow.dag.jobs}

    def forces(self, rule: str) -> bool:
        settings = self.workflow.dag_settings
        return bool(settings.forceall or rule in settings.forcerun)

    def leaves_out(self, rule: str) -> bool:
        """Whether --until or --omit-from has kept it from the latest run."""
        settings = self.workflow.dag_settings
        return bool(settings.until or settings.omit_from) and rule not in self.rules

    def run(self, executor: type, hooks: HooksByRule | None = None) -> bool:
        """Returns whether all jobs succeeded. Our summary says why not, so Snakemake need not."""
        verdicts: list[bool] = []

        def scheduler(*arguments: Any) -> Any:
            made = Scheduler(hooks, *arguments) if hooks else JobScheduler(*arguments)

            @patch(made)
            def schedule(original: Any) -> bool:
                verdicts.append(original())
                return verdicts[-1]

            return made

        change(snakemake.workflow, JobScheduler=scheduler)
        try:
            self._execute(replace(self.plugin, executor=executor), self.settings)
        except WorkflowError as error:
            if isinstance(cause := error.__context__, OSError) and cause.errno in DISK_IS_FULL:
                raise cause from None  # Snakemake would blame the permissions
            # What the workflow itself raises after its scheduler has failed says only that.
            raised_in = traceback.extract_tb(error.__traceback__)[-1].filename
            if all(verdicts) or raised_in != snakemake.workflow.__file__:
                raise
            self.failed_rules |= {job.name for job in self.workflow.scheduler.failed}
            return False
        return True

    def aim_at(self, targets: set[str]) -> None:
        """For a further run, which forces nothing and calls no hook again."""
        none: frozenset[str] = frozenset()
        settings = self.workflow.dag_settings
        change(settings, targets=targets, forceall=False, forcetargets=False, forcerun=none)
        change(settings, until=none, omit_from=none)
        change(self.workflow.execution_settings, no_hooks=True)

    @contextmanager
    def only_until(self, rule: str) -> Iterator[None]:
        """For a run ahead of the call's own. Of the hooks, it calls only `onstart`."""
        workflow, settings = self.workflow, self.workflow.dag_settings
        plain = {"forceall": False, "forcerun": frozenset(), "until": frozenset()}
        asked = {name: existing(settings, name) for name in plain}
        own = {n: existing(workflow, n) for n in ("_onsuccess", "_onerror", "_prepare_dag")}
        change(settings, **plain)
        change(workflow, _onsuccess=_no_hook, _onerror=_no_hook)

        @patch(workflow)
        def _prepare_dag(original: Any, *arguments: Any, **options: Any) -> None:
            """--until itself would make the rule a target, even if the call's do not need it."""
            original(*arguments, **options)
            change(workflow.dag, untilrules={rule})

        yield
        change(settings, **asked)
        change(workflow, **own)
        if rule in self.rules:
            change(workflow, _onstart=_no_hook)

    def count_as_failed(self) -> None:
        """For the hooks of the next run, which leaves out what has failed."""
        change(self.workflow, _onsuccess=existing(self.workflow, "_onerror"))

    def keep_local(self, but_those_that_ask: bool) -> None:
        """Only the runner's jobs leave this machine, and rules with `localrule: False`."""
        for rule in self.workflow.rules:
            asks = but_those_that_ask and existing(rule.ruleinfo, "localrule") is None
            if rule.name not in RUNNER_RULES and not asks:
                self.workflow.localrules(rule.name)

    def use_conda(self) -> None:
        """Without the flag, Snakemake would silently train in the wrong environment."""
        deployment = self.workflow.deployment_settings
        methods = {*deployment.deployment_method, DeploymentMethod.CONDA}
        change(deployment, deployment_method=methods)
        activate = existing(Conda, "shellcmd")

        def shellcmd(conda: Any, address: str, command: str) -> str:
            """It would do so too if the environment cannot be activated."""
            said = shlex.quote(f"conda cannot activate {address}")
            check = f"test $? = 0 || {{ echo {said} >&2; exit 1; }}"
            return str(activate(conda, address, f"{check}; {command}"))

        change(Conda, shellcmd=shellcmd)

    def quieten(self, hooks: HooksByRule) -> None:
        """Keep our job blocks off the terminal. They go to .snakemake/log; --verbose shows them."""
        settings = self.workflow.output_settings
        if settings.verbose or settings.printshellcmds:
            return
        ours = {*hooks, "all", "publish_all"}

        def matters(record: logging.LogRecord) -> bool:
            text = str(record.msg)
            if text.startswith("Nothing to be done"):
                return not self.targets & ours
            if record.levelno < logging.WARNING:
                return getattr(record, "rule_name", "all") not in ours
            return not text.startswith("Exiting because a job execution failed")

        for handler in logger.handlers:
            if handler.name == "DefaultStreamHandler":
                handler.addFilter(matters)


def _no_hook(_log: object) -> None:
    pass
