"""What a study measures: the return, further logged metrics, their scores, and evaluations."""

from rlgrid import suggest
from rlgrid.runs.run import Run
from rlgrid.runs.scale import RETURN
from rlgrid.study.model import StudyFile
from rlgrid.study.source import Key, Source

RETURNS = "returns"  # the list that every evaluation gives
# Each further metric is a column of runs.csv, beside these.
RUN_COLUMNS = (
    *("env", "model", "seed", "state", "steps", "score", "normalized", "path", "diverged"),
    *("seconds", "commit", "params", "command", "error", "code", "notes"),
)


def logged_metrics(file: StudyFile) -> dict[str, Key]:
    """The further ones, each with the place where it is first named."""
    return {
        metric: ["trainers", name, "metrics", "also"]
        for name, trainer in reversed(file.trainers.items())
        for metric in trainer.metrics.also
    }


def played_by(file: StudyFile, metric: str) -> tuple[str, str] | None:
    """The evaluation behind a metric, and its list: `heldout.success`, or for `heldout` returns."""
    if metric in file.evaluations:
        return metric, RETURNS
    names = [name for name in file.evaluations if metric.startswith(f"{name}.")]
    if not names or metric in file.scores or metric in logged_metrics(file):
        return None
    name = max(names, key=len)
    return name, metric.removeprefix(f"{name}.")


def reached_column(score: str) -> str:
    """The column of runs.csv that says which runs got to the threshold of a `steps_to`."""
    return f"{score}.reached"


def check_metrics(source: Source, file: StudyFile) -> None:
    logged = logged_metrics(file)
    declared = list(logged.items())
    for section in ("scores", "evaluations"):
        declared += ((name, [section, name]) for name in getattr(file, section))
    taken = {RETURN, *RUN_COLUMNS, *map(reached_column, file.scores)}
    for name, key in declared:
        if name in taken:
            advice = f", as in {{my_{name}: {name}}}" * (key[0] == "trainers")
            raise source.error(key, f"the tables already have a {name!r}. Name it anew{advice}.")
        taken.add(name)
    curves = [RETURN, *logged]
    for name, score in file.scores.items():
        if score.of not in curves:
            problem = f"{score.of!r} has no curve: it is neither `return` nor in `metrics.also`."
            raise source.error(["scores", name, "of"], f"{problem} {suggest(score.of, curves)}")
    known = [RETURN, *dict(declared)]
    named = {"rank_by": [file.report.rank_by], "lower_is_better": file.report.lower_is_better}
    for setting, names in named.items():
        for name in (name for name in names if name not in known and not played_by(file, name)):
            problem = f"{name!r} is in neither `metrics.also` nor `evaluations` nor `scores`."
            raise source.error(["report", setting], f"{problem} {suggest(name, known)}")


def check_steps(source: Source, file: StudyFile, runs: list[Run]) -> None:
    """A call that shortens the runs, as for a quick try, does not make the file wrong."""
    for name, score in () if file.use or source.changes else file.scores.items():
        if score.at and all(run.steps and run.steps < score.at for run in runs):
            most = max(run.steps or 0 for run in runs)
            problem = f"no run gets to step {score.at:,}: `steps` is at most {most:,}"
            raise source.error(["scores", name, "at"], problem)
