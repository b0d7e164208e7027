"""Every group from its finished runs to a repository, several at a time."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from rlgrid import UserError
from rlgrid.publish import card, choice, contents, curve, groups, repository, staging, stopping
from rlgrid.publish.commands import Commands
from rlgrid.publish.hub import Account
from rlgrid.publish.privacy import Privacy
from rlgrid.publish.repository import CARD, CURVE, MANIFEST, VIDEO, Manifest
from rlgrid.runs.folder import RESULTS
from rlgrid.runs.run import folder_name
from rlgrid.runs.status import Status
from rlgrid.study import Study
from rlgrid.terminal import console, errors

PUBLISH = RESULTS / "publish"
CACHE = PUBLISH / ".cache"  # by run, so that studies and trials share it


class Publisher:
    def __init__(self, study: Study, statuses: list[Status], root: Path) -> None:
        self.study, self.root, self.settings = study, root, study.file.publish
        self.statuses = {status.run.id: status for status in statuses}
        self.output = PUBLISH / folder_name(study.output_name)
        hub = groups.destination(study)
        self.account = Account(hub, study.source) if hub else None
        hosts = {s.result.provenance.get("host") or "" for s in statuses if s.result}
        self.privacy = Privacy(root, hosts, [self.account.token] if self.account else [])

    def publish_all(self) -> bool:
        selected = groups.select(self.study)
        ready = {group.repo: seeds for group in selected if (seeds := self._finished(group))}
        for folder in (self.root / self.output).glob("*/"):
            if folder.name not in ready:
                repository.remove(folder)
        (self.root / CACHE).mkdir(parents=True, exist_ok=True)
        console.print(f"\nPublishing {len(ready)} of {len(selected)} models", style="bold")
        with ThreadPoolExecutor(self.settings.parallel) as pool:
            try:
                done = sum(pool.map(lambda g: self._publish(g, ready.get(g.repo, [])), selected))
            except stopping.Stopped:
                return False
            except KeyboardInterrupt:
                stopping.asked.set()
                raise
        if done and not self.account:
            console.print(f"Nothing was uploaded. {self._how_to_upload()}")
        return 0 < done == len(ready if self.settings.finished_only else selected)

    def _finished(self, group: groups.Group) -> list[Status]:
        seeds = [self.statuses[run.id] for run in group.runs if self.statuses[run.id].result]
        return seeds if self.settings.finished_only or len(seeds) == len(group.runs) else []

    def _publish(self, group: groups.Group, finished: list[Status]) -> bool:
        stopping.pause()
        if not finished:
            waiting = [str(run.seed) for run in group.runs if not self.statuses[run.id].result]
            problem = f"{group} is not published. Seeds not finished: {', '.join(waiting)}."
            errors.print(problem, style="yellow")
            return False
        folder = self.root / self.output / group.repo
        manifest = None
        try:
            with TemporaryDirectory(dir=self.root / CACHE) as draft:
                manifest, headline = self._build(group, finished, Path(draft))
                repository.install(Path(draft), folder, manifest)
            place = self.account and self.account.upload(folder, manifest)
        except (UserError, OSError) as error:
            if not manifest:  # what an earlier call built no longer describes these runs
                repository.remove(folder)
            errors.print(f"{group} is not published: {error}", style="red")
            return False
        place = place or f"in {self.output / group.repo}"
        console.print(f"{group}: {headline}, {place}", style="green")
        return True

    def _build(
        self, group: groups.Group, finished: list[Status], draft: Path
    ) -> tuple[Manifest, str]:
        seeds = choice.score_seeds(
            [Commands(s, self.root / CACHE, self.settings, self.privacy) for s in finished]
        )
        best = choice.best(seeds, self.study.normalize.get(group.runs[0].env))
        run, files = best.status.run, dict(best.commands.files)
        if taken := files.keys() & {CARD, CURVE, MANIFEST}:
            key = f"trainers.{run.trainer['name']}.files"
            raise UserError(f"{key} matches {min(taken)}, which rlgrid writes itself")
        if run.trainer["video"] and self.settings.video:
            try:
                files[VIDEO] = best.commands.video()
            except UserError as error:
                errors.print(f"{group} gets no video: {error}", style="yellow")
        staging.stage(files, draft, self.privacy, self.settings.verbatim)
        curve.draw(finished, best.status, draft / CURVE)

        names = sorted([*files, CARD, CURVE, MANIFEST])
        repo = f"{self.account.owner}/{group.repo}" if self.account else None
        statuses = list(self.statuses.values())
        page = card.Card(
            self.study, statuses, group, seeds, best, sorted(files), repo, self.privacy
        )
        (draft / CARD).write_text(page.text(), encoding="utf-8")
        manifest = Manifest(study=self.study.name, env=page.env, model=page.label, files=names)
        (draft / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
        for name in names:
            if contents.holds(draft / name, self.privacy.secrets):
                source = "the study's settings" if name == CARD else f"seed {run.seed}"
                raise UserError(f"{name} holds an access token or key, from {source}")
        return manifest, f"seed {run.seed}, mean reward {page.mean_reward}"

    def _how_to_upload(self) -> str:
        if self.settings.hub:
            return (
                "A call with --config uploads only if it does no more than select envs or models."
            )
        return (
            "To upload them to the Hugging Face Hub as private repositories, run `hf auth login`, "
            f"add `publish: {{hub: {{}}}}` to {self.study.source.path}, and run this again."
        )
