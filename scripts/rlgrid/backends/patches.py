"""Every place where we overrule Snakemake or its plugins, or touch their private names.

A patch whose target is gone would silently do nothing. So each goes through `patch`, `overrides` or
`change`, which fail instead, and pyproject.toml holds the packages to their tested series.
"""

import heapq
import logging
import shlex
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any, TypeVar, cast

import snakemake.api  # first, or snakemake.workflow runs into an import cycle
import snakemake.workflow
from snakemake.deployment.conda import Conda
from snakemake.exceptions import WorkflowError
from snakemake.executors.local import Executor
from snakemake.logging import logger
from snakemake.persistence import RECORD_FORMAT_VERSION, MetadataRecord
from snakemake.scheduling.job_scheduler import JobRateLimiter, JobScheduler
from snakemake.settings.types import DeploymentMethod, MaxJobsPerTimespan, RerunTrigger
from snakemake.shell import shell
from snakemake.utils import available_cpu_count
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from rlgrid import UserError
from rlgrid.backends.stage import DECIDE, RUNNER_RULES, Stage, id_of_output, job_id, trains
from rlgrid.files import explain, write_text
from rlgrid.runs.evaluations import folder_of_job

T = TypeVar("T")
Stages = Mapping[str, Stage]  # by rule


def existing(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise RuntimeError(
            f"rlgrid relies on `{name}` of {owner!r:.100}, which this release of Snakemake or of "
            "its plugin lacks. Install rlgrid again, to get the releases that it names."
        )
    return getattr(owner, name)


def change(owner: Any, **values: Any) -> None:
    for name, value in values.items():
        existing(owner, name)
        setattr(owner, name, value)


def patch(owner: Any, name: str = "") -> Callable[[Callable[..., Any]], None]:
    """Puts the function in the place of its namesake, which it gets as its first argument."""

    def install(function: Callable[..., Any]) -> None:
        target = name or function.__name__
        setattr(owner, target, partial(function, existing(owner, target)))

    return install


def overrides(method: T) -> T:
    """Marks a method that is only called if a base class has one of its name."""

    class Check:
        def __set_name__(self, owner: type, name: str) -> None:
            existing(super(owner, owner), name)
            setattr(owner, name, method)

    return cast(T, Check())


# Before the rules are read.


def set_defaults(workflow: Any) -> bool:
    """What profiles/default cannot say, as it overrides every other profile key by key.

    Returns whether we chose the number of cores.
    """
    # We mirror job folders ourselves, so the Batch plugin needs no storage plugin and no `pip`.
    batch: Any = ExecutorPluginRegistry().get_plugin("aws-batch")
    batch.common_settings = replace(
        batch.common_settings,
        implies_no_shared_fs=False,
        job_deploy_sources=False,
        auto_deploy_default_storage_provider=False,
    )
    logging.raiseExceptions = False  # or a full disk prints a traceback for each line of the log
    needless = (
        "unrestricted shared filesystem",
        "Missing metadata for file results/",
        "not present when the DAG was created:\n{'results/",  # another call has made it since
        "Restored previous version of results/runs/",  # see `restore_output` below
        "Restored previous version of results/evaluations/",
        "Restored previous version of results/jobs/doctor/",
    )
    logger.addFilter(lambda record: not any(text in str(record.msg) for text in needless))

    @patch(workflow)
    def localrule(original: Any, value: bool) -> Any:
        """Snakemake cannot tell `localrule: False`, which asks for the cluster, from silence."""
        return original(value or None)

    limits = workflow.resource_settings
    if ours := limits.cores is None and limits.nodes is None:
        set_cores(workflow, available_cpu_count())
    return bool(ours)


def set_cores(workflow: Any, cores: int) -> None:
    change(workflow.resource_settings, cores=cores)
    workflow.register_resource("_cores", cores)


def set_jobs(workflow: Any, jobs: int) -> None:
    workflow.register_resource("_nodes", jobs)


def default_resources(workflow: Any) -> Any:
    return existing(workflow.resource_settings, "_parsed_default_resources")


def on_inspection(workflow: Any, callback: Callable[[], None]) -> None:
    """Before --dag, --summary and their kin."""

    def inspect(original: Any, *arguments: Any, **options: Any) -> None:
        callback()
        change(workflow.dag_settings, force_incomplete=True)
        original(*arguments, **options)

    for graph in ("dag", "rulegraph", "filegraph", "d3dag"):
        patch(workflow, f"print{graph}")(inspect)
    patch(workflow, "summary")(inspect)
    patch(workflow, "create_report")(inspect)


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
        callback(Execution(workflow, executor_plugin, executor_settings, partial(original, **rest)))


# What is out of date.


def consult(workflow: Any, stages: Stages) -> None:
    """Have every DAG ask the stages before it decides what to run."""

    @patch(workflow)
    def _prepare_dag(original: Any, *arguments: Any, **options: Any) -> None:
        original(*arguments, **options)
        _decide_with(workflow.dag, stages)
        _keep_own_records(workflow, stages)


def _decide_with(dag: Any, stages: Stages) -> None:
    records, triggers = dag.workflow.persistence, dag.workflow.rerun_triggers

    def is_stale(job: Any) -> bool:
        """Where Snakemake would let a table pass that may be of other runs."""
        if not (records.has_metadata(job) and all(Path(file).exists() for file in job.output)):
            return True
        return RerunTrigger.PARAMS not in triggers and bool(records.params_changed(job))

    @patch(dag)
    async def update_needrun(original: Any, **options: Any) -> None:
        for job in (job for job in dag.jobs if job.name in stages and not dag.finished(job)):
            verdict = stages[job.name].must_run(job)
            if verdict is False:
                dag.omitforce.add(job)
                dag.forcefiles.difference_update(job.output)
            elif verdict or (job.name not in RUNNER_RULES and is_stale(job)):
                if missing := [file for file in job.output if not Path(file).exists()]:
                    dag.reason(job).missing_output.update(missing)
                else:
                    dag.forcefiles.update(job.output)
        await original(**options)

    @patch(dag)
    async def clean(original: Any, **options: Any) -> None:
        """--delete-all-output spares the runs, as their logs may no longer give their results."""
        for job in list(filter(trains, dag.jobs)):
            dag.delete_job(job, recursive=False)
        await original(**options)


def _keep_own_records(workflow: Any, stages: Stages) -> None:
    """A runner's job may finish without its driver, and has its settings in its path.

    So Snakemake keeps no record or backup of it, and no change of a rule makes it run again.
    """
    records, rules = workflow.persistence, [workflow.get_rule(name) for name in RUNNER_RULES]

    def maker(file: Any) -> str | None:
        return next((rule.name for rule in rules if rule.is_producer(str(file))), None)

    @patch(records)
    def metadata(original: Any, file: Any) -> Any:
        rule = maker(file)
        return _record_of(str(file), rule) if rule and Path(file).exists() else original(file)

    @patch(records)
    def backup_output(original: Any, file: Path) -> None:
        if not maker(file):
            original(file)

    @patch(records)
    def restore_output(original: Any, file: Path) -> bool:
        """After a failure, Snakemake deletes what it has not restored, even a stored result."""
        return bool(maker(file) or original(file))

    @patch(records)
    def started(original: Any, job: Any, *arguments: Any) -> None:
        if job.name not in RUNNER_RULES:
            original(job, *arguments)

    @patch(records)
    async def finished(original: Any, job: Any) -> None:
        if job.name not in RUNNER_RULES:
            await original(_WithoutInputs(job) if job.name in stages else job)

    @patch(records)
    def input_changed(original: Any, job: Any, file: Any = None) -> Any:
        """A run leaves the inputs when it finishes. The params say which runs count."""
        return [] if job.name in stages else original(job, file)


@cache
def _record_of(file: str, rule: str) -> MetadataRecord:
    attempts = folder_of_job(Path.cwd(), id_of_output(file)).read_attempts()
    end = Path(file).stat().st_mtime
    return MetadataRecord(
        rule=rule,
        job_hash=hash(file),
        starttime=end - sum(attempt.seconds for attempt in attempts),
        endtime=end,
        record_format_version=RECORD_FORMAT_VERSION,
    )


@dataclass(eq=False)
class _WithoutInputs:
    """Spares a checksum of every run for every table, and the params cached before training."""

    job: Any
    input = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.job, name)


