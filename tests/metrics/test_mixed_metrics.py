"""Phases, seeds and evaluations that must not be averaged into one curve."""

import json
import random

import pytest
from logged_runs import FILES, Logged, rising

from rlgrid.metrics import MetricsError


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("format", FILES)
def test_phases_are_refused_or_added_up(tmp_path, format):
    run = Logged(tmp_path, format=format).log(rising(10, 30) + rising(10, 70, plus=30))
    line = {"jsonl": "line 4 of ", "csv": "line 5 of "}.get(format, "")
    with pytest.raises(MetricsError, match=f"at {line}{FILES[format]}, .*`metrics.phases: add`"):
        run.curve()
    run.settings["phases"] = "add"
    assert (run.points(), run.curve().last_step) == (rising(10, 100), 100)


@pytest.mark.parametrize(
    "steps",
    [
        [50, 100, 50, 100],
        [0, 10, 20, 0, 10, 20, 0, 10, 20],
        [10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 10, 20],
        [20, 10, 40, 30, 60, 50, 80, 70, 100, 90] * 2,
    ],
)
def test_counts_that_restart(tmp_path, steps):
    with pytest.raises(MetricsError, match="counts up again"):
        Logged(tmp_path).log([(step, 1) for step in steps]).curve()


@pytest.mark.parametrize(
    "steps",
    [
        [20, 10, 30, 40, 50],
        [10, 20, 30, 10, 20, 30, 40, 50, 60, 40, 50, 60],
        [10, 20, 30, 40, 50, 60, 70, 80, 20, 30, 90],
        [step + random.Random(step).randrange(50) for step in range(0, 1000, 5)],
    ],
    ids=["one swap", "in blocks", "stragglers", "jitter"],
)
def test_writers_that_share_a_file_are_no_phases(tmp_path, steps):
    rows = [(step, 1) for step in steps]
    assert Logged(tmp_path).log(rows).points() == sorted(set(rows))


@pytest.mark.parametrize("name", ["worker", "rank"])
def test_workers_that_share_a_file_may_each_count_for_itself(tmp_path, name):
    rows = [{"step": s, name: w, "return": s + 2 * w} for w in (0, 1) for s in range(10, 101, 10)]
    run = Logged(tmp_path).append(lines(*rows))
    assert run.points() == rising(10, 100, plus=1)
    with pytest.raises(MetricsError, match=r"at line 21 .*counts up again"):
        run.append(lines(*rows[:10])).curve()


def test_a_loss_called_actor_hides_no_phase(tmp_path):
    rows = ({"step": i % 5 + 1, "actor": i / 7, "return": 1} for i in range(10))
    with pytest.raises(MetricsError, match="counts up again"):
        Logged(tmp_path).append(lines(*rows)).curve()


def test_counts_that_restart_may_be_merged(tmp_path):
    run = Logged(tmp_path).log(rising(10, 100) + rising(10, 100, plus=2))
    with pytest.raises(MetricsError, match=r"`metrics\.merge: all`"):
        run.curve()
    run.settings["merge"] = "all"
    assert (run.points(), run.curve().last_step) == (rising(10, 100, plus=1), 100)


def test_numbered_phases_in_files_of_their_own(tmp_path):
    run = Logged(tmp_path, path="*/metrics.jsonl")
    for phase in range(11):
        run.log(rising(10, 30, plus=30 * phase), f"phase{phase}")
    with pytest.raises(MetricsError, match=r"line 1 of phase1/.*`metrics.phases: add`"):
        run.curve()
    run.settings["phases"] = "add"
    assert run.points() == rising(10, 330)


def test_a_resume_in_a_later_phase(tmp_path):
    run = Logged(tmp_path, phases="add").log(rising(10, 50) + rising(10, 40, plus=50)).resume()
    assert run.log(rising(30, 50, plus=50)).points(budget=100) == rising(10, 100)


@pytest.mark.parametrize("format", FILES)
def test_several_seeds_in_files_of_their_own(tmp_path, format):
    run = Logged(tmp_path, format=format, path=f"*/{FILES[format]}")
    with pytest.raises(MetricsError, match=r"seed_0/.*, seed_1/.* several seeds.* {seeds}"):
        run.log(rising(10, 50), "seed_0").log(rising(10, 50), "seed_1").curve()


@pytest.mark.parametrize(("name", "steps"), [("seed", [100]), ("Seed", [50, 100])])
def test_several_seeds_in_one_file(tmp_path, name, steps):
    rows = ({"step": step, name: seed, "return": seed} for step in steps for seed in (0, 4))
    run = Logged(tmp_path).append(lines(*rows))
    with pytest.raises(MetricsError, match=r"metrics.jsonl .* seeds \(0, 4\).* one seed, .*{seed}"):
        run.curve()
    run.settings["merge"] = "all"
    assert run.curve().last_value() == 2


def test_each_episode_may_have_a_seed_of_its_own(tmp_path):
    rows = ({"step": step, "seed": step, "return": 1} for step in range(20))
    assert len(Logged(tmp_path).append(lines(*rows)).points()) == 20


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("folders", [("train", "eval"), (".", "greedy"), ("run", "runTest")])
def test_evaluations_do_not_join_the_training_curve(tmp_path, format, folders):
    run = Logged(tmp_path, format=format, path=f"**/{FILES[format]}")
    run.log([(50, 1), (100, 1)], folders[0]).log([(100, 9)], folders[1])
    with pytest.raises(MetricsError, match=f"{folders[1]}/{FILES[format]}.*`metrics.path`"):
        run.curve()


