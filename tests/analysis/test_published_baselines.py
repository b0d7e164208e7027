"""Published tables beside a study, and the built-in suites that give them their scale."""

import csv
import gzip
import json
import math
import re

import pytest
from made_up_runs import MadeUpStudy

from published_data import PUBLISHED_DATA, needs_published_data
from rlgrid import UserError
from rlgrid.analysis.baselines.published import baseline_files, match_env, read_baselines
from rlgrid.study.sections.built_in_suites import BUILT_IN_SUITES


def with_baseline(root, text, **entry):
    (root / "b.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return MadeUpStudy(root, envs=["A", "B"], baselines=[{"path": "b.csv", **entry}])


def read(root, text, **entry):
    published = read_baselines(with_baseline(root, text, **entry).study, root)
    return [(run.env, run.model, run.score) for run in published.runs], " ".join(published.notes)


@needs_published_data
def test_simbav2s_published_results_are_reproduced(tmp_path):
    means = {"mujoco": 1.617, "dmc_em": 0.874, "dmc_hard": 0.729, "hb_locomotion": 0.776}
    file = {
        "path": str(PUBLISHED_DATA / "simbav2/simbaV2_utd2.csv"),
        "columns": {"model": "exp_name", "env": "env_name", "step": "env_step", "score": "value"},
    }
    baselines = [
        file | {"envs": list(means), "where": {"metric": "avg_return"}},
        file | {"envs": "myosuite", "where": {"metric": "avg_success"}},
    ]
    study = MadeUpStudy(tmp_path, envs=[*means, "myosuite"], baselines=baselines)
    page = study.write()
    value = {(r["scope"], r["statistic"]): float(r["value"]) for r in study.rows("summary.csv")}
    for scope, mean in (means | {"myosuite": 0.847, "all": 0.892}).items():
        assert round(value[scope, "mean"], 3) == mean
        assert f"{mean} <small>" in page
    assert (round(value["all", "iqm"], 4), round(value["all", "median"], 3)) == (0.9377, 0.940)
    assert len(study.rows("baselines.csv")) == 570


@needs_published_data
def test_built_in_references_equal_their_sources():
    def rows(name):
        return list(csv.reader((PUBLISHED_DATA / name).read_text().splitlines()))[1:]

    listed = [(suite, env, *ends) for suite, env, _, *ends in rows("simbav2/suites.csv")]
    listed += [("atari100k", *row) for row in rows("atari/reference_scores.csv")]
    sources = {
        (suite, match_env(env, BUILT_IN_SUITES[suite]["envs"])): (float(low), float(high))
        for suite, env, low, high in listed
    }
    for suite in {suite for suite, _ in sources}:
        for env, references in BUILT_IN_SUITES[suite]["normalize"].items():
            assert sources[suite, env] == references


def test_a_study_changes_a_built_in_suite_and_keeps_the_rest(tmp_path):
    suites = {"mujoco": {"params": {"x": 1}, "normalize": {"Ant-v4": [0, 1]}}}
    study = MadeUpStudy(tmp_path, envs=list(BUILT_IN_SUITES), suites=suites).study
    assert [len(envs) for envs in study.suites.values()] == [5, 9, 26, 5, 21, 7, 10, 14, 9]
    assert {run.env for run in study.runs if run.params} == set(study.suites["mujoco"])
    assert {run.env for run in study.runs if run.steps} == set(study.suites["atari100k"])
    assert (study.normalize["Ant-v4"], study.normalize["Hopper-v4"]) == ((0, 1), (18.791, 3226))


def test_gymnasium_knows_the_suites_that_it_ships():
    gymnasium = pytest.importorskip("gymnasium")
    pytest.importorskip("minigrid")
    for suite in ("classic_control", "minigrid", "mujoco"):
        assert set(BUILT_IN_SUITES[suite]["envs"]) <= set(gymnasium.registry)


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("bank_heist", "ALE/BankHeist-v5"),
        ("Bank Heist", "ALE/BankHeist-v5"),
        ("atari_bank_heist", "ALE/BankHeist-v5"),
        ("dmc_dog_run", "dm_control/dog-run-v0"),
        ("dog_run", "dm_control/dog-run-v0"),
        ("hopper-v4", "Hopper-v4"),
        ("Hopper-v2", None),
        ("Hopper", None),  # it could be either
    ],
)
def test_env_names_match_across_spellings_but_not_across_versions(name, env):
    envs = ["ALE/BankHeist-v5", "dm_control/dog-run-v0", "Hopper-v4", "Hopper-v5"]
    assert match_env(name, envs) == env


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        ("env,score\nA,1234.5\nB,-2", {}),
        ("\ufeffEnv , Score,,\r\n A ,1.2345E+03,,\r\n,,,\r\nB,−2,,\r\n", {}),
        ("Table 1,\n\nenv,score\nA,1 234.5\nenv,score\n# the rest\nB,-2\n", {}),
        ("env\tscore\rA\t1234.5\rB\t-2\r", {}),
        ("env,eval,score\nA,True,1234.5\nA,False,1\nB,TRUE,-2\n", {"where": {"eval": True}}),
        ("sep=;\nenv;score\nA;1.234,5\nB;-2\n", {"decimal": ","}),
        ('env,score\nA,"1,234.5"\nB,-2\n', {"decimal": "."}),
        (
            "game,hns\nfirst,1234.5\nB,-2\n",
            {"columns": {"env": "game", "score": "hns"}, "rename": {"first": "A"}},
        ),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, entry):
    assert read(tmp_path, text, **entry) == ([("A", "b", 1234.5), ("B", "b", -2)], "")


