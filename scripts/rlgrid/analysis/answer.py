"""The report's headline: which model is ahead, and how surely."""

from collections.abc import Sequence

from rlgrid.analysis import calibrated
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.estimates import Estimate, Scores
from rlgrid.analysis.findings import Finding
from rlgrid.analysis.tables import DIVERGED, interval, with_interval
from rlgrid.analysis.text import counted, listing
from rlgrid.runs.status import Status

TINY = 1e-12  # a lead below this is an error of rounding


def answer(comparison: Comparison, statuses: list[Status]) -> Finding:
    overall = comparison.overall
    if not any(scope.ranking for scope in comparison.envs):
        return Finding("No scores yet", "No run has finished with a score.")
    title, detail = _verdict(comparison)
    counts = {model: overall.rows[model].count for model in [*overall.ranking, *overall.rows]}
    if diverged := [
        f"{model} diverged in {count.diverged:,} of {counted(count.expected, 'run')}"
        for model, count in counts.items()
        if count.diverged
    ]:
        detail += f" {listing(diverged, 3)}. {DIVERGED}"
        # The IQM cuts off the worst quarter, so a leader's divergence may not show in it.
        if overall.ranking and counts[overall.ranking[0]].diverged:
            title += f"; {diverged[0]}"
    if missing := sum(not status.result for status in statuses):
        title += " (provisional)"
        detail += f" This is provisional, with {counted(missing, 'run')} missing."
    return Finding(title, detail)


def _verdict(comparison: Comparison) -> Finding:
    overall, family = comparison.overall, comparison.evidence.family
    if not overall.ranking:
        detail = "No env has scores for every model, so they are compared only env by env."
        return Finding("No overall comparison yet", detail)
    if all(row.count.n == row.count.diverged for row in overall.rows.values()):
        return Finding("No run has a finite score", "There is nothing to compare.")
    first, *others = overall.ranking
    where = overall.envs[0] if len(overall.envs) == 1 else counted(len(overall.envs), "env")
    scored = with_interval(overall.rows[first].normalized["iqm"])
    detail = f"On {where}, {first} has an IQM of {scored}."
    if not others:
        return Finding(f"Only {first} has scores", detail)

    # Among many variants, the next best model says more than the leader's own near twin.
    second = next((model for model in others if family[model] != family[first]), others[0])
    shown = comparison.method.iqm_difference(comparison.scores(first), comparison.scores(second))
    detail += f" Its lead over {second} is {with_interval(shown)}."
    if chance := comparison.improvements.get((first, second)):
        detail += (
            f" One of its runs beats one of {second} with probability {with_interval(chance)}."
        )
    title, reason = _judge(comparison, first, second)
    return Finding(title, f"{detail} {reason}".strip())


def _judge(comparison: Comparison, first: str, second: str) -> Finding:
    """By calibrated intervals, whichever the report shows: the others see too many leads."""
    evidence, overall = comparison.evidence, comparison.overall
    family = evidence.family
    # The best of a sweep had several tries at beating another model, but only one at its own kin.
    variants = [model for model in overall.ranking if family[model] == family[first]]
    among = [comparison.scores(model) for model in variants if second not in variants]
    lead = calibrated.iqm_difference(comparison.scores(first), comparison.scores(second), among)
    if lead.value < TINY:
        return _tie(comparison, first, second)
    if not lead.has_interval:
        reason = "An env has only one seed, so there is no interval: add seeds."
        return Finding(f"{first} scores highest, but one seed cannot say how surely", reason)

    reason = "The lead's calibrated 95% interval"
    if len(among) > 1:
        reason = f"Allowing for the choice among {len(among):,} variants, {reason.lower()}"
    if len(among) > 1 or comparison.method is not calibrated:
        reason += f", {interval(lead)},"
    unclear = f"{first} scores highest, but is not clearly ahead of {second}"
    if lead.low < TINY:
        return Finding(unclear, f"{reason} includes zero.")
    if failed := sum(evidence.cell(env, first).failed for env in evidence.envs):
        wary = _lead_with_failures(comparison, first, second, among)
        if not wary.low >= TINY:
            reason = f"With its {counted(failed, 'failed run')} counted as the worst outcome"
            return Finding(unclear, f"{reason}, the lead is {with_interval(wary)}.")
    return Finding(f"{first} is ahead of {second}", f"{reason} excludes zero.")


def _tie(comparison: Comparison, *models: str) -> Finding:
    """Equal IQMs are not level if one of them hides more diverged runs."""
    counts = {model: comparison.overall.rows[model].count for model in models}
    shares = {model: count.diverged / count.n for model, count in counts.items()}
    steady, fragile = sorted(models, key=shares.__getitem__)
    if shares[steady] == shares[fragile]:
        return Finding(f"{steady} and {fragile} are level", "")
    return Finding(f"{steady} has the same IQM as {fragile}, but diverges less", "")


def _lead_with_failures(
    comparison: Comparison, first: str, second: str, among: Sequence[Scores]
) -> Estimate:
    """An env on which all its runs failed is back in this comparison."""
    evidence = comparison.evidence
    envs = [
        env
        for env in evidence.envs
        if env in comparison.overall.envs
        or (evidence.cell(env, first).failed and evidence.cell(env, second).finished)
    ]
    ours, theirs = evidence.scores(first, envs, with_failed=True), evidence.scores(second, envs)
    return calibrated.iqm_difference(ours, theirs, among)
