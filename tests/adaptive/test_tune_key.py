"""`tune` and `seeds: {min, max}` as people write them, and the trials that they plan."""

import pytest

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.study import load_study

BASE = "envs: [A, B]\nsteps: 100\nseeds: 2\n"
TUNED = "models: {m: {tune: {space: {lr: {log: [1e-5, 1e-2]}}, budget: 5}}}\n"


@pytest.fixture
def plan(tmp_path):
    def load(text, *assignments):
        (tmp_path / "study.yaml").write_text(text)
        return WantedRuns(load_study(tmp_path / "study.yaml", assignments), tmp_path).as_stored

    return load


def trial_ids(study):
    return [entry.run.id for tuned in study.tuned for entry in tuned.runs]


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ("{space: {lr: {log: [0, 1]}}, budget: 5}", "space.lr: `log` takes the values themselves"),
        ("{space: {lr: {log: [-5, -2]}}, budget: 5}", "`log` takes the values themselves"),
        ("{space: {lr: {uniform: [2, 1]}}, budget: 5}", "the low end comes first"),
        ("{space: {lr: {uniform: [1, .inf]}}, budget: 5}", "expected a number as each end"),
        ("{space: {lr: {uniform: 3}}, budget: 5}", "takes its two ends"),
        ("{space: {lr: {int: [1, 2.5]}}, budget: 5}", "takes whole numbers"),
        ("{space: {n: {log_int: [0, 8]}}, budget: 5}", "space.n: `log_int` takes the values"),
        ("{space: {n: {log_int: [1.5, 8]}}, budget: 5}", "`log_int` takes whole numbers"),
        ("{space: {lr: {min: 1, max: 2}}, budget: 5}", "expected {log: [LOW, HIGH]}"),
        ("{space: {lr: 0.1}, budget: 5}", "or a list of the values"),
        ("{space: {lr: []}, budget: 5}", "or a list of the values"),
        ("{space: {lr: [1, 1]}, budget: 5}", "1 is listed 2 times"),
        ("{space: {a: [1, 2], a.b: [1, 2]}, budget: 5}", "a is varied already"),
        ("{space: {lr: [1, 2]}}", "models.m.tune: add a `budget`"),
        ("{budget: 5}", "no model has a `space`"),
        ("{space: {lr: [1, 2]}, budget: 0}", "tune.budget: it counts full runs"),
        ("{space: {lr: [1, 2]}, budget: true}", "tune.budget: it counts full runs"),
        ("{space: {lr: [1, 2]}, budget: 1e6}", "from 1 to 1,000"),
        ("{space: {lr: [1, 2]}, budget: 5, envs: C}", "tune.envs: 'C' matches no env"),
        ("{space: {lr: [1, 2]}, budget: 5, envs: A, per_env: true}", "B is tuned too"),
        ("{space: {lr: [1, 2]}, trials: 5}", "tune.trials: unknown key"),
        ("{space: {lr: [1, 2]}, budget: 5}, sweep: {x: [1, 2]}", "has several variants too"),
        ("{space: {lr: [1, 2]}, budget: 5}, steps: null", "m needs `steps`"),
    ],
)
def test_a_mistake_names_its_key_and_cause(plan, tune, message):
    with pytest.raises(UserError, match=r"study\.yaml") as error:
        plan(f"{BASE}models: {{m: {{tune: {tune}}}}}")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("seeds", "message"),
    [
        ("{min: 5}", "seeds.max: this key is required"),
        ("{min: 1, max: 5}", "seeds: `min` must be 2 or more"),
        ("{min: 5, max: 3}", "seeds: `max` is 3"),
        ("{min: 2, maximum: 3}", "seeds.maximum: unknown key"),
        ("{min: 2, max: 1e9}", "seeds: 1,000,000,000 seeds are more than the limit"),
        ("[a]", "seeds[0]: expected a whole number"),
    ],
)
def test_a_mistake_in_seeds_names_its_key(plan, seeds, message):
    with pytest.raises(UserError) as error:
        plan(f"envs: A\nmodels: m\nsteps: 1\nseeds: {seeds}")
    assert message in str(error.value)


def test_a_tuned_param_must_reach_the_trainer(plan):
    trainer = "trainer: t\ntrainers: {t: {command: 'x {env} {steps}'}}\n"
    with pytest.raises(UserError, match="the param 'lr' of m on A never reaches the trainer"):
        plan(BASE + TUNED + trainer)


def test_trials_have_the_full_steps_and_seeds_of_their_own(plan):
    first = plan(BASE + TUNED).tuned[0].runs[0].run
    study = plan(BASE.replace("seeds: 2", f"seeds: [0, {first.seed}]") + TUNED)
    trials = [entry.run for entry in study.tuned[0].runs]
    assert {run.steps for run in trials} == {100}
    assert all(0 < run.hold < 100 for run in trials)
    assert all(1e-5 <= run.params["lr"] <= 1e-2 for run in trials if run.trial.number)
    assert not {run.seed for run in trials} & {run.seed for run in study.runs}
    assert all(run.purpose == "placeholder" for run in study.runs)


def test_the_same_search_however_it_is_written_or_selected(plan):
    expected = trial_ids(plan(BASE + TUNED))
    quoted = TUNED.replace("1e-5", "'1e-5'").replace("1e-2", "0.01").replace("5}", "'5'}")
    shared = "tune: {budget: 5}\nmodels: {m: {tune: {space: {lr: {log: [1e-5, 1e-2]}}}}, n: {}}"
    assert trial_ids(plan(BASE + quoted)) == expected
    assert trial_ids(plan(BASE + shared)) == expected
    assert trial_ids(plan(BASE + TUNED + "params: {lr: 0.001}"))[2:] == expected[2:]
    assert trial_ids(plan(BASE + TUNED, "envs=B", "seeds=7")) == expected


@pytest.mark.parametrize(
    ("more", "own", "first_trials"),
    [
        ("", {}, [{}, {}]),
        ("params: {lr: 7}", {"lr": 7}, [{"lr": 7}, {"lr": 7}]),
        ("overrides: [{when: {env: B}, params: {lr: 7}}]", {}, [{}, {"lr": 7}]),
    ],
)
def test_the_first_trial_has_the_models_own_params(plan, more, own, first_trials):
    [tuned] = plan(BASE + TUNED + more).tuned
    assert tuned.params[0] == own
    assert [entry.run.params for entry in tuned.runs if entry.trial == 0] == first_trials


def test_a_call_can_fix_a_tuned_param_or_do_without_tuning(plan):
    for assignment in ("params={lr: 0.5}", "tune=null"):
        study = plan(BASE + TUNED, assignment)
        assert not study.tuned
        assert not any(run.purpose == "placeholder" for run in study.runs)


def test_envs_and_per_env_say_where_each_winner_is_found(plan):
    def searches(more):
        tunings = plan(BASE + TUNED.replace("budget: 5", f"budget: 5{more}")).tunings
        return [([run.env for run in t.templates], t.envs) for t in tunings]

    assert searches("") == [(["A", "B"], ["A", "B"])]
    assert searches(", envs: B") == [(["B"], ["A", "B"])]
    assert searches(", per_env: true") == [(["A"], ["A"]), (["B"], ["B"])]
