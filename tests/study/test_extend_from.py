"""Which runs `extend_from` asks for."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from harness import TOY
from rlgrid import UserError
from rlgrid.driver import extensions
from rlgrid.runs.folder import RunFolder
from rlgrid.study import load_study

WARM = {"trainers": {"toy": TOY | {"parent_args": "--parent {parent}"}}}
TUNE = {"space": {"gain": {"uniform": [0, 1]}}, "budget": 3}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(*config, **settings):
    base = {"envs": ["A"], "models": ["m"], "trainer": "toy", "trainers": {"toy": TOY}}
    Path("config.yaml").write_text(json.dumps(base | settings))
    return load_study(assignments=config)


def finish(*runs):
    for run in runs:
        (folder := RunFolder(Path(), run.id)).write_run(run)
        folder.result_json.touch()
        folder.work.mkdir(exist_ok=True)
        (folder.work / "checkpoint").write_text("1")
    return [run.id for run in runs]


def ids(study):
    return [run.id for run in study.all_runs]


def test_an_extension_has_its_own_hash_and_the_shorter_run_its_old_one():
    shorter, extension = load(steps=20, extend_from=10).all_runs
    assert [shorter.id] == ids(load(steps=10))
    assert (shorter.label, shorter.keep_checkpoint) == ("m[steps=10] (parent)", True)
    others = [load(steps=20), load(steps=20, extend_from=5)]
    assert extension.id not in [study.runs[0].id for study in others]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 10, "extend_from": 10}, "extend_from: `steps` must be more than 10"),
        ({"steps": 5, "models": {"m": {"extend_from": 10}}}, "models.m.extend_from: `steps`"),
        ({"extend_from": 10}, "m on A has none"),
        (
            {"steps": 20, "extend_from": 10, "trainers": {"toy": TOY | {"resume": "restart"}}},
            "trainers.toy has `resume: restart`",
        ),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(UserError, match=message):
        load(**settings)


def test_a_quick_try_is_a_straight_run():
    settings = {"models": {"m": {"steps": 20, "extend_from": 10}}, "presets": {"q": {"steps": 3}}}
    assert ids(load("use=q", **settings)) == ids(load(steps=3))
    assert ids(load("steps=10", **settings)) == ids(load(steps=10))
    assert load("steps=15", **settings).runs[0].extend_from == 10


@pytest.mark.parametrize(
    "origin",
    [
        None,
        {"env": "P"},
        {"env": "P", "steps": 7},
        {"env": "P", "init_from": {"env": "O"}},
        {"env": "P", "steps": 7, "init_from": {"env": "O"}},
    ],
)
def test_a_chain_goes_on_from_what_is_stored(origin):
    same = WARM | {"init_from": origin}
    first = load(steps=10, **same)
    stored = finish(*first.all_runs)
    for steps in (20, 40, 80):
        study = load(steps=steps, extend_from=steps // 2, **same)
        assert ids(study)[:-1] == stored
        assert study.runs[0].parent == first.runs[0].parent
        stored += finish(*study.runs)

    finish(*load(steps=40, **same).all_runs)
    assert load(steps=80, extend_from=40, **same).runs[0].id == stored[-1]


@pytest.mark.parametrize("other", [{"env": "Q"}, {"env": "P", "steps": 7}, None])
def test_runs_that_started_from_something_else_are_no_relatives(other):
    a, b = {"algo": "m", "init_from": {"env": "P"}}, {"algo": "m", "init_from": other}
    first = load(steps=20, models={"a": a | {"extend_from": 10}, "b": b}, **WARM)
    stored = finish(*first.all_runs)
    study = load(steps=40, extend_from=20, models={"a": a, "b": b}, **WARM)
    assert [run.parent_id for run in study.runs] == [run.id for run in first.runs]
    assert sorted(ids(study)) == sorted(stored + [run.id for run in study.runs])

    study = load(steps=40, models={"new": a | {"init_from": {"env": "R"}}}, **WARM)
    assert not list(extensions.hints(study, study.runs, Path()))
    study = load(steps=40, models={"a": a}, **WARM)
    assert "`extend_from: 20`" in "".join(extensions.hints(study, study.runs, Path()))


def test_a_chain_is_found_after_its_parents_have_trained_again_with_new_code():
    same = WARM | {"init_from": {"env": "P", "init_from": {"env": "O"}}}
    planned = load(steps=20, extend_from=10, **same)
    grandparent, parent, shorter, extension = planned.all_runs

    def child_of(parent, run):
        return replace(run, parent=run.parent | {"hash": parent.hash, "run": parent.id})

    grandparent = grandparent.placed(f"{grandparent.id}abcdef", None)
    shorter = child_of(parent := child_of(grandparent, parent), shorter)
    finish(grandparent, parent, shorter, extension.extending(shorter))
    assert ids(load(steps=40, extend_from=20, **same))[:-1] == ids(planned)


def test_the_parent_of_another_models_run_is_not_asked_for_twice():
    models = {"long": {"algo": "m", "steps": 20, "extend_from": 10}, "m": {"steps": 10}}
    parent, shorter, extension = load(models=models, init_from={"env": "P"}, **WARM).all_runs
    assert (extension.parent["run"], extension.parent_id) == (parent.id, shorter.id)


def test_another_model_may_be_the_shorter_run():
    models = {"long": {"algo": "m", "steps": 20, "extend_from": 10}, "m": {"steps": 10}}
    shorter, extension = load(models=models).all_runs
    assert (shorter.model, shorter.is_compared, shorter.keep_checkpoint) == ("m", True, True)
    assert extension.parent_id == shorter.id
    finish(shorter)
    assert load("models=long", models=models).runs[0].parent_id == shorter.id


def test_a_tuning_stands_and_its_winner_is_extended():
    winners = {("A", "m"): {"gain": 0.5}}
    first = load(steps=10, tune=TUNE)
    finish(trial := first.tunings[0].trial(1, {"gain": 0.5}, 0, 0))
    (stored,) = finish(*first.grid.runs(winners))
    for steps in (20, 40):
        study = load(steps=steps, extend_from=steps // 2, tune=TUNE)
        assert study.tunings[0].trial(1, {"gain": 0.5}, 0, 0).id == trial.id
        assert not study.runs[0].parent_id
        (winner,) = study.grid.runs(winners)
        assert (winner.steps, winner.parent_id) == (steps, stored)
        (stored,) = finish(winner)


def test_hints_name_the_longest_run_that_could_go_on():
    def hints(**settings):
        study = load(**settings)
        return "".join(extensions.hints(study, study.runs, Path()))

    (run,) = load(steps=10).runs
    finish(run, replace(run, steps=15), replace(run, steps=18, params={"gain": 2}))
    assert "`extend_from: 15`" in hints(steps=20)
    assert "`extend_from: 15`" in hints(steps=20, extend_from=10)
    assert not hints(steps=20, extend_from=15)
    assert not hints(steps=5)
    assert not hints(steps=20, trainers={"toy": TOY | {"resume": "restart"}})

    finish(*load(steps=20, extend_from=10).runs)
    assert "`extend_from: 10`" in hints(steps=20)
