"""Taking over Snakemake's execution, so that the driver can run it once or in several passes."""

import logging
import shlex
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
from snakemake.settings.types import DeploymentMethod
from snakemake_interface_logger_plugins.common import LogEvent

from rlgrid import UserError
from rlgrid.backends.hooks import DECIDE, RUNNER_RULES
from rlgrid.backends.patches.scheduler import Scheduler
from rlgrid.backends.patches.tools import HooksByRule, change, existing, patch
from rlgrid.files import DISK_IS_FULL
from rlgrid.terminal import plain_errors

HOOKS = ("_onstart", "_onsuccess", "_onerror")
# What a dry run says of our jobs, beside their blocks.
NOISE = ("Reasons:", "Some jobs were triggered by provenance", "Rules with provenance")
NEEDS_METADATA = (
    "rlgrid cannot work with `drop-metadata`, since Snakemake's metadata tells it when the tables "
    "are out of date. If rlgrid 0.1 made this study folder, run `rlgrid refresh` here to renew "
    "profiles/default. Otherwise remove that option."
)


def on_execution(workflow: Any, callback: Callable[["Execution"], None]) -> None:
    """Have Snakemake call the callback in place of executing the workflow.

    `onstart` and `onsuccess` will not do: a user's replace ours, and none fires for an empty DAG.
    """

    @patch(workflow)
    def execute(original: Any, executor_plugin: Any, executor_settings: Any, **rest: Any) -> None:
        if not workflow.execution_settings.keep_metadata:
            with plain_errors():
                raise UserError(NEEDS_METADATA)
        # Snakemake's lock outlives a killed call; our own locks do not.
        change(workflow.execution_settings, lock=False, keep_going=True)
        change(workflow.dag_settings, force_incomplete=True)
        omitted = workflow.dag_settings.omit_from
        if "train" in omitted:
            change(workflow.dag_settings, omit_from={*omitted, "trial", DECIDE})
        if workflow.dag_settings.until:
            _let_until_jobs_wait_for_each_other()
        callback(Execution(workflow, executor_plugin, executor_settings, partial(original, **rest)))


def _let_until_jobs_wait_for_each_other() -> None:
    """Let a job of an --until rule start after another, as a run must after its parent."""
    # Snakemake starts no job that waits for one which is `in_until`. So that test now always says
    # no, and only the choice of targets, `until_jobs`, still uses the real one.
    in_until = existing(DAG, "in_until")
    change(DAG, until_jobs=lambda dag: (job for job in dag.jobs if in_until(dag, job)))
    change(DAG, in_until=lambda dag, job: False)


