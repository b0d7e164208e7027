"""Runs that get the same command are refused when they are about to train."""

from dataclasses import replace

import pytest

from rlgrid import UserError
from rlgrid.driver.preflight import check_scripts
from rlgrid.study import load_study
from rlgrid.study.checks.twins import twins

BUDGETS = "envs: A\nmodels: {short: {algo: a, steps: 10}, long: {algo: a, steps: 99}}"


def study_with(folder, text, trainer):
    path = folder / "study.yaml"
    path.write_text(f"{text}\ntrainer: t\ntrainers:\n  t: &t {{{trainer}}}\n  copy: *t")
    return load_study(path)


@pytest.mark.parametrize(
    ("text", "trainer", "message"),
    [
        (BUDGETS, "command: 'x {algo} {work_dir} {run_id}'", r"command: .*Add \{steps\}\."),
        (BUDGETS.replace("99", "99, trainer: copy"), "command: x", r"Add \{steps\}\."),
        (BUDGETS, "command: x, resume: continue, resume_args: '{steps}'", r"Add \{steps\}\."),
        (BUDGETS, "roles: {a: {command: x}}", r"roles: .*Add \{steps\}\."),
        ("envs: [A, B]\nmodels: m", "command: 'x {algo}'", r"Add \{env\}\."),
        ("envs: A\nmodels: [m, n]", "command: 'x {env}'", r"Add \{algo\}\."),
        (
            "envs: [A, B, C]\nmodels: m\nseeds: 2\n"
            "overrides: {when: {env: [B, C], seed: 0}, skip: true}",
            "command: x",
            r"Add \{env\}\.",
        ),
        (
            "envs: A\nmodels: m\ninit_from: [{env: P, steps: 1}, {env: P, steps: 2}]",
            "command: 'x {env} {parent}'",
            r"\(parent\).*Add \{steps\}\.",
        ),
        (
            "envs: A\nmodels: {m: {}, n: {algo: m, params: {on: false}}}",
            "command: 'x {params}', bool_style: flag",
            "the params that set them apart make no difference",
        ),
    ],
)
def test_twins_do_not_train_but_stored_ones_are_reported(tmp_path, text, trainer, message):
    study = study_with(tmp_path, text, trainer)
    with pytest.raises(UserError, match=message):
        check_scripts(study, study.all_runs, tmp_path)
    check_scripts(study, [], tmp_path)
    assert twins(study.all_runs)


@pytest.mark.parametrize(
    ("text", "trainer"),
    [
        ("envs: A\nmodels: m\nseeds: 2\nsteps: 10", "command: x"),
        (BUDGETS, "command: x, environ: {BUDGET: '{steps}'}"),
        (BUDGETS, "command: 'x {model}'"),
        (BUDGETS, "command: 'x {run_json}'"),
        (BUDGETS.replace("99", "99, params: {budget: 99}"), "command: 'x {params}'"),
        ("envs: [A, B]\nmodels: m\noverrides: {when: {env: A}, steps: 5}", "command: 'x {env}'"),
        ("envs: [A, B]\nmodels: m", "command: x, container: 'image-{env}'"),
        ("envs: A\nmodels: m\ninit_from: [null, {env: P}]", "command: 'x {env} {parent}'"),
    ],
)
def test_runs_that_the_trainer_can_tell_apart_train(tmp_path, text, trainer):
    study = study_with(tmp_path, text, trainer)
    check_scripts(study, study.all_runs, tmp_path)


def test_a_winner_may_equal_another_models_params(tmp_path):
    models = "{m: {params: {x: 1}}, n: {tune: {space: {x: [1, 2]}, budget: 2}}}"
    study = study_with(tmp_path, f"envs: A\nsteps: 100\nmodels: {models}", "command: 'x {params}'")
    study = replace(study, runs=study.grid.runs({("A", "n"): {"x": 1}}))
    assert twins(study.runs) and not twins(study.runs, study.tuned_models)
    check_scripts(study, study.runs, tmp_path)