# Running jobs.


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
        return set(self.workflow.dag_settings.targets) or {self.workflow.default_target}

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

    def run(self, executor: type, stages: Stages | None = None) -> bool:
        """Returns whether all jobs succeeded. Our summary says why not, so Snakemake need not."""
        if stages:
            change(snakemake.workflow, JobScheduler=partial(Scheduler, stages))
        try:
            self._execute(replace(self.plugin, executor=executor), self.settings)
        except WorkflowError as error:
            if "At least one job did not complete" not in str(error):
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
        until, forced = settings.until, {"forceall": False, "forcerun": frozenset()}
        kept = {name: existing(settings, name) for name in forced}
        hooks = {name: existing(workflow, name) for name in ("_onsuccess", "_onerror")}
        change(settings, until=frozenset({rule}), **forced)
        change(workflow, **dict.fromkeys(hooks, _no_hook))
        yield
        change(settings, until=until, **kept)
        change(workflow, **hooks)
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

    def quieten(self, stages: Stages) -> None:
        """Keep our job blocks off the terminal. They go to .snakemake/log; --verbose shows them."""
        settings = self.workflow.output_settings
        if settings.verbose or settings.printshellcmds:
            return
        ours = {*stages, "all", "publish_all"}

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


class Scheduler(JobScheduler):
    """Snakemake's scheduler, telling the stages of each job and asking them before each retry."""

    # It weighs every ready job at every turn. Its own cure, a random sample, breaks seed order.
    WINDOW = 100

    def __init__(self, stages: Stages, workflow: Any, *arguments: Any) -> None:
        super().__init__(workflow, *arguments)
        self.stages = stages
        self.terminated = False
        self._next_look = 0.0
        self._announced: set[Any] = set()
        change(self, job_rate_limiter=_rate_limiter(workflow.scheduling_settings))
        if existing(self, "_local_executor"):
            self._local_executor = LocalExecutor(workflow, logger)

        @patch(self._executor)
        def cancel(original: Any) -> None:
            for stage in dict.fromkeys(stages.values()):
                stage.stopping()
            original()
            if self._local_executor:
                self._local_executor.cancel()

    @overrides
    def schedule(self) -> bool:
        training, done = self.stages["train"], threading.Event()
        self._announce()

        def listen() -> None:
            while not done.wait(1):
                if training.has_news():
                    self._open_jobs.release()

        threading.Thread(target=listen, daemon=True).start()
        try:
            return bool(super().schedule())
        finally:
            done.set()

    def _announce(self) -> None:
        dag: Any = self.workflow.dag
        jobs = set(filter(trains, dag.needrun_jobs())) - self._announced
        self._announced |= jobs
        self.stages["train"].scheduling(list(jobs))

    def _revive(self, run: str) -> None:
        dag: Any = self.workflow.dag
        for job in [job for job in self.failed if trains(job) and job_id(job) == run]:
            self.failed.remove(job)
            change(self, _errors=bool(self.failed))
            change(job, attempt=1)
            dag.ready_jobs.add(job)

    def _most_urgent(self) -> list[Any]:
        dag: Any = self.workflow.dag
        if (course := self.stages["train"].steer(self._revive)) == "end":
            raise KeyboardInterrupt
        if held := self.stages["train"].held_back():
            self._executor.withdraw(held)
            # A run that gets going may lift the hold, but only one that ends wakes the scheduler.
            self._schedule_reevalutation(5)

        def ready() -> Collection[Any]:
            jobs: Collection[Any] = dag.ready_jobs if course == "on" else []
            return [j for j in jobs if not (trains(j) and held(job_id(j)))] if held else jobs

        while course == "on" and dag.has_unfinished_queue_input_jobs() and self._feed(ready()):
            pass
        return heapq.nlargest(self.WINDOW, ready(), key=lambda job: job.priority)

    open_jobs = overrides(property(_most_urgent))

    def _feed(self, ready: Collection[Any]) -> bool:
        dag: Any = self.workflow.dag
        feeding = self.stages[DECIDE].feed(bool(ready), bool(self.running))
        if feeding == "later":
            self._schedule_reevalutation(1)
        elif feeding == "fed":
            self.workflow.async_run(dag.update_queue_input_jobs())
            self._announce()
        return feeding == "fed"

    @overrides
    def update_queue_input_jobs(self) -> None:
        """Snakemake would look every ten seconds, while slots stand empty. `_feed` does it."""

    @overrides
    def _schedule_reevalutation(self, delay: float) -> None:
        """Snakemake starts one more timer at every turn, and waits for them all before it exits."""
        now = time.monotonic()
        if not now < self._next_look <= now + delay:
            self._next_look = now + delay
            timer = threading.Timer(delay, self._open_jobs.release)
            timer.daemon = True
            timer.start()

    @overrides
    def run(self, jobs: list[Any], executor: Any = None) -> None:
        for job in sorted(jobs, key=lambda job: -job.priority):
            try:
                if job.name in self.stages:
                    self.stages[job.name].starting(job)
            except (UserError, OSError) as error:
                _fail(self, job, error)
            else:
                super().run([job], executor)
        self._open_jobs.release()  # more may fit, from beyond the window

    @overrides
    def exit_gracefully(self, *_: Any) -> None:
        """On SIGTERM, Snakemake would wait for weeks of training without telling it to stop."""
        self.terminated = True
        raise KeyboardInterrupt

    @overrides
    def _finish_jobs(self) -> None:
        ended = [job for job in self._tofinish if job.name in self.stages]
        super()._finish_jobs()
        for job in ended:
            if job.dag.finished(job):
                self.stages[job.name].succeeded(job)

    @overrides
    def _handle_error(self, job: Any, postprocess_job: bool = True) -> None:
        if job.name in self.stages:
            retry = self.stages[job.name].failed(job, job.attempt <= job.restart_times)
            if retry == "free":
                change(job, attempt=job.attempt - 1)
            elif retry == "never":
                change(job, attempt=job.restart_times + 1)
        super()._handle_error(job, postprocess_job)


