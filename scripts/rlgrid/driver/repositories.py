"""Which repositories a call publishes, and the evaluations and videos that they need."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from rlgrid import UserError
from rlgrid.code.worktree import Worktree
from rlgrid.driver.evaluations import EvaluationRequest, Evaluations
from rlgrid.driver.plan import Plan
from rlgrid.files import fingerprint
from rlgrid.publish import choice, groups, repository
from rlgrid.runs.evaluations import PUBLISHED_SEED, EvaluationFolder, EvaluationJob, for_evaluation
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import RESULTS, JobFolder
from rlgrid.runs.run import Run, model_folder
from rlgrid.runs.status import Status, read_status
from rlgrid.sharing import staging
from rlgrid.terminal import errors, plain_errors

VERSION = version("rlgrid")
Command = Literal["evaluate", "video"]


class Repositories:
    """Plans one repository for each env × model. They are known by their names."""

    def __init__(self, plan: Plan, evaluations: Evaluations, worktree: Worktree) -> None:
        self._plan, self._evaluations, self._worktree = plan, evaluations, worktree
        self._root, self._settings = plan.root, plan.study.file.publish
        self.failed: set[str] = set()
        self._without_video: set[str] = set()
        self._requests: dict[str, EvaluationRequest] = {}  # by folder

    def follow_plan(self) -> None:
        """Forget what was derived from the plan, whose runs have changed."""
        for cached in ("groups", "_ranking_requests"):
            vars(self).pop(cached, None)

    @cached_property
    def groups(self) -> dict[str, groups.Group]:
        return {group.repo: group for group in groups.select(self._plan.study)}

    def publishable(self) -> list[str]:
        """Return the repositories whose seeds will be there, and for which nothing has failed."""
        return [repo for repo in self.groups if self.seeds(repo) and repo not in self.failed]

    def give_up(self, rule: str, repo: str, cause: str) -> None:
        """Drop the repository, or only its video, since a job of that rule has failed."""
        group = self.groups[repo]
        if rule == "video":
            errors.print(f"{group} gets no video: {cause}", style="yellow")
            self._without_video.add(repo)
        elif repo not in self.failed:
            errors.print(f"{group} is not published: {cause}", style="red")
            self.failed.add(repo)

    # What the rules ask.

    def final_outputs(self, _: Any) -> list[Path]:
        with plain_errors():
            return list(map(self.final_output, self.publishable()))

    def scores(self, wildcards: Any) -> list[str]:
        return [folder.target for folder in self.score_folders(wildcards.repo)]

    def video(self, wildcards: Any) -> list[str]:
        folder = self.video_folder(wildcards.repo)
        return [folder.target, str(folder.video.relative_to(self._root))] if folder else []

    # A repository's runs and files.

    def status(self, run: Run) -> Status:
        return read_status(run, RunFolder(self._root, run.id))

    def files_of(self, status: Status) -> list[Path]:
        """Return the model files of a finished run, relative to the study folder."""
        with suppress(UserError):  # the job that needs them will say what is wrong
            files = staging.listed_files(status.run, status.folder) if status.result else {}
            return [path.relative_to(self._root) for path in files.values()]
        return []

    def unfinished(self, repo: str) -> list[Run]:
        """Return the seeds that have no result, and get none in this call."""
        runs = (run for run in self.groups[repo].runs if not self._plan.will_train(run.id))
        found_unfinished = (run for run in runs if not self._plan.by_id[run.id].result)
        return [run for run in found_unfinished if not self.status(run).result]

    def seeds(self, repo: str) -> list[Run]:
        """Return the runs to publish. If one stays unfinished: none, unless `finished_only`."""
        if repo not in self.groups:
            return []
        missing = {run.id for run in self.unfinished(repo)}
        if missing and not self._settings.finished_only:
            return []
        return [run for run in self.groups[repo].runs if run.id not in missing]

    def scored_seeds(self, repo: str) -> list[choice.ScoredSeed]:
        """Return the repository's seeds, unsorted, with the scores by which the best is chosen."""
        statuses = map(self.status, self.seeds(repo))
        return choice.with_metric_scores(
            list(map(choice.scored, statuses, self.score_folders(repo))), self._plan.study
        )

    def folder(self, repo: str) -> Path:
        return RESULTS / "publish" / self._plan.study.folder_name / repo

    def final_output(self, repo: str) -> Path:
        """Return the repository's last file: the upload's receipt with a Hub, or else its card."""
        if groups.destination(self._plan.study):
            return RESULTS / "uploads" / self._plan.study.folder_name / f"{repo}.txt"
        return self.folder(repo) / repository.CARD

    # A repository's evaluations.

    def score_folders(self, repo: str) -> list[JobFolder]:
        """Plan each seed's evaluation; return the folders, or the runs' without `evaluate`."""
        seeds = self.seeds(repo)
        if not seeds:
            with plain_errors():
                raise UserError(f"{repo} is no repository that this study can publish now.")
        if all(run.trainer["evaluate"] for run in seeds):
            return [self._plan_job(repo, run.id, run, "evaluate") for run in seeds]
        return [RunFolder(self._root, run.id) for run in seeds]

    def video_folder(self, repo: str) -> EvaluationFolder | None:
        """Plan the best seed's video, if it gets one. The id covers all that picks the seed."""
        seeds, study = self.seeds(repo), self._plan.study
        is_wanted = self._settings.video and repo not in self._without_video
        if not (is_wanted and all(run.trainer["video"] for run in seeds)):
            return None
        first, scored = seeds[0], [folder.id for folder in self.score_folders(repo)]
        ranked = study.rank_by, [request.folder.id for request in self.ranking(repo)]
        scales = study.scale(first.env), study.scale(first.env, study.rank_by)
        score = study.score(first.env, study.rank_by)
        choosing = scored, ranked, first.trainer["metrics"], scales, *(score or ())
        return self._plan_job(repo, f"{model_folder(first.id)}/best", first, "video", choosing)

    def ranking(self, repo: str) -> list[EvaluationRequest]:
        """Return the study's evaluations that choose the best seed, if `rank_by` names one."""
        by_run = self._ranking_requests
        return [by_run[run.id] for run in self.seeds(repo) if run.id in by_run]

    def needing(self, request: EvaluationRequest) -> list[str]:
        """Return the repositories that this call cannot complete without the evaluation."""
        if request.repo:
            return [request.repo]
        if self._plan.agenda.publishes and self._plan.study.ranking_evaluation in request.names:
            return [repo for repo in self.groups if request in self.ranking(repo)]
        return []

    def request(self, id: str) -> EvaluationRequest:
        if id not in self._requests:  # as when the call's target is the evaluation's own file
            for repo in self.publishable():
                self.score_folders(repo)
                self.video_folder(repo)
        if id not in self._requests:
            with plain_errors():
                raise UserError(f"{id} is no evaluation of the study {self._plan.study.name!r}.")
        return self._requests[id]

    def prepare(self, request: EvaluationRequest) -> None:
        """Store the snapshot for a job that starts. A video gets the best seed, now known."""
        assert request.repo
        if request.evaluation.command == "video":
            best = choice.best(self.scored_seeds(request.repo), self._plan.study).status.run
            request.evaluation = replace(request.evaluation, run=self.as_evaluated(best))
        self._worktree.draft.save()

    def as_evaluated(self, run: Run) -> Run:
        return for_evaluation(run, code=self._worktree.code)

    @cached_property
    def _ranking_requests(self) -> dict[str, EvaluationRequest]:
        requests, name = self._evaluations.requests.values(), self._plan.study.ranking_evaluation
        return {request.trained.id: request for request in requests if name in request.names}

    def _plan_job(
        self, repo: str, place: str, run: Run, command: Command, *more: object
    ) -> EvaluationFolder:
        """Note a job's request, and return its folder below `place`, such as a run's id.

        `more` is what else decides the outcome. The digest names stored folders: keep it stable.
        """
        trainer, settings = run.trainer, self._settings
        software = trainer["python"], trainer["conda"], trainer["container"], VERSION
        given = trainer[command], trainer["files"], settings.verbatim, settings.episodes
        start = f"{place}/{fingerprint(software, given, more)[:12]}"
        folder = self._evaluations.folder_for(start, run)
        if folder.id not in self._requests:
            # The first half of the episodes may choose the best seed. The second is reported.
            first, count = PUBLISHED_SEED, 2 * settings.episodes
            if command == "video":
                first, count = first + settings.episodes, settings.episodes
            job = EvaluationJob(
                self.as_evaluated(run), command, first, count, settings.timeout, settings.verbatim
            )
            self._requests[folder.id] = EvaluationRequest(folder, job, run, repo=repo)
        return folder
