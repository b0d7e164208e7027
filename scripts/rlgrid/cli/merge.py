"""`rlgrid merge`: take in the runs of another copy of the study."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from rlgrid import UserError
from rlgrid.cli.common import stored_study, wanted_runs
from rlgrid.cli.diff import differing_settings
from rlgrid.exchange.merging import Merge
from rlgrid.files import is_same_folder
from rlgrid.gc_paused import gc_paused
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run
from rlgrid.study import ResolvedStudy
from rlgrid.terminal import console
from rlgrid.terminal.text import outdated
from rlgrid.words import counted, listed


@gc_paused()
def main(options: Namespace) -> None:
    root, results = Path.cwd(), _results_in(options.folder.expanduser().absolute())
    if (root / RESULTS).exists() and is_same_folder(root / RESULTS, results):
        raise UserError(f"{options.folder} is this study's own folder.")
    wanted_runs(options)  # a mistake in the study file shows before anything is copied
    with TemporaryDirectory() as theirs:  # their results/ may have any name
        Path(theirs, RESULTS).symlink_to(results)
        merge = Merge(root, Path(theirs))
        merge.run()
    taken = [RunFolder(root, id).read_run() for id in merge.runs["taken"]]
    runs = [run for run in taken if not run.trial]
    counts = {"run": len(runs), "trial run": len(taken) - len(runs)} | merge.taken
    things = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    console.print(f"Took {things or 'nothing new'} from {options.folder}.", style="bold")
    study = stored_study(options)
    console.print_each([*_about_runs(merge, runs, study), *_about_tunings(merge)])
    console.print_each(_about_code(merge, study))
    finished = [run for run in study.runs if RunFolder(root, run.id).has_result()]
    old = sum(run.id in study.outdated for run in finished)
    console.print(
        f"{len(finished):,} of the study's {counted(len(study.runs), 'run')} have finished"
        + (f", and {old:,} of those are outdated." if old else ".")
    )


def _results_in(folder: Path) -> Path:
    for results in (folder / RESULTS, folder):
        if (results / "runs").is_dir():
            return results
    advice = "Unpack it first." if folder.is_file() else "Name a study folder, or its results/."
    problem = "holds no results/runs" if folder.exists() else "does not exist"
    raise UserError(f"{folder} {problem}. {advice}")


def _about_runs(merge: Merge, taken: list[Run], study: ResolvedStudy) -> Iterator[str]:
    trials = {run.id for run in study.all_runs if run.trial}
    both, busy = merge.runs["both"], merge.runs["busy"]
    ours_too = {*both, *busy}
    remarks = {
        "trained in both copies, of which yours were kept": [id for id in both if id not in trials],
        "unfinished here, and moved to results/reset/": merge.replaced,
        "running or queued here, and not taken. Stop those, and merge again": busy,
        "unfinished there, and not taken": merge.runs["unfinished"],
        "started from their copy of a parent, not from yours": [
            run.id for run in taken if run.parent_id in ours_too
        ],
    }
    wanted = {run.id for run in study.possible_runs}
    ours: dict[tuple[str, str], dict[int, Run]] = defaultdict(dict)
    for run in study.runs:
        ours[run.env, run.label][run.seed] = run
    for run in taken:
        if run.id not in wanted:
            why = _why_unwanted(run, ours[run.env, run.label])
            remarks.setdefault(f"stored, but not in the report, since {why}", []).append(run.id)
    for what, ids in remarks.items():
        if ids:
            yield f"{counted(len(ids), 'run')} {what}: {listed(sorted(ids), 2)}"


def _why_unwanted(run: Run, our_seeds: dict[int, Run]) -> str:
    if not our_seeds:
        return "your study has no such env and model"
    if not (ours := our_seeds.get(run.seed)):
        return "your study has no such seed"
    if ours.purpose == "placeholder":
        return "your tuning has not ended"
    return f"yours differ in {listed(differing_settings(ours, run)) or 'code'}"


def _about_tunings(merge: Merge) -> Iterator[str]:
    if models := sorted(merge.with_other_winner):
        yield f"Both copies have tuned {listed(models)}, with different winners. Yours was kept."
    if merge.has_left_tuning:
        yield "Their tuning was not taken, since a driver is running. Stop it, and merge again."


def _about_code(merge: Merge, study: ResolvedStudy) -> Iterator[str]:
    def changed(ids: list[str]) -> dict[str, list[str]]:
        return {id: study.outdated[id] for id in ids if id in study.outdated}

    if changes := outdated(changed(merge.runs["taken"])):
        yield f"Their code differs from yours: {changes} See `rlgrid diff` and `rlgrid keep`."
    if kept := changed(merge.runs["both"]):
        yield (
            f"{counted(len(kept), 'run')} of yours that both have trained are outdated. "
            "If theirs have the present code, `rlgrid reset` yours and merge again."
        )
