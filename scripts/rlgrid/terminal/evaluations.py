"""A study's evaluations in words."""

import math
from collections import defaultdict

from rich.text import Text

from rlgrid.runs.run import Run
from rlgrid.study.evaluations import EvaluationStatus, Outcome
from rlgrid.terminal.text import DIVERGED, MOST_ERRORS, error_list, number


def describe(run: Run, name: str, outcome: Outcome) -> str:
    if outcome.score is None:
        return f"{run}: {name} failed: {outcome.error or 'its cause could not be stored'}."
    score = DIVERGED if math.isnan(outcome.score) else number(outcome.score)
    return f"{run}: {name} {score}"


def evaluation_counts(evaluations: list[EvaluationStatus]) -> str:
    done = sum(each.outcome.score is not None for each in evaluations)
    failed = sum(each.outcome.error is not None for each in evaluations)
    ending = f", {failed:,} failed." if failed else "."
    return f"{done:,} of {len(evaluations):,} evaluations done{ending}"


def evaluation_errors(evaluations: list[EvaluationStatus], most: int | None = MOST_ERRORS) -> Text:
    by_error = defaultdict(list)
    for each in evaluations:
        if each.outcome.error:
            by_error[f"{each.name} failed: {each.outcome.error}"].append(each)
    return error_list(by_error, line_for=_run_and_log, colour_for=lambda _: "red", most=most)


def _run_and_log(evaluation: EvaluationStatus) -> str:
    run, folder = evaluation.status.run, evaluation.folder
    return f"{run}: {folder.latest_log}" if folder else str(run)
