"""A study's evaluations in words."""

import math
from collections import defaultdict

from rich.text import Text

from rlgrid.runs.run import Run
from rlgrid.study.evaluations import EvaluationStatus, Outcome
from rlgrid.terminal.text import DIVERGED, MOST_ERRORS, error_list
from rlgrid.words import number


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
    for status, name, folder, outcome in evaluations:
        if folder and outcome.error:
            line = f"{status.run}: {folder.latest_log}"
            by_error[f"{name} failed: {outcome.error}", "red"].append(line)
    return error_list(by_error, most)