@pytest.mark.parametrize("format", FILES)
def test_equal_workers_merge(tmp_path, format):
    run = Logged(tmp_path, format=format, path=f"**/{FILES[format]}")
    run.log(rising(10, 50), "train/latest").log(rising(10, 50, plus=2), "train/other")
    assert run.points() == rising(10, 50, plus=1)
    assert "mean over 2 files" in run.curve().notes[0]
    run.settings["merge"] = "all"
    assert not run.curve().notes


def test_the_monitor_file_of_an_evaluation_env(tmp_path):
    run = Logged(tmp_path, format="monitor").append("r,l,t\n1,10,1\n", "train.monitor.csv")
    with pytest.raises(MetricsError, match=r"eval.monitor.csv and train.monitor.csv"):
        run.append("r,l,t\n9,10,2\n", "eval.monitor.csv").curve()


def test_training_and_evaluation_in_one_file(tmp_path):
    text = "step,mode,return\n10,train,1\n10,eval,9\n20,train,2\n"
    with pytest.raises(MetricsError, match=r"`metrics.where: {mode: eval}`"):
        Logged(tmp_path, format="csv").append(text).curve()
    assert Logged(tmp_path, format="csv", where={"mode": "train"}).points() == [(10, 1), (20, 2)]


def labelled(work, format, name, labels):
    """Returns of 1, 2, ... at steps of 10, 20, ... A label of None is left out."""
    run = Logged(work, format=format).append(f"step,return,{name}\n" * (format == "csv"))
    for value, label in enumerate(labels, 1):
        row = {"step": 10 * value, "return": value} | ({} if label is None else {name: label})
        run.append(",".join(map(str, row.values())) + "\n" if format == "csv" else lines(row))
    return run


@pytest.mark.parametrize("format", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("name", "training", "evaluation"),
    [
        ("is_eval", False, True),
        ("eval", 0, 1),
        ("eval", None, True),
        ("training", True, False),
        ("Mode", None, "Eval"),
        ("event", "episode", "evaluation"),
        ("phase", "rollout", "final_test"),
    ],
)
def test_evaluations_are_told_by_any_label(tmp_path, format, name, training, evaluation):
    labels = [training, evaluation, training]
    with pytest.raises(MetricsError, match=f"more than one '{name}'"):
        labelled(tmp_path, format, name, labels).curve()
    for label, points in (evaluation, [(20, 2)]), (training, [(10, 1), (30, 3)]):
        where = {name: "" if label is None else label}
        assert Logged(tmp_path, format=format, where=where).points() == points


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("phase", ["warmup", "pretrain", "train", None]),
        ("stage", ["retrieval", "navigation"]),
        ("eval", [0, 1, 2]),
        ("eval", [None, False]),
        ("mode", [f"eval-{number}" for number in range(200)]),
    ],
)
def test_labels_that_part_nothing(tmp_path, name, labels):
    assert len(labelled(tmp_path, "jsonl", name, labels).points()) == len(labels)


def test_a_success_that_is_called_eval_is_no_label(tmp_path):
    labelled(tmp_path, "jsonl", "eval", [False, True])
    assert Logged(tmp_path, "eval").points() == [(10, 0), (20, 1)]


def test_the_series_of_one_tag_are_not_averaged_but_numbered_workers_are(tmp_path):
    run = Logged(tmp_path, format="tensorboard", path="runs/*")
    for key, plus in [("mean", 0), ("std", 100)]:
        run.log(rising(10, 50, plus=plus), f"runs/first/return_{key}")
    with pytest.raises(MetricsError, match=r'one tag \(mean, std\).*"\*\*/\*_mean"'):
        run.curve()
    run.settings["path"] = "**/*_mean"
    assert run.points() == rising(10, 50)
    run.settings["path"] = "workers/*"
    run.log(rising(10, 50), "workers/return_env0").log(rising(10, 50), "workers/return_env1")
    assert run.points() == rising(10, 50)


def test_numbered_series_of_one_tag_are_no_workers(tmp_path):
    run = Logged(tmp_path, format="tensorboard").log(rising(10, 50), "return_p10")
    with pytest.raises(MetricsError, match=r"one tag \(p10, p90\)"):
        run.log(rising(10, 50), "return_p90").curve()


def test_an_overflow_without_a_sign_and_one_between_two_attempts(tmp_path):
    unsigned = Logged(tmp_path / "a").log([(n * 10**8 % 2**32, n) for n in range(50)])
    resumed = Logged(tmp_path / "b").log([(2 * 10**9, 1)]).resume().log([(-2 * 10**9, 2)])
    for run in (unsigned, resumed):
        with pytest.raises(MetricsError, match="32-bit count does when it overflows"):
            run.curve()


@pytest.mark.parametrize("settings", [{}, {"merge": "all"}, {"phases": "add"}])
def test_a_step_that_overflows_is_named_and_the_advice_works(tmp_path, settings):
    wrapped = [(n * 10**8 + 2**31) % 2**32 - 2**31 for n in range(24)]
    rows = ({"step": step, "update": n, "return": n} for n, step in enumerate(wrapped))
    run = Logged(tmp_path, **settings).append(lines(*rows))
    with pytest.raises(MetricsError, match="32-bit count does when it overflows"):
        run.curve()
    run.settings |= {"step": "update", "scale": 10**8}
    assert run.points()[-1] == (23 * 10**8, 23)
