"""Metrics besides the return: a disturbed run gives what its undisturbed twin gives."""

import json
import math
import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from logged_runs import Logged, events

from rlgrid.metrics import metric_table, read_curve

NAN = math.nan
# How many steps lie between two values. `elsewhere` has a file of its own.
EVERY = {"return": 10, "often": 2, "seldom": 35, "elsewhere": 7}
FILES = {"jsonl": "m.jsonl", "csv": "m.csv", "tensorboard": "tfevents", "mlflow": "mlflow.db"}


def write(run, scalars, folder="."):
    """Each is a time, a step, a name and a value."""
    format = run.settings["format"]
    for apart in (False, True):
        rows = [row for row in scalars if (row[2] == "elsewhere") == apart]
        path = run.work / folder / ("b" if apart else "a") / FILES[format]
        path.parent.mkdir(parents=True, exist_ok=True)
        if format == "jsonl":
            run.append("".join(f'{{"step": {s}, "{n}": {v}}}\n' for _, s, n, v in rows), path)
        elif format == "csv":
            cells = ([s, *(v if n == name else "" for name in EVERY)] for _, s, n, v in rows)
            lines = [["step", *EVERY], *cells]
            run.append("".join(",".join(map(str, line)) + "\n" for line in lines), path)
        elif format == "tensorboard":
            run.append(events(*rows), path)
        else:
            with closing(sqlite3.connect(path)) as store, store:
                columns = "timestamp, step, key, value, is_nan"
                store.execute(f"CREATE TABLE IF NOT EXISTS metrics ({columns})")
                store.executemany("INSERT INTO metrics VALUES (1000 * ?, ?, ?, ?, 0)", rows)
    return run


def training(first, last, counted_from=0, lost_after=math.inf):
    """A value is its true step, unless a kill is going to undo it."""
    return [
        (step, step - counted_from, name, step if step <= lost_after else -1)
        for step in range(first, last + 1)
        for name, every in EVERY.items()
        if step % every == 0
    ]


def points(run, name, budget=None):
    reading = run.extra(name, budget)
    return list(zip(reading.steps, reading.values, strict=True))


def assert_undisturbed(run, budget=None):
    for name, every in EVERY.items():
        assert points(run, name, budget) == [(s, s) for s in range(every, 201, every)], name


def jsonl(run, *rows, file=None):
    return run.append("".join(json.dumps(row) + "\n" for row in rows), file)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(metric_table, "CELLS_IN_MEMORY", 100)


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("habit", ["appends", "empties", "trains a whole budget more"])
def test_kills_at_random_steps(tmp_path, format, habit):
    chance = random.Random(format + habit)
    for number in range(3):
        run, start = Logged(tmp_path / str(number), format=format, path="."), 0
        for saved in (chance.randrange(40, 70), chance.randrange(100, 150)):
            write(run, training(start + 1, saved + chance.randrange(25), lost_after=saved)).resume()
            start = saved
            if habit == "empties":
                run.empty()
        write(run, training(start + 1, 200 + start * habit.startswith("trains")))
        assert_undisturbed(run, budget=200)


@pytest.mark.parametrize("format", FILES)
def test_a_count_from_zero(tmp_path, format):
    run = Logged(tmp_path, format=format, path=".", resumed_count="from_zero")
    write(run, training(1, 80)).resume()
    write(run, training(81, 86, counted_from=80, lost_after=80)).resume()  # without a return
    assert_undisturbed(write(run, training(81, 200, counted_from=80)))


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("folders", [(".", "."), ("phase1", "phase2")])
def test_phases(tmp_path, format, folders):
    run = Logged(tmp_path, format=format, path=".", phases="add")
    write(run, training(1, 60), folders[0])  # `seldom` has 35, and then 70 as 10
    assert_undisturbed(write(run, training(61, 200, counted_from=60), folders[1]))


def test_a_phase_in_which_the_steps_of_a_metric_do_not_fall(tmp_path):
    returns = [{"step": step, "return": 1} for step in range(10, 101, 10)]
    run = Logged(tmp_path, path=".", phases="add")
    jsonl(run, *returns[:2], {"step": 20, "x": 1}, *returns[2:], file="phase1/a.jsonl")
    jsonl(run, *returns, {"step": 100, "x": 2}, file="phase2/a.jsonl")
    jsonl(run, {"step": 100, "y": 3}, file="phase2/b.jsonl")
    assert (points(run, "x"), points(run, "y")) == ([(20, 1), (200, 2)], [(200, 3)])


