"""One tuning: from its ledger to the trials that it wants, and from their logs to its ledger."""

import json
import math
from collections.abc import Callable, Container
from dataclasses import replace
from functools import cached_property

from rlgrid.adaptive.ledger import Entry, Ledger
from rlgrid.adaptive.search import Look, Search, Seen, score_of, search
from rlgrid.code.editions import Editions
from rlgrid.files import fingerprint
from rlgrid.runs import trials
from rlgrid.runs.claims import folder_tag
from rlgrid.runs.outcomes import RETURN
from rlgrid.runs.reads import Reads
from rlgrid.runs.run import Run
from rlgrid.runs.scoring import scoring_settings
from rlgrid.runs.status import Status
from rlgrid.study.relatives import LEDGERS
from rlgrid.study.tunings import Params, TrialRun, Tuned, Tuning


class Tuner:
    def __init__(self, tuning: Tuning, editions: Editions) -> None:
        self.tuning, self._editions, study = tuning, editions, editions.today.study
        self._runs: dict[tuple[int, int, int], Run] = {}
        specs = [run.trainer for run in tuning.templates]
        # A held trial has no model to play, so an evaluation cannot rank it.
        is_logged = all(study.rank_by in spec["metrics"].get("also", {}) for spec in specs)
        self._metric = study.rank_by if is_logged else RETURN
        self._signs = [study.scale(run.env, self._metric).sign for run in tuning.templates]
        self._resumes = all(spec["resume"] == "continue" for spec in specs)
        self._ledger = self._open_ledger()

    @cached_property
    def state(self) -> Tuned:
        found, scores = self._search, self._scores
        latest = {look[:3]: look for look in found.looks}
        runs = []
        # Short looks first: more decisions wait for them.
        for look in sorted(latest.values(), key=lambda look: (look in scores, look.percent)):
            run, entry = self._run(look, found.params[look.trial]), scores.get(look)
            steps = self._steps(look)
            if entry:
                runs.append(TrialRun(run, steps, entry.score, lost=entry.score is None))
            else:
                runs.append(TrialRun(replace(run, hold=steps), steps, None, lost=False))
        return Tuned(
            self.tuning,
            self._metric,
            found.params,
            runs,
            scores={(entry.run, self._steps(look)): entry.score for look, entry in scores.items()},
            spent=self._spent(),
            plan=_in_words(found),
            ranking=found.ranking,
            merits=found.merits,
            done=found.done,
        )

    def learn(self, status_of: Callable[[Run], Status], lost: Container[str]) -> bool:
        """Score the trials that have come far enough, and write all down. Returns if any had."""
        ledger, waiting = self._ledger, {entry.run.id: entry.run for entry in self.state.runs}
        before = len(self._scores), len(ledger.params)
        for look in (look for look in self._search.looks if look not in self._scores):
            status = status_of(waiting[self._runs[look[:3]].id])
            if status.is_done:
                self._scores[look] = self._score(status, look)
            elif status.run.id in lost or not (status.trainable or status.state == "pending"):
                self._scores[look] = Entry(status.run.id, None, look.percent)
            if look in self._scores and (reads := Reads.read(status.folder)):
                ledger.reads[status.run.id], ledger.seconds[status.run.id] = reads, status.seconds
        if has_news := len(self._scores) > before[0]:
            ledger.scores |= self._scores
            del self._search, self.state
        ledger.params += self._search.params[len(ledger.params) :]
        has_ended = self._search.done and ledger.ended.get(self.tuning.budget) is not self._search
        if has_ended:
            ledger.ended[self.tuning.budget] = self._search
        if has_news or has_ended or len(ledger.params) > before[1]:
            ledger.add_to_stored()
        return has_news

    @cached_property
    def _search(self) -> Search:
        ended = self._ledger.ended.get(self.tuning.budget)
        if ended and all(look in self._scores for look in ended.looks):
            return ended
        return self._replay(self._ledger, self._scores)

    def _replay(self, ledger: Ledger, scores: dict[Look, Entry]) -> Search:
        seen = {
            look: Seen(None if score is None else self._signs[look.env] * score, percent)
            for look, (_, score, percent) in scores.items()
        }
        tuning, drawn = self.tuning, dict(enumerate(ledger.params))
        return search(tuning.space, tuning.budget, len(self._signs), self._resumes, seen, drawn)

    @cached_property
    def _scores(self) -> dict[Look, Entry]:
        """Without those of runs that have since got other code."""
        scores, params = self._ledger.scores, self._ledger.params
        return {k: e for k, e in scores.items() if e.run == self._run(k, params[k.trial]).id}

    def _score(self, status: Status, look: Look) -> Entry:
        run, steps = status.run, status.run.steps or 0
        if not (points := trials.points_to_score(status)):
            is_whole = status.result and status.result.score is not None  # without the metric
            return Entry(run.id, None, 100 if is_whole else look.percent)
        score = score_of(points, steps, noisy_episodes=run.trainer["metrics"]["kind"] == "train")
        return Entry(run.id, score, min(100, max(look.percent, 100 * points[-1][0] / steps)))

    def _steps(self, look: Look) -> int:
        return math.ceil(look.percent * (self.tuning.templates[look.env].steps or 0) / 100)

    def _spent(self) -> float:
        paid = {
            look[:3] if self._resumes else look: self._scores[look].percent
            for look in self._search.looks
            if look in self._scores
        }
        return sum(paid.values()) / 100 / len(self._signs)

    def _run(self, look: Look, params: Params) -> Run:
        if look[:3] not in self._runs:
            self._runs[look[:3]] = self._editions.place(self._planned(look, params))
        return self._runs[look[:3]]

    def _planned(self, look: Look, params: Params) -> Run:
        run = self.tuning.trial(look.trial, params, look.env, look.seed)
        if self._metric == RETURN:
            return run
        return replace(run, judged_by=run.trainer["metrics"]["also"][self._metric])

    def _open_ledger(self) -> Ledger:
        """Its name stands for all that decides the scores, the first trial's folder, and this copy.

        It goes on from any stored one whose first trial is still that one.
        """
        today, envs = self._editions.today, range(len(self._signs))
        runs = [self._planned(Look(0, env, 0, 0), self.tuning.space) for env in envs]
        settings = [(run.id, run.judged_by, scoring_settings(run)) for run in runs]
        name = fingerprint(json.dumps([settings, self._signs, self._resumes], sort_keys=True))[:12]
        folder = today.root / LEDGERS
        stored = list(map(Ledger.read, sorted(folder.glob(f"{name}-*.json"))))
        for ledger in stored:
            of_format_2 = today.snapshot_of_format_2(ledger.path.stem.partition("-")[2])
            for entry in ledger.scores.values():
                reads, seconds = (
                    ledger.reads.get(entry.run, of_format_2),
                    ledger.seconds.get(entry.run),
                )
                self._editions.stored.remember(entry.run, reads, seconds)
        first = (stored[0] if stored else self._replay(Ledger(folder), {})).params[0]
        id = self._run(Look(0, 0, 0, 0), first).id
        start = f"{name}-{fingerprint(id)[:8]}-"
        path = folder / f"{start}{folder_tag(today.root)}.json"
        fitting = [
            ledger
            for ledger in stored
            if ledger.path.name.startswith(start)
            or any(e.run == id for e in ledger.scores.values())
        ]
        best = max(
            fitting, key=lambda own: (own.path == path, len(own.scores)), default=Ledger(path)
        )
        steps = {run.id.rpartition("/")[0]: run.steps or 0 for run in runs}
        return replace(best, path=path, params=best.params or [first], steps=steps)


def _in_words(found: Search) -> str:
    return ", then ".join(
        f"the best {trials:,} " + (f"to {percent}%" if seeds == 1 else f"on {seeds} seeds")
        if index
        else f"{trials:,} trial{'s' * (trials > 1)} to {percent}% of the steps"
        for index, (trials, seeds, percent) in enumerate(found.plan)
    )
