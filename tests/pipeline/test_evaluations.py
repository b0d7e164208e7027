"""A study's `evaluations`, through the real `snakemake`."""

import json
import re
import shutil

import psutil
import pytest

import rlgrid
from harness import TINY_PPO, TOY, alive, kill, wait_until
from rlgrid import UserError
from rlgrid.study import load_study
from rlgrid.study.checks import evaluation_commands

PLAYER = """
import json, os, sys, time
from pathlib import Path
from scoring import BONUS

root, run_json, model, first, episodes, output = sys.argv[1:]
run = json.loads(Path(run_json).read_text())
events = Path(os.environ.get("TOY_EVENTS", f"{root}/events.jsonl"))
with events.open("a") as file:
    job = os.getenv("SLURM_JOB_ID") or os.getenv("AWS_BATCH_JOB_ID")
    facts = {"env": run["env"], "params": run["params"], "first": int(first), "job": job}
    facts |= {"gpus": os.getenv("CUDA_VISIBLE_DEVICES"), "threads": os.getenv("OMP_NUM_THREADS")}
    print(json.dumps({"event": "play", "pid": os.getpid(), **facts}), file=file)
while (events.parent / "hold").exists():
    time.sleep(0.05)
if run["env"] == "StormyA" and run["model"] == "m" and not (events.parent / "calm").exists():
    sys.exit("the storm is too strong")
score = int(Path(model, "checkpoint").read_text()) * run["params"].get("gain", 1) + BONUS
score -= run["params"].get("wind", 0)
Path(output).write_text(json.dumps({"returns": [score] * int(episodes)}))
"""
EVALUATE = (
    "python -S -B {root}/play.py {root} {run_json} {model_dir} {first_seed} {episodes} {output}"
)
TRAINER = TOY | {"evaluate": EVALUATE, "files": ["checkpoint", "*.bin"]}
MODELS = {"m": {}, "better": {"params": {"gain": 2}}}


def write(study, trainer=None, **settings):
    (study.root / "play.py").write_text(PLAYER)
    (study.root / "scoring.py").write_text("BONUS = 100")
    study.write(trainers={"toy": TRAINER | (trainer or {})}, **settings)


def column(study, name):
    return [float(row[name]) if row[name] else None for row in study.table()]


def played(study, *arguments, **options):
    before = len(study.events("play"))
    output = study.snakemake(*arguments, **options)
    return len(study.events("play")) - before, output


@pytest.mark.parametrize("rig", ["local", "slurm"])
def test_a_finished_study_gains_metrics_and_an_ablation_without_training(study, request, rig):
    profile = ["--profile", "profiles/slurm"] * (rig == "slurm")
    if profile:
        request.getfixturevalue("slurm")
    write(study, models=MODELS)
    study.snakemake(*profile)
    for folder in study.folders():  # which could not be published
        (folder / "work/optimizer.bin").write_bytes(b"\0" + bytes(study.root))

    stormy = {"env": "Stormy{env}", "params": {"wind": 3}, "resources": {"threads": 2, "gpus": 1}}
    write(
        study,
        {"metrics": {"also": {"cost": "attempt", "fuel": "atempt"}}},
        models=MODELS,
        evaluations={"heldout": {"episodes": 3}, "stormy": stormy},
        report={"rank_by": "heldout", "lower_is_better": ["cost"], "reference": "m"},
    )
    count, output = played(study, *profile, "--cores", "2", code=1, CUDA_VISIBLE_DEVICES="0")
    assert count == 4
    assert "4 evaluations to do" in output and "A better seed 0: heldout 120" in output
    assert "mean heldout" in output and "No fuel for A m seed 0 and 1 more" in output
    assert (column(study, "heldout"), column(study, "stormy")) == ([110, 120], [None, 117])
    assert column(study, "cost") == [1, 1]
    report = study.root / "results/reports/toy"
    assert "heldout" in (report / "ablation.md").read_text()
    for text in (output, study.rlgrid("status"), (report / "index.html").read_text()):
        assert "the storm is too strong" in text
    assert "3 of 4 evaluations done, 1 failed." in output
    seen = {(e["env"], e["first"], bool(e["gpus"]), e["threads"]) for e in study.events("play")}
    assert seen == {("A", 2_000_000, False, "1"), ("StormyA", 2_000_000, True, "2")}
    assert all(bool(event["job"]) == bool(profile) for event in study.events("play"))

    (study.root / "calm").touch()
    assert played(study, *profile, CUDA_VISIBLE_DEVICES="0")[0] == 1
    assert column(study, "stormy") == [107, 117]
    assert "too strong" not in (report / "index.html").read_text()
    assert len(study.events("start")) == 2


