"""The caveats below the report's answer, and those that go into the captions of tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rlgrid import suggest
from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.cells import CellRuns
from rlgrid.analysis.comparison import SAME_BUDGET, Comparison
from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.figures.learning_curves import MAX_ENVS
from rlgrid.analysis.figures.sizes import installed_font
from rlgrid.analysis.style import Style, without_source
from rlgrid.analysis.text import DIVERGED, compact
from rlgrid.code.differences import ByVersion, Differences
from rlgrid.runs.curve_scores import Score
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.study.checks.twins import twins
from rlgrid.study.measures import evaluation_behind
from rlgrid.terminal.text import outdated
from rlgrid.words import counted, listed

MAX_NOTES = 20


class Finding(NamedTuple):
    """A bold title, and the sentences that follow it."""

    title: str
    detail: str


def for_captions(comparison: Comparison, about_code: list[Finding], style: Style) -> str:
    """Return the caveats that a table must carry into a paper, each after a space."""
    evidence = comparison.evidence
    titles = {finding.title for finding in about_code}
    lacking = evidence.finished_without_score
    unfinished = evidence.missing - lacking
    mixed = _env_with_mixed_kinds(evidence)
    sentences = {
        f"Provisional, with {counted(unfinished, 'run')} missing.": unfinished,
        f"No {style.label(evidence.name)} for {counted(lacking, 'finished run')}.": lacking,
        "Provisional: seeds are still being added.": evidence.is_adding_seeds,
        "Some runs are of older code.": "Older code" in titles,
        "The runs are of different code.": "Mixed code" in titles,
        "The runs had different software.": "Mixed software" in titles,
        "Models are scored after different numbers of steps.": _unequal_budgets(evidence),
        "Some models are scored in training, and others in evaluation.": mixed,
        "Some seeds are copies of each other, so their intervals are too narrow.": (
            evidence.with_copied_seeds(evidence.family, evidence.envs)
        ),
    }
    return "".join(f" {sentence}" for sentence, holds in sentences.items() if holds)


def about_divergence(comparison: Comparison, style: Style) -> Iterator[Finding]:
    evidence, label = comparison.evidence, style.label
    diverged = [
        f"{counted(len(cell.diverged), 'run')} of {label(model)} on {label(env)} "
        f"as {evidence.scales[env].worst:z.5g}"
        for env, cells in evidence.cells.items()
        for model, cell in cells.items()
        if cell.diverged
    ]
    if diverged:
        yield Finding("Diverged runs", f"{DIVERGED[:-1]}: {listed(diverged)}.")


def about_running(analysis: Analysis, style: Style) -> Iterator[Finding]:
    found = analysis.alerts
    for run in [status.run for status in analysis.statuses if status.run.id in found][:MAX_NOTES]:
        yield Finding(
            "A running run looks wrong", f"{style.run_label(run)}: {' '.join(found[run.id])}"
        )


def about_runs(statuses: list[Status], style: Style, tuned: set[str]) -> Iterator[Finding]:
    if states := Counter(status.state for status in statuses if not status.result):
        parts = ", ".join(f"{count:,} {state}" for state, count in states.items())
        yield Finding("Missing runs", f"{states.total():,} of {len(statuses):,}: {parts}.")
    noted = defaultdict(list)
    for status in statuses:
        for note in status.notes:
            noted[note].append(style.run_label(status.run))
    for note, runs in list(noted.items())[:MAX_NOTES]:
        yield Finding(f"Note on {counted(len(runs), 'run')}", f"{listed(runs)}: {note}")
    if rest := {run: None for runs in list(noted.values())[MAX_NOTES:] for run in runs}:
        yield Finding("More notes", f"`rlgrid show` has those of {listed(rest)}.")
    if warning := twins([status.run for status in statuses], tuned):
        yield Finding("Identical runs", warning)
    if unseeded := list(dict.fromkeys(s.run.label for s in statuses if not s.run.takes_seed)):
        yield Finding(
            "Seeds are mere repeats",
            f"The trainer of {listed(map(style.label, unseeded))} is given no seed. Its runs "
            "cannot be reproduced, and differ only if it seeds itself at random.",
        )
    results = ((status.run, status.result) for status in statuses if status.result)
    if inexact := [run for run, r in results if r.trainer.get("resumed_exactly") is False]:
        named = listed(map(style.run_label, inexact))
        detail = f"{named}. An uninterrupted run would have given other numbers."
        yield Finding("Not resumed exactly", detail)


def about_metrics(analysis: Analysis, style: Style) -> Iterator[Finding]:
    yield from (Finding("Baselines", note) for note in analysis.published.notes)
    runs = {status.run.id: status.run for status in analysis.statuses}
    for metric, measured in analysis.measured.items():
        by_cause = defaultdict(list)
        for id, cause in measured.problems.items():
            by_cause[cause.rstrip(".")].append(style.run_label(runs[id]))
        causes = listed((f"{listed(hit, 1)} ({cause})" for cause, hit in by_cause.items()), 3)
        if causes and metric == RETURN:
            yield Finding("Unreadable curves", f"Their scores still count: {causes}.")
        elif causes:
            hit = counted(len(measured.problems), "run")
            yield Finding(f"No {style.label(metric)} for {hit}", f"{causes}.")
        if score := analysis.evidence[metric].score:
            yield from _about_score(analysis.evidence[metric], score, style)


def _about_score(evidence: Evidence, score: Score, style: Style) -> Iterator[Finding]:
    name, of = style.label(evidence.name), style.label(score.of)

    def runs(count: Callable[[CellRuns], int]) -> str:
        hit = [
            f"{count(cell):,} of {counted(cell.finished, 'run')} of {style.label(model)} on "
            f"{style.label(env)}"
            for env, cells in evidence.cells.items()
            for model, cell in cells.items()
            if count(cell)
        ]
        return listed(hit)

    if score.kind == "best":
        detail = f"It is each run's best {of}, picked in hindsight, which favours noisy runs."
        yield Finding(f"{name} flatters", detail)
    if never := runs(lambda cell: cell.unreached):
        detail = f"{never}. Each counts as its budget, which understates the steps that it needs."
        yield Finding(f"{name}: {of} never reached {score.target:g}", detail)
    if short := runs(lambda cell: sum(bool(detail.stretched) for detail in cell.details)):
        detail = f"In {short}, one point stands for over a tenth of the steps that count."
        yield Finding(f"{name}: curves begin late or end early", detail)


def about_font(analysis: Analysis) -> Iterator[Finding]:
    if not installed_font(font := analysis.study.file.report.figures.font):
        detail = f"No font called {font!r} is installed, so the figures have serif."
        yield Finding("report.figures.font", detail)


def about_settings(analysis: Analysis, style: Style) -> Iterator[Finding]:
    """Yield the settings under `report` that name something unknown, or leave models unranked."""
    report = analysis.study.file.report
    evidence, ranked = analysis.evidence[RETURN], analysis.main.evidence
    if unranked := [style.label(model) for model in evidence.family if model not in ranked.family]:
        detail = f"{style.label(ranked.name)} is not measured for {listed(unranked)}."
        yield Finding("Not ranked", detail)
    if report.reference and report.reference not in {*evidence.family, *evidence.family.values()}:
        detail = f"Its reference, {style.label(report.reference)}, is not among these runs."
        yield Finding("No ablation table", detail)
    yield from about_font(analysis)
    for name in report.lower_is_better:  # an evaluation's lists are known only from its results
        if name not in analysis.measured and evaluation_behind(analysis.study.file, name):
            detail = f"No evaluation has given {name!r}. {suggest(name, analysis.measured)}"
            yield Finding("report.lower_is_better", detail)
    known = {*evidence.family, *evidence.family.values(), *evidence.envs, *analysis.measured}
    known |= {*evidence.suites, *analysis.study.file.models, *analysis.study.file.envs}
    known |= set(map(without_source, evidence.published))
    for key, given in [("labels", list(report.labels)), ("colors", list(report.colors))]:
        for name in given:
            hint = "" if name in known else suggest(name, known)
            if hint.endswith("?"):  # a likely typo; any other name may be another study's
                yield Finding(f"report.{key}", f"Nothing is called {name!r}. {hint}")


def about_code(analysis: Analysis, differences: Differences, style: Style) -> Iterator[Finding]:
    study, statuses = analysis.study, analysis.statuses
    if files := differences.differing_files():
        used = defaultdict[str, Counter[str]](Counter)
        for status in statuses:
            for id in status.snapshots:
                used[id][status.run.label] += 1
        detail = f"The runs read different versions of {listed(files)}."
        if len(used) > 1:
            detail += f" Their snapshots are {_who_has(used, style)}."
        both = [status.run for status in statuses if len(status.snapshots) > 1]
        if failed := [style.run_label(run) for run in both if not run.shorter]:
            detail += f" After a failure, {listed(failed)} went on with other code."
        if extended := [style.run_label(run) for run in both if run.shorter]:
            detail += f" The extension of {listed(extended)} went on with other code."
        yield Finding("Mixed code", detail)
    for (date, edited), count in differences.kept().items():
        detail = f"On {date}, edits to {edited} were declared to change no result"
        yield Finding("Edits kept", f"{detail} of {counted(count, 'run')}.")
    if changes := outdated(study.outdated, study.outdated_evaluations):
        yield Finding("Older code", changes)
    mixed = [(name, found) for name, found in differences.software().items() if len(found) > 1]
    for name, versions in mixed[:MAX_NOTES]:
        yield Finding("Mixed software", f"{name}: {_who_has(versions, style)}.")


def _who_has(versions: ByVersion, style: Style) -> str:
    """Say which runs had each version, as in "2.1 in 3 runs of ppo; 2.2 in 1 run of sac"."""

    def models(counts: Counter[str]) -> str:
        return listed((f"{counted(n, 'run')} of {style.label(m)}" for m, n in counts.items()), 8)

    parts = [f"{version} in {models(counts)}" for version, counts in versions.items()]
    if len(parts) > MAX_NOTES:
        parts[MAX_NOTES:] = [f"and {len(parts) - MAX_NOTES} more"]
    return "; ".join(parts)


def about_comparison(comparison: Comparison, style: Style) -> Iterator[Finding]:
    evidence, overall, label = comparison.evidence, comparison.overall, style.label
    if overall.ranking and overall.left_out:
        detail = f"Not every model has a score on {listed(map(label, overall.left_out), 8)}."
        yield Finding(f"Compared on {len(overall.envs)} of {len(evidence.envs)} envs", detail)
    if copied := evidence.with_copied_seeds(evidence.family, evidence.envs):
        yield Finding(
            "Seeds are copies",
            f"Different seeds of {listed(map(label, copied))} logged the very same curve, so "
            "the trainer seems to ignore its seed. Their intervals are too narrow, and no lead "
            "over them or of theirs is named.",
        )
    if env := _env_with_mixed_kinds(evidence):
        kinds = {k: listed(map(label, sorted(ms))) for k, ms in evidence.kinds[env].items()}
        yield Finding(
            "Scored differently",
            f"On {label(env)}, {kinds['train']} is scored on its training episodes, and "
            f"{kinds['eval']} on its last evaluation (`metrics.kind`). That alone can make a lead.",
        )
    uneven = [
        f"{label(env)} ({compact(least)} to {compact(most)})"
        for env, (least, most) in _unequal_budgets(evidence).items()
    ]
    if uneven:
        detail = f"Models are scored after different numbers of steps on {listed(uneven)}."
        yield Finding("Unequal budgets", detail)
    if unscaled := [env for env, scale in evidence.scales.items() if scale.is_own_range]:
        score = evidence.score
        is_return = (score.of if score and score.kind != "steps_to" else evidence.name) == RETURN
        advice = " Set normalize for scores that compare across studies." if is_return else ""
        yield Finding(
            "Scaled by the study's own range",
            f"There are no reference scores for {listed(map(label, unscaled))}, so 0 "
            f"is the worst outcome seen and 1 the best score.{advice}",
        )
    if overall.ranking and evidence.family[overall.ranking[0]] != overall.ranking[0]:
        detail = "The best of several variants is partly lucky, so its scores are likely too high."
        yield Finding("Chosen from a sweep", detail)
    if len(comparison.shown) < len(evidence.family):
        yield Finding(
            f"Figures show {len(comparison.shown)} of {len(evidence.family):,} models",
            "The best variant of each model comes first. summary.csv has them all.",
        )
    if len(evidence.envs) > MAX_ENVS:
        yield Finding(f"Curves show the first {MAX_ENVS} envs", "curves.csv has them all.")


def _unequal_budgets(evidence: Evidence) -> dict[str, tuple[float, float]]:
    """Return the fewest and the most steps behind a model's score, on envs where they differ."""
    found = {}
    for env, cells in evidence.cells.items():
        ends = [cell.last_step for cell in cells.values() if cell.last_step]
        if ends and min(ends) < SAME_BUDGET * max(ends):
            found[env] = min(ends), max(ends)
    return found


def _env_with_mixed_kinds(evidence: Evidence) -> str | None:
    return next((env for env, kinds in evidence.kinds.items() if len(kinds) > 1), None)
