"""What a call says about `extend_from` before it trains."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rlgrid import UserError
from rlgrid.runner.attempts.inheriting import can_inherit
from rlgrid.runs import extensions
from rlgrid.runs.checkpoints import has_checkpoint_to_extend
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run
from rlgrid.runs.status import read_status
from rlgrid.study import ResolvedStudy
from rlgrid.study.planning.relatives import Relatives
from rlgrid.terminal.text import names

SAMPLE = 1000  # of the runs to train, and of those stored, that a hint may look at


def remarks(study: ResolvedStudy, runs: list[Run], root: Path) -> list[str]:
    """Return what to say about extending the runs. Refuse one that has nothing to go on from."""
    return [*_announcements(study, runs, root), *hints(study, runs, root)]


def _announcements(study: ResolvedStudy, runs: list[Run], root: Path) -> Iterator[str]:
    """Say which extensions must train their shorter run first. Refuse any without a checkpoint."""
    groups: dict[tuple[int, bool], list[Run]] = defaultdict(list)
    hopeless, spare = [], {run.id for run in study.spare_seeds}
    for run in runs:
        if not run.shorter or read_status(run, RunFolder(root, run.id)).has_work:
            continue
        is_there = RunFolder(root, run.shorter["run"]).was_scored()
        if is_there and not can_inherit(run, RunFolder(root, run.id)):
            hopeless.append(run)
        elif run.id not in spare:
            groups[run.shorter["steps"], is_there].append(run)
    if hopeless:
        raise _cannot_extend(study, hopeless)
    for (steps, is_there), extended in groups.items():
        if is_there:
            yield f"{names(extended)}: extending the finished run of {steps:,} steps."
        else:
            yield (
                f"{names(extended)}: there is no finished run of {steps:,} steps to extend, "
                "so that is trained first."
            )


def _cannot_extend(study: ResolvedStudy, runs: list[Run]) -> UserError:
    first, *others = runs
    problem = f"{first} cannot be extended: {extensions.why_not_extendable(first)}"
    if others:
        problem += f"\nThe same holds for {len(others):,} more."
    model = ["models", first.model] if study.file.models[first.model].extend_from else []
    return study.source.error([*model, "extend_from"], problem)


def hints(study: ResolvedStudy, runs: list[Run], root: Path) -> Iterator[str]:
    """Suggest `extend_from` where training from step 0 would repeat what is stored."""
    algos = study.grid.algos if study.grid else {}
    relatives, models = Relatives(root, algos, SAMPLE), defaultdict[str, dict[str, None]](dict)
    early = (run for run in reversed(runs) if not run.trial or run.trial.number <= 1)
    firsts = {(run.env, run.label): run for run in early}  # a model's first seed stands for all
    for run in islice(reversed(firsts.values()), SAMPLE):
        if hint := _hint(run, relatives, root):
            models[hint][run.model] = None
    for hint, concerned in list(models.items())[:5]:
        yield f"{', '.join(concerned)}: {hint}"


def _hint(run: Run, relatives: Relatives, root: Path) -> str | None:
    """Return the `extend_from` that would save this run work, as advice, if there is one."""
    can_extend = run.trainer["resume"] == "continue" and run.purpose != "parent"
    if not (run.steps and can_extend) or run.edition:
        return None
    stored = [
        s for s in relatives.stored(run) if s.folder.has_result() and _start_alike(run, s.run)
    ]
    if not stored or read_status(run, RunFolder(root, run.id)).has_work:
        return None
    for other, _ in stored:
        if other.steps == run.steps and other.shorter and other.extend_from != run.extend_from:
            return (
                f"runs of {run.steps:,} steps have finished as extensions, and now train again. "
                f"With `extend_from: {other.extend_from}`, they would not."
            )
    fewer = range((run.extend_from or 0) + 1, run.steps)
    shorter = [
        s for s in stored if (s.run.steps or 0) in fewer and has_checkpoint_to_extend(run, s.folder)
    ]
    if steps := max((s.run.steps or 0 for s in shorter), default=0):
        return (
            f"runs of {steps:,} steps have finished. "
            f"With `extend_from: {steps}`, only the rest would be trained."
        )
    return None


def _start_alike(run: Run, other: Run) -> bool:
    """Whether two runs start from the same parent, apart from that parent's `steps`."""
    ours, theirs = (each.parent or {} for each in (run, other))
    if "run" in ours and "run" in theirs:
        return Path(ours["run"]).parent == Path(theirs["run"]).parent
    return ours.get("hash") == theirs.get("hash")