def test_one_is_made_again_only_when_it_must_and_a_revert_finds_the_old(study, tmp_path):
    def call(*arguments):
        return played(study, *arguments)[0], *column(study, "heldout")

    write(study, evaluations={"heldout": {}})
    assert call() == (1, 110)
    (run,) = study.folders()
    table = study.root / "results/reports/toy/runs.csv"
    written = table.stat().st_mtime_ns
    (run / "work/checkpoint").write_text("10")
    write(study, evaluations={"heldout": {"resources": {"mem": "1GB"}}})
    assert call() == (0, 110)
    assert table.stat().st_mtime_ns == written

    (study.root / "scoring.py").write_text("BONUS = 200")
    assert call() == (1, 210)
    (study.root / "scoring.py").write_text("BONUS = 100")
    assert call() == (0, 110)
    study.rlgrid("gc", "--yes")
    shutil.copytree(study.root / "results", tmp_path / "laptop/results", copy_function=shutil.copy)
    assert rlgrid.load(tmp_path / "laptop/results").runs().heldout.tolist() == [110]

    (run / "work/checkpoint").write_text("11")
    assert call() == (1, 111)
    write(study, evaluations={"heldout": {"episodes": 2}})
    assert call("report") == (0, None)
    assert len(study.events("start")) == 1

    write(study, evaluations={"heldout": {}})
    assert call("--forcerun", "evaluate") == (1, 111)
    study.rlgrid("reset", "A/m/0")
    assert call("--until", "train")[0] == 0
    assert call("report") == (0, None)
    assert call() == (1, 110)


def test_each_starts_when_its_run_ends_and_a_kill_or_a_divergence_costs_only_itself(study):
    models = {"m": {}, "nan": {"params": {"gain": "nan"}}, "slow": {"params": {"gate": 5}}}
    write(study, models=models, evaluations={"heldout": {}})
    with (study.root / "Snakefile").open("a") as file:
        file.write('\nrule mine:\n  input: "results/reports/toy/runs.csv"\n  output: "mine.csv"\n')
        file.write('  shell: "cp {input} {output}"\n')
    (study.root / "hold").touch()
    call = study.start("mine", "--cores", "2", "--retries", "0")
    (event,) = study.wait_for("play")
    player = psutil.Process(event["pid"])
    kill(player.parent(), player)
    (study.root / "hold").unlink()
    study.open_gate()
    assert "heldout failed: it was killed without warning" in call.finish(code=1)
    assert column(study, "heldout") == [None, None, 110]
    assert "killed without warning" in (study.root / "results/reports/toy/index.html").read_text()
    assert len(study.events("play")) == 2
    assert not (study.root / "mine.csv").exists()

    assert played(study, "mine")[0] == 1
    assert (study.root / "mine.csv").read_text().count(",110.0") == 2


@pytest.mark.slow
def test_a_job_that_the_cluster_refuses_is_named_in_the_report(study, slurm):
    nowhere = {"episodes": 2, "resources": {"partition": "nowhere"}}
    write(study, evaluations={"heldout": {}, "refused": nowhere})
    study.snakemake("--profile", "profiles/slurm", code=1)
    assert (column(study, "heldout"), column(study, "refused")) == ([110], [None])
    page = (study.root / "results/reports/toy/index.html").read_text()
    assert re.search("No refused for 1 run.{0,200}partition", page, re.S)


