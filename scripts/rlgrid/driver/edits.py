"""What a call says about edits of the code, and about changes of the installed software."""

from collections.abc import Iterator
from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.backends.queues import survey
from rlgrid.code import old_formats
from rlgrid.code.differences import Differences
from rlgrid.runner.software import python_env
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run
from rlgrid.runs.snapshot import SNAPSHOTS
from rlgrid.runs.status import LIVE, Status
from rlgrid.runs.trainer import TrainerSpec
from rlgrid.terminal import console, warn_unreachable
from rlgrid.terminal.text import duration, outdated
from rlgrid.words import listed

WITHOUT_ASKING_SECONDS = 600


class Edits:
    def __init__(self, wanted: WantedRuns) -> None:
        self._wanted, self._worktree = wanted, wanted.worktree
        self._root = wanted.worktree.root

    def check(self, dry_run: bool = False) -> None:
        """Say which runs are outdated, and stop the call if training them again needs consent."""
        wanted = self._wanted
        if kept := wanted.current.outdated:
            remark = f"{outdated(kept)} They stay in the study, with their earlier code."
            console.print(remark, style="yellow")
        # `wanted.call` is a live or interrupted call whose choice of runs this one takes over.
        if wanted.call or not wanted.resolver.editions.has_replaced:
            return
        if not (old := wanted.as_stored.outdated):
            return
        runs = [run for run in wanted.as_stored.all_runs if run.id in old]
        cost, is_dear = self._cost_of(runs)
        asks = wanted.current.file.on_code_change == "ask"
        if asks and (name := self._file_that_keeps_changing(runs)):
            is_dear = True
            cost += (
                f". {name} changed while they trained, also after they had trained again. "
                f'If the trainer writes it, give that `code: ["!{name}"]`'
            )
        if not (asks and is_dear):
            remark = f"{outdated(old)} They train again ({cost}), and the old runs stay stored."
            console.print(remark, style="yellow")
            return
        question = (
            f"{outdated(old)} That is {cost}. `rlgrid diff` shows the edits.\n"
            "  If they change no result, type:  rlgrid keep\n"
            "  To train again, add to the call: --config on_code_change=retrain"
        )
        if not dry_run:
            raise UserError(question)
        console.print(question, style="yellow")

    def _cost_of(self, runs: list[Run]) -> tuple[str, bool]:
        """Return the runs' training time in words, and whether it is too much to repeat unasked."""
        statuses, gone = survey(runs, self._root, warn_unreachable), self._wanted.stored.gone
        of_deleted = [gone[run.id] for run in runs if run.id in gone]  # None where it is unknown
        seconds = sum(status.seconds for status in statuses) + sum(filter(None, of_deleted))
        words = f"{duration(seconds)} of training"
        if live := sum(status.state in LIVE for status in statuses):
            return f"{words}, and {live:,} still under way", True
        return words, None in of_deleted or seconds >= WITHOUT_ASKING_SECONDS

    def _file_that_keeps_changing(self, runs: list[Run]) -> str | None:
        """Return an edited file that also changed while a run was training again, if any."""
        for run in runs:
            if run.edition and (reads := self._wanted.stored.of(run, run.id).reads):
                for name in self._wanted.as_stored.outdated[run.id]:
                    if len(reads.files.get(name, [])) > 1:
                        return name
        return None

    def store_code(self, runs: list[Run]) -> None:
        """Store the snapshot if runs will use it, and the reads that runs of format 1 lack."""
        if self._wanted.stored.has_format_1 or (runs and not (self._root / SNAPSHOTS).exists()):
            old_formats.write_missing_reads(self._worktree.draft, self._root)
        if runs:
            self._worktree.draft.save()
        self._worktree.versions.save()

    def other_software(self, statuses: list[Status], to_train: list[Run]) -> Iterator[str]:
        """Yield a remark for each trainer whose new runs would get other package versions."""
        for name, trainer in {run.trainer["name"]: run.trainer for run in to_train}.items():
            finished = [s for s in statuses if s.result and s.run.trainer["name"] == name]
            if not finished:
                continue
            now = self._present_software(trainer, finished[-1])
            changes = [
                f"{package} {now[package.lower()]} (they had {listed(had)})"
                for package, had in Differences(finished, self._worktree).software().items()
                if package.lower() in now and had.keys() != {now[package.lower()]}
            ]
            if changes:
                yield f"New runs of {name} get other software than earlier ones: {listed(changes)}."

    def _present_software(self, trainer: TrainerSpec, finished: Status) -> dict[str, str]:
        """Return the versions that a new run of the trainer would get, by lowercase name."""
        container = trainer["container"]
        now = {f"the image of {trainer['name']}": container["image"] if container else "none"}
        if not container:
            python = python_env.interpreter(trainer, self._root)
            if not trainer["conda"]:
                now |= python_env.packages(python)
            # The command may lead to another Python, as `uv run` does. A finished run knows which.
            used = finished.result.provenance.get("interpreter") if finished.result else None
            reads = self._worktree.records.of(RunFolder, finished.run.id)
            if reads and (trainer["conda"] or used == str(python)):
                now |= python_env.installed_in(map(Path, reads.sites))
        return {package.lower(): version for package, version in now.items()}


def warn_of_differences(differences: Differences) -> None:
    """Warn of missing, differing and edited files, which only the runs' reads can show."""
    if files := differences.not_sent():
        problem = f"Runs looked for {listed(files)} in vain: git decides what their jobs get."
        console.print(problem, style="yellow")
    if files := differences.differing_files():
        console.print(f"The runs read different versions of {listed(files)}.", style="yellow")
    if changes := outdated(differences.outdated()):
        console.print(f"{changes} See `rlgrid diff`.", style="yellow")
