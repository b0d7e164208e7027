"""A metric has the same curve, score and notes as `return` and under `also`."""

import json
import math
import random

import numpy as np
import pytest
from logged_runs import Logged

from rlgrid.metrics import MetricsError, metric_table, read_curve, series

STEPS = 300


def drawn_metric(chance):
    """Its value by step. It may begin late, come in waves, have gaps of NaN, cease or diverge."""
    every, wave = chance.choice([1, 3, 20, 110, 170, 280]), chance.choice([1, 1, 4])
    begins, ends = chance.choice([1, 1, 90]), chance.choice([STEPS, STEPS, 30, 150, 285])
    steps = [s for s in range(begins, ends + 1) if s % every < wave and chance.random() < 0.9]
    gaps = chance.choice([(), range(5, STEPS + 1, 5), range(ends, STEPS + 1)])
    numbers = {step: chance.random() if chance.random() < 0.998 else math.inf for step in steps}
    return dict.fromkeys(gaps, math.nan) | numbers


def logged_run(work, chance):
    """Up to three attempts, each of which goes on from a checkpoint of the one before."""
    settings = {"kind": chance.choice(["train", "eval"]), "scale": chance.choice([1, 4])}
    run = Logged(work, gaps=chance.choice(["check", "check", "ignore"]), **settings)
    x, start, workers = drawn_metric(chance), 0, chance.choice([1, 1, 3])
    for saved in [*sorted(chance.sample(range(60, 290), chance.randrange(3))), None]:
        end = min(saved + chance.randrange(20), STEPS) if saved else STEPS
        for worker in range(workers):
            rows = (
                {"step": step, "worker": worker, "return": chance.random()}
                | ({"x": x[step] + start + worker} if step in x else {})
                for step in range(start + 1, end + 1)
            )
            run.append("".join(json.dumps(row) + "\n" for row in rows))
        if start := saved:
            run.resume()
    return run


@pytest.mark.parametrize("seed", range(3))
def test_on_drawn_logs(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(metric_table, "CELLS_IN_MEMORY", [60, 500, 40_000][seed])
    monkeypatch.setattr(series, "MOST_POINTS", [10_000, 40, 10_000][seed])
    chance, outcomes = random.Random(seed), set()
    for number in range(50):
        run = logged_run(tmp_path / str(number), chance)
        extra = read_curve(run.work, run.settings, run.resumes, run.saved, also=["x"]).extra
        reading = extra.metrics["x"]
        try:
            curve = read_curve(run.work, run.settings | {"return": "x"}, run.resumes, run.saved)
        except MetricsError:
            assert isinstance(reading, str) or reading.ceased, number
            outcomes.add("refused")
            continue
        score = curve.score(run.settings["kind"])
        assert reading.score == (pytest.approx(score) if math.isfinite(score) else None), number
        np.testing.assert_allclose(np.transpose([reading.steps, reading.values]), curve.points())
        assert extra.notes["x"] == curve.notes, number
        outcomes.add("scored" if math.isfinite(score) else "diverged")
    assert outcomes == {"scored", "diverged", "refused"}
