from pathlib import Path

import pytest

from rlgrid import UserError
from rlgrid.cli.selection import select, short_name
from rlgrid.study import load_study

STUDY = """
envs: [A, ALE/Pong]
steps: 100
seeds: 2
models:
  ppo: {sweep: {lr: [1e-3, 1e-5], n: [1, 2]}}
  dqn:
  wide: {sweep: {net: [[64, 64], [64], "a,b", true, 1]}}
  moved: {sweep: {lr: [0.1]}, init_from: [null, {env: ALE/Old}]}
presets:
  one: {models: ["ppo[n=2, lr=1e-5]"]}
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "config.yaml").write_text(STUDY)
    return lambda *assignments: load_study(tmp_path / "config.yaml", assignments)


@pytest.mark.parametrize(
    ("assignment", "labels"),
    [
        ("models=ppo[lr=0.001,n=2]", ["ppo[lr=0.001,n=2]"]),
        ("models=ppo[n=2.0,lr=1e-3]", ["ppo[lr=0.001,n=2]"]),
        ("models=ppo[lr=0.00001]", ["ppo[lr=1e-05,n=1]", "ppo[lr=1e-05,n=2]"]),
        ("models=[ppo[lr=1e-3,n=1], dqn]", ["ppo[lr=0.001,n=1]", "dqn"]),
        ('models=["ppo[lr=1e-3,n=1]"]', ["ppo[lr=0.001,n=1]"]),
        ("models='*[n=1,lr=1e-*]'", ["ppo[lr=1e-05,n=1]"]),
        ("models=d[pq]n", ["dqn"]),
        ("models=[wide[net=[64, 64]],wide[net=a,b]]", ["wide[net=[64,64]]", "wide[net=a,b]"]),
        ("models=wide[net=1]", ["wide[net=1]"]),
        ("models=wide[net=True]", ["wide[net=true]"]),
        ("models=moved[lr=0.1]", ["moved[lr=0.1]"]),
        ("models=moved[init_from=null]", ["moved[lr=0.1]"]),
        ("models=moved[init_from=ALE/Old]", ["moved[lr=0.1,init_from=ALE/Old]"]),
        ("use=one", ["ppo[lr=1e-05,n=2]"]),
    ],
)
def test_models_can_name_variants(load, assignment, labels):
    study = load(assignment)
    assert study.runs == [run for run in load().runs if run.label in labels]
    assert {run.label for run in study.runs} == set(labels)
    assert bool(study.parents) == ("Old" in assignment)


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ("ppo[lr=0.002,n=2]", r"no variant of the study. Did you mean 'ppo\[lr=0.001,n=2\]'"),
        ("[dqn,ppo[rate=0.001]]", r"'ppo\[rate=0.001\]' matches no variant"),
        ("dqn[lr=1]", "matches no variant"),
        ("pop[lr=0.001]", "matches no model of the study. Did you mean 'ppo'"),
        ("ppo[lr=0.001],dqn", r"A list is written \[A,B\]"),
    ],
)
def test_models_that_match_nothing(load, models, message):
    with pytest.raises(UserError, match=f"--config: models: .*{message}"):
        load(f"models={models}")


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("A/ppo[lr=0.001,n=2]/1", 1, "A/ppo[lr=0.001,n=2]/1"),
        ("ALE/Pong/ppo[n=2,lr=1e-3]/1", 1, "ALE/Pong/ppo[lr=0.001,n=2]/1"),
        ("A/ppo[lr=1e-3]/1", 2, "A/ppo[lr=0.001,n=1]/1"),
        ("*/ppo[lr=1e-3]/1", 4, "A/ppo[lr=0.001,n=1]/1"),
        ("A/ppo/0", 4, "A/ppo[lr=0.001,n=1]/0"),
        ("A/ppo", 8, "A/ppo[lr=0.001,n=1]/0"),
        ("ALE/Pong/dqn/", 2, "ALE/Pong/dqn/0"),
        ("ALE/Pong", 24, "ALE/Pong/ppo[lr=0.001,n=1]/0"),
        ("ppo[lr=1e-5]", 8, "A/ppo[lr=1e-05,n=1]/0"),
        ("A/moved[lr=1e-1]", 2, "A/moved[lr=0.1]/0"),
        ("A/moved[init_from=ALE/Old]/0", 1, "A/moved[lr=0.1,init_from=ALE/Old]/0"),
        ("results/runs/A/dqn", 2, "A/dqn/0"),
    ],
)
def test_run_may_name_a_variant_and_leave_parts_out(load, name, count, first):
    found = select(name, load().all_runs, Path.cwd())
    assert (len(found), short_name(found[0])) == (count, first)


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("A/dqm", "A/dqn"), ("A/ppo[lr=0.01,n=2]/1", "A/ppo[lr=0.001,n=2]/1"), ("ALE/P", "ALE/Pong")],
)
def test_a_run_that_matches_nothing(load, name, nearest):
    with pytest.raises(UserError) as error:
        select(name, load().all_runs, Path.cwd())
    assert f"Did you mean {nearest!r}?" in str(error.value)
