"""Studies whose runs are written straight into their folders, and published in this process.

The jobs are taken in turn, without Snakemake, which test_publish_rules.py drives.
"""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import loopback_hub
import pytest

from rlgrid import UserError
from rlgrid.code.worktree import Worktree
from rlgrid.driver.agenda import Agenda
from rlgrid.driver.evaluating import Evaluating
from rlgrid.driver.evaluations import Evaluations
from rlgrid.driver.plan import Plan
from rlgrid.driver.publishing import Publishing
from rlgrid.driver.repositories import Repositories
from rlgrid.publish import hub as client
from rlgrid.runner.devices.allocation import ResourceRequest
from rlgrid.runner.evaluation import evaluate
from rlgrid.runs import scoring
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.study import ResolvedStudy, load_study

PLAYER = "python -S {root}/publish_player.py JOB {model_dir} {episodes} {output}"
TRAINER = {
    "command": "python {root}/train.py {params}",
    "files": ["model.json", "extra/*"],
    "evaluate": PLAYER.replace("JOB", "evaluate"),
    "video": PLAYER.replace("JOB", "video"),
}
LOGS_ONLY = {"evaluate": None, "video": None}
HOST = "node17.cluster.example"
COMMIT = "0123abcd" * 5


class Bench:
    def __init__(self, root, capsys):
        self.root, self._capsys = root, capsys
        root.mkdir()
        shutil.copy(Path(__file__).with_name("publish_player.py"), root)

    def write(self, trainer=None, config=(), **settings):
        defaults = {"name": "s", "envs": ["A"], "models": ["m"], "seeds": 1, "steps": 10}
        trainers = {"trainer": "t", "trainers": {"t": TRAINER | (trainer or {})}}
        (self.root / "config.yaml").write_text(json.dumps(defaults | trainers | settings, indent=1))
        self.study = ResolvedStudy.of(load_study(self.root / "config.yaml", config))
        return self

    def finish(
        self,
        model=lambda run: [run.seed, 10],
        files=None,
        score=lambda run: 100 + run.seed,
        logged=lambda run: {},
    ):
        """A run logs its `score`. It stays unfinished if `model` gives None for it."""
        for run in self.study.runs:
            if model(run) is None:
                continue
            folder = RunFolder(self.root, run.id)
            folder.write_run(run)
            rows = [{"step": 5, "return": 0}, {"step": 10, "return": score(run), **logged(run)}]
            contents = {
                "metrics.jsonl": "".join(json.dumps(row) + "\n" for row in rows).encode(),
                "model.json": json.dumps(model(run)).encode(),
                **(files or {}),
            }
            for name, content in contents.items():
                (folder.work / name).parent.mkdir(parents=True, exist_ok=True)
                (folder.work / name).write_bytes(content)
            folder.trained.touch()
            scoring.store(run, folder)
            facts = {"commits": [COMMIT], "provenance": {"commit": COMMIT, "host": HOST}}
            folder.write_result(replace(folder.read_result(), **facts))
        return self

    def check(self):
        plan = Plan(self.study, self.root, Agenda(trains=False, publishes=True))
        self.worktree = Worktree(self.study, self.root)
        self.evaluations = Evaluations(plan, self.worktree)
        repositories = Repositories(plan, self.evaluations, self.worktree)
        self.stage = Publishing(plan, repositories)
        self.evaluating = Evaluating(self.evaluations, repositories)
        self.stage.check()

    def _job(self, rule, wildcards, output, work):
        log = self.root / "job.log"
        log.write_text("")
        job = SimpleNamespace(name=rule, wildcards=wildcards, output=[str(output)], log=[log])
        job.dag = SimpleNamespace(reason=lambda _: SimpleNamespace(missing_output=[]))
        stage = self.evaluating if rule in ("evaluate", "video") else self.stage
        try:
            stage.starting(job)
            if work() is not False:
                return stage.succeeded(job)
        except UserError as error:
            log.write_text(str(error))
        return stage.failed(job, request_retry=lambda reason: None)

    def _evaluate(self, rule, folder):
        names = dict(zip(("env", "model", "run", "settings"), folder.id.split("/"), strict=False))
        never_stop = SimpleNamespace(
            reason=None, raise_if_taken_over=lambda: None, wait_for_late_signal=lambda _: None
        )
        if isinstance(folder, EvaluationFolder):
            wildcards = SimpleNamespace(**names)
            self._job(
                rule,
                wildcards,
                folder.target,
                lambda: evaluate(folder, ResourceRequest(), never_stop),
            )

    def _publish(self, repo):
        stage, repos, wildcards = self.stage, self.stage.repos, SimpleNamespace(repo=repo)
        for folder in repos.score_folders(repo):
            self._evaluate("evaluate", folder)
        if repo not in repos.failed and (folder := repos.video_folder(repo)):
            self._evaluate("video", folder)
        repos.folder(repo).mkdir(parents=True, exist_ok=True)
        log = f"results/logs/{self.study.folder_name}/repository/{repo}.log"
        if repo not in repos.failed:
            self._job("repository", wildcards, "", lambda: stage.build(repo, log))
        if repo not in repos.failed and (end := repos.final_output(repo)).suffix == ".txt":
            self._job("upload", wildcards, end, lambda: stage.upload(repo, end))

    def publish(self, succeeds=True):
        """Returns what it printed."""
        self.check()
        self.worktree.draft.save()
        for entry in self.evaluations.to_do.values():
            self._evaluate("evaluate", entry.folder)
        for repo in self.stage.repos.publishable():
            self._publish(repo)
        succeeded = self.stage.summarize_and_tidy()
        output = "".join(self._capsys.readouterr())
        assert succeeded == succeeds, output
        return output

    def repos(self, study="s"):
        return sorted(path.name for path in (self.root / "results/publish" / study).glob("*"))

    def files(self, repo="s-m-A", study="s"):
        folder = self.root / "results/publish" / study / repo
        found = (path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in found}

    def card(self, repo="s-m-A", study="s"):
        return self.files(repo, study)["README.md"].decode()

    def played(self):
        return sorted((self.root / "played").read_text().split())


@pytest.fixture
def bench(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("NETRC", os.devnull)
    made = Bench(tmp_path / "my study", capsys)
    monkeypatch.chdir(made.root)
    return made


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", os.devnull)
    monkeypatch.setattr(client, "PAUSES", (0, 0, 0))
    with loopback_hub.serving(monkeypatch, tmp_path / "hf") as server:
        yield server
