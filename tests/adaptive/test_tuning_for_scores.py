"""Tuning for a score of the curve, with added seeds and an ablation of held-out success."""

import pytest
from hill import winner

from rlgrid.adaptive.trials import score_at
from rlgrid.runs.curve_scores import Score
from rlgrid.study import load_study

# A higher rate learns sooner, and ends lower.
TRAINER = """\
import argparse, json, random
parser = argparse.ArgumentParser()
for name, default in {"seed": 0, "rate": 1, "bonus": 0, "algo": ""}.items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
given = parser.parse_args()
top = 10 - given.rate / 2 + given.bonus + random.Random(str(given)).gauss(0, 0.05)
with open("metrics.jsonl", "w") as file:
    for step in range(1, 11):
        print(json.dumps({"step": step, "return": top * min(1, given.rate * step / 10)}), file=file)
open("model", "w").write(str(top))
"""
PLAYER = """\
import json, sys
top = float(open("model").read())
json.dump({"returns": [top], "success": [top > 9]}, open(sys.argv[1], "w"))
"""


def test_the_winner_by_area_serves_its_ablation_and_is_not_the_winner_by_return(study):
    (study.root / "t.py").write_text(TRAINER)
    (study.root / "play.py").write_text(PLAYER)
    trainer = {
        "command": "python -S {root}/t.py --algo {algo} --seed {seed} {params}",
        "evaluate": "python -S {root}/play.py {output} {episodes} {seed} {algo}",
        "files": "model",
        "metrics": {"kind": "eval"},
    }
    tune = {"space": {"rate": [1, 5]}, "budget": 4}
    models = {"ours": {"params": {"bonus": 3}, "tune": tune}}
    models["no-bonus"] = {"like": "ours", "params": {"bonus": 0}}
    settings = {"models": models, "steps": 10, "trainers": {"toy": trainer}}
    report = {"rank_by": "auc", "reference": "ours"}
    extra = {"scores": {"auc": "area"}, "evaluations": {"heldout": {"episodes": 1}}}
    study.write(seeds={"min": 5, "max": 10}, report=report, **settings, **extra)
    assert "the lead of ours is decided" in study.snakemake()
    assert winner(study)["rate"] == 5
    assert all('"rate": 5' in row["params"] for row in study.table())
    [folder] = study.root.glob("results/reports/*")
    assert "| A | 1.000 [0.631, 1.000] | **-1.000**" in (folder / "ablation.md").read_text()
    assert "no-bonus got the winner of ours" in (folder / "index.html").read_text()

    study.write(seeds=1, report={"lower_is_better": "heldout.sucess"}, **settings, **extra)
    assert "gave no list 'sucess'. Did you mean 'success'?" in study.snakemake(code=1)
    assert winner(study).get("rate", 1) == 1


def test_a_trial_that_misses_the_threshold_is_shown_as_never(study):
    (study.root / "t.py").write_text(TRAINER)
    trainer = {
        "command": "python -S {root}/t.py --seed {seed} {params}",
        "metrics": {"kind": "eval"},
    }
    tune = {"space": {"bonus": [-5, 0]}, "budget": 2}
    models = {"m": {"params": {"bonus": -5}, "tune": tune}}
    scores = {"scores": {"solved": {"steps_to": 9}}, "report": {"rank_by": "solved"}}
    study.write(models=models, steps=10, trainers={"toy": trainer}, **scores)
    output = study.snakemake()
    assert "(trial 0) seed 10101: never" in output
    assert "(trial 1) seed 10101: 10 after" in output  # it got there with its very last step
    assert "(1 never)" in (study.root / "results/reports/toy/index.html").read_text()


@pytest.mark.parametrize(
    ("score", "value"),
    [
        (Score("area"), 2.125),
        (Score("best"), 4),
        (Score("at", target=20), 2),
        (Score("at", target=80), 3.5),
        (Score("steps_to", target=3), 30),
        (Score("steps_to", target=9), 100),
    ],
)
def test_a_held_trial_is_scored_on_its_curve_so_far(tmp_path, score, value):
    path = tmp_path / "study.yaml"
    path.write_text("{envs: A, models: ppo, steps: 100}")
    [run] = load_study(path).runs
    never = score.kind == "steps_to" and value == 100
    assert score_at([(10, 1), (20, 2), (30, 3), (40, 4)], 40, score, run) == (value, never)
    assert score_at([(102, 5)], 100, Score("steps_to", target=3), run) == (100, False)


def test_a_model_that_is_like_another_adds_its_sweep_to_the_others_pairs(tmp_path):
    path = tmp_path / "study.yaml"
    pairs = "{algo: ppo, sweep: [{n_envs: 8, n_steps: 256}, {n_envs: 64, n_steps: 32}]}"
    heir = "{like: a, sweep: {gamma: [0.9, 0.99]}}"
    path.write_text(f"{{envs: A, steps: 100, models: {{a: {pairs}, b: {heir}}}}}")
    found = [tuple(run.params.values()) for run in load_study(path).runs if run.model == "b"]
    assert found == [(8, 256, 0.9), (8, 256, 0.99), (64, 32, 0.9), (64, 32, 0.99)]
