import json
from pathlib import Path

import jsonschema
import pytest

from rlgrid import UserError
from rlgrid.cli import scaffold
from rlgrid.study import load_study

BASE = """\
name: base
envs: [A, B]
steps: 100
models:
  ppo: {params: {lr: 0.1, net: {width: 64}}}
  dqn: {}
seeds: 2
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_files(own, *assignments, base=BASE, **others):
        for name, text in {"base": base, **others}.items():
            Path(f"{name}.yaml").write_text(text)
        Path("mine.yaml").write_text(own)
        return load_study(Path("mine.yaml"), assignments)

    return load_files


def test_mappings_merge_and_all_else_replaces(load):
    study = load("extends: base.yaml\nenvs: [C]\nmodels: {ppo: {params: {net: {depth: 2}}}, a2c: }")
    assert [(run.env, run.model) for run in study.runs[:3]] == [
        ("C", "ppo"),
        ("C", "dqn"),
        ("C", "a2c"),
    ]
    assert study.runs[0].params == {"lr": 0.1, "net": {"width": 64, "depth": 2}}


def test_the_runs_are_the_bases_but_the_name_is_not(load):
    study = load("extends: base.yaml")
    assert [run.id for run in study.runs] == [run.id for run in load_study(Path("base.yaml")).runs]
    assert study.name == "mine"


def test_each_path_starts_at_the_file_that_names_it(load):
    Path("lab").mkdir()
    Path("lab/middle.yaml").write_text("extends: ../base.yaml\nsteps: 7\nname: middle")
    study = load("extends: lab/middle.yaml\nseeds: 1", "envs=B")
    assert study.source.paths == [Path("mine.yaml"), Path("lab/middle.yaml"), Path("base.yaml")]
    assert [(run.env, run.steps) for run in study.runs] == [("B", 7)] * 2
    assert study.name == "mine"


@pytest.mark.parametrize("models", ["[ppo]", "ppo", "\n  ppo:", "{ppo: null}", "{ppo: {params: }}"])
def test_a_model_keeps_its_settings_however_it_is_named(load, models):
    runs = load(f"extends: base.yaml\nmodels: {models}").runs
    assert runs[0].params["lr"] == 0.1
    assert ("dqn" in {run.model for run in runs}) == (":" in models)


def test_null_takes_a_value_away_but_a_blank_does_not(load):
    base = BASE + "publish: {hub: {}}"
    assert load("extends: base.yaml\npublish:\n  hub:\nseeds:", base=base).file.seeds == [0, 1]
    assert load("extends: base.yaml\npublish:\n  hub:", base=base).file.publish.hub
    assert not load("extends: base.yaml\npublish: {hub: null}", base=base).file.publish.hub


@pytest.mark.parametrize(
    ("own", "base", "message"),
    [
        ("models: {dqn: {steps: 5}}", BASE.replace("dqn: {}", "dqn: {step: 1}"), "base.yaml:6: "),
        ("models: {dqn: {step: 5}}", BASE, "mine.yaml:2: models.dqn.step: unknown key"),
        ("steps:", BASE.replace("100", "many"), "base.yaml:3: steps"),
        ("overrides: [{steps: 1}]", BASE + "overrides: [{when: {}}]", "mine.yaml:2: overrides"),
        ("models: [a, a]", BASE, "mine.yaml:2: models: 'a' is listed 2 times"),
        ("", BASE + "extends: mine.yaml", "base.yaml:8: extends: a cycle: mine.yaml extends base"),
        ("", BASE + "extends: gone.yaml", "base.yaml:8: extends: there is no file gone.yaml"),
        ("", BASE + "extends: .", "base.yaml:8: extends: there is no file"),
        ("", BASE + "extends: [a, b]", "base.yaml:8: extends: expected the name of one file"),
        ("", BASE + "seeds: 3", "base.yaml:8: seeds: duplicate key"),
    ],
)
def test_an_error_names_the_place_where_the_key_stands(load, own, base, message):
    with pytest.raises(UserError, match=f"^{message}"):
        load(f"extends: base.yaml\n{own}", base=base)


def test_the_limits_hold_for_the_files_together(load):
    row = ",".join(["*a"] * 130)
    large = f"extra: {{a: &a [{','.join(['0'] * 1000)}], b: [{row}]}}\n"
    assert load("extends: base.yaml", base=BASE + large).runs
    with pytest.raises(UserError, match="limit of 250,000"):
        load(f"extends: base.yaml\n{large}", base=BASE + large)


def test_the_command_line_cannot_extend(load):
    with pytest.raises(UserError, match="only stand in a study file"):
        load(BASE, "extends=base.yaml")


def test_an_editor_accepts_a_file_that_inherits_what_is_required():
    validator = jsonschema.Draft202012Validator(json.loads(scaffold.schema()))
    assert validator.is_valid({"extends": "base.yaml"})
    assert not validator.is_valid({"envs": "A"})