def test_a_phase_that_goes_on_long_after_its_last_return_is_added_once(tmp_path):
    rows = [{"step": s, "x": 1} | ({"return": 1} if s < 30 else {}) for s in range(10, 101, 10)]
    run = jsonl(Logged(tmp_path, phases="add", gaps="ignore"), *rows, *rows)
    assert points(run, "x")[-1] == (120, 1)


@pytest.mark.parametrize("killed_at", [68, 95], ids=["before a return", "after some"])
def test_a_resume_that_left_no_mark(tmp_path, killed_at):
    run = Logged(tmp_path, path=".").resume()
    write(run, training(1, killed_at, lost_after=61) + training(62, 200))
    for name in ("often", "seldom"):
        assert points(run, name) == [(s, s) for s in range(EVERY[name], 201, EVERY[name])]


def test_what_a_kill_undid_is_dropped_even_if_it_is_never_logged_again(tmp_path):
    run = Logged(tmp_path)
    jsonl(run, {"step": 0, "x": 0}, *({"step": s, "return": 1, "x": s} for s in (10, 20, 30, 40)))
    jsonl(run.resume(), {"step": 0, "x": 9}, *({"step": s, "return": 1} for s in (25, 35, 45)))
    assert points(run, "x") == [(0, 0), (10, 10), (20, 20)]


@pytest.mark.parametrize("rewritten", ["a", "b"])
def test_one_file_is_rewritten_with_its_history_and_another_grows(tmp_path, rewritten):
    run = write(Logged(tmp_path, path="."), training(1, 95, lost_after=80)).resume()
    (tmp_path / rewritten / "m.jsonl").unlink()
    history = [row for row in training(1, 80) if (row[2] == "elsewhere") == (rewritten == "b")]
    assert_undisturbed(write(run, history + training(81, 200)))


@pytest.mark.parametrize(("kind", "score"), [("train", 96), ("eval", 100)])
def test_the_score_follows_kind_and_the_steps_scale(tmp_path, kind, score):
    run = write(Logged(tmp_path, path=".", kind=kind, scale=4), training(1, 100))
    assert run.extra("often")[:3] == (score, False, list(range(8, 401, 8)))


def test_booleans_text_gaps_and_a_row_without_a_step(tmp_path):
    run = Logged(tmp_path, format="csv")
    run.append("step,return,won,note,late\n10,1,True,a,soon\n20,1,,b,\n30,1,?,c,\n40,1,false,d,\n")
    curve = read_curve(run.append(",,,,7\n").work, run.settings, also=["won", "note", "late"])
    assert read_curve(run.work, run.settings, also=[]).extra.names == ["late", "return", "won"]
    problem = curve.extra.metrics.pop("note")
    assert "'note'" in problem and "late, return, won" in problem
    assert curve.extra.metrics == {
        "won": (0, False, [10, 40], [1, 0]),
        "late": (7, False, [40], [7]),
    }


def test_where_chooses_only_if_it_can(tmp_path):
    run = Logged(tmp_path, where={"mode": "eval"})
    jsonl(run, {"step": 10, "mode": "train", "return": 1, "won": 1, "loss": 5})
    jsonl(run, {"step": 10, "mode": "eval", "return": 2, "won": 0, "loss": NAN})
    assert (points(run, "won"), points(run, "loss")) == ([(10, 0)], [(10, 5)])


def test_training_and_evaluation_are_not_averaged(tmp_path):
    run = Logged(tmp_path)
    jsonl(run, {"step": 10, "mode": "train", "won": 1, "x": 1})
    jsonl(run, {"step": 10, "mode": "test", "x": 3})
    jsonl(run, {"step": 10, "mode": "eval", "return": 2, "won": 0})
    assert points(run, "won") == [(10, 0)]
    assert "more than one purpose" in run.extra("x")
    run.settings["merge"] = "all"
    assert points(run, "x") == [(10, 2)]


def test_one_tag_of_a_training_and_an_evaluation_writer(tmp_path):
    run = Logged(tmp_path, format="tensorboard")
    run.append(events((1, 10, "won", 1), (2, 10, "loss", 5), (5, 20, "loss", 6)), "train/tfevents")
    run.append(events((3, 10, "return", 1), (4, 10, "won", 0), (6, 20, "won", 0)), "eval/tfevents")
    assert (points(run, "won"), points(run, "loss")) == ([(10, 0), (20, 0)], [(10, 5), (20, 6)])


@pytest.mark.parametrize(
    ("steps", "ceased"),
    [([0], True), ([20], True), ([10, 20, 30], True), ([50], False), ([40, 80], False)],
)
def test_a_metric_that_ceases_has_no_score(tmp_path, steps, ceased):
    run = jsonl(Logged(tmp_path), *({"step": step, "x": 1} for step in steps)).log([(100, 1)])
    assert run.extra("x")[:3] == (None if ceased else 1, ceased, steps)
    run.settings["gaps"] = "ignore"
    assert run.extra("x").score == 1


