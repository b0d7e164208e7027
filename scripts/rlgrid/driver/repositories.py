"""Which evaluations, videos, repositories and uploads a call asks Snakemake for."""

from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid import UserError
from rlgrid.driver.evaluations import Evaluations, Request
from rlgrid.files import fingerprint
from rlgrid.publish import groups, repository
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import RESULTS, JobFolder
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status, read_status
from rlgrid.sharing import staging
from rlgrid.study import Study
from rlgrid.terminal import plain_errors

VERSION = version("rlgrid")


class Purpose(NamedTuple):
    """Of an evaluation. For a video, `run` only stands for the trainer: the best is not known."""

    repo: str
    run: Run


class Repositories:
    def __init__(self, evaluations: Evaluations) -> None:
        self._evaluations, plan = evaluations, evaluations.plan
        self.plan, self.root = plan, plan.root
        self.worktree = evaluations.worktree
        self.publishes = False
        self.settings = plan.study.file.publish
        self.failed: set[str] = set()
        self.without_video: set[str] = set()

    @property
    def study(self) -> Study:
        return self.plan.study

    def follow_plan(self) -> None:
        """It has other runs than at first."""
        for known in ("groups", "_ranking", "_purposes"):
            vars(self).pop(known, None)

    @cached_property
    def groups(self) -> dict[str, groups.Group]:
        return {group.repo: group for group in groups.select(self.plan.study)}

    # What the rules ask.

    def publishable(self) -> list[str]:
        return [repo for repo in self.groups if self.seeds(repo) and repo not in self.failed]

    def ends(self, _: Any) -> list[Path]:
        with plain_errors():
            return list(map(self.end, self.publishable()))

    def scores(self, wildcards: Any) -> list[str]:
        return [folder.target for folder in self.scored(wildcards.repo)]

    def video(self, wildcards: Any) -> list[str]:
        folder = self.filmed(wildcards.repo)
        return [folder.target, str(folder.video.relative_to(self.root))] if folder else []

    # From a repository to its jobs, and back.

    def status(self, run: Run) -> Status:
        return read_status(run, RunFolder(self.root, run.id))

    def files_of(self, status: Status) -> list[Path]:
        with suppress(UserError):  # the job that needs them will say what is wrong
            files = staging.listed_files(status.run, status.folder) if status.result else {}
            return [path.relative_to(self.root) for path in files.values()]
        return []

    def unfinished(self, repo: str) -> list[Run]:
        """The seeds that this call will not finish."""
        runs = (run for run in self.groups[repo].runs if not self.plan.will_train(run.id))
        return [
            run for run in runs if not (self.plan.by_id[run.id].result or self.status(run).result)
        ]

    def seeds(self, repo: str) -> list[Run]:
        """Those that go into the repository: all or, unless `finished_only`, none."""
        if repo not in self.groups:
            return []
        missing = {run.id for run in self.unfinished(repo)}
        runs = [run for run in self.groups[repo].runs if run.id not in missing]
        return runs if self.settings.finished_only or not missing else []

    def folder(self, repo: str) -> Path:
        return RESULTS / "publish" / self.study.folder_name / repo

    def end(self, repo: str) -> Path:
        """The last file that publishing it makes."""
        if groups.destination(self.study):
            return RESULTS / "uploads" / self.study.folder_name / f"{repo}.txt"
        return self.folder(repo) / repository.CARD

    def scored(self, repo: str) -> list[JobFolder]:
        """Fresh episodes if every seed's trainer can play them, or else the training logs."""
        if not (seeds := self.seeds(repo)):
            with plain_errors():
                raise UserError(f"{repo} is no repository that this study can publish now.")
        if all(run.trainer["evaluate"] for run in seeds):
            ids = (self._id(run.id, run, run.trainer["evaluate"]) for run in seeds)
            return [EvaluationFolder(self.root, id) for id in ids]
        return [RunFolder(self.root, run.id) for run in seeds]

    def filmed(self, repo: str) -> EvaluationFolder | None:
        seeds = self.seeds(repo)
        wanted = self.settings.video and repo not in self.without_video
        if not (wanted and all(run.trainer["video"] for run in seeds)):
            return None
        first, scored = seeds[0], [folder.id for folder in self.scored(repo)]
        ranked = self.study.rank_by, [entry.folder.id for entry in self.ranking(repo)]
        scales = self.study.scale(first.env), self.study.scale(first.env, self.study.rank_by)
        score = self.study.ranking(first.env).score
        choosing = scored, ranked, first.trainer["metrics"], scales, *(score or ())
        place = f"{first.id.rpartition('/')[0]}/best"
        return EvaluationFolder(self.root, self._id(place, first, first.trainer["video"], choosing))

    def ranking(self, repo: str) -> list[Request]:
        """The study's evaluations that choose its seed."""
        return [self._ranking[run.id] for run in self.seeds(repo) if run.id in self._ranking]

    def chosen_by(self, entry: Request) -> list[str]:
        ranks = self.publishes and self.study.ranking_evaluation in entry.names
        return [repo for repo in self.groups if entry in self.ranking(repo)] if ranks else []

    @cached_property
    def _ranking(self) -> dict[str, Request]:
        wanted, name = self._evaluations.wanted.values(), self.study.ranking_evaluation
        return {entry.run.id: entry for entry in wanted if name in entry.names}

    def purpose(self, name: str) -> Purpose:
        if name not in self._purposes:
            with plain_errors():
                raise UserError(f"{name} is no evaluation of the study {self.study.name!r}.")
        return self._purposes[name]

    @cached_property
    def _purposes(self) -> dict[str, Purpose]:
        purposes = {}
        for repo in self.publishable():
            seeds = self.seeds(repo)
            for folder, run in zip(self.scored(repo), seeds, strict=True):
                purposes[folder.id] = Purpose(repo, run)
            if video := self.filmed(repo):
                purposes[video.id] = Purpose(repo, seeds[0])
        return purposes

    def _id(self, place: str, run: Run, command: list[str] | None, *more: object) -> str:
        trainer = run.trainer
        software = trainer["python"], trainer["conda"], trainer["container"], VERSION
        given = command, trainer["files"], self.settings.verbatim, self.settings.episodes
        with plain_errors():
            return self._evaluations.id_of(
                f"{place}/{fingerprint(software, given, more)[:12]}", run
            )
