"""Which code a call trains with, and what it says of the runs that other code has made."""

from collections.abc import Iterator
from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.backends.queues import survey
from rlgrid.code.differences import Differences
from rlgrid.code.worktree import Worktree
from rlgrid.driver import calls
from rlgrid.runner import software
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import HASH_LENGTH, Run
from rlgrid.runs.snapshot import SNAPSHOTS
from rlgrid.runs.status import LIVE, Status
from rlgrid.study import Study
from rlgrid.terminal import console, warn_unreachable
from rlgrid.terminal.text import duration, outdated, some

WITHOUT_ASKING_SECONDS = 600


class Code:
    def __init__(self, study: Study, root: Path) -> None:
        self.root = root
        self.wanted = WantedRuns(study, root, trains=True, carries_on=calls.carries_on(root, study))
        self.worktree = self.wanted.worktree

    def check(self, dry_run: bool = False) -> None:
        """Say what is outdated, and stop if it is too dear to train again unasked."""
        wanted = self.wanted
        if standing := wanted.current.outdated:
            console.print(f"{outdated(standing)} They stand, and keep their code.", style="yellow")
        if wanted.call or not wanted.resolver.editions.has_replaced:
            return
        if not (old := wanted.standing.outdated):
            return
        runs = [run for run in wanted.standing.all_runs if run.id in old]
        statuses = survey(runs, self.root, warn_unreachable)
        gone = [wanted.stored.gone[run.id] for run in runs if run.id in wanted.stored.gone]
        seconds = sum(status.seconds for status in statuses) + sum(filter(None, gone))
        live = sum(status.state in LIVE for status in statuses)
        cost = f"{duration(seconds)} of training" + f", and {live:,} still under way" * bool(live)
        is_dear = live or None in gone or seconds >= WITHOUT_ASKING_SECONDS
        if wanted.current.file.on_code_change == "ask" and (name := self._unsettled(runs)):
            is_dear = True
            cost += (
                f". {name} changed while they trained, also after they had trained again. "
                f'If the trainer writes it, give that `code: ["!{name}"]`'
            )
        if wanted.current.file.on_code_change == "ask" and is_dear:
            question = (
                f"{outdated(old)} That is {cost}. `rlgrid diff` shows the edits.\n"
                "  If they change no result, type:  rlgrid keep\n"
                "  To train again, add to the call: --config on_code_change=retrain"
            )
            if not dry_run:
                raise UserError(question)
            console.print(question, style="yellow")
            return
        console.print(f"{outdated(old)} They train again ({cost}), beside the old.", style="yellow")

    def _unsettled(self, runs: list[Run]) -> str | None:
        """A file that would outdate the next training of one of these runs too."""
        for run in (run for run in runs if len(run.hash) > HASH_LENGTH):
            reads = self.wanted.stored.of(run, run.id).reads
            for name in self.wanted.standing.outdated[run.id] if reads else ():
                if reads and len(reads.files.get(name, [])) > 1:
                    return name
        return None

    def save(self, runs: list[Run]) -> None:
        """Store today's snapshot, if any of these is to use it."""
        stored = self.wanted.stored
        if stored.has_format_1 or (runs and not (self.root / SNAPSHOTS).exists()):
            stored.record_format_1()
        if runs:
            self.worktree.draft.save()
        self.worktree.versions.save()

    def other_software(self, statuses: list[Status], to_train: list[Run]) -> Iterator[str]:
        """A remark for each trainer whose new runs would get other versions than its old ones."""
        for name, trainer in {run.trainer["name"]: run.trainer for run in to_train}.items():
            own = [s for s in statuses if s.result and s.run.trainer["name"] == name]
            if not own:
                continue
            python, container = software.interpreter(trainer, self.root), trainer["container"]
            now = {f"the image of {name}": container["image"] if container else "none"}
            if not container and not trainer["conda"]:
                now |= software.packages(python)
            # The command may lead to another Python, as `uv run` does.
            last = own[-1]
            made = last.result.provenance if last.result else {}
            reads = self.worktree.records.of(RunFolder, last.run.id)
            if (
                reads
                and not container
                and (trainer["conda"] or made.get("interpreter") == str(python))
            ):
                now |= software.installed_in(map(Path, reads.sites))
            now = {package.lower(): version for package, version in now.items()}
            changes = [
                f"{package} {now[package.lower()]} (they had {some(list(had))})"
                for package, had in Differences(own, self.worktree).software().items()
                if package.lower() in now and had.keys() != {now[package.lower()]}
            ]
            if changes:
                yield f"New runs of {name} get other software than finished ones: {some(changes)}."

    def after_training(self, statuses: list[Status]) -> None:
        """Say what only the runs' records can tell."""
        compared = [status for status in statuses if status.run.is_compared]
        differences = Differences(compared, Worktree(self.worktree.study, self.root))
        if files := differences.not_sent():
            problem = f"Runs looked for {some(files)} in vain: git decides what their jobs get."
            console.print(problem, style="yellow")
        if files := differences.differing_files():
            console.print(f"The runs read different versions of {some(files)}.", style="yellow")
        if changes := outdated(differences.outdated()):
            console.print(f"{changes} See `rlgrid diff`.", style="yellow")
