"""What a call says about `extend_from` before it trains."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rlgrid.runs import extensions, scoring
from rlgrid.runs.checkpoints import kept_checkpoint
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import HASH_LENGTH, Run
from rlgrid.study import Study
from rlgrid.study.relatives import Relatives
from rlgrid.terminal.text import names

SAMPLE = 1000  # of the runs to train, and of those stored, that a hint may look at


def check(study: Study, runs: list[Run], root: Path) -> Iterator[str]:
    """Refuses an extension that has nothing to go on from, and yields remarks on the others."""
    by_steps: dict[tuple[int, bool], list[Run]] = defaultdict(list)
    hopeless, spare = [], {run.id for run in study.spare_seeds}
    for run in runs:
        if not run.shorter or _has_begun(run, root):
            continue
        shorter = RunFolder(root, run.shorter["run"])
        if not shorter.was_scored():
            by_steps[run.shorter["steps"], False] += [run] * (run.id not in spare)
        elif kept_checkpoint(run, shorter) or scoring.has_diverged(run, shorter):
            by_steps[run.shorter["steps"], True] += [run] * (run.id not in spare)
        else:
            hopeless.append(run)
    if hopeless:
        more = f"\nThe same holds for {len(hopeless) - 1:,} more." * (len(hopeless) > 1)
        problem = f"{hopeless[0]} cannot be extended: {extensions.no_checkpoint(hopeless[0])}{more}"
        in_model = study.file.models[hopeless[0].model].extend_from
        raise study.source.error(
            [*["models", hopeless[0].model] * bool(in_model), "extend_from"], problem
        )
    for (steps, is_there), extended in by_steps.items():
        if extended and is_there:
            yield f"{names(extended)}: extending the finished run of {steps:,} steps."
        elif extended:
            yield (
                f"{names(extended)}: there is no finished run of {steps:,} steps to extend, "
                "so that is trained first."
            )


def hints(study: Study, runs: list[Run], root: Path) -> Iterator[str]:
    """Where training from step 0 repeats what is stored. One seed stands for the others."""
    algos = study.grid.algos if study.grid else {}
    relatives, models = Relatives(root, algos, SAMPLE), defaultdict[str, dict[str, None]](dict)
    firsts = {
        (run.env, run.label): run
        for run in reversed(runs)
        if not run.trial or run.trial.number <= 1
    }
    for run in islice(reversed(firsts.values()), SAMPLE):
        if hint := _hint(run, relatives, root):
            models[hint][run.model] = None
    for hint, concerned in list(models.items())[:5]:
        yield f"{', '.join(concerned)}: {hint}"


def _hint(run: Run, relatives: Relatives, root: Path) -> str | None:
    for_new_code = len(run.hash) > HASH_LENGTH
    if (
        not run.steps
        or run.purpose == "parent"
        or run.trainer["resume"] != "continue"
        or for_new_code
    ):
        return None
    stored = [s for s in relatives.stored(run) if s.is_finished and _start_alike(run, s.run)]
    if not stored or _has_begun(run, root):
        return None
    for other, _ in stored:
        if other.steps == run.steps and other.shorter and other.extend_from != run.extend_from:
            return (
                f"runs of {run.steps:,} steps have finished as extensions, and now train again. "
                f"With `extend_from: {other.extend_from}`, they would stand."
            )
    fewer = range((run.extend_from or 0) + 1, run.steps)
    shorter = [s for s in stored if (s.run.steps or 0) in fewer and kept_checkpoint(run, s.folder)]
    if steps := max((s.run.steps or 0 for s in shorter), default=0):
        return (
            f"runs of {steps:,} steps have finished. "
            f"With `extend_from: {steps}`, only the rest would be trained."
        )
    return None


def _start_alike(run: Run, other: Run) -> bool:
    """A parent's hash may change with its child's `steps`, but its folder stays beside the old."""
    ours, theirs = (each.parent or {} for each in (run, other))
    if "run" in ours and "run" in theirs:
        return Path(ours["run"]).parent == Path(theirs["run"]).parent
    return ours.get("hash") == theirs.get("hash")


def _has_begun(run: Run, root: Path) -> bool:
    folder = RunFolder(root, run.id)
    return folder.has_work() or folder.was_scored()
