"""The runs of a tuning's trials: making one for a check, and scoring it from its log."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from rlgrid.adaptive.ledger import LedgerScore
from rlgrid.adaptive.method import END, SearchTask, TrialCheck
from rlgrid.runs.curve_scores import Score, score_curve
from rlgrid.runs.run import Run, Trial
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.runs.trials import Points, points_to_score
from rlgrid.study import Study
from rlgrid.study.tunings import Params, Tuning


class TrialRuns:
    """Makes and scores the runs of one tuning. Its lists have an entry for each env tuned on."""

    def __init__(self, tuning: Tuning, study: Study) -> None:
        self.tuning = tuning
        trainers = [run.trainer for run in tuning.templates]
        curve = study.ranking_source
        # An evaluation is not logged, and cannot rank a held trial, which has no model to play.
        is_logged = curve == RETURN or all(curve in t["metrics"].get("also", {}) for t in trainers)
        self.metric = study.rank_by if is_logged else RETURN
        self._curve = curve if is_logged else RETURN
        self.curve_scores = [study.score(run.env, self.metric) for run in tuning.templates]
        self.signs = [study.scale(run.env, self.metric).sign for run in tuning.templates]
        resumes = all(trainer["resume"] == "continue" for trainer in trainers)
        self.task = SearchTask(tuning.space, tuning.budget, len(trainers), resumes, tuning.own)

    def planned_run(self, check: TrialCheck, params: Params) -> Run:
        """Return the check's run, before it has been given an edition."""
        run = self.tuning.trial(check.trial, params, check.env, check.seed)
        if self._curve == RETURN:
            return run
        judged_by = run.trainer["metrics"]["also"][self._curve]
        return replace(run, purpose=Trial(check.trial, judged_by=judged_by))

    def steps(self, check: TrialCheck) -> int:
        """Return the step at which the check's run is held and scored."""
        return math.ceil(check.percent * (self.tuning.templates[check.env].steps or 0) / END)

    def score(self, status: Status, check: TrialCheck) -> LedgerScore:
        """Score a run that has reached the check. One without a number there has lost."""
        run, result = status.run, status.result
        step = self.steps(check)

        def as_percent(steps: int) -> float:
            return END * steps / (run.steps or 1)

        points = points_to_score(status)
        if not points:
            return LedgerScore(run.id, None, min(END, as_percent(result.steps if result else step)))
        score = self.curve_scores[check.env]
        if score and score.kind == "at" and result and check.percent == END:
            # A finished run's points have been converted from frames to steps, but `at` has not.
            # `factor` is the logged steps per step, and means frames only if it is whole.
            frames_per_step = 1 if result.factor % 1 else result.factor
            score = score._replace(target=score.target / frames_per_step)
        first_step, last_step = points[0][0], points[-1][0]
        value, unreached = score_at(points, step, score, run)
        return LedgerScore(
            run.id,
            value,
            percent=min(END, max(check.percent, as_percent(last_step))),
            late=as_percent(first_step) if first_step > step else 0,
            unreached=unreached,
        )


def score_at(points: Points, step: int, score: Score | None, run: Run) -> tuple[float, bool]:
    """Return a trial's score at a check's `step`, and whether it has yet to reach a `steps_to`.

    `score` is one of the study's `scores`. Without one, or if its `at` lies ahead: the recent mean.
    """
    if not score or (score.kind == "at" and step < score.target):
        return recent_mean(points, step), False
    scored = score_curve(points, score, max(step, points[0][0]), run.trainer["metrics"]["kind"])
    if not scored:  # its first point lies far beyond the step of `at`
        return points[0][1], False
    if score.kind == "steps_to":
        budget = run.steps or step
        return (budget, True) if scored.unreached else (min(scored.value, budget), False)
    return _rounded(scored.value), False


def recent_mean(points: Sequence[tuple[int, float]], step: int) -> float:
    """Return the mean height of the curve over the last quarter of the way to `step`.

    Straight lines join the points, so it matters little how often or how far a trial logged.
    """

    def height(at: float) -> float:
        index = bisect_left(points, at, key=lambda point: point[0])
        if index in (0, len(points)):
            return points[-1 if index else 0][1]
        (left, low), (right, high) = points[index - 1 : index + 1]
        return low + (high - low) * (at - left) / (right - left)

    since = 0.75 * step
    inside = (point for point in points if since < point[0] < step)
    corners = pairwise([(since, height(since)), *inside, (step, height(step))])
    area = math.fsum((right - left) * (low + high) / 2 for (left, low), (right, high) in corners)
    return _rounded(area / (step - since))


def _rounded(score: float) -> float:
    """Round to 12 digits, so that rounding errors break no ties."""
    return float(f"{score:.12g}")
