"""One tuning: from its ledger to the trials that it wants, and from their logs to its ledger."""

import json
import math
from collections.abc import Callable, Container
from dataclasses import replace
from functools import cached_property

from rlgrid.adaptive.cuts import SHARES
from rlgrid.adaptive.ledger import Entry, Ledger
from rlgrid.adaptive.looks import END, Look, Seen, cost, score_of
from rlgrid.adaptive.search import Search, search
from rlgrid.code.editions import Editions
from rlgrid.files import fingerprint
from rlgrid.runs import trials
from rlgrid.runs.call_records import folder_tag
from rlgrid.runs.curve_scores import Score, score_curve
from rlgrid.runs.reads import Reads
from rlgrid.runs.run import Run, Trial
from rlgrid.runs.scale import RETURN
from rlgrid.runs.scoring import scoring_settings
from rlgrid.runs.status import Status
from rlgrid.study.relatives import LEDGERS
from rlgrid.study.tunings import Params, TrialRun, Tuned, Tuning


class Tuner:
    def __init__(self, tuning: Tuning, editions: Editions) -> None:
        self.tuning, self._editions, study = tuning, editions, editions.worktree.study
        self._runs: dict[tuple[int, int, int], Run] = {}
        specs = [run.trainer for run in tuning.templates]
        # A held trial has no model to play, so an evaluation cannot rank it.
        rankings = [study.ranking(run.env) for run in tuning.templates]
        source = rankings[0].source
        is_logged = source == RETURN or all(source in s["metrics"].get("also", {}) for s in specs)
        self._metric, self._source = (study.rank_by, source) if is_logged else (RETURN, RETURN)
        self._curve_scores = [ranking.score if is_logged else None for ranking in rankings]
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
                assert run.trial
                held = replace(run, purpose=replace(run.trial, hold=steps))
                runs.append(TrialRun(held, steps, None, lost=False))
        return Tuned(
            self.tuning,
            self._metric,
            found.params,
            runs,
            scores={(entry.run, self._steps(look)): entry.score for look, entry in scores.items()},
            spent=self._spent(),
            plan=_plan(self._resumes),
            ranking=found.ranking,
            merits=found.merits,
            done=found.done,
            evidence=found.evidence,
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
                self._scores[look] = Entry(status.run.id, None, _price_of_loss(status, look))
            if look in self._scores and (reads := Reads.read(status.folder)):
                ledger.reads[status.run.id], ledger.seconds[status.run.id] = reads, status.seconds
        if has_news := len(self._scores) > before[0]:
            ledger.scores |= self._scores
            ledger.ended.clear()  # those that still hold are stored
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
            look: Seen(None if score is None else self._signs[look.env] * score, *steps)
            for look, (_, score, *steps) in scores.items()
        }
        tuning, drawn, envs = self.tuning, dict(enumerate(ledger.params)), len(self._signs)
        return search(tuning.space, tuning.budget, envs, self._resumes, seen, drawn, own=tuning.own)

    @cached_property
    def _scores(self) -> dict[Look, Entry]:
        """Without those of runs that have since got other code."""
        scores, params = self._ledger.scores, self._ledger.params
        return {k: e for k, e in scores.items() if e.run == self._run(k, params[k.trial]).id}

    def _score(self, status: Status, look: Look) -> Entry:
        run, step = status.run, self._steps(look)
        if not (points := trials.points_to_score(status)):
            went = status.result.steps if status.result else step
            return Entry(run.id, None, min(END, END * went / (run.steps or 1)))
        first, last = (END * at / (run.steps or 1) for at, _ in (points[0], points[-1]))
        late = first if points[0][0] > step else 0
        score, result = self._curve_scores[look.env], status.result
        if score and score.kind == "at" and result and look.percent == END:
            # Such points have been brought from frames to steps, and `at` is given in frames.
            score = score._replace(
                target=score.target / (1 if result.factor % 1 else result.factor)
            )
        value = _value(points, step, score, run)
        return Entry(run.id, value, min(END, max(look.percent, last)), late)

    def _steps(self, look: Look) -> int:
        return math.ceil(look.percent * (self.tuning.templates[look.env].steps or 0) / 100)

    def _spent(self) -> float:
        seen = (look for look in self._search.looks if look in self._scores)
        paid = cost(((look, self._scores[look].percent) for look in seen), self._resumes)
        return paid / END / len(self._signs)

    def _run(self, look: Look, params: Params) -> Run:
        if look[:3] not in self._runs:
            self._runs[look[:3]] = self._editions.place(self._planned(look, params))
        return self._runs[look[:3]]

    def _planned(self, look: Look, params: Params) -> Run:
        run = self.tuning.trial(look.trial, params, look.env, look.seed)
        if self._source == RETURN:
            return run
        judged_by = run.trainer["metrics"]["also"][self._source]
        return replace(run, purpose=Trial(look.trial, judged_by=judged_by))

    def _open_ledger(self) -> Ledger:
        """Its name stands for all that decides the scores.

        Earlier releases did not try the model's own params, so their names leave those out. A
        search that one of them has ended stands.
        """
        runs = [self._planned(Look(0, e, 0, 0), self.tuning.space) for e in range(len(self._signs))]
        settings = [(r.id, r.trial and r.trial.judged_by, scoring_settings(r)) for r in runs]
        decisive = [settings, self._signs, self._resumes, *filter(None, self._curve_scores)]
        earlier = fingerprint(json.dumps(decisive, sort_keys=True))
        name = fingerprint(earlier, [run.id for run in self.tuning.templates])[:12]
        of_earlier, budget = self._stored(earlier[:12]), self.tuning.budget
        ledger = self._fitting(name, self._stored(name))
        if of_earlier and budget not in ledger.ended:
            old = self._fitting(earlier[:12], of_earlier)
            if budget in old.ended and all(self._stands(old, k) for k in old.ended[budget].looks):
                ledger = old
        return replace(ledger, steps={run.id.rpartition("/")[0]: run.steps or 0 for run in runs})

    def _stored(self, name: str) -> list[Ledger]:
        """The ledgers of this name. They vouch for trials whose folders are gone."""
        worktree = self._editions.worktree
        stored = list(map(Ledger.read, sorted((worktree.root / LEDGERS).glob(f"{name}-*.json"))))
        for ledger in stored:
            of_format_2 = worktree.snapshot_of_format_2(ledger.path.stem.partition("-")[2])
            for run, *_ in ledger.scores.values():
                reads = ledger.reads.get(run, of_format_2)
                self._editions.stored.remember(run, reads, ledger.seconds.get(run))
        return stored

    def _fitting(self, name: str, stored: list[Ledger]) -> Ledger:
        """This copy's ledger, which goes on from any whose first trial is still in its folder."""
        root = self._editions.worktree.root
        first = (stored[0] if stored else self._replay(Ledger(root), {})).params[0]
        id = self._editions.place(self._planned(Look(0, 0, 0, 0), first)).id
        start = f"{name}-{fingerprint(id)[:8]}-"
        path = root / LEDGERS / f"{start}{folder_tag(root)}.json"
        fitting = [
            ledger
            for ledger in stored
            if ledger.path.name.startswith(start)
            or any(e.run == id for e in ledger.scores.values())
        ]
        best = max(
            fitting, key=lambda own: (own.path == path, len(own.scores)), default=Ledger(path)
        )
        return replace(best, path=path, params=best.params or [first])

    def _stands(self, ledger: Ledger, look: Look) -> bool:
        run = self._editions.place(self._planned(look, ledger.params[look.trial]))
        return look in ledger.scores and ledger.scores[look].run == run.id


def _value(points: trials.Points, step: int, score: Score | None, run: Run) -> float:
    """A trial's score at `step`. With one of the study's `scores`, that of its curve so far."""
    if not score or (score.kind == "at" and step < score.target):
        return score_of(points, step)
    scored = score_curve(points, score, max(step, points[0][0]), run.trainer["metrics"]["kind"])
    if not scored:  # its first point lies far beyond the step of `at`
        return points[0][1]
    if score.kind == "steps_to":
        budget = run.steps or step
        return budget if scored.unreached else min(scored.value, budget)
    return float(f"{scored.value:.12g}")


def _price_of_loss(status: Status, look: Look) -> float:
    """Nothing, if the trainer refused the trial's params before its first step."""
    began = any(attempt.step or attempt.outcome == "exited" for attempt in status.attempts)
    return look.percent if began else 0


def _plan(resumes: bool) -> str:
    checks = ", ".join(f"{percent}%" for percent in SHARES[resumes])
    return f"poor trials may stop at {checks} of the steps, and the best get further seeds"