def _rate_limiter(settings: Any) -> JobRateLimiter | None:
    """Snakemake's default of 100/1s would wake it every second, and hides --max-jobs-per-second."""
    limit, per_second = settings.max_jobs_per_timespan, settings.max_jobs_per_second
    if limit and (limit.max_jobs, limit.timespan) != (100, 1):
        return JobRateLimiter(limit)
    return JobRateLimiter(MaxJobsPerTimespan(per_second)) if per_second else None


def _fail(scheduler: Any, job: Any, error: BaseException) -> None:
    """Without a traceback. The job's stage finds the cause in its log."""
    if not isinstance(error, CalledProcessError):
        try:
            write_text(Path(job.log[0]), f"{explain(error)}\n", durable=False)
        except OSError:  # the disk is full
            logger.error(explain(error))
    scheduler.error_callback(job)


class LocalExecutor(Executor):
    @overrides
    def __post_init__(self) -> None:
        super().__post_init__()
        self._live: dict[Future[None], int] = {}

    # For a job's own process. Beside a cluster, the call may have given no --cores.
    cores = overrides(property(lambda self: self.workflow.resource_settings.cores or "all"))

    @overrides
    def run_single_job(self, job: Any) -> Future[None]:
        # In a new process, our `run:` rules would read the study file again, edits and all. A
        # user's need one, since all threads share the working directory and pyplot's figure.
        asked = self.workflow.execution_settings.use_threads and self.workflow.local_exec
        change(self, use_threads=asked or job.name in self.workflow.scheduler.stages)
        future: Future[None] = super().run_single_job(job)
        self._live[future] = job.jobid
        future.add_done_callback(self._live.pop)
        return future

    @overrides
    def _callback(self, job_info: Any, future: Future[None]) -> None:
        scheduler, error = self.workflow.scheduler, future.exception()
        cause = error and error.__context__
        expected = isinstance(cause, CalledProcessError | UserError | OSError)
        if cause and expected and job_info.job.name in scheduler.stages:
            _fail(scheduler, job_info.job, cause)
        else:
            super()._callback(job_info, future)

    def withdraw(self, held: Callable[[str], bool]) -> None:
        """Nothing waits in a queue here."""

    @overrides
    def cancel(self) -> None:
        """Snakemake counts on the terminal to signal its jobs, which only Ctrl-C does."""
        while live := dict(self._live):
            for jobid in live.values():
                shell.terminate(jobid)
            wait(live, timeout=0.2)
        super().cancel()


# The private side of the Slurm plugin.


def set_resources(job: Any, resources: dict[str, Any]) -> None:
    change(job, _resources=type(job.resources)(fromdict=resources))


def leave_partition_to_sbatch(slurm_executor: Any) -> None:
    """The plugin would name the cluster's default, and so overrule SBATCH_PARTITION."""
    change(slurm_executor, _fallback_partition="")
