"""What a call of `snakemake` says first and last."""

import csv
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from rich.text import Text

from rlgrid.runs import extra_metrics
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.study import ResolvedStudy, Study
from rlgrid.study.evaluations import EvaluationStatus
from rlgrid.study.measures import evaluation_behind, reached_column
from rlgrid.terminal import console, decisions, errors, tables
from rlgrid.terminal.evaluations import evaluation_counts, evaluation_errors
from rlgrid.terminal.text import names, notes, run_errors, state_counts
from rlgrid.words import counted, listed

ExtraScores = dict[str, dict[str, float]]  # by metric, and then by run id


def opening(
    study: ResolvedStudy, statuses: list[Status], to_train: int, to_evaluate: int, place: str
) -> None:
    """Print the runs' states and what the call will do. `place` reads like "on Slurm"."""
    plan = f"Training {to_train:,} {place}." if to_train else "Nothing to train."
    if to_evaluate:
        where = "" if to_train else f" {place}"
        plan += f" {counted(to_evaluate, 'evaluation')} to do{where}."
    states = state_counts(tables.without_past_trials(statuses))
    console.print(f"Study {study.output_name}: ", states, f". {plan}", sep="")
    console.print_each(decisions.overview(study))
    if study.file.evaluations:
        unable = {run.trainer["name"] for run in study.runs if not run.trainer["evaluate"]}
        for name in sorted(unable):
            console.print(f"trainers.{name} has no `evaluate`, so its runs get no evaluations.")


def closing(
    study: ResolvedStudy,
    statuses: list[Status],
    evaluations: list[EvaluationStatus],
    report: Path,
    trained: int | None,
) -> bool:
    """Print the mean scores, whatever went wrong, and where the report is.

    `trained` counts the runs that finished in this call, or is None if the call only reports.
    Return False if `report` names a metric that the study has turned out not to have.
    """
    # Show lost trials' errors if a tuning ranked none, or ranked one and lost several.
    failing = [t for t in study.tuned if t.done and len(t.ranking) < min(2, len(t.lost))]
    lost = {trial.run.id for tuned in failing for trial in tuned.runs if trial.lost}
    lost_trials = [status for status in statuses if status.run.id in lost]
    statuses = tables.without_past_trials(statuses)
    scores = _extra_scores(study, evaluations, report / "runs.csv")
    ranking = None
    if (metric := study.rank_by) in scores:
        scales = partial(study.scale, metric=metric)
        reached = scores.get(reached_column(metric), {})
        ranking = tables.ScoreColumn(metric, scores[metric], scales, reached)
    console.print()
    console.print(tables.cell_table(statuses, study.scale, ranking), soft_wrap=False)
    never_evaluated = dict(_metrics_never_evaluated(study, evaluations))
    missing = dict(_metrics_never_logged(statuses, scores)) | never_evaluated
    paragraphs = [
        Text("\n").join(decisions.overview(study)),
        notes(statuses),
        Text("\n".join(missing.values()), "yellow"),
        run_errors(lost_trials + statuses),
        evaluation_errors(evaluations),
    ]
    for paragraph in filter(None, paragraphs):
        console.print()
        console.print(paragraph)
    finished = sum(status.state == "finished" for status in statuses)
    now = "" if trained is None else f" ({trained:,} in this call)"
    console.print(f"\n{finished:,} of {len(statuses):,} runs finished{now}.", style="bold")
    if evaluations:
        console.print(evaluation_counts(evaluations), style="bold")
    console.print(f"Report: {report / 'index.html'}")
    console.print(f"Tables: {report / 'runs.csv'}, with curves.csv and summary.csv beside it")

    is_complete = finished == len(statuses) and all(each.outcome.means for each in evaluations)
    # What a preset or `--config` has left out, such as envs or later steps, may have the metric.
    is_whole = is_complete and not (study.file.use or study.source.changes)
    if is_whole and (mistakes := sorted({study.ranking_source, *never_evaluated} & missing.keys())):
        errors.print(f"Error: `report` needs {listed(mistakes)}, which no run has.", style="red")
        return False
    return True


def _extra_scores(study: Study, evaluations: list[EvaluationStatus], runs_csv: Path) -> ExtraScores:
    """Return every score but the return. Logged ones come from runs.csv, as logs are slow."""
    scores: ExtraScores = {metric: {} for metric in study.metrics if metric != RETURN}
    scores |= {reached_column(name): {} for name in study.file.scores}
    for status, name, _, outcome in evaluations:
        if outcome.score is not None:
            scores[name][status.run.id] = outcome.score
    if logged := scores.keys() - study.file.evaluations.keys():
        csv.field_size_limit(sys.maxsize)
        with suppress(OSError), runs_csv.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                for metric in logged:
                    # A quote precedes a heading that a spreadsheet would take for a formula.
                    if text := row.get(metric) or row.get(f"'{metric}"):
                        id = row["path"].split("/", 2)[2]
                        scores[metric][id] = float({"True": 1, "False": 0}.get(text, text))
    return scores


def _metrics_never_logged(statuses: list[Status], scores: ExtraScores) -> Iterator[tuple[str, str]]:
    """Yield each extra metric that no run has, and why, judging by one run's logs."""
    scored = [s for s in statuses if s.result and s.result.score is not None and s.run.is_compared]
    for metric in [metric for metric, by_run in scores.items() if not by_run]:
        if lacking := [s for s in scored if metric in s.run.trainer["metrics"].get("also", {})]:
            run, folder = lacking[0].run, lacking[0].folder
            name = run.trainer["metrics"]["also"][metric]
            cause = extra_metrics.series(run, folder, [name], store=False)[name]
            if isinstance(cause, str):
                yield metric, f"No {metric} for {names([each.run for each in lacking])}: {cause}"


def _metrics_never_evaluated(
    study: Study, evaluations: list[EvaluationStatus]
) -> Iterator[tuple[str, str]]:
    """Yield each metric that `report` names, but that no evaluation gave, and why."""
    for metric in dict.fromkeys([study.rank_by, *study.file.report.lower_is_better]):
        name, key = evaluation_behind(study.file, metric) or ("", "")
        done = [each.outcome for each in evaluations if each.name == name and each.outcome.means]
        if done and not any(key in outcome.means for outcome in done):
            yield metric, f"No {metric} for any run: {done[0].why_not(key)}"
