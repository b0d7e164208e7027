"""The report's headline: which model is ahead, and how surely."""

from collections.abc import Callable

from rlgrid.analysis import leads
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.page.caveats import Finding
from rlgrid.analysis.stats import calibrated
from rlgrid.analysis.stats.lead import Lead
from rlgrid.analysis.stats.standard_errors import TAIL, TINY, TrimmedMean
from rlgrid.analysis.text import DIVERGED, interval, with_interval
from rlgrid.runs.scale import RETURN
from rlgrid.words import counted, listed

Label = Callable[[str], str]

AFTER_ROUNDS = (
    "The answer is corrected for testing after each round of seeds. The 95% intervals of scores "
    "are not, and an early stop tends to overstate a lead."
)


def answer(comparison: Comparison, label: Label) -> Finding:
    overall, metric = comparison.overall, comparison.evidence.name
    if not any(scope.ranking for scope in comparison.envs):
        wanted = "a score" if metric == RETURN else f"a score of {label(metric)} (report.rank_by)"
        return Finding("No scores yet", f"No run has finished with {wanted}.")
    title, detail = _describe_leader(comparison, label)
    if metric != RETURN:
        title += f", by {label(metric)}"
    if comparison.evidence.all_costs:
        detail += " Lower is better, so the lowest maps to the highest normalised score."
    counts = {model: overall.rows[model].count for model in overall.models}
    diverged = [
        f"{label(model)} diverged in {count.diverged:,} of {counted(count.expected, 'run')}"
        for model, count in counts.items()
        if count.diverged
    ]
    if diverged:
        detail += f" {listed(diverged, 3)}. {DIVERGED}"
        # The IQM cuts off the worst quarter, so a leader's divergence may not show in it.
        if overall.ranking and counts[overall.ranking[0]].diverged:
            title += f"; {diverged[0]}"
    seed_rounds, missing = comparison.evidence.seed_rounds, comparison.evidence.missing
    if seed_rounds:
        detail += f" {seed_rounds.describe(label)}"
        if seed_rounds.settled and seed_rounds.leader:
            detail += f" {AFTER_ROUNDS}"
    if missing or comparison.evidence.is_adding_seeds:
        title += " (provisional)"
    if missing:
        detail += f" This is provisional, with {counted(missing, 'run')} missing."
    return Finding(title, detail)


def _describe_leader(comparison: Comparison, label: Label) -> Finding:
    overall, family = comparison.overall, comparison.evidence.family
    if not overall.ranking:
        detail = "No env has scores for every model, so they are compared only env by env."
        return Finding("No overall comparison yet", detail)
    if all(row.count.n == row.count.diverged for row in overall.rows.values()):
        return Finding("No run has a finite score", "There is nothing to compare.")
    first, *others = overall.ranking
    where = overall.envs[0] if len(overall.envs) == 1 else counted(len(overall.envs), "env")
    scored = with_interval(overall.rows[first].normalized["iqm"])
    detail = f"On {label(where)}, {label(first)} has an IQM of {scored}."
    if not others:
        return Finding(f"Only {label(first)} has scores", detail)

    seed_rounds = comparison.evidence.seed_rounds
    second = leads.rival(overall.ranking, family, seed_rounds)
    if shown := comparison.difference(overall, first, second, TAIL):
        detail += f" Its lead over {label(second)} is {with_interval(shown)}."
    if chance := comparison.improvements.get((first, second)):
        detail += f" One of its runs beats one of {label(second)} with probability "
        detail += f"{with_interval(chance)}, where ties count half."
    if comparison.evidence.is_adding_seeds:
        reason = "A lead is judged only once a round of seeds has finished."
        return Finding(f"{label(first)} scores highest so far", f"{detail} {reason}")
    title, reason = _judge_lead(comparison, label, first, second)
    # The IQM can cut off whole envs, so also say if the mean favours the other or breaks a tie.
    means = {model: TrimmedMean(comparison.scores(model), 0) for model in (first, second)}
    lower, higher = sorted(means, key=lambda model: means[model].value)
    by_mean = Lead(means[higher], means[lower], tail=comparison.tail)
    is_level = comparison.lead(overall, first, second).estimate.value < TINY
    if by_mean.estimate.value >= TINY and (higher == second or is_level):
        reason += f" By the mean, {label(higher)} leads by {with_interval(by_mean.estimate)}."
        if by_mean.is_decided:
            title += f"; by the mean, {label(higher)} is ahead"
    return Finding(title, f"{detail} {reason.strip()}".strip())


