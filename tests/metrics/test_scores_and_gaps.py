"""What is scored: gaps, divergence, and files too long to keep every point of."""

import math
import random
import statistics

import pytest
from logged_runs import TEXT_FORMATS, Logged, as_jsonl

from rlgrid.metrics import MetricsError, series

NAN = math.nan


def logged(work, values, format="jsonl", **settings):
    header, write = TEXT_FORMATS[format]
    return Logged(work, format=format, **settings).append(header + write(enumerate(values, 1)))


@pytest.mark.parametrize("format", TEXT_FORMATS)
@pytest.mark.parametrize(
    "values",
    [[1] * 99 + [NAN], [1, NAN] * 48 + [NAN] * 3, [NAN] * 50 + [1] * 40 + [NAN] * 10, [NAN] * 5],
    ids=["at the very end", "after short gaps", "after a long warm-up", "from the start"],
)
def test_returns_that_turn_nan_for_good_have_no_score(tmp_path, format, values):
    curve = logged(tmp_path, values, format).curve()
    assert math.isnan(curve.mean_of_last_tenth())
    assert math.isnan(curve.last_value())
    assert curve.last_step == len(values)


def test_nan_between_episodes_is_a_gap_even_at_the_end(tmp_path):
    curve = logged(tmp_path, [NAN, 1, NAN, NAN] * 24 + [NAN, 3, NAN, NAN], "csv").curve()
    assert (curve.last_value(), curve.mean_of_last_tenth()) == (3, 5 / 3)


@pytest.mark.parametrize(
    ("values", "score"),
    [
        ([NAN] * 29 + [7] + [NAN] * 2, 7),
        ([NAN] * 29 + [7] + [NAN] * 28, 7),
        ([NAN] * 29 + [6, 7] + [NAN] * 9, 7),
        (([NAN] * 19 + [7]) * 2 + [NAN] * 19, 7),
        ([NAN] * 4 + [7] + [NAN] * 13, NAN),
    ],
    ids=["once", "once, halfway", "in one wave", "twice", "overdue"],
)
def test_nan_around_rare_evaluations_is_a_gap_with_a_note(tmp_path, values, score):
    curve = logged(tmp_path, values).curve()
    assert curve.last_value() == pytest.approx(score, nan_ok=True)
    [note] = curve.notes
    assert ("diverged" in note) == math.isnan(score)


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize(
    ("other", "score"),
    [([35] * 10 + [NAN] * 10, NAN), ([NAN] * 20, 80), ([NAN, 40, NAN, NAN] * 5, 80)],
    ids=["it breaks", "it never has a number", "it has gaps"],
)
def test_a_run_is_not_scored_on_its_surviving_worker(tmp_path, order, other, score):
    for name, values in zip(order, ([80] * 20, other), strict=True):
        (tmp_path / f"{name}.jsonl").write_text(as_jsonl(enumerate(values, 1)))
    curve = Logged(tmp_path, path="*.jsonl").curve()
    assert curve.last_value() == pytest.approx(score, nan_ok=True)
    assert any("is NaN from 55%" in note for note in curve.notes) == math.isnan(score)


def test_infinite_returns_are_not_passed_over(tmp_path):
    assert logged(tmp_path, [1] * 18 + [-math.inf, 1]).curve().mean_of_last_tenth() == -math.inf


def test_returns_that_cease_are_an_error(tmp_path):
    with pytest.raises(MetricsError, match=r"after step 50, .* to 100.*`metrics.gaps: ignore`"):
        logged(tmp_path, [1] * 50 + [""] * 50, "csv").curve()


def test_rare_evaluations_have_not_ceased(tmp_path):
    assert logged(tmp_path, ([""] * 39 + [7]) * 2 + [""] * 20, "csv").curve().last_value() == 7


@pytest.mark.parametrize("end", [NAN, ""])
def test_gaps_can_be_ignored(tmp_path, end):
    assert logged(tmp_path, [4] * 50 + [end] * 50, "csv", gaps="ignore").curve().last_value() == 4


@pytest.mark.parametrize("most_points", [37, 10_000])
def test_scores_are_exact_whether_or_not_the_curve_is_thinned(tmp_path, monkeypatch, most_points):
    monkeypatch.setattr(series, "MOST_POINTS", most_points)
    draw = random.Random(0)
    rows = [(draw.randrange(1, 1001), draw.random()) for _ in range(3000)] + [(1000, 5), (1000, 7)]
    curve = Logged(tmp_path).append(as_jsonl(rows)).curve()

    tenth = statistics.fmean(value for step, value in rows if step > 900)
    last = statistics.fmean(value for step, value in rows if step == 1000)
    assert (curve.mean_of_last_tenth(), curve.last_value()) == pytest.approx((tenth, last), 1e-12)
    assert len(curve.points()) == pytest.approx(min(most_points, len(dict(rows))), abs=3)
