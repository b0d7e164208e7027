"""What a call of `snakemake` says first and last."""

from functools import partial
from pathlib import Path

from rich.text import Text

from rlgrid.runs.status import Status
from rlgrid.study import Study
from rlgrid.study.evaluations import EvaluationStatus
from rlgrid.study.measures import reached_column
from rlgrid.terminal import decisions, tables
from rlgrid.terminal.evaluations import failures, further_scores, never_logged, no_list, tally
from rlgrid.terminal.text import console, counts, notes

PLACES = {"local": "on this machine", "slurm": "on Slurm", "aws-batch": "on AWS Batch"}


def opening(
    study: Study, statuses: list[Status], to_train: int, to_evaluate: int, backend: str
) -> None:
    place = PLACES.get(backend, f"through {backend}")
    plan = f"Training {to_train:,} {place}." if to_train else "Nothing to train."
    if to_evaluate:
        where = "" if to_train else f" {place}"
        plan += f" {to_evaluate:,} evaluation{'s' * (to_evaluate > 1)} to do{where}."
    shown = counts(tables.without_past_trials(statuses))
    console.print(f"Study {study.output_name}: ", shown, f". {plan}", sep="")
    for line in decisions.overview(study):
        console.print(line)
    unable = {run.trainer["name"] for run in study.runs if not run.trainer["evaluate"]}
    for name in sorted(unable) if study.file.evaluations else ():
        console.print(f"trainers.{name} has no `evaluate`, so its runs get no evaluations.")


def closing(
    study: Study,
    statuses: list[Status],
    evaluations: list[EvaluationStatus],
    report: Path,
    trained: int | None,
) -> None:
    # Where hardly a trial is left, their errors are all that there is to say.
    spent = [t for t in study.tuned if t.done and len(t.ranking) < min(2, len(t.lost))]
    unwon = {entry.run.id for tuned in spent for entry in tuned.runs if entry.lost}
    failed = [status for status in statuses if status.run.id in unwon]
    statuses = tables.without_past_trials(statuses)
    scores, ranking = further_scores(study, evaluations, report / "runs.csv"), None
    if (metric := study.rank_by) in scores:
        scales, reached = (
            partial(study.scale, metric=metric),
            scores.get(reached_column(metric), {}),
        )
        ranking = tables.Column(metric, scores[metric], scales, reached)
    console.print()
    console.print(tables.cell_table(statuses, study.scale, ranking), soft_wrap=False)
    problems, decided = tables.problems(failed + statuses), decisions.overview(study)
    troubles = (
        never_logged(statuses, scores),
        no_list(study, evaluations),
        problems,
        failures(evaluations),
    )
    for remarks in filter(None, [Text("\n").join(decided), notes(statuses), *troubles]):
        console.print()
        console.print(remarks)
    finished = sum(status.state == "finished" for status in statuses)
    now = "" if trained is None else f" ({trained:,} in this call)"
    console.print(f"\n{finished:,} of {len(statuses):,} runs finished{now}.", style="bold")
    if evaluations:
        console.print(tally(evaluations), style="bold")
    console.print(f"Report: {report / 'index.html'}")
    console.print(f"Tables: {report / 'runs.csv'}, with curves.csv and summary.csv beside it")
