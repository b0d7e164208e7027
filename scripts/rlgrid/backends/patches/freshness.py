"""Letting the driver's hooks, and not Snakemake's records, decide which jobs must run."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.persistence import RECORD_FORMAT_VERSION, MetadataRecord
from snakemake.settings.types import RerunTrigger

from rlgrid.backends.hooks import RUNNER_RULES, is_training
from rlgrid.backends.patches.tools import HooksByRule, patch
from rlgrid.runs.job_kinds import folder_at


def let_hooks_decide(workflow: Any, hooks: HooksByRule) -> None:
    """Have every DAG ask the hooks before it decides what to run."""

    @patch(workflow)
    def _prepare_dag(original: Any, *arguments: Any, **options: Any) -> None:
        original(*arguments, **options)
        _decide_with(workflow.dag, hooks)
        _keep_own_records(workflow, hooks)


def _decide_with(dag: Any, hooks: HooksByRule) -> None:
    """Patch one DAG, so that `must_run` overrules it and the runs' files are left alone."""
    records = dag.workflow.persistence
    triggers = dag.workflow.rerun_triggers

    def is_stale(job: Any) -> bool:
        """Return whether the job's outputs may come from other runs than the present ones."""
        if not (records.has_metadata(job) and all(Path(file).exists() for file in job.output)):
            return True
        return RerunTrigger.PARAMS not in triggers and bool(records.params_changed(job))

    @patch(dag)
    async def update_needrun(original: Any, **options: Any) -> None:
        for job in (job for job in dag.jobs if job.name in hooks and not dag.finished(job)):
            must_run = hooks[job.name].must_run(job)
            if must_run is False:
                dag.omitforce.add(job)
                dag.forcefiles.difference_update(job.output)
            elif must_run or (job.name not in RUNNER_RULES and is_stale(job)):
                # Snakemake runs a job if it has a missing output or a forced one.
                if missing := [file for file in job.output if not Path(file).exists()]:
                    dag.reason(job).missing_output.update(missing)
                else:
                    dag.forcefiles.update(job.output)
        await original(**options)

    @patch(dag)
    async def clean(original: Any, **options: Any) -> None:
        """Keep the runs from --delete-all-output, as their logs may no longer give results."""
        for job in list(filter(is_training, dag.jobs)):
            dag.delete_job(job, recursive=False)
        await original(**options)

    @patch(dag)
    async def handle_log(original: Any, job: Any) -> None:
        """Leave no empty log for a runner's job that succeeded. Clusters have file quotas."""
        if job.name not in RUNNER_RULES or not all(Path(file).exists() for file in job.output):
            await original(job)


def _keep_own_records(workflow: Any, hooks: HooksByRule) -> None:
    """Keep Snakemake from recording or backing up the runner's jobs.

    Such a job may finish without its driver, and has its settings in its path. So no change of a
    rule makes it run again.
    """
    records = workflow.persistence
    rules = [workflow.get_rule(name) for name in RUNNER_RULES]

    def runner_rule_of(file: Any) -> str | None:
        return next((rule.name for rule in rules if rule.is_producer(str(file))), None)

    @patch(records)
    def metadata(original: Any, file: Any) -> Any:
        rule = runner_rule_of(file)
        return _record_of(str(file), rule) if rule and Path(file).exists() else original(file)

    @patch(records)
    def backup_output(original: Any, file: Path) -> None:
        if not runner_rule_of(file):
            original(file)

    @patch(records)
    def restore_output(original: Any, file: Path) -> bool:
        """Claim to have restored a result, or Snakemake would delete it after a failure."""
        return bool(runner_rule_of(file) or original(file))

    @patch(records)
    def started(original: Any, job: Any, *arguments: Any) -> None:
        if job.name not in RUNNER_RULES:
            original(job, *arguments)

    @patch(records)
    async def finished(original: Any, job: Any) -> None:
        if job.name not in RUNNER_RULES:
            await original(_WithoutInputs(job) if job.name in hooks else job)

    @patch(records)
    def input_changed(original: Any, job: Any, file: Any = None) -> Any:
        """Report no changed inputs for our rules, since a finished run is no longer an input."""
        return [] if job.name in hooks else original(job, file)


@cache
def _record_of(file: str, rule: str) -> MetadataRecord:
    """Return the record that --summary and --report show, made up from the folder's attempts."""
    attempts = folder_at(file.rpartition("/")[0]).read_attempts()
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
    """A finished job as Snakemake sees it while writing its record: the same, but with no inputs.

    Snakemake would take a checksum of each input, so of every run, for each table. It also caches
    params by job object, so this new object makes it store the present ones, not those from before
    the training.
    """

    job: Any
    input = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.job, name)
