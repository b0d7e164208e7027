"""Starting, following and explaining the jobs that play a model, for the study or a repository."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid.backends.hooks import RuleHooks, job_id, last_words
from rlgrid.backends.queues import queue_of
from rlgrid.backends.retries import AskAgain, outlook
from rlgrid.driver.evaluations import Evaluations, Request
from rlgrid.driver.publishing import Publishing
from rlgrid.files import write_json, write_text
from rlgrid.runs import scoring
from rlgrid.runs.evaluations import EvaluationFolder, for_evaluation
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.requests import stop_requests
from rlgrid.runs.run import Run
from rlgrid.study.evaluations import outcome_in
from rlgrid.study.values import MAX_RUNS
from rlgrid.terminal import console
from rlgrid.terminal.evaluations import describe

AHEAD_OF_TRAINING = 100 * MAX_RUNS


class Failure(NamedTuple):
    cause: str
    lasting: bool  # another try would end the same way
    of_command: bool = False  # rather than of its job


class Evaluating(RuleHooks):
    def __init__(self, evaluations: Evaluations, publishing: Publishing) -> None:
        self._study, self._publishing, self._repos = evaluations, publishing, publishing.repos
        self._root = evaluations.plan.root
        self._earlier_attempts: dict[str, int] = {}
        self.endings = 0

    # What the rules ask.

    def run(self, wildcards: Any) -> Run:
        own = self._own(_id(wildcards))
        return own.run if own else for_evaluation(self._repos.purpose(_id(wildcards)).run)

    def model_files(self, wildcards: Any) -> list[Path]:
        """The study's own are judged before the DAG is built, and by content."""
        if self._own(_id(wildcards)):
            return []
        return self._repos.files_of(self._repos.status(self.run(wildcards)))

    def scores_behind_video(self, wildcards: Any) -> list[str]:
        repo = self._repos.purpose(_id(wildcards)).repo
        scored = [folder.target for folder in self._repos.scored(repo)]
        return scored + [e.folder.target for e in self._repos.ranking(repo)]

    def priority(self, wildcards: Any) -> int:
        return AHEAD_OF_TRAINING if self._own(_id(wildcards)) else 0

    # Around the jobs.

    def must_run(self, job: Any) -> bool | None:
        return job_id(job) in self._study.to_do if self._own(job_id(job)) else None

    def starting(self, job: Any) -> None:
        folder, own = self._folder(job), self._own(job_id(job))
        order = own.order() if own else self._publishing.order(job.name, folder.id)
        # Snakemake wants it done anew, so no earlier outcome may come back.
        if (earlier := folder.read_job()) and earlier.ended:
            queue_of(earlier.backend).forget(folder, earlier)
        if folder.target not in job.dag.reason(job).missing_output:  # or another study just made it
            folder.result_json.unlink(missing_ok=True)
        for said in (folder.failure, folder.runner_log):
            said.unlink(missing_ok=True)
        stop_requests(self._root).discard(folder.id)
        folder.write(order)
        ended = [attempt for attempt in folder.read_attempts() if attempt.outcome != "running"]
        self._earlier_attempts[folder.id] = ended[-1].number if ended else 0
        result = scoring.stored_result(order.run, RunFolder(self._root, order.run.id))
        if result and result.score is None:  # it may have saved no model, and no job is sent
            write_json(folder.result_json, {"returns": []})

    def succeeded(self, job: Any) -> None:
        if own := self._own(job_id(job)):
            self._announce(own)

    def failed(self, job: Any, ask_again: AskAgain) -> None:
        folder, own = self._folder(job), self._own(job_id(job))
        if folder.id in stop_requests(self._root):
            return
        cause, lasting, of_command = self._why_failed(job, folder)
        if not lasting and (wait := ask_again("failure")) is not None:
            if wait >= 1:
                console.print(
                    f"`{job.name}` of {folder.id}: {cause}. {outlook(wait)}", style="yellow"
                )
            return
        if not own:
            if of_command:
                seed = folder.read().run.seed
                cause = f"`{job.name}` of seed {seed} {cause}. See {folder.latest_log}"
            self._publishing.give_up(job.name, self._repos.purpose(folder.id).repo, cause)
            return
        with suppress(OSError):
            write_text(folder.failure, f"{'it ' * of_command}{cause}\n", durable=False)
        self._announce(own)
        for repo in self._repos.chosen_by(own):
            problem = f"{own.names[0]} failed for {own.found.status.run}"
            self._publishing.give_up(job.name, repo, problem)

    def _announce(self, own: Request) -> None:
        self._study.note_change()
        self.endings += 1
        count = f"[{self.endings}/{len(self._study.to_do)}]"
        outcome = outcome_in(own.folder)
        words = describe(own.found.status.run, ", ".join(own.names), outcome)
        console.print(f"{count} {words}", style="red" if outcome.score is None else "green")

    def _why_failed(self, job: Any, folder: EvaluationFolder) -> Failure:
        attempts, record = folder.read_attempts(), folder.read_job()
        if said := last_words(job):
            return Failure(said.rstrip("."), lasting=True)
        if record and record.cause and record.attempts == len(attempts):
            return Failure(record.cause.rstrip("."), record.verdict in ("cancelled", "refused"))
        if len(attempts) <= self._earlier_attempts.get(folder.id, 0):
            return Failure("its job ended before the command began", lasting=False)
        cause = " ".join((attempts[-1].error or "was killed without warning").split())
        return Failure(cause.rstrip("."), attempts[-1].outcome == "rejected", of_command=True)

    def _own(self, id: str) -> Request | None:
        return self._study.wanted.get(id)

    def _folder(self, job: Any) -> EvaluationFolder:
        return EvaluationFolder(self._root, job_id(job))


def _id(wildcards: Any) -> str:
    return f"{wildcards.env}/{wildcards.model}/{wildcards.run}/{wildcards.settings}"
