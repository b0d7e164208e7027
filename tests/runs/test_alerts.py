"""The summary of a growing log, its trend, and the alerts on running runs."""

import math
import random
from dataclasses import replace
from statistics import fmean

import pytest

from rlgrid.metrics.live import NEWEST_POINTS, OLDER_POINTS, LiveSummary
from rlgrid.runs.alerts import alerts, trend
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.scale import Scale
from rlgrid.runs.status import Status
from rlgrid.study import load_study

NAN = math.nan


def summary_of(rows):
    summary = LiveSummary("return")
    for step, values in rows:
        summary.add(step, values if isinstance(values, dict) else {"return": values})
    return summary


def curve(height, steps=100, noise=0, seed=0):
    draw = random.Random(seed)
    return [(step, height(step) + draw.gauss(0, noise)) for step in range(1, steps + 1)]


def test_a_short_log_is_kept_whole_and_a_long_one_keeps_its_shape_and_its_end():
    assert summary_of(short := curve(math.sin)).returns() == short
    points = summary_of(long := curve(float, steps=50_000)).returns()
    assert 50 < len(points) <= NEWEST_POINTS + OLDER_POINTS
    assert points[-NEWEST_POINTS:] == long[-NEWEST_POINTS:]
    assert all(0 <= step - value < 500 for step, value in points)


def test_a_resumed_attempt_replaces_the_returns_beyond_its_first():
    summary = LiveSummary("return")
    summary.resume([(1, 1.0), (2, 2.0), (3, 3.0), (4, 4.0)])
    summary.add(3, {"loss": 1})
    assert len(summary.returns()) == 4
    summary.add(3, {"return": 9})
    assert summary.returns() == [(1, 1), (2, 2), (3, 9)]


@pytest.mark.parametrize(
    ("losses", "since"),
    [
        ([1, 2, NAN], {"loss": 2}),
        ([NAN, 2, math.inf, NAN], {"loss": 2}),
        ([NAN, NAN], {}),  # its updates may not have begun
        ([NAN] * 10, {"loss": 0}),
        ([1, NAN, 2, NAN, NAN], {}),  # gaps, as where no episode has ended
        ([1, NAN, 2, NAN, NAN, NAN, NAN], {"loss": 3}),
        ([1, NAN, 2], {}),
    ],
)
def test_a_metric_has_turned_nan_unless_it_always_had_such_gaps(losses, since):
    assert summary_of(enumerate({"loss": loss} for loss in losses)).turned_nan() == since


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        (curve(float, steps=2), None),
        (curve(float, steps=3), "rising"),
        (curve(float, noise=5), "rising"),
        (curve(lambda step: -step, noise=5), "falling"),
        (curve(lambda step: min(step, 50)), "flat"),
        (curve(lambda step: 7), "flat"),
        (curve(lambda step: min(step, 50) * (step < 96), noise=1), "falling"),
    ],
)
def test_trend(points, expected):
    assert trend(points) == expected


def test_mere_noise_seldom_has_a_trend():
    trends = [trend(curve(lambda _: 0, noise=1, seed=seed)) for seed in range(200)]
    assert fmean(found == "flat" for found in trends) > 0.85


@pytest.fixture
def flagged(study):
    """Returns the alerts of the first of several running seeds."""
    study.write()
    run = load_study(study.root / "config.yaml").runs[0]

    def of(*curves, sign=1):
        statuses = []
        for seed, points in enumerate(curves):
            own, attempt = replace(run, seed=seed), Attempt(1, "", "", {}, returns=points)
            statuses.append(
                Status(own, RunFolder(study.root, own.id), "running", attempts=[attempt])
            )
        return alerts(statuses, lambda _: Scale(sign=sign)).get(run.id, [])

    return of


def test_a_run_is_compared_with_its_fellows_at_its_own_step(flagged):
    fellows = [curve(float, noise=2, seed=seed) for seed in (1, 2)]
    assert not flagged(curve(float, steps=20, noise=2), *fellows)
    assert not flagged(curve(lambda step: 0.7 * step, noise=2), *fellows)
    assert "far below" in flagged(stuck := curve(lambda _: 0, noise=2), *fellows)[0]
    assert flagged(stuck, *(points[:60] for points in fellows))
    assert not flagged(stuck, fellows[0])  # one seed shows no spread
    assert not flagged(stuck, fellows[0], curve(lambda step: step / 3))
    assert flagged(stuck, *fellows, curve(float, steps=5))  # a seed that has just begun
    assert flagged(stuck, stuck, *fellows, curve(float))
    dipping = curve(lambda step: 1000 - 9 * step)
    assert not flagged(dipping, dipping[:5], dipping[:8])


def test_where_less_is_better_a_high_return_is_flagged(flagged):
    falling = [curve(lambda step: 100 - step, noise=2, seed=seed) for seed in range(3)]
    stuck = curve(lambda _: 100)
    assert "far above" in flagged(stuck, *falling, sign=-1)[0]
    assert not flagged(falling[0], stuck, stuck, sign=-1)