@pytest.mark.parametrize(
    ("values", "score"),
    [([1, 2, NAN], None), ([NAN] * 3, None), ([1, math.inf], None), ([1, NAN, 2] * 30 + [NAN], 2)],
)
def test_values_that_are_not_finite(tmp_path, values, score):
    rows = ({"step": step, "return": 1, "x": x} for step, x in enumerate(values, 1))
    assert jsonl(Logged(tmp_path, kind="eval"), *rows).extra("x")[:2] == (score, False)


def tagged(first, last, count):
    return [
        (step, *scalar)
        for step in range(first, last + 1, 5)
        for scalar in [(count(step), "x", step), (step, "return", 1)][: 1 + (step % 10 == 0)]
    ]


@pytest.mark.parametrize("format", ["tensorboard", "mlflow"])
@pytest.mark.parametrize("factor", [0.2, 4], ids=["updates", "frames"])
@pytest.mark.parametrize("resume", [None, "counts on", "counts anew"])
def test_a_tag_with_a_count_of_its_own_is_put_on_the_runs_steps(tmp_path, format, factor, resume):
    run, start = Logged(tmp_path, format=format, kind="eval"), 0
    if resume:
        write(run, tagged(5, 120 if resume == "counts on" else 100, lambda s: int(s * factor)))
        start = 100
        run.resume()
    lost = start * (resume == "counts anew")
    write(run, tagged(start + 5, 200, lambda step: int((step - lost) * factor)))
    assert points(run, "x") == [(step, step) for step in range(5, 201, 5)]


def test_tags_without_a_step_and_one_of_frames_that_ceases(tmp_path):
    scalars = [(step, step, "return", 1) for step in range(10, 201, 10)]
    scalars += [(step + 1, 4 * step, "frames", 1) for step in range(10, 51, 10)]
    scalars += [(101, 0, "twice", 1), (201, 0, "twice", 2), (202, 0, "final", 7)]
    run = write(Logged(tmp_path, format="tensorboard"), sorted(scalars))
    assert run.extra("final") == (7, False, [200], [7])
    assert run.extra("twice") == (2, False, [100, 200], [1, 2])
    assert run.extra("frames").ceased


def test_what_is_inferred_of_a_metric_is_noted(tmp_path):
    run = write(Logged(tmp_path, format="tensorboard"), tagged(5, 200, lambda step: 4 * step))
    (note,) = read_curve(tmp_path, run.settings, also=["x"]).extra.notes["x"]
    assert "'x'" in note and "stretched" in note
    run = jsonl(Logged(tmp_path).log([(10, 1)]), {"x": 1}, {"step": 10, "y": 1})
    notes = read_curve(tmp_path, run.settings, also=["x", "y"]).extra.notes
    (note,) = notes["x"]
    assert "'x' has no step" in note and notes["y"] == []


def test_the_series_of_one_tag_are_refused_and_the_advice_works(tmp_path):
    run = Logged(tmp_path, format="tensorboard").append(events((1, 10, "return", 1)), "a/tfevents")
    for key, value in [("actor", 1), ("critic", 9)]:
        run.append(events((2, 10, "loss", value)), f"a/loss_{key}/tfevents")
    assert "(actor, critic)" in run.extra("loss")
    run.settings["merge"] = "all"
    assert run.extra("loss").score == 5


def test_a_count_that_begins_again_is_refused_and_the_advice_works(tmp_path):
    run = Logged(tmp_path, path=".").log([(100, 1)])
    jsonl(run, *({"step": step % 50 + 10, "x": step} for step in range(0, 100, 10)), file="x.jsonl")
    assert "`metrics.phases: add`" in run.extra("x")
    run.settings["phases"] = "add"
    assert points(run, "x") == [(step + 10, step) for step in range(0, 100, 10)]


def test_evaluations_and_monitor_files(tmp_path):
    run = Logged(tmp_path, format="evaluations")
    arrays = {"results": [[1, 1]] * 2, "successes": [[False, False], [True, False]]}
    np.savez(tmp_path / "evaluations.npz", timesteps=[10, 20], **arrays)
    assert run.extra("successes") == (0.5, False, [10, 20], [0, 0.5])
    run = Logged(tmp_path, format="monitor")
    run.append('#{"t_start": 0}\nr,l,t,is_success\n1,4,1,False\n1,6,2,True\n', "monitor.csv")
    assert points(run, "is_success") == [(4, 0), (10, 1)]
