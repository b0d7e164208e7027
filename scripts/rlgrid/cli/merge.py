"""`rlgrid merge`: take in the runs of another copy of the study."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from rlgrid import UserError
from rlgrid.cli.common import stored_study, wanted_runs
from rlgrid.exchange.merging import Merge
from rlgrid.files import is_same_folder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.study import ResolvedStudy
from rlgrid.terminal import console
from rlgrid.terminal.text import outdated
from rlgrid.words import counted, listed


def main(options: Namespace) -> None:
    root, results = Path.cwd(), _results_in(options.folder.expanduser().absolute())
    if (root / RESULTS).exists() and is_same_folder(root / RESULTS, results):
        raise UserError(f"{options.folder} is this study's own folder.")
    wanted_runs(options)  # a mistake in the study file shows before anything is copied
    with TemporaryDirectory() as theirs:  # their results/ may have any name
        Path(theirs, RESULTS).symlink_to(results)
        merge = Merge(root, Path(theirs))
        merge.run()
    counts = {"run": len(merge.runs["taken"])} | merge.taken
    taken = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    console.print(f"Took {taken or 'nothing new'} from {options.folder}.", style="bold")
    study = stored_study(options)
    console.print_each(_remarks(merge, study))
    finished = sum(RunFolder(root, run.id).has_result() for run in study.runs)
    console.print(f"{finished:,} of the study's {counted(len(study.runs), 'run')} have finished.")


def _results_in(folder: Path) -> Path:
    for results in (folder / RESULTS, folder):
        if (results / "runs").is_dir():
            return results
    advice = "Unpack it first." if folder.is_file() else "Name a study folder, or its results/."
    problem = "holds no results/runs" if folder.exists() else "does not exist"
    raise UserError(f"{folder} {problem}. {advice}")


def _remarks(merge: Merge, study: ResolvedStudy) -> Iterator[str]:
    wanted = {run.id for run in study.possible_runs}
    other = "with other settings than the study has here, which its report leaves out"
    for ids, what in [
        (merge.runs["both"], "trained in both copies, of which ours stay"),
        (merge.replaced, "unfinished here, and moved to results/reset/"),
        (merge.with_other_parent, "begun from their own training of a parent that we have too"),
        (merge.runs["busy"], "running or queued here, and not taken. Stop those, and merge again"),
        (merge.runs["unfinished"], "unfinished there, and not taken"),
        ([id for id in merge.runs["taken"] if id not in wanted], other),
    ]:
        if ids:
            yield f"{counted(len(ids), 'run')} {what}: {listed(sorted(ids), 2)}"
    if merge.tuned_by_both:
        yield f"{counted(merge.tuned_by_both, 'tuning')} ended in both copies. Our winners stay."
    files = {id: study.outdated[id] for id in merge.runs["taken"] if id in study.outdated}
    if changes := outdated(files):
        yield f"Their code differs from ours: {changes} See `rlgrid diff` and `rlgrid keep`."
