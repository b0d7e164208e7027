"""What a study measures: the return, extra metrics, their scores, and evaluations."""

from rlgrid.study.reading.source import Key
from rlgrid.study.sections.study_file import StudyFile

RETURNS = "returns"  # the list that every evaluation gives
# Each extra metric is a column of runs.csv, beside these.
RUN_COLUMNS = (
    *("env", "model", "seed", "state", "steps", "score", "normalized", "path", "diverged"),
    *("seconds", "commit", "params", "command", "error", "code", "notes"),
)


def extra_metrics(file: StudyFile) -> dict[str, Key]:
    """Return the extra metrics of all trainers, each with the key that first names it."""
    return {
        metric: ["trainers", name, "metrics", "also"]
        for name, trainer in reversed(file.trainers.items())
        for metric in trainer.metrics.also
    }


def played_by(file: StudyFile, metric: str) -> tuple[str, str] | None:
    """Return the evaluation and the list that give a metric, or None if no evaluation does.

    `heldout.success` is the list `success` of `heldout`, and `heldout` alone is its returns.
    """
    if metric in file.evaluations:
        return metric, RETURNS
    names = [name for name in file.evaluations if metric.startswith(f"{name}.")]
    if not names or metric in file.scores or metric in extra_metrics(file):
        return None
    name = max(names, key=len)
    return name, metric.removeprefix(f"{name}.")


def reached_column(score: str) -> str:
    """Return the column of runs.csv that says which runs reached a `steps_to` threshold."""
    return f"{score}.reached"
