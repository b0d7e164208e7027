"""What is out of date."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.persistence import RECORD_FORMAT_VERSION, MetadataRecord
from snakemake.settings.types import RerunTrigger

from rlgrid.backends.hooks import RUNNER_RULES, id_of_output, trains
from rlgrid.backends.patches.tools import HooksByRule, patch
from rlgrid.runs.evaluations import folder_of_job


def consult(workflow: Any, hooks: HooksByRule) -> None:
    """Have every DAG ask the stages before it decides what to run."""

    @patch(workflow)
    def _prepare_dag(original: Any, *arguments: Any, **options: Any) -> None:
        original(*arguments, **options)
        _decide_with(workflow.dag, hooks)
        _keep_own_records(workflow, hooks)


def _decide_with(dag: Any, hooks: HooksByRule) -> None:
    records, triggers = dag.workflow.persistence, dag.workflow.rerun_triggers

    def is_stale(job: Any) -> bool:
        """Where Snakemake would let a table pass that may be of other runs."""
        if not (records.has_metadata(job) and all(Path(file).exists() for file in job.output)):
            return True
        return RerunTrigger.PARAMS not in triggers and bool(records.params_changed(job))

    @patch(dag)
    async def update_needrun(original: Any, **options: Any) -> None:
        for job in (job for job in dag.jobs if job.name in hooks and not dag.finished(job)):
            verdict = hooks[job.name].must_run(job)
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

    @patch(dag)
    async def handle_log(original: Any, job: Any) -> None:
        """Snakemake would leave an empty log for each run, and clusters have quotas of files."""
        if job.name not in RUNNER_RULES or not all(Path(file).exists() for file in job.output):
            await original(job)


def _keep_own_records(workflow: Any, hooks: HooksByRule) -> None:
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
            await original(_WithoutInputs(job) if job.name in hooks else job)

    @patch(records)
    def input_changed(original: Any, job: Any, file: Any = None) -> Any:
        """A run leaves the inputs when it finishes. The params say which runs count."""
        return [] if job.name in hooks else original(job, file)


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
