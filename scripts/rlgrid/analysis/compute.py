"""The steps and time that a study has spent, by model and purpose."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import add
from typing import Any

from rlgrid.runs import attempt_logs, extensions
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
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
    restarts: int = 0
    cpus: Counter[str] = field(default_factory=Counter)  # threads × seconds, by the CPU's model
    gpus: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(*map(add, vars(self).values(), vars(other).values()))

    @property
    def cpu_seconds(self) -> float:
        return self.cpus.total()

    @property
    def gpu_seconds(self) -> float:
        return self.gpus.total()


def total(spent: dict[str, dict[str, Spent]]) -> Spent:
    return sum((part for own in spent.values() for part in own.values()), Spent())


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
            found[played.status.run.model][EVALUATIONS] += _spent_by_attempts(attempts, None)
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
        # Its attempts may have had different machines.
        whole = [(each.seconds, each.provenance) for each in kept] or [
            (result.seconds, result.provenance)
        ]
        yield (
            purpose,
            sum((_time(*part, run) for part in whole), Spent(1, result.steps, 0, restarts)),
        )
    elif kept:
        yield purpose, _spent_by_attempts(kept, run) + Spent(restarts=restarts)
    # An extension that began again has inherited the same attempts twice.
    tokens = {attempt.token for attempt in kept}
    if discarded := {a.token: a for a in attempts if a.token not in tokens}:
        yield DISCARDED, _spent_by_attempts(list(discarded.values()), run)


def _spent_by_attempts(attempts: list[Attempt], run: Run | None) -> Spent:
    steps = sum(max(0, a.step - (a.pace[0][1] if a.resumed else 0)) for a in attempts if a.pace)
    return sum((_time(a.seconds, a.provenance, run) for a in attempts), Spent(1, steps))


def _time(seconds: float, provenance: dict[str, Any], run: Run | None) -> Spent:
    """Return the time of one attempt. The `run` says what an earlier release did not record."""
    nodes = run.nodes if run else 1
    threads = provenance.get("threads") or (run and run.resources.get("threads")) or 1
    gpus = provenance.get("gpus", 0) / provenance.get("runs_per_gpu", 1)
    return Spent(
        seconds=seconds,
        cpus=Counter({provenance.get("cpu") or "CPUs of unknown type": seconds * threads * nodes}),
        gpus=Counter({provenance.get("gpu") or "GPUs of unknown type": seconds * gpus * nodes}),
    )
