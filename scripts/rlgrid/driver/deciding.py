"""Asking Snakemake for more runs as the call goes on.

Those are trials, a winner's runs, another round of seeds, or a large study's next portion.
"""

import time
from queue import Queue
from typing import Any

from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.backends.hooks import FeedResult, RuleHooks
from rlgrid.driver import calls
from rlgrid.driver.evaluating import Evaluating
from rlgrid.driver.evaluations import Evaluations
from rlgrid.driver.plan import Plan
from rlgrid.driver.training import Training
from rlgrid.runs.job_folder import RESULTS
from rlgrid.terminal import console, decisions

# While other jobs can start, deciding takes a tenth of the driver's time at most.
PATIENCE = 10


class Deciding(RuleHooks):
    """The hooks of the rule `decide`, whose inputs grow through a queue."""

    END = object()

    def __init__(
        self,
        wanted: WantedRuns,
        plan: Plan,
        training: Training,
        evaluations: Evaluations,
        evaluating: Evaluating,
    ) -> None:
        self._wanted, self._plan, self._training = wanted, plan, training
        self._evaluations, self._evaluating = evaluations, evaluating
        self.queue: Queue[object] = Queue()
        self.flag = str(RESULTS / "logs" / self._plan.study.folder_name / "decided")
        self._asked: set[str] = set()
        self._first: list[str] = []
        self._endings: int | None = None  # how many jobs had ended at the latest decision
        self._began = 0.0  # when the latest decision began, or 0 once it has been timed
        self._next_turn = 0.0  # no decision comes before this time, while other jobs can start

    @property
    def is_open(self) -> bool:
        """Whether a tuning or a round of seeds may yet call for more runs in this pass."""
        is_settled = self._plan.study.is_settled and not self._evaluations.withdrawn
        return self._plan.agenda.trains_now and not is_settled

    # What the rules ask.

    def awaited(self, _: Any = None) -> list[str]:
        """Return the output of `decide`, if other rules must wait for it."""
        has_portions = self._plan.agenda.trains and self._plan.later
        return [self.flag] if self.is_open or has_portions else []

    def first_inputs(self, _: Any) -> list[str]:
        """Return the targets that `decide` starts with. Later ones come through the queue."""
        if not self._asked:
            self._first = self._new_targets()
        return self._first

    # While the jobs run.

    def end_queue(self) -> None:
        self.queue.put(self.END)

    def feed(self, ready: bool, running: bool) -> FeedResult:
        """Queue the targets that new results call for. End the queue once no job is left."""
        if self._plan.later:
            return self._feed_portion(ready)
        now = time.monotonic()
        if self._began:  # only now is it known how long Snakemake took to plan the new jobs
            self._began, self._next_turn = 0, now + PATIENCE * (now - self._began)
        endings = self._training.endings + self._evaluating.endings
        if endings != self._endings:  # a job has ended since the latest decision
            if ready and now < self._next_turn:
                return "later"
            self._endings, self._began = endings, now
            self._decide()
            return "fed" if self._queue_new_targets() else self.feed(ready, running)
        if ready or running:
            return "nothing"
        self.end_queue()
        return "fed"

    def _feed_portion(self, ready: bool) -> FeedResult:
        if ready and not self._plan.portions.is_due(len(self._training.started)):
            return "nothing"
        self._plan.release_portion()
        self._queue_new_targets()
        if not self._plan.later:
            self.end_queue()
        return "fed"

    def _decide(self) -> None:
        """Plan what tunings and rounds ask for. Repeat while stored trials give new scores."""
        resolver, training = self._wanted.resolver, self._training
        while True:
            learnt = [tuner.learn(training.status_of, training.lost) for tuner in resolver.tuners]
            before, study = self._plan.study, resolver.study(training.status_of)
            console.print_each(decisions.news(before, study, training.status_of))
            calls.record_wanted(self._wanted, study, trains=True)
            self._plan.follow(study)
            if [run.id for run in study.runs] != [run.id for run in before.runs]:
                self._evaluations.follow_plan()
            if not any(learnt):
                return

    def _queue_new_targets(self) -> bool:
        for target in (targets := self._new_targets()):
            self.queue.put(target)
        return bool(targets)

    def _new_targets(self) -> list[str]:
        wanted = [*self._plan.trials(), *self._plan.results(None), *self._evaluations.results(None)]
        new = [target for target in wanted if target not in self._asked]
        self._asked.update(new)
        return new
