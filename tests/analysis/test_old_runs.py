"""Run folders from before rlgrid, as baselines."""

import math

import numpy as np
import pytest
from made_up_runs import TRAINER, MadeUpStudy

from metrics.logged_runs import events
from rlgrid import UserError
from rlgrid.analysis.baselines import old_runs, published
from rlgrid.analysis.baselines.published import read_baselines

PATH = "old/{env}__{model}__{seed}__*"
METRICS = {"format": "tensorboard", "return": "charts/return", "also": {"cost": "charts/cost"}}


def old_run(root, name, final, last=100):
    """It rises to `final`, at a cost of twice that."""
    folder = root / "old" / name
    folder.mkdir(parents=True)
    tags = {"charts/return": final, "charts/cost": 2 * final}
    rows = (
        (s, s, tag, top * s / 100) for s in range(50, last + 1, 25) for tag, top in tags.items()
    )
    (folder / "events.out.tfevents.1.somewhere").write_bytes(events(*rows))


def study_of(root, **entry):
    trainers = {"t": TRAINER | {"metrics": {"kind": "eval", "also": "cost"}}}
    baselines = [{"path": PATH, "metrics": METRICS} | entry]
    return MadeUpStudy(root, seeds=2, steps=100, trainers=trainers, baselines=baselines)


def runs_of(study):
    return read_baselines(study.study, study.root).runs


def test_their_curves_scores_and_extra_metrics_reach_the_report(tmp_path):
    for seed, final in enumerate([4, 8]):
        old_run(tmp_path, f"A__dqn__{seed}__1700000000", final)
    old_run(tmp_path, "B__dqn__0__1700000000", 1)
    old_run(tmp_path, "A__dqn__2__1700000000", 9, last=50)
    (tmp_path / "old/A__dqn__0__1600000000").mkdir()  # it crashed at once
    study = study_of(tmp_path)
    study.edit(scores={"early": {"at": 50, "of": "cost"}})
    study.also = lambda run, step: {"cost": 1}
    study.finish_all(lambda run: 1.0 + run.seed)
    page = study.write_without_figures()

    rows = study.rows("summary.csv", model="dqn", statistic="mean", kind="env")
    means = {row["metric"]: float(row["raw"]) for row in rows}
    assert means == pytest.approx({"return": 6, "cost": 12, "early": 6})
    assert runs_of(study)[0].points == [(50, 2), (75, 3), (100, 4)]
    assert "1 run left out for ending early: old/A__dqn__2__1700000000." in page
    assert "no return: old/A__dqn__0__16" in page and "matches B" in page


@pytest.mark.parametrize(
    ("ending", "score", "notes"),
    [
        ("100,4.5\n", 4.5, []),
        ("100,4.5", 4.5, []),
        ("10", 2.5, ["unfinished"]),
        ("100,", 2.5, ["no number after", "unfinished"]),
        ("100,-", 2.5, ["unfinished", "no number"]),
        ("75,3,80,3.5\n100,4.5\n", 4.5, ["line 4 of log.csv has 4 cells"]),
    ],
)
def test_a_whole_last_row_counts_and_a_dropped_row_is_noted(tmp_path, ending, score, notes):
    (folder := tmp_path / "old/A__dqn__0__1").mkdir(parents=True)
    (folder / "log.csv").write_text(f"step,return\n0,1\n50,2.5\n{ending}")
    study = study_of(tmp_path, metrics={"format": "csv", "path": "log.csv", "kind": "eval"})
    found = read_baselines(study.study, tmp_path)
    assert [run.score for run in found.runs] == [score]
    assert all(part in note for part, note in zip(notes, found.notes, strict=True))


def test_a_label_reaches_the_baseline_of_that_model(tmp_path):
    for model in ("m", "dqn", "sac"):
        old_run(tmp_path, f"A__{model}__0__1", 4)
    study = study_of(tmp_path, name="2018")
    study.edit(report={"labels": {"m": "M", "dqn": "DQN", "sac": "SAC", "sac (2018)": "Old"}})
    study.finish_all(lambda run: 1.0)
    assert "Nothing is called" not in study.write_without_figures()
    assert "| Env | M | DQN (2018) | M (2018) | Old |" in (study.report / "envs.md").read_text()


def test_they_are_read_once_and_again_after_a_change(tmp_path, monkeypatch):
    old_run(tmp_path, "A__dqn__0__1", 4)
    study = study_of(tmp_path)
    study.write_without_figures()
    published.old_runs.cache_clear()
    with monkeypatch.context() as patched:
        patched.delattr(old_runs, "read_curve")
        assert runs_of(study)[0].score == 4
    [log] = tmp_path.glob("old/*/*")
    log.write_bytes(events((0, 100, "charts/return", 7)))
    assert runs_of(study)[0].score == 7


def test_single_files_a_name_and_a_step(tmp_path):
    np.save(tmp_path / "TD3_A_0.npy", [0, 1, 2, 3.0])
    np.save(tmp_path / "TD3_A_1.npy", [0, 1, math.nan, math.nan])
    entry = {"path": "{model}_{env}_{seed}.npy", "metrics": {"format": "npy", "scale": 10}}
    first, second = runs_of(study_of(tmp_path, **entry, name="2018", step=20))
    assert (first.model, first.score) == ("TD3 (2018)", 2) and math.isnan(second.score)


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"metrics": {"format": "csv"}}, "metrics: {format: tensorboard, return: charts/return}"),
        ({"metrics": METRICS | {"return": "wrong"}}, "give the baseline:"),
        ({"path": "old/{env}__{model}__*"}, "give the same seed of"),
        ({"scale": 2}, "with `metrics`, put `scale` there"),
        ({"metrics": {"scale": "{params.n}"}}, "must be a number"),
        ({"path": "older/*"}, "no file matches older/*"),
    ],
)
def test_mistakes(tmp_path, entry, problem):
    old_run(tmp_path, "A__dqn__x__1", 4)
    old_run(tmp_path, "A__dqn__x__2" if "path" in entry else "A__dqn__y__2", 5)
    with pytest.raises(UserError) as error:
        runs_of(study_of(tmp_path, **entry))
    assert problem in str(error.value)