@pytest.mark.parametrize("rig", ["local", pytest.param("slurm", marks=pytest.mark.slow)])
def test_stop_ends_evaluations_with_or_without_a_driver(study, request, rig):
    profile = ["--profile", "profiles/slurm"] * (rig == "slurm")
    if profile:
        request.getfixturevalue("slurm")
    write(study, evaluations={"heldout": {}})
    (study.root / "hold").touch()
    driver = study.start(*profile)
    (event,) = study.wait_for("play")
    if profile:
        driver.kill_tree()
    assert "Stopped 1 evaluation" in study.rlgrid("stop")
    wait_until(lambda: not alive(event["pid"]))
    assert profile or "Stopped" in driver.finish(code=1)
    assert "0 of 1 evaluations done." in study.rlgrid("status")
    (study.root / "hold").unlink()
    study.snakemake(*profile)
    assert column(study, "heldout") == [110]


def test_a_failure_holds_back_only_the_repository_whose_seed_it_was_to_choose(study):
    settings = {"evaluations": {"stormy": {"env": "Stormy{env}"}}, "report": {"rank_by": "stormy"}}
    write(study, models=MODELS, **settings)
    output = study.snakemake("publish_all", code=1)
    assert "m on A is not published: stormy failed for A m seed 0" in output
    assert [path.name for path in study.root.glob("results/publish/toy/*")] == ["toy-better-A"]
    assert {event["first"] for event in study.events("play")} == {1_000_000, 2_000_000}


@pytest.mark.slow
def test_on_a_generic_cluster_where_a_diverged_run_is_not_played(study, slurm):
    models = {"m": {}, "nan": {"params": {"gain": "nan"}}}
    write(study, models=models, evaluations={"heldout": {}, "stormy": {"env": "Stormy{env}"}})
    output = study.snakemake(
        *("--executor", "cluster-generic", "--jobs", "4", "--seconds-between-status-checks", "1"),
        *("--cluster-generic-submit-cmd", "sbatch --parsable --output /dev/null -c {threads}"),
        code=1,
    )
    assert "stormy failed: it exited with code 1: the storm is too strong" in output
    assert column(study, "heldout") == [110, None]
    assert [bool(event["job"]) for event in study.events("play")] == [True, True]


def test_on_batch(study, batch):
    windy = {"env": "Windy{env}", "params": {"wind": 3}, "resources": {"threads": 2}}
    write(study, evaluations={"windy": windy})
    study.snakemake("--profile", "profiles/aws-batch")
    assert column(study, "windy") == [107]
    (event,) = study.events("play")
    assert (event["env"], event["threads"]) == ("WindyA", "2") and event["job"] in batch.jobs
    assert played(study, "--profile", "profiles/aws-batch")[0] == 0
    (study.folders()[0] / "work/checkpoint").write_text("20")
    assert played(study, "--profile", "profiles/aws-batch")[0] == 1
    assert column(study, "windy") == [117]


@pytest.mark.slow
def test_the_built_in_trainer_plays_on_a_changed_env(study):
    short = {"params": {"env_kwargs": {"max_episode_steps": 3}}}
    other = {"env": "CartPole-v0", "params": {"env_kwargs": {"sutton_barto_reward": True}}}
    evaluations = {"heldout": {"episodes": 2}, "short": short, "other": other}
    settings = {"steps": 256, "seeds": 2, "evaluations": evaluations, "publish": {"episodes": 2}}
    study.write(**TINY_PPO, **settings, report={"rank_by": "heldout"})
    study.snakemake("publish_all")
    heldout = column(study, "heldout")
    assert min(heldout) > 5 and column(study, "short") == [3, 3]
    assert all(-1 <= score <= 0 for score in column(study, "other"))
    folder = study.root / "results/publish/toy/toy-ppo-CartPole-v1"
    assert f"This is seed {heldout.index(max(heldout))}," in (folder / "README.md").read_text()
    assert (folder / "replay.mp4").exists()


BLIND = {"toy": TOY | {"evaluate": "python play.py {episodes} {output}"}}
MIXED = {"trainers": {"toy": TOY, "able": TRAINER}, "models": {"m": {}, "n": {"trainer": "able"}}}


