"""What trains and what does not, through the real `snakemake`."""

import json
import shutil

import pytest

from harness import TINY_PPO, TOY


def test_only_what_is_missing_trains_and_the_tables_always_match(study):
    def call(*arguments, environ=(), **settings):
        before = len(study.events("start"))
        study.write(**{"models": {"a": {}, "b": {"params": {"gain": 2}}}} | settings)
        study.snakemake(*arguments, **dict(environ))
        return len(study.events("start")) - before, sorted(study.scores())

    assert call() == (2, [10, 20])
    assert call(resources={"mem": "3GB"}, seeds=2) == (2, [10, 11, 20, 21])
    assert call(models={"a": {}, "b": {"params": {"gain": 3}}}) == (1, [10, 30])
    assert len(study.folders()) == 5

    # What is current stays untouched, what is missing comes back, and no figure outlives its use.
    report = study.root / "results/reports/toy"
    written = (report / "index.html").stat().st_mtime_ns
    call(models={"a": {}, "b": {"params": {"gain": 3}}}, environ={"PYTHONHASHSEED": "7"})
    assert (report / "index.html").stat().st_mtime_ns == written
    assert call(models=["a"]) == (0, [10])
    assert {path.stem for path in report.glob("figures/*.png")} == {"curves", "curves_by_time"}
    (report / "runs.csv").unlink()
    assert call(models=["a"]) == (0, [10])

    # A revert, in a moved folder, without Snakemake's own memory, forced, and with a rule added.
    study.root = study.root.rename(study.root.with_name("moved"))
    shutil.rmtree(study.root / ".snakemake")
    with (study.root / "Snakefile").open("a") as snakefile:
        snakefile.write("\nonstart:\n    print('mine')\n\nrule mine:\n    shell: 'false'\n")
    (study.folders()[0] / "result.json").unlink()
    assert call("-F") == (0, [10, 20])
    target = study.status()[0]["path"] + "/result.json"
    assert call("-F", target) == (0, [10, 20])
    assert (study.root / target).exists()


def test_names_and_values_reach_the_trainer_as_typed(study):
    envs = ["ALE/Pong-v5", "ALE-Pong-v5", "a,b c", 'it\'s "$(touch pwned)" {seed}', "../.."]
    (study.root / "other.yaml").write_text(
        f"name: typed\nenvs: {json.dumps(envs)}\nmodels: m\nsteps: 1e1\ntrainer: toy\n"
        f"params: {{lr: 1e-4, size: 1e6}}\nresources: {{threads: 2}}\n"
        f"trainers: {json.dumps({'toy': TOY})}"
    )
    (study.root / "config.yaml").write_text("not: [even, yaml")
    study.snakemake("--cores", "2", "--configfile", "other.yaml", "--config", "params={tau: 5e-3}")

    starts = study.events("start")
    assert [start["argv"][3] for start in starts] == envs
    assert starts[0]["argv"][8:] == [
        "--steps",
        "10",
        "--lr",
        "0.0001",
        "--size",
        "1000000",
        "--tau",
        "0.005",
    ]
    assert starts[0]["OMP_NUM_THREADS"] == "2"
    assert len({folder.parent for folder in study.folders()}) == len(envs)
    assert [row["env"] for row in study.table(study="typed-scratch")] == envs
    assert not list(study.root.rglob("pwned"))


def test_runs_start_seed_by_seed(study):
    study.write(envs=["A", "B"], models={"a": {}, "b": {"params": {"gain": 2}}}, seeds=2)
    study.snakemake("--cores", "1", "--omit-from", "report")
    assert [start["run"].split("/")[2][0] for start in study.events("start")] == list("00001111")


def test_provenance_is_recorded_but_never_the_environment(study):
    study.write()
    commit = study.commit("toy_trainer.py", "config.yaml")
    study.write(tags=["edited"])
    output = study.snakemake(MY_TOKEN="hunter2-token")

    (folder,) = study.folders()
    made = json.loads((folder / "result.json").read_text())["provenance"]
    assert (made["commit"], made["dirty"]) == (commit, True)
    assert made["command"][3:] == study.events("start")[0]["argv"]
    assert {"rlgrid", "python"} <= made["packages"].keys()
    assert "snakemake" in (folder / "attempts.json").read_text()
    assert json.loads((folder / "run.json").read_text())["format"] == 2
    files = [path for path in study.root.rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]
    assert "results/reports/toy/index.html" in output
    assert "rule train" not in output


def test_a_mistake_or_a_dry_run_leaves_nothing_behind(study):
    study.write(sedes=3)
    assert "sedes: unknown key. Did you mean 'seeds'?" in study.snakemake(code=1)
    study.write()
    assert "rule train" in study.snakemake("--dry-run", "--printshellcmds")
    assert not (study.root / "results").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--configfile nope.yaml", "nope.yaml: cannot read the study file"),
        ("--configfile config.yaml report", "Targets go before"),
        ("--config seeds=1 report", "Targets go before"),
        ("--config params.lr=1", "write it as 'params={lr: 1}'"),
        ("publsh_all", "Did you mean 'publish_all'?"),
    ],
)
def test_a_mistyped_call_gets_a_plain_message(study, arguments, message):
    assert message in study.snakemake(*arguments.split(), code=1)


def test_correcting_a_metrics_name_scores_the_run_without_training(study):
    def call(code, **metrics):
        study.write(trainers={"toy": TOY | {"metrics": metrics}})
        return study.snakemake(code=code)

    assert "attempt, return, step" in call(1, **{"return": "reward"})
    call(0)
    assert study.scores() == [10]
    call(0, **{"return": "attempt"})
    assert study.scores() == [1]
    assert len(study.events("start")) == 1


def test_results_of_a_later_format_are_refused_not_retrained(study):
    study.write()
    study.snakemake()
    result = study.folders()[0] / "result.json"
    result.write_text(result.read_text().replace('"format": 2', '"format": 3', 1))
    assert "Upgrade" in study.snakemake(code=1)
    assert len(study.events("start")) == 1


def test_sb3_trains_and_its_mistakes_take_one_line_and_one_attempt(study):
    study.write(**TINY_PPO | {"envs": ["CartPole-v1", "CartPol-v1"]}, steps=256)
    output = study.snakemake(code=1)
    good, bad = study.status()
    assert (good["state"], good["step"]) == ("finished", 256)
    assert (bad["state"], bad["attempts"]) == ("failed", 1)
    assert "CartPole" in bad["error"]
    assert bad["error"] in output
    assert (study.root / good["path"] / "work/model.zip").exists()
