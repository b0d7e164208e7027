"""The steps and time that a study has spent, by model and purpose."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rlgrid.runs import attempt_logs, extensions
from rlgrid.runs.records import Attempt
from rlgrid.runs.status import Status
from rlgrid.study import ResolvedStudy, evaluations

SCORED, UNFINISHED, TRIALS, PARENTS = "Scored runs", "Unfinished runs", "Trials", "Parents"
DISCARDED, EVALUATIONS = "Discarded attempts", "Evaluations"
PURPOSES = SCORED, UNFINISHED, TRIALS, PARENTS, DISCARDED, EVALUATIONS


@dataclass(frozen=True)
class Spent:
    runs: int = 0
    steps: int = 0
    seconds: float = 0
    gpu_seconds: float = 0
    restarts: int = 0

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))


def by_purpose(study: ResolvedStudy, statuses: list[Status]) -> dict[str, dict[str, Spent]]:
    """Sum what the study has spent, by model (with all its variants) and by one of PURPOSES."""
    found: dict[str, dict[str, Spent]] = defaultdict(lambda: defaultdict(Spent))
    scored_at = {t.run.id: t.steps for s in study.tuned for t in s.runs if t.score is not None}
    # An extension's record begins with the attempts of its shorter run.
    extended = {s.run.parent_id for s in statuses if s.run.shorter and (s.result or s.attempts)}
    for status in statuses:
        if status.run.id in extended:
            continue
        parts = list(_spent_by_run(status))
        if not parts and status.run.id in scored_at:  # its folder has been deleted
            parts = [(TRIALS, Spent(1, scored_at[status.run.id]))]
        for purpose, spent in parts:
            found[status.run.model][purpose] += spent
    for played in evaluations.survey(study, statuses):
        if played.folder and (attempts := played.folder.read_attempts()):
            found[played.status.run.model][EVALUATIONS] += _spent_by_attempts(attempts)
    return {model: {p: own[p] for p in PURPOSES if p in own} for model, own in found.items()}


def _spent_by_run(status: Status) -> Iterator[tuple[str, Spent]]:
    run, result, attempts = status.run, status.result, status.attempts
    if result and result.attempts > 1:
        attempts = status.folder.read_attempts()
    # Attempts before the last clean start are discarded, but a trial may restart by design.
    kept = attempts if run.trial else attempt_logs.kept(attempts)
    holds = sum(attempt.outcome == "held" for attempt in attempts[:-1])
    restarts = extensions.restarts(attempts) if run.shorter else max(0, len(attempts) - 1 - holds)
    if run.is_compared:
        purpose = SCORED if result else UNFINISHED
    else:
        purpose = TRIALS if run.trial else PARENTS
    if result and (not run.trial or not attempts):
        gpu_seconds = result.seconds * result.provenance.get("gpus", 0)
        yield purpose, Spent(1, result.steps, result.seconds, gpu_seconds, restarts)
    elif kept:
        yield purpose, _spent_by_attempts(kept) + Spent(restarts=restarts)
    # An extension that began again has inherited the same attempts twice.
    tokens = {attempt.token for attempt in kept}
    if discarded := {a.token: a for a in attempts if a.token not in tokens}:
        yield DISCARDED, _spent_by_attempts(list(discarded.values()))


def _spent_by_attempts(attempts: list[Attempt]) -> Spent:
    steps = sum(max(0, a.step - (a.pace[0][1] if a.resumed else 0)) for a in attempts if a.pace)
    gpu_seconds = sum(a.seconds * a.provenance.get("gpus", 0) for a in attempts)
    return Spent(1, steps, sum(attempt.seconds for attempt in attempts), gpu_seconds)