@dataclass
class Execution:
    """The workflow as Snakemake was about to execute it. Each `run` is one pass over it."""

    workflow: Any
    plugin: Any
    settings: Any  # the plugin's
    _execute: Callable[..., None]
    failed_rules: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._own_hooks = {name: existing(self.workflow, name) for name in HOOKS}
        # Snakemake would call a user's hooks in each pass, and for `snakemake report` too.
        change(self.workflow, **dict.fromkeys(HOOKS, _no_hook))
        self._calls_hooks = self._has_run_jobs = False

    def call_hooks(self) -> None:
        """Have `onstart` called before the first job, and `end` call the hook for the outcome."""
        self._calls_hooks = not existing(self.workflow.execution_settings, "no_hooks")

    def end(self, succeeded: bool) -> None:
        """Call `onsuccess` or `onerror`, unless the call had nothing to do."""
        if self._has_run_jobs:
            self._call_hook("_onsuccess" if succeeded else "_onerror")

    def _call_hook(self, name: str) -> None:
        if self._calls_hooks:
            self._own_hooks[name](self.workflow.logger_manager.get_logfile())

    @property
    def targets(self) -> set[str]:
        return set(self.workflow.dag_settings.targets) or {self.workflow.default_target or "all"}

    @property
    def rules(self) -> set[str]:
        """The rules that the latest pass needed for its targets, within --until and --omit-from."""
        return {job.name for job in self.workflow.dag.jobs}

    @property
    def is_cut(self) -> bool:
        """Whether an option such as `--until` cuts the DAG."""
        asked = self.workflow.dag_settings
        return bool(asked.until or asked.omit_from or asked.batch or asked.allowed_rules)

    def forces(self, rule: str) -> bool:
        settings = self.workflow.dag_settings
        return bool(settings.forceall or rule in settings.forcerun)

    def leaves_out(self, rule: str) -> bool:
        """Return whether an option such as --until has kept the rule out of the latest pass."""
        return self.is_cut and rule not in self.rules

    def run(self, executor: type, hooks: HooksByRule | None = None) -> bool:
        """Make one pass, and return whether all jobs succeeded. A dry run gives no `hooks`."""
        outcomes: list[bool] = []  # of the scheduler: whether all of its jobs succeeded

        def scheduler(*arguments: Any) -> Any:
            made = Scheduler(hooks, *arguments) if hooks else JobScheduler(*arguments)

            @patch(made)
            def schedule(original: Any) -> bool:
                if not self._has_run_jobs:
                    self._has_run_jobs = True
                    self._call_hook("_onstart")
                outcomes.append(original())
                return outcomes[-1]

            return made

        change(snakemake.workflow, JobScheduler=scheduler)
        try:
            self._execute(replace(self.plugin, executor=executor), self.settings)
        except WorkflowError as error:
            cause = error.__context__
            if isinstance(cause, OSError) and cause.errno in DISK_IS_FULL:
                raise cause from None  # Snakemake would blame the permissions
            # Pass on any error but the one that workflow.py raises merely because a job failed.
            raised_in = traceback.extract_tb(error.__traceback__)[-1].filename
            if all(outcomes) or raised_in != snakemake.workflow.__file__:
                raise
            self.failed_rules |= {job.name for job in self.workflow.scheduler.failed}
            return False
        return True

    def set_targets(self, targets: set[str]) -> None:
        """Set the targets of the next pass, which forces nothing."""
        none: frozenset[str] = frozenset()
        settings = self.workflow.dag_settings
        change(settings, targets=targets, forceall=False, forcetargets=False, forcerun=none)
        change(settings, until=none, omit_from=none)

    @contextmanager
    def only_until(self, rule: str) -> Iterator[None]:
        """Make the pass within the block end at this rule."""
        workflow, settings = self.workflow, self.workflow.dag_settings
        plain = {"forceall": False, "forcerun": frozenset(), "until": frozenset()}
        asked = {name: existing(settings, name) for name in plain}
        prepare_dag = existing(workflow, "_prepare_dag")
        change(settings, **plain)

        @patch(workflow)
        def _prepare_dag(original: Any, *arguments: Any, **options: Any) -> None:
            # Set on the finished DAG, or the rule would run even if no target needs it.
            original(*arguments, **options)
            change(workflow.dag, untilrules={rule})

        yield
        change(settings, **asked)
        change(workflow, _prepare_dag=prepare_dag)

    def keep_local(self, allow_remote_rules: bool) -> None:
        """Run all rules but the runner's here. `allow_remote_rules` exempts `localrule: False`."""
        for rule in self.workflow.rules:
            # `set_defaults` has turned `localrule: False` into None.
            asks = allow_remote_rules and existing(rule.ruleinfo, "localrule") is None
            if rule.name not in RUNNER_RULES and not asks:
                self.workflow.localrules(rule.name)

    def use_conda(self) -> None:
        """Turn on --use-conda. Without it, Snakemake would train in the wrong environment."""
        deployment = self.workflow.deployment_settings
        methods = {*deployment.deployment_method, DeploymentMethod.CONDA}
        change(deployment, deployment_method=methods)
        activate = existing(Conda, "shellcmd")

        def shellcmd(conda: Any, address: str, command: str) -> str:
            """Fail if conda cannot activate the environment; Snakemake would carry on."""
            message = shlex.quote(f"conda cannot activate {address}")
            check = f"test $? = 0 || {{ echo {message} >&2; exit 1; }}"
            return str(activate(conda, address, f"{check}; {command}"))

        change(Conda, shellcmd=shellcmd)

    def hide_job_logs(self, hooks: HooksByRule) -> None:
        """Keep Snakemake's lines about our jobs in .snakemake/log, unless --verbose is given."""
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

        _filter_terminal(matters)

    def shorten_dry_run(self, hooks: HooksByRule) -> None:
        """Leave out the block of each of our jobs, unless `--verbose` or `-p` is given."""
        settings = self.workflow.output_settings
        if settings.verbose or settings.printshellcmds:
            return
        ours, seen = {*hooks, "all"}, set()

        def matters(record: logging.LogRecord) -> bool:
            text = str(record.msg)
            if getattr(record, "event", None) == LogEvent.RUN_INFO:  # the counts come twice
                is_new = text not in seen
                seen.add(text)
                return is_new
            return getattr(record, "rule_name", None) not in ours and not text.startswith(NOISE)

        _filter_terminal(matters)


def _filter_terminal(matters: Callable[[logging.LogRecord], bool]) -> None:
    for handler in logger.handlers:
        if handler.name == "DefaultStreamHandler":
            handler.addFilter(matters)


def _no_hook(_log: object) -> None:
    pass