def _judge_lead(comparison: Comparison, label: Label, first: str, second: str) -> Finding:
    evidence, overall = comparison.evidence, comparison.overall
    seed_rounds = evidence.seed_rounds
    lead = comparison.lead(overall, first, second)
    if lead.estimate.value < TINY:
        return _tie(comparison, label, first, second)
    if comparison.is_ahead(overall, first, second):
        title = f"{label(first)} is ahead of {label(second)}"
        if seed_rounds and seed_rounds.undecided:
            title += f", but not clearly of its own variant {label(seed_rounds.undecided[0])}"
        if seed_rounds and second in seed_rounds.dropped:
            return Finding(title, "")  # it was judged in an earlier round
        reason = "excludes zero, and shuffling the runs seldom gives such a lead"
        return Finding(title, f"{_interval_phrase(comparison, lead)} {reason}.")

    if copied := evidence.with_copied_seeds((first, second), overall.envs):
        reason = f"The seeds of {' and '.join(map(label, copied))} are copies of each other."
        return Finding(f"{label(first)} scores highest, but its lead cannot be judged", reason)
    needed = lead.seeds_needed((first in evidence.published, second in evidence.published))
    if needed != 0:  # None means that no number of seeds will do
        more = f"it takes {needed} on each env" if needed else "the published runs are too few"
        few = "so few seeds" if lead.estimate.has_interval else "one seed"
        reason = f"With {few}, too few runs differ to decide a lead: {more}."
        return Finding(f"{label(first)} scores highest, but {few} cannot say how surely", reason)
    unclear = f"{label(first)} scores highest, but is not clearly ahead of {label(second)}"
    is_decided = lead.is_decided or (seed_rounds and second in seed_rounds.dropped)
    if not (is_decided or lead.estimate.low >= TINY):
        return Finding(unclear, f"{_interval_phrase(comparison, lead)} includes zero.")
    if not is_decided:
        return Finding(unclear, "Shuffling the runs among the models gives such a lead too often.")
    return Finding(unclear, _worst_case(comparison, label, first, second))


def _worst_case(comparison: Comparison, label: Label, first: str, second: str) -> str:
    """Say what failed runs and left-out envs make of a lead that was decided. Empty if none."""
    evidence, overall = comparison.evidence, comparison.overall
    changes = []
    if failed := sum(len(evidence.cell(env, first).failed) for env in evidence.envs):
        changes.append(f"its {counted(failed, 'failed run')} counted as the worst outcome")
    if envs := comparison.left_out_but_tried(overall, first, second):
        changes.append(f"{listed(map(label, envs), 3)} included")
    lead = with_interval(comparison.worst_case_lead(overall, first, second).estimate)
    return f"With {' and '.join(changes)}, the lead is {lead}." if changes else ""


def _interval_phrase(comparison: Comparison, lead: Lead) -> str:
    """Return the start of a sentence about the interval by which the lead is judged."""
    corrections = []
    if comparison.evidence.seed_rounds:
        corrections.append("testing after each round of seeds")
    if lead.tries > 1:
        corrections.append(f"the choice among {lead.tries:,} variants")
    if lead.is_shared:
        corrections.append("a seed's luck carrying across envs")
    text = "The lead's calibrated 95% interval"
    if corrections:
        text = f"Corrected for {' and '.join(corrections)}, {text.lower()}"
    if corrections or comparison.method is not calibrated:
        text += f", {interval(comparison.clip_difference(comparison.overall, lead.estimate))},"
    return text


def _tie(comparison: Comparison, label: Label, *models: str) -> Finding:
    """Describe two models with equal IQMs: level, unless one diverged in more of its runs."""
    counts = {model: comparison.overall.rows[model].count for model in models}
    shares = {model: count.diverged / count.n for model, count in counts.items()}
    steady, fragile = sorted(models, key=shares.__getitem__)
    if shares[steady] == shares[fragile]:
        return Finding(f"{label(steady)} and {label(fragile)} are level", "")
    return Finding(f"{label(steady)} has the same IQM as {label(fragile)}, but diverges less", "")
