"""What a study measures: the return, extra metrics, their scores, and evaluations."""

from rlgrid import suggest
from rlgrid.runs.run import Run
from rlgrid.runs.scale import RETURN
from rlgrid.study.reading.source import Key, Source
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


def evaluation_behind(file: StudyFile, metric: str) -> tuple[str, str] | None:
    """Return the evaluation and the list that give a metric, or None if no evaluation does.

    `heldout.success` is the list `success` of `heldout`, and `heldout` alone is its returns.
    """
    if metric in file.evaluations:
        return metric, RETURNS
    names = [name for name in file.evaluations if metric.startswith(f"{name}.")]
    if not names or metric in file.scores or metric in extra_metrics(file):
        return None  # no evaluation's name begins it, or it is a score or an extra metric
    name = max(names, key=len)
    return name, metric.removeprefix(f"{name}.")


def reached_column(score: str) -> str:
    """Return the column of runs.csv that says which runs reached a `steps_to` threshold."""
    return f"{score}.reached"


def check_metrics(source: Source, file: StudyFile) -> None:
    """Refuse a metric whose name is taken, and any mention of a metric that does not exist."""
    logged = extra_metrics(file)
    declared = list(logged.items())
    for section in ("scores", "evaluations"):
        declared += ((name, [section, name]) for name in getattr(file, section))
    taken = {RETURN, *RUN_COLUMNS, *map(reached_column, file.scores)}
    for name, key in declared:
        if name in taken:
            example = f", as in {{my_{name}: {name}}}" if key[0] == "trainers" else ""
            problem = f"the tables already have a {name!r}. Give it another name{example}."
            raise source.error(key, problem)
        taken.add(name)

    curves = [RETURN, *logged]
    for name, score in file.scores.items():
        if score.of not in curves:
            problem = f"{score.of!r} has no curve: it is neither `return` nor in `metrics.also`."
            raise source.error(["scores", name, "of"], f"{problem} {suggest(score.of, curves)}")

    known = [RETURN, *dict(declared)]
    mentions = [("rank_by", file.report.rank_by)]
    mentions += (("lower_is_better", name) for name in file.report.lower_is_better)
    for setting, name in mentions:
        if name not in known and not evaluation_behind(file, name):
            problem = f"{name!r} is in neither `metrics.also` nor `evaluations` nor `scores`."
            raise source.error(["report", setting], f"{problem} {suggest(name, known)}")


def check_score_steps(source: Source, file: StudyFile, runs: list[Run]) -> None:
    """Refuse a score `at` a step that no run reaches."""
    if file.use or source.changes:
        return  # presets or `--config` may have shortened the runs, which is no fault of the file
    for name, score in file.scores.items():
        if score.at and all(run.steps and run.steps < score.at for run in runs):
            most = max(run.steps or 0 for run in runs)
            problem = f"no run gets to step {score.at:,}: `steps` is at most {most:,}"
            raise source.error(["scores", name, "at"], problem)