@pytest.mark.parametrize(
    ("text", "entry", "message"),
    [
        ("", {}, "b.csv: the file is empty"),
        ("env,score\nA,1", {"path": "c.csv"}, "c.csv: cannot read it"),
        ("env,score\nA,1".encode("utf-16"), {}, "Save it as CSV UTF-8"),
        ("env,scores\nA,1", {}, "b.csv:1: no column 'score'.*Did you mean 'scores'"),
        ("env,score\nA,1", {"columns": {"seed": "run"}}, "no column 'run'"),
        ("env,score,score\nA,1,2", {}, "2 columns are called 'score'"),
        ("env,score\nA,1,5", {}, "b.csv:2: the header has 2 cells, but this row has 3"),
        ("env;score\nA;1,5", {}, "b.csv:2: score: .*'1,5'.*`decimal`"),
        ("env;score\nA;1.234", {}, "b.csv:2: score: .*'1.234'.*`decimal`"),
        ("env;score\nA;0.5", {"decimal": ","}, "b.csv:2: score: .*'0.5'"),
        ("env,score\nA,3 ± 1", {}, "b.csv:2: score: expected a plain number"),
        ("env,step,score\nA,,1", {}, "b.csv:2: step: expected a number of steps"),
        ("env,seed,score\nA,0,1\n,1,2", {}, "b.csv:3: env: the cell is empty"),
        ("env,run,score\nA,0,1\nA,1,2", {}, "b.csv:3: line 2 gives another.*differ in: run, score"),
        ("env,score\nC,1", {}, r"baselines\[0\]: no env of b.csv \(C\) is in the study"),
        ("env,k,score\nA,x,1", {"where": {"k": "y"}}, "has no score that `where`"),
        ("env,score\nA,1", {"envs": "C"}, "'C' matches no env"),
        ("env,model,score\nA,m,1", {}, "'m' is also a model of the study"),
        ("env,model,score\nA,SAC,1\nB,sac,2", {}, "b.csv:3: 'sac' looks like the model 'SAC'"),
        ("env,score\nA,1", {"colums": {}}, "Did you mean 'columns'"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, entry, message):
    with pytest.raises(UserError, match=message):
        read_baselines(with_baseline(tmp_path, text, **entry).study, tmp_path)


def test_repeats_conflicts_and_strangers_are_reported(tmp_path):
    text = "env,seed,score\nA,0,1\nA,0.0,1.0\nA,1,2\nA,1,4\nA,2,\nPong,0,5\n"
    runs, notes = read(tmp_path, text, conflicts="mean")
    assert runs == [("A", "b", 1), ("A", "b", 3)]
    for words in ["1 repeated row", "1 conflicting row", "1 cell without", "matches Pong"]:
        assert words in notes


def test_a_file_listed_twice_does_not_double_its_seeds(tmp_path):
    study = with_baseline(tmp_path, "env,score\nA,1")
    study.edit(baselines=study.settings["baselines"] * 2)
    with pytest.raises(UserError, match=r"baselines\[0\] also gives b on A"):
        read_baselines(study.study, tmp_path)


def test_a_table_may_have_a_column_for_each_model(tmp_path):
    runs, _ = read(tmp_path, "env,X,Y\nA,1,2\nB,-,4", name="paper", columns={"score": ["X", "Y"]})
    assert runs == [("A", "X (paper)", 1), ("A", "Y (paper)", 2), ("B", "Y (paper)", 4)]


def test_curves_are_scored_at_the_step_asked_for_and_never_at_their_best(tmp_path):
    text = "env,seed,step,score\nA,0,3,7\nA,0,1,9\nA,0,2,5\nA,1,1,8\nA,2,2,nan\n"
    runs, notes = read(tmp_path, text, scale=1000, step=2000)
    assert [score for *_, score in runs] == pytest.approx([5, None, math.nan], nan_ok=True)
    assert re.search(r"1 run left out for ending early: A \S+ seed 1\.", notes)


def test_the_report_follows_the_file_even_when_it_breaks(tmp_path):
    study = with_baseline(tmp_path, "env,score\nA,1\nC,2")
    assert "no env of the study matches C" in study.write()
    (tmp_path / "b.csv").write_text("env,score\nA,one")
    assert "b.csv:2: score: expected a plain number" in study.write()
    assert study.rows("summary.csv") == []


def read_files(root, files, path, **entry):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    envs = ["Ant-v4", "ALE/BankHeist-v5"]
    study = MadeUpStudy(root, envs=envs, baselines=[{"path": path, **entry}]).study
    runs = read_baselines(study, root).runs
    assert {root / run.path for run in runs} <= set(baseline_files(study, root))
    return [f"{run.model} on {run.env} seed {run.seed}: {run.score:g}" for run in runs]


@pytest.mark.parametrize(
    ("path", "names", "entry", "expected"),
    [
        (
            "p-*.csv",
            ["p-Ant-v4.csv", "p-Ant-v2.csv", "p-Ant-hard.csv", "p-bank_heist.csv"],
            {},
            ["p on Ant-v4 seed : 0", "p on ALE/BankHeist-v5 seed : 3"],
        ),
        ("*.csv", ["p_Ant-v2.csv", "p_Ant-v4.csv"], {"name": "x"}, ["x on Ant-v4 seed : 1"]),
        ("ant/final.csv", ["ant/final.csv"], {}, ["final on Ant-v4 seed : 0"]),
        ("p/*.csv", ["p/a.csv"], {"rename": {"a": "Ant-v4"}}, ["p on Ant-v4 seed : 0"]),
        (
            "p/**/*.csv",
            ["p/sac/Ant-v4/seed07.csv", "p/td3/Ant-v4_1.csv"],
            {},
            ["sac on Ant-v4 seed 7: 0", "td3 on Ant-v4 seed 1: 1"],
        ),
        (
            "{model}-{env}-{seed}.csv.gz",
            ["td3-bc-Ant-v4-1.csv.gz", "td3-bc-Ant-v4-b.csv.gz", "td3-Pong-v5-1.csv.gz"],
            {"name": "p"},
            ["td3-bc (p) on Ant-v4 seed 1: 0", "td3-bc (p) on Ant-v4 seed b: 1"],
        ),
        ("ant[1].csv", ["ant[1].csv", "ant1.csv"], {}, ["ant[1] on Ant-v4 seed : 0"]),
    ],
)
def test_the_path_gives_what_the_files_do_not(tmp_path, path, names, entry, expected):
    files = {name: f"score\n{index}" for index, name in enumerate(names)}
    assert read_files(tmp_path, files, path, **entry) == expected


CURVES = [{"task": "ant", "seed": s, "xs": [5, 9, 12], "ys": [0, s + 1, None]} for s in (0, 1)]
LINES = (
    '{"env": "ant", "seed": 0, "score": 1}\r\n{"loss": 3}\n\n{"Env": "ant", "seed": 1, "score": 2}'
)


@pytest.mark.parametrize(
    ("name", "text", "entry"),
    [
        (
            "p.json.gz",
            json.dumps(CURVES),
            {"columns": {"env": "task", "step": "xs", "score": "ys"}},
        ),
        ("p.jsonl", LINES, {}),
        ("p.json", '{"Ant": [1, 2.0], "Pong": [3]}', {}),
        ("all.json", '{"p": {"Ant": [1, 2]}}', {}),
        ("p.json", '{"env": ["ant", "ant"], "seed": [0, 1], "score": [1, 2]}', {}),
        ("ant.json", "[1, 2]", {"name": "p"}),
        ("p.csv.gz", "env,seed,score\nant,0,1\nant,1,2", {}),
    ],
)
def test_scores_read_the_same_in_each_published_form(tmp_path, name, text, entry):
    runs = read_files(tmp_path, {name: text}, name, **entry)
    assert runs == ["p on Ant-v4 seed 0: 1", "p on Ant-v4 seed 1: 2"]


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({}, "*.csv", r"baselines\[0\].path: no file matches"),
        ({"p.csv": "game,score\nant,1"}, "p.csv", "no column 'env'.*Choose from: game"),
        ({"a/ant.csv": "score\n1", "b/ant.csv": "score\n2"}, "*/*.csv", "give the same seed"),
        ({"p.json": '{"ant": [1,'}, "p.json", "p.json: it cannot be read as JSON.*line 1"),
        ({"p.json": "[" * 100_000}, "p.json", "p.json: it cannot be read as JSON"),
        ({"p.json": '{"ant": [1], "ant": [2]}'}, "p.json", "'ant' comes twice"),
        ({"p.json": '{"ant": [[1, 2]]}'}, "p.json", "entry 1: score: expected a plain number"),
        ({"p.json": json.dumps(CURVES)}, "p.json", "no key 'score'.*task, seed, xs, ys"),
        ({"ant.json": '{"step": [1], "score": [1, 2]}'}, "ant.json", "step has 1, score has 2"),
        ({"p.GZ": "env,score"}, "p.GZ", "cannot read it: Not a gzipped file"),
    ],
)
def test_bad_files_are_refused_with_their_cause(tmp_path, files, path, message):
    with pytest.raises(UserError, match=message):
        read_files(tmp_path, files, path, name="p")


