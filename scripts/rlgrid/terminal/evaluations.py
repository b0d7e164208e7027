"""A study's evaluations and further metrics in words."""

import csv
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rich.text import Text

from rlgrid.runs import extra_metrics
from rlgrid.runs.run import Run
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.study import Study
from rlgrid.study.evaluations import EvaluationStatus, Outcome
from rlgrid.study.measures import played_by, reached_column
from rlgrid.terminal.tables import MOST_ERRORS
from rlgrid.terminal.text import names, number

Scores = dict[str, float]  # by run id


def describe(run: Run, name: str, outcome: Outcome) -> str:
    if outcome.score is None:
        return f"{run}: {name} failed: {outcome.error or 'its cause could not be stored'}."
    score = "NaN (diverged)" if math.isnan(outcome.score) else number(outcome.score)
    return f"{run}: {name} {score}"


def tally(evaluations: list[EvaluationStatus]) -> str:
    done = sum(found.outcome.score is not None for found in evaluations)
    failed = sum(found.outcome.error is not None for found in evaluations)
    ending = f", {failed:,} failed." if failed else "."
    return f"{done:,} of {len(evaluations):,} evaluations done{ending}"


def failures(evaluations: list[EvaluationStatus], most: int | None = MOST_ERRORS) -> Text:
    """Each distinct one once, with the runs that it hit and their logs."""
    by_error: dict[str, list[EvaluationStatus]] = defaultdict(list)
    for found in evaluations:
        if found.outcome.error:
            by_error[f"{found.name} failed: {found.outcome.error}"].append(found)
    lines = []
    for error, members in list(by_error.items())[:most]:
        lines.append(Text(error, "red"))
        shown = members[: most and max(1, most // len(by_error))]
        lines += [Text(f"  {m.status.run}: {m.folder.latest_log}") for m in shown if m.folder]
        if len(members) > len(shown):
            lines.append(Text(f"  and {len(members) - len(shown):,} more runs"))
    if most and len(by_error) > most:
        lines.append(Text(f"and {len(by_error) - most:,} more errors: see `rlgrid status --all`"))
    return Text("\n", no_wrap=True, overflow="ignore").join(lines)


def further_scores(
    study: Study, evaluations: list[EvaluationStatus], runs_csv: Path
) -> dict[str, Scores]:
    """By metric. Logged ones come from the table, which is far cheaper than the logs."""
    scores: dict[str, Scores] = {metric: {} for metric in study.metrics if metric != RETURN}
    scores |= {reached_column(name): {} for name in study.file.scores}
    for status, name, _, outcome in evaluations:
        if outcome.score is not None:
            scores[name][status.run.id] = outcome.score
    if logged := scores.keys() - study.file.evaluations.keys():
        csv.field_size_limit(sys.maxsize)
        with suppress(OSError), runs_csv.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                for metric in logged:
                    if text := row.get(metric) or row.get(f"'{metric}"):
                        id = row["path"].split("/", 2)[2]
                        scores[metric][id] = float({"True": 1, "False": 0}.get(text, text))
    return scores


def no_list(study: Study, evaluations: list[EvaluationStatus]) -> Text:
    """A line for each list that the report's settings name, and that no evaluation has given."""
    lines = []
    for metric in dict.fromkeys([study.rank_by, *study.file.report.lower_is_better]):
        name, key = played_by(study.file, metric) or ("", "")
        done = [each.outcome for each in evaluations if each.name == name and each.outcome.means]
        if done and not any(key in outcome.means for outcome in done):
            lines.append(f"No {metric} for any run: {done[0].why_not(key)}")
    return Text("\n".join(lines), "yellow")


def never_logged(statuses: list[Status], scores: dict[str, Scores]) -> Text:
    return Text("\n".join(_never_logged(statuses, scores)), "yellow")


def _never_logged(statuses: list[Status], scores: dict[str, Scores]) -> Iterator[str]:
    """One run's logs stand for all."""
    sound = [s for s in statuses if s.result and s.result.score is not None and s.run.is_compared]
    for metric in (metric for metric, found in scores.items() if not found):
        if lacking := [s for s in sound if metric in s.run.trainer["metrics"].get("also", {})]:
            run, folder = lacking[0].run, lacking[0].folder
            name = run.trainer["metrics"]["also"][metric]
            if isinstance(
                cause := extra_metrics.series(run, folder, [name], store=False)[name], str
            ):
                yield f"No {metric} for {names([status.run for status in lacking])}: {cause}"
