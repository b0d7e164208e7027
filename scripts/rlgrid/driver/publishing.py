"""Following the jobs that build and upload repositories, or send to W&B and MLflow."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlgrid import UserError, publish
from rlgrid.backends.hooks import RuleHooks, last_log_line
from rlgrid.backends.retries import RequestRetry
from rlgrid.driver.plan import Plan
from rlgrid.driver.repositories import Repositories
from rlgrid.files import fingerprint, last_lines, source_digest, stamp, write_text
from rlgrid.publish import groups, repository
from rlgrid.runs.folder import report_folder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run
from rlgrid.study.checks import evaluation_commands
from rlgrid.terminal import console, errors
from rlgrid.tracking import links, syncing

if TYPE_CHECKING:
    from rlgrid.publish.hub import Account

INCOMPLETE = "Not everything reached the trackers. `snakemake sync` sends the rest."


class Publishing(RuleHooks):
    """The hooks of the rules that build and upload repositories, and send files to trackers."""

    def __init__(self, plan: Plan, repositories: Repositories) -> None:
        self.plan, self.repos = plan, repositories
        self.settings = plan.study.file.publish
        self._account: Account | None = None
        self._uploads: set[str] = set()  # those that this call has tried

    def check(self) -> list[Run]:
        """Refuse what could not be published, and log in. Return the runs to be evaluated."""
        runs = [run for group in self.repos.groups.values() for run in group.runs]
        for run in runs:
            evaluation_commands.check_published(self.plan.study.source, run)
        if hub := groups.destination(self.plan.study):
            from rlgrid.publish.hub import Account  # the Hub's client is slow to load

            self._account = Account(hub, self.plan.study.source)
            self._account.warn_of_daily_limit(self.repos.groups)
        evaluated = (run for run in runs if run.trainer["evaluate"] or run.trainer["video"])
        return list(map(self.repos.as_evaluated, evaluated))

    # What the rules ask.

    def contents_digest(self, wildcards: Any) -> str:
        """Return a digest of all that a repository's files depend on."""
        study, repos = self.plan.study, self.repos
        seeds = [
            (s.key, s.run.trainer, links(s.folder), list(map(stamp, repos.files_of(s))))
            for s in map(repos.status, repos.seeds(wildcards.repo))
        ]
        return fingerprint(
            (seeds, repos.scores(wildcards), repos.video(wildcards)),
            [entry.folder.id for entry in repos.ranking(wildcards.repo)],
            [run.seed for run in repos.groups[wildcards.repo].runs],
            (study.name, study.source.path, study.source.changes),
            (study.normalize, study.file.report),
            (self.settings, self._account.owner if self._account else None, source_digest(publish)),
        )

    def build(self, repo: str, log: str) -> None:
        """Write a repository's folder, and its headline to the rule's log."""
        from rlgrid.publish.building import build  # matplotlib is slow to load

        group, video = self.repos.groups[repo], self.repos.video_folder(repo)
        folder = self.plan.root / self.repos.folder(repo)
        statuses = [status for status in self.plan.latest() if status.run.is_compared]
        headline = build(
            self.plan.study,
            statuses,
            group,
            self.repos.scored_seeds(repo),
            video,
            folder,
            self._account,
        )
        write_text(Path(log), f"{headline}\n", durable=False)

    def upload(self, repo: str, receipt: str) -> None:
        if not self._account:
            raise UserError("only `snakemake publish_all` uploads, and only with `publish.hub`")
        outcome = self._account.upload(self.repos.folder(repo))
        write_text(Path(receipt), f"{outcome}\n", durable=False)

    # Around the jobs.

    def must_run(self, job: Any) -> bool | None:
        """Upload each repository once per call, and build one again if it is incomplete."""
        if job.name == "upload":
            return job.wildcards.repo not in self._uploads
        if job.name == "repository" and not repository.is_whole(Path(job.output[0]).parent):
            return True
        return None

    def succeeded(self, job: Any) -> None:
        if job.name == "upload":
            self._uploads.add(job.wildcards.repo)

    def failed(self, job: Any, request_retry: RequestRetry) -> None:
        if job.name == "upload":
            self._uploads.add(job.wildcards.repo)
        self.repos.give_up(job.name, job.wildcards.repo, last_log_line(job))

    def stopping(self) -> None:
        if self._account:
            self._account.stop()

    def summarize_and_tidy(self) -> bool:
        """Say how each repository has fared, and remove incomplete or dropped ones.

        Return whether some were published, none failed and, unless `finished_only`, none waits.
        """
        repos, done = self.repos, self.repos.publishable()
        console.print(f"\nPublished {len(done)} of {len(repos.groups)} models", style="bold")
        for repo in done:
            log = RESULTS / "logs" / self.plan.study.folder_name / "repository" / f"{repo}.log"
            place = [f"in {repos.folder(repo)}"]
            if self._account:
                place = last_lines(repos.final_output(repo), 1)
            facts = ", ".join([*last_lines(log, 1), *place])
            console.print(f"{repos.groups[repo]}: {facts}", style="green")
        waiting = [repo for repo in repos.groups if not repos.seeds(repo)]
        for repo in waiting:
            seeds = ", ".join(str(run.seed) for run in repos.unfinished(repo))
            problem = f"{repos.groups[repo]} is not published. Seeds not finished: {seeds}."
            errors.print(problem, style="yellow")
        if done and not self._account:
            console.print(f"Nothing was uploaded. {groups.how_to_upload(self.plan.study)}")
        succeeded = bool(done) and not repos.failed and (self.settings.finished_only or not waiting)
        self._tidy_other_folders(built={*done, *self._uploads}, succeeded=succeeded)
        return succeeded

    def _tidy_other_folders(self, built: set[str], succeeded: bool) -> None:
        """Remove earlier calls' repositories if incomplete, or dropped by a call that succeeded."""
        for folder in sorted(self.repos.folder("").glob("*/")):
            if folder.name in built:
                continue
            group = self.repos.groups.get(folder.name)
            if not repository.is_whole(folder):
                repository.remove(folder)
            elif group:
                console.print(f"{group} keeps its earlier repository, in {folder}.", style="yellow")
            elif succeeded:
                repository.remove(folder)
                console.print(f"Removed {folder}, which the study no longer publishes.")

    # The rules `sync` and `publish_all`.

    def sync(self) -> None:
        if not syncing.sync_study(self.plan.study, self.plan.latest()):
            raise UserError(INCOMPLETE)

    def send_report(self) -> None:
        folder = report_folder(self.plan.root, self.plan.study.output_name)
        if not syncing.sync_report(self.plan.study, folder):
            raise UserError(INCOMPLETE)
