"""What a study measures: the return, the further metrics that trainers log, and evaluations."""

from rlgrid import suggest
from rlgrid.runs.outcomes import RETURN
from rlgrid.study.model import StudyFile
from rlgrid.study.source import Key, Source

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


def check_metrics(source: Source, file: StudyFile) -> None:
    logged = logged_metrics(file)
    for name, key in [*logged.items(), *((n, ["evaluations", n]) for n in file.evaluations)]:
        if name in (RETURN, *RUN_COLUMNS) or (key[0] == "evaluations" and name in logged):
            advice = f", as in {{my_{name}: {name}}}" * (key[0] == "trainers")
            raise source.error(key, f"the tables already have a {name!r}. Name it anew{advice}.")
    known = [RETURN, *logged, *file.evaluations]
    named = {"rank_by": [file.report.rank_by], "lower_is_better": file.report.lower_is_better}
    for setting, names in named.items():
        for name in (name for name in names if name not in known):
            raise source.error(
                ["report", setting],
                f"{name!r} is in neither `metrics.also` nor `evaluations`. {suggest(name, known)}",
            )