@pytest.mark.parametrize(
    ("evaluation", "settings", "words"),
    [
        ({}, {"trainers": {"toy": TOY}}, "evaluations: .*trainers.toy has no `evaluate`"),
        ({}, MIXED | {"report": {"rank_by": "e"}}, "report.rank_by: m cannot be evaluated"),
        ({"env": "B"}, {"trainers": BLIND}, "evaluations.e.env: it never reaches"),
        ({"params": {"a": {"b": 1}}}, {"trainers": BLIND}, "e.params: 'a.b' never reaches"),
        ({"env": "{model}"}, {}, "evaluations.e.env: unknown placeholder {model}"),
        ({}, {"trainers": {"toy": TOY | {"evaluate": "x {episode}"}}}, "evaluate: unknown place"),
        ({"resources": {"nodes": 2}}, {}, "e.resources.nodes: an evaluation has one node"),
        ({}, {"seeds": [2_000_003]}, "evaluations.e: its seeds must be held out"),
        ({"params": {"env_kwarg": {}}}, TINY_PPO, "params.env_kwarg: .*Did you mean 'env_kwargs'"),
        ({}, MIXED, None),
    ],
)
def test_mistakes(tmp_path, evaluation, settings, words):
    base = {"envs": "A", "models": "m", "steps": 10, "trainer": "toy", "trainers": {"toy": TRAINER}}
    file = tmp_path / "config.yaml"
    file.write_text(json.dumps(base | settings | {"evaluations": {"e": evaluation}}))
    if not words:
        evaluation_commands.check_evaluations(load_study(file))
        return
    with pytest.raises(UserError, match=f"config.yaml:1: .*{words}"):
        evaluation_commands.check_evaluations(load_study(file))


def test_a_further_list_is_a_metric_that_can_rank_without_playing_again(study):
    settings = {"models": MODELS, "envs": ["A", "B"], "evaluations": {"heldout": {"episodes": 2}}}
    write(study, **settings)
    extra = '{"success": [True, score > 110]} if run["env"] == "A" else {}'
    player = PLAYER.replace("int(episodes)}", f"int(episodes)}} | ({extra})")
    (study.root / "play.py").write_text(player)
    assert played(study)[0] == 4
    assert column(study, "heldout.success") == [0.5, 1, None, None]
    assert "finished run" not in (study.root / "results/reports/toy/table.md").read_text()

    study.write(trainers={"toy": TRAINER}, report={"rank_by": "heldout.success"}, **settings)
    count, output = played(study)
    assert count == 0 and "mean heldout.success" in output
    assert "by heldout.success" in (study.root / "results/reports/toy/index.html").read_text()
    assert "heldout.success" in rlgrid.load(study.root).metrics()

    study.write(trainers={"toy": TRAINER}, report={"rank_by": "heldout.succes"}, **settings)
    for targets in ([], ["report"]):
        output = study.snakemake(*targets, code=1)
        assert "gave no list 'succes'. Did you mean 'success'?" in output

    # The envs that a call leaves out may give the list.
    study.write(
        trainers={"toy": TRAINER}, report={"lower_is_better": "heldout.success"}, **settings
    )
    assert "gave no list 'success'" in study.snakemake("--config", "envs=B")


def test_a_call_fails_if_no_run_has_logged_the_metric_that_ranks(study):
    trainers = {"toy": TOY | {"metrics": TOY.get("metrics", {}) | {"also": {"cost": "cots"}}}}
    study.write(trainers=trainers)
    assert "No cost for" in study.snakemake()
    study.write(trainers=trainers, report={"rank_by": "cost"})
    assert "`report` needs cost" in study.snakemake(code=1)
    assert "No cost for" in study.snakemake("--config", "envs=A")  # Other envs may log it.


def test_the_terminal_counts_the_runs_that_never_reach_a_threshold(study):
    write(study, models=MODELS, scores={"solved": {"steps_to": 16}}, report={"rank_by": "solved"})
    output = study.snakemake()
    assert column(study, "solved") == [10, 8]
    assert output.count("(1 never)") == 1 and "mean solved" in output
