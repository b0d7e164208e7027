"""`like`, and a `sweep` that is a list."""

import pytest

from rlgrid import UserError
from rlgrid.study import load_study

BASE = "envs: [A, B]\nsteps: 100\n"
TUNED = (
    BASE + "models:\n"
    "  ours: {algo: ppo, params: {bonus: 1}, tune: {space: {lr: [1, 2], w: [3, 4]}, budget: 2}}\n"
)


@pytest.fixture
def load(tmp_path):
    def load(text, *assignments):
        (tmp_path / "study.yaml").write_text(text)
        return load_study(tmp_path / "study.yaml", assignments)

    return load


def params(runs, env="A"):
    return {run.label: run.params for run in runs if run.env == env}


def test_a_model_takes_all_of_anothers_settings_and_its_own_go_on_top(load):
    study = load(
        BASE + "models:\n"
        "  bare: {like: no-bonus, params: {norm: false}}\n"
        "  ppo: {steps: 200, params: {bonus: 1, net: {w: 8, d: 2}}}\n"
        "  no-bonus: {like: ppo, params: {bonus: 0, net: {w: 4}}}\n"
        "overrides:\n"
        "  - {when: {model: ppo, env: B}, steps: 300}\n"
        "  - {when: {env: B}, params: {bonus: 5}}\n"
        "  - {when: {model: bare}, params: {norm: rewards}}\n"
    )
    assert params(study.runs, "B") == {
        "ppo": {"bonus": 5, "net": {"w": 8, "d": 2}},
        "no-bonus": {"bonus": 0, "net": {"w": 4, "d": 2}},
        "bare": {"bonus": 0, "net": {"w": 4, "d": 2}, "norm": "rewards"},
    }
    assert {(r.env, r.steps, r.algo) for r in study.runs} == {("A", 200, "ppo"), ("B", 300, "ppo")}


def test_it_is_the_run_that_the_settings_written_out_would_give(load):
    start = BASE + "models:\n  ppo: {params: {a: 1, b: 1}}\n"
    like = load(start + "  x: {like: ppo, params: {b: 0}}")
    whole = load(start + "  x: {algo: ppo, params: {a: 1, b: 0}}")
    assert [run.id for run in like.runs] == [run.id for run in whole.runs]


def test_it_waits_for_the_winner_and_takes_what_it_does_not_set(load):
    study = load(
        TUNED + "  no-bonus: {like: ours, params: {bonus: 0}}\n"
        "  slow: {like: ours, sweep: {lr: [7, 8]}}\n"
        "  fixed: {like: ours, params: {lr: 9, w: 9}}\n"
    )
    assert [tuning.model for tuning in study.tunings] == ["ours"]
    assert {run.model for run in study.runs if run.purpose != "placeholder"} == {"fixed"}
    runs = study.grid.runs({("A", "ours"): {"lr": 2, "w": 3}})
    assert {run.env for run in runs if run.purpose == "placeholder"} == {"B"}
    assert params(runs) == {
        "ours": {"bonus": 1, "lr": 2, "w": 3},
        "no-bonus": {"bonus": 0, "lr": 2, "w": 3},
        "slow[lr=7]": {"bonus": 1, "lr": 7, "w": 3},
        "slow[lr=8]": {"bonus": 1, "lr": 8, "w": 3},
        "fixed": {"bonus": 1, "lr": 9, "w": 9},
    }


def test_selecting_it_alone_tunes_its_model_only_if_it_needs_the_winner(load):
    text = TUNED + "  x: {like: ours, params: {bonus: 0}}\n  y: {like: ours, tune: null}\n"
    assert load(text, "models=x").tunings == load(text).tunings
    assert load(text, "models=y").tunings == []


def test_a_list_pairs_its_values(load):
    variants = "[{n: 8, net.w: 1e2}, {n: 64, net.w: [1, 2]}, {n: 9, net.w: 100}, {}]"
    text = f"{BASE}models: ppo\nsweep: {variants}"
    assert params(load(text).runs) == {
        "ppo[n=8,net.w=100]": {"n": 8, "net": {"w": 100}},
        "ppo[n=64,net.w=[1,2]]": {"n": 64, "net": {"w": [1, 2]}},
        "ppo[n=9,net.w=100]": {"n": 9, "net": {"w": 100}},
        "ppo": {},
    }
    assert list(params(load(text, "models=ppo[n=8]").runs)) == ["ppo[n=8,net.w=100]"]
    fixed = load(text, "params={n: 1}")
    assert list(params(fixed.runs)) == ["ppo[net.w=100]", "ppo[net.w=[1,2]]", "ppo"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("  x: {like: our}", ":5: models.x.like: unknown model 'our'. Did you mean 'ours'?"),
        ("  x: {like: x}", "models.x.like: a cycle: x is like x"),
        ("  x: {like: y}\n  y: {like: x}", "a cycle: x is like y is like x"),
        ("  x: {like: ours, tune: {budget: 3}}", "models.x.tune: a model with `like` takes"),
        (
            "  x: {like: ours}\noverrides: {when: {model: x}, tune: {budget: 3}}",
            "overrides[0].tune: a model with `like` takes",
        ),
        (
            "  x: {like: ours}\n"
            "overrides: [{when: {env: B}, skip: true}, {when: {model: x}, skip: false}]",
            "overrides[1].skip: the model that it is like is skipped on B",
        ),
        (
            "  x: {like: ours, params: {typo: 0}}\ntrainer: t\n"
            "trainers: {t: {command: 'x {params.lr} {params.w} {params.bonus}'}}",
            "the param 'typo' of x on A never reaches the trainer",
        ),
        ("  x: {sweep: [1, 2]}", ":5: models.x.sweep[0]: expected `key: value` entries"),
        ("  x: {sweep: []}", "models.x.sweep: it has too few entries"),
        ("  x: {sweep: [{a: 1..5}]}", "models.x.sweep[0].a: a sweep takes a list"),
        ("  x: {sweep: [{a: 1}, {a: 1.0}]}", "are the same run"),
        ("sweep: [{lr: 5}]", "tune.space.lr: lr is varied already"),
    ],
)
def test_a_mistake_names_its_key_and_cause(load, text, message):
    with pytest.raises(UserError, match=r"study\.yaml") as error:
        load(TUNED + text)
    assert message in str(error.value)
