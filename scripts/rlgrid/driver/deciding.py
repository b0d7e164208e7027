"""Asking Snakemake for more runs as the call goes on: trials, a winner's runs, further seeds, or
the next portion of a large study."""

import time
from queue import Queue
from typing import Any

from rlgrid.backends.hooks import Feeding, RuleHooks
from rlgrid.driver import calls, portions
from rlgrid.driver.code import Code
from rlgrid.driver.evaluating import Evaluating
from rlgrid.driver.evaluations import Evaluations
from rlgrid.driver.training import Training
from rlgrid.runs.job_folder import RESULTS
from rlgrid.study import Study
from rlgrid.terminal import console, decisions

# While other jobs can start, deciding takes a tenth of the driver's time at most.
PATIENCE = 10


class Deciding(RuleHooks):
    END = object()

    def __init__(
        self, code: Code, training: Training, evaluations: Evaluations, evaluating: Evaluating
    ) -> None:
        self._code, self._training, self._plan = code, training, evaluations.plan
        self._evaluations, self._evaluating = evaluations, evaluating
        self.queue: Queue[object] = Queue()
        self.flag = str(RESULTS / "logs" / self._plan.study.folder_name / "decided")
        self._asked: set[str] = set()
        self._first: list[str] = []
        self._endings: int | None = None  # how many jobs had ended at the latest decision
        self._began, self._next_turn = 0.0, 0.0

    @property
    def is_open(self) -> bool:
        """Whether this call has runs to decide on."""
        plan = self._plan
        is_settled = plan.study.is_settled and not self._evaluations.withdrawn
        return plan.trains and not plan.has_trained and not is_settled

    # What the rules ask.

    def awaited(self, _: Any = None) -> list[str]:
        return [self.flag] * (self.is_open or (self._plan.trains and bool(self._plan.later)))

    def first_inputs(self, _: Any) -> list[str]:
        if not self._asked:
            self._first = self._new_targets()
        return self._first

    # While the jobs run.

    def end_queue(self) -> None:
        self.queue.put(self.END)

    def feed(self, ready: bool, running: bool) -> Feeding:
        if self._plan.later:
            return self._feed_portion(ready)
        now = time.monotonic()
        if self._began:  # Snakemake's share of the latest turn is known only now
            self._began, self._next_turn = 0, now + PATIENCE * (now - self._began)
        if (endings := self._training.endings + self._evaluating.endings) != self._endings:
            if ready and now < self._next_turn:
                return "later"
            self._endings, self._began = endings, now
            self._decide()
            return "fed" if self._queue_new_targets() else self.feed(ready, running)
        if ready or running:
            return "nothing"
        self.end_queue()
        return "fed"

    def _feed_portion(self, ready: bool) -> Feeding:
        if ready and not portions.is_due(self._plan, len(self._training.started)):
            return "nothing"
        portions.release(self._plan)
        self._queue_new_targets()
        if not self._plan.later:
            self.end_queue()
        return "fed"

    def _decide(self) -> None:
        """What is asked for may have been done before, so one decision may lead to the next."""
        resolver, training = self._code.wanted.resolver, self._training
        while True:
            learnt = [tuner.learn(training.status_of, training.lost) for tuner in resolver.tuners]
            before, study = self._plan.study, resolver.study(training.status_of)
            for line in decisions.news(before, study, training.status_of):
                console.print(line)
            self._follow(before, study)
            if not any(learnt):
                return

    def _follow(self, before: Study, study: Study) -> None:
        calls.claim(self._code.wanted, study, trains=True)
        self._plan.follow(study)
        if [run.id for run in study.runs] != [run.id for run in before.runs]:
            self._evaluations.follow_plan()

    def _queue_new_targets(self) -> bool:
        for target in (targets := self._new_targets()):
            self.queue.put(target)
        return bool(targets)

    def _new_targets(self) -> list[str]:
        wanted = [*self._plan.trials(), *self._plan.results(None), *self._evaluations.results(None)]
        new = [target for target in wanted if target not in self._asked]
        self._asked.update(new)
        return new