DENSE = range(50, 1001, 50)


@pytest.mark.parametrize(
    ("goal", "runs", "scored_at"),
    [
        (
            1000,
            [DENSE, [400, 800, 1200], [400, 800], [1100], [0, 1500]],
            [1000, 800, 800, 1100, 1500],
        ),
        (1000, [DENSE, DENSE[:16], [600], [0, 9000]], [1000, None, None, None]),
        (None, [DENSE, [400, 800, 1200], [450, 850]], [1000, 1200, 850]),
        (None, [DENSE, DENSE[:16], [600]], [1000, None, None]),
        (None, [[100, 200, 300], [100, 200, 300], [100, 200, 300, 400]], [300, 300, 400]),
        (None, [*[[100, 200, 300]] * 3, *[[100, 200]] * 2], [300, 300, 300, None, None]),
        (None, [[0, 500], [0, 500], [0, 500, 1000]], [None, None, 1000]),
    ],
)
def test_a_run_is_left_out_for_ending_early_but_not_for_logging_seldom(
    tmp_path, goal, runs, scored_at
):
    rows = (f"A,{seed},{step},{step}\n" for seed, steps in enumerate(runs) for step in steps)
    found, notes = read(tmp_path, "env,seed,step,score\n" + "".join(rows), step=goal)
    assert [score for *_, score in found] == scored_at
    assert ("2 runs left out for ending early" in notes) == (None in scored_at)


def test_a_run_that_diverges_and_stops_does_not_drop_out(tmp_path):
    ((*_, score),), _ = read(tmp_path, "env,step,score\nA,1,5\nA,2,nan", step=100)
    assert math.isnan(score)


@pytest.mark.parametrize("kind", ["train", "eval"])
@pytest.mark.parametrize(
    ("ending", "score"), [("5 nan 5", 5), ("5 nan 5 nan", 5), ("5 nan 5" + " nan" * 4, math.nan)]
)
def test_nan_between_episodes_is_no_divergence(tmp_path, kind, ending, score):
    rows = (f"A,{step},{value}\n" for step, value in enumerate(ending.split(), 100))
    ((*_, found),), _ = read(tmp_path, "env,step,score\n" + "".join(rows), kind=kind)
    assert found == pytest.approx(score, nan_ok=True)


def test_the_report_follows_a_new_file_of_a_glob(tmp_path):
    study = MadeUpStudy(tmp_path, envs=["A", "B"], baselines=[{"path": "p-*.csv"}])
    for count, env in enumerate("AB", 1):
        (tmp_path / f"p-{env}.csv").write_text("score\n1")
        study.write()
        assert len(study.rows("baselines.csv")) == count
