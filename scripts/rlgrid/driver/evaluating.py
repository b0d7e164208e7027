"""Following the jobs that evaluate a model or record its video."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid.backends.hooks import RuleHooks, job_id, last_log_line
from rlgrid.backends.queues import queue_of
from rlgrid.backends.retries import RequestRetry, describe_retry
from rlgrid.driver.evaluations import EvaluationRequest, Evaluations
from rlgrid.driver.repositories import Repositories
from rlgrid.files import write_json, write_text
from rlgrid.runs import scoring
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.requests import stop_requests
from rlgrid.runs.run import Run
from rlgrid.study.evaluations import outcome_in
from rlgrid.study.sections.values import MAX_RUNS
from rlgrid.terminal import console
from rlgrid.terminal.evaluations import describe

AHEAD_OF_TRAINING = 100 * MAX_RUNS  # a priority


class Failure(NamedTuple):
    cause: str
    is_final: bool  # another try would end the same way
    by_command: bool = False  # the trainer's command failed, and not the job around it


class Evaluating(RuleHooks):
    """The hooks of the rules `evaluate` and `video`."""

    def __init__(self, evaluations: Evaluations, repositories: Repositories) -> None:
        self._evaluations, self._repos = evaluations, repositories
        self._earlier_attempts: dict[str, int] = {}  # by folder, before its present job
        self.endings = 0  # of the study's own evaluations

    # What the rules ask.

    def run(self, wildcards: Any) -> Run:
        return self._request(_id(wildcards)).evaluation.run

    def model_files(self, wildcards: Any) -> list[Path]:
        """Return the model files as inputs, for publishing only. The study's use a digest."""
        request = self._request(_id(wildcards))
        return self._repos.files_of(self._repos.status(request.trained)) if request.repo else []

    def scores_behind_video(self, wildcards: Any) -> list[str]:
        repo = self._request(_id(wildcards)).repo
        assert repo
        ranking = [request.folder for request in self._repos.ranking(repo)]
        return [folder.target for folder in [*self._repos.score_folders(repo), *ranking]]

    def priority(self, wildcards: Any) -> int:
        return AHEAD_OF_TRAINING if _id(wildcards) in self._evaluations.requests else 0

    # Around the jobs.

    def must_run(self, job: Any) -> bool | None:
        if job_id(job) not in self._evaluations.requests:
            return None
        return job_id(job) in self._evaluations.to_do

    def starting(self, job: Any) -> None:
        request = self._request(job_id(job))
        if request.repo:
            self._repos.prepare(request)
        folder = request.folder
        # A result that Snakemake saw is to be replaced, so it is removed. If Snakemake saw none,
        # any that is there now was just made by another study, and stays.
        _clear(folder, with_result=folder.target not in job.dag.reason(job).missing_output)
        request.write()
        ended = [attempt for attempt in folder.read_attempts() if attempt.outcome != "running"]
        self._earlier_attempts[folder.id] = ended[-1].number if ended else 0

        run = request.evaluation.run
        result = scoring.stored_result(run, RunFolder(folder.root, run.id))
        if result and result.score is None:  # a diverged run may have no model, so no job is sent
            write_json(folder.result_json, {"returns": []})

    def succeeded(self, job: Any) -> None:
        if (request := self._request(job_id(job))).names:  # the study's, not a repository's
            self._note_and_print_end(request)

    def failed(self, job: Any, request_retry: RequestRetry) -> None:
        request = self._request(job_id(job))
        folder = request.folder
        if folder.id in stop_requests(folder.root):
            return
        failure = self._why_failed(job, folder)
        wait = None if failure.is_final else request_retry("failure")
        if wait is None:
            self._give_up(request, failure)
        elif wait >= 1:
            said = f"`{job.name}` of {folder.id}: {failure.cause}. {describe_retry(wait)}"
            console.print(said, style="yellow")

    def _give_up(self, request: EvaluationRequest, failure: Failure) -> None:
        """Say that the evaluation has failed, and drop what was to be published with it."""
        folder, command, cause = request.folder, request.evaluation.command, failure.cause
        if request.names:  # it is one of the study's `evaluations`
            with suppress(OSError):
                stored = f"it {cause}\n" if failure.by_command else f"{cause}\n"
                write_text(folder.failure, stored, durable=False)
            self._note_and_print_end(request)
            cause = f"{request.names[0]} failed for {request.trained}"
        elif failure.by_command:
            seed = request.evaluation.run.seed
            cause = f"`{command}` of seed {seed} {cause}. See {folder.latest_log}"
        for repo in self._repos.needing(request):
            self._repos.give_up(command, repo, cause)

    def _note_and_print_end(self, request: EvaluationRequest) -> None:
        self._evaluations.note_change()
        self.endings += 1
        count = f"[{self.endings}/{len(self._evaluations.to_do)}]"
        outcome = outcome_in(request.folder)
        words = describe(request.trained, ", ".join(request.names), outcome)
        console.print(f"{count} {words}", style="red" if outcome.score is None else "green")

    def _why_failed(self, job: Any, folder: EvaluationFolder) -> Failure:
        attempts, record = folder.read_attempts(), folder.read_job()
        if said := last_log_line(job):
            return Failure(said.rstrip("."), is_final=True)
        if record and record.cause and record.attempts == len(attempts):  # no attempt since
            return Failure(record.cause.rstrip("."), record.verdict in ("cancelled", "refused"))
        if len(attempts) <= self._earlier_attempts.get(folder.id, 0):
            return Failure("its job ended before the command began", is_final=False)
        cause = " ".join((attempts[-1].error or "was killed without warning").split())
        return Failure(cause.rstrip("."), attempts[-1].outcome == "rejected", by_command=True)

    def _request(self, id: str) -> EvaluationRequest:
        return self._evaluations.requests.get(id) or self._repos.request(id)


def _clear(folder: EvaluationFolder, with_result: bool) -> None:
    """Remove what earlier jobs left, also on their backend, which could bring it back."""
    earlier = folder.read_job()
    if earlier and earlier.ended:
        queue_of(earlier.backend).forget(folder, earlier)
    if with_result:
        folder.result_json.unlink(missing_ok=True)
    folder.failure.unlink(missing_ok=True)
    folder.runner_log.unlink(missing_ok=True)
    stop_requests(folder.root).discard(folder.id)


def _id(wildcards: Any) -> str:
    return f"{wildcards.env}/{wildcards.model}/{wildcards.run}/{wildcards.settings}"
