"""Holding a broken trainer back, so that it does not fail through a whole grid and its retries."""

from collections import defaultdict

from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status

RUNS_TO_TRIP = 8
AT_ONCE_SECONDS = 120


class Breaker:
    """Holds back the runs of a trainer, or of one model or env of it, if all fail as they start."""

    def __init__(self) -> None:
        self._broken: dict[str, set[str]] = defaultdict(set)  # the failed runs, by group
        self._alive: set[str] = set()  # the groups in which some run has got going

    @property
    def tripped(self) -> list[str]:
        """The groups held back, such as "the trainer sb3" or "CartPole-v1 with the trainer sb3"."""
        many = (group for group, runs in self._broken.items() if len(runs) >= RUNS_TO_TRIP)
        return [group for group in many if group not in self._alive]

    def holds(self, run: Run) -> bool:
        return not set(self.tripped).isdisjoint(_groups(run))

    def note_life(self, status: Status) -> None:
        """If the run has got going, exempt its trainer, model and env from being held back."""
        if status.result or (status.attempts and _got_going(status.attempts[-1])):
            self._alive.update(_groups(status.run))

    def note_failure(self, status: Status) -> None:
        """Count a run that has failed. A seed group counts as one."""
        run, seeds = status.run, status.attempts[-1].seeds if status.attempts else []
        for group in _groups(run):
            self._broken[group].add(f"{run.env} {run.label} {min(seeds)}" if seeds else run.id)

    def explanation(self) -> str | None:
        if not (tripped := self.tripped):
            return None
        return (
            f"The first {RUNS_TO_TRIP} runs of {tripped[0]} all broke before their first step, so "
            "any others were held back. The next call starts with those."
        )


def _got_going(attempt: Attempt) -> bool:
    has_ended_well = attempt.outcome in ("exited", "held")
    return has_ended_well or attempt.step > 0 or attempt.seconds > AT_ONCE_SECONDS


def _groups(run: Run) -> list[str]:
    trainer = f"the trainer {run.trainer['name']}"
    model = run.label if not run.trial else f"the trials of {run.model}"
    return [trainer, f"{model} with {trainer}", f"{run.env} with {trainer}"]
