"""The cost that a dry run ends with. Finished runs are given made-up times, so sums are exact."""

import json
import re

import pytest

from harness import TOY

HOUR = 3600


def finish(study, *config, pace=None):
    """Train, and then say that each run took an hour and left 1 MB."""
    study.snakemake("--config", *config)
    for folder in study.folders():
        result = json.loads((folder / "result.json").read_text())
        result |= {"seconds": HOUR, "pace": pace or [[0, 0], [HOUR, result["steps"]]]}
        (folder / "result.json").write_text(json.dumps(result))
        (folder / "work/model").write_bytes(b"x" * 10**6)


def cost(study, *arguments, **environ):
    output = study.snakemake("-n", *arguments, **environ)
    return output[output.index("To do:") :]


def test_without_like_runs_it_says_so_in_a_few_lines(study):
    study.write(envs=["A", "B"], models=["m", "n"], seeds=12)
    output = study.snakemake("-n")
    assert len(output.splitlines()) < 40
    assert "To do: 48 runs.\nThe cost is unknown" in output


def test_one_seed_prices_the_others_on_each_backend(study):
    study.write(seeds=6, resources={"threads": 2})
    finish(study, "seeds=1")
    local = cost(study, "--cores", "5")
    assert re.search(r"5 runs.\nCost: about 10 CPU hours, 0 GPU hours and 5\.\d MB", local)
    assert "about 3h 00m, on 5 cores" in local and "rough" not in local
    assert "about 5h 00m, on 3 cores" in cost(study, "-j", "3")
    assert "about 1h 00m, with 200 jobs" in cost(study, "--profile", "profiles/slurm")
    shared = ["--profile", "profiles/local-gpu", "--resources", "runs_per_gpu=2"]
    on_gpus = cost(study, *shared, CUDA_VISIBLE_DEVICES="0,1")
    assert "2.5 GPU hours" in on_gpus and "2h 00m, on 2 GPUs" in on_gpus
    assert "Nothing to train" in study.snakemake("-n", "--config", "seeds=1")


def test_a_quick_try_gives_a_rough_price_without_its_start_up_and_none_for_another_env(study):
    study.write(envs=["A", "B"], steps=110)
    finish(study, "envs=A", "steps=10", pace=[[0, 0], [3240, 0], [3420, 5], [HOUR, 10]])
    output = cost(study, "--cores", "1")
    assert "at least 2 CPU hours" in output
    assert "Only rough for A m seed 0:" in output
    assert "Left out, since no similar run has finished: B m seed 0." in output


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"seeds": {"min": 3, "max": 9}, "models": ["m", "n"]}, ["4 to 16 runs", "4 to 16 CPU"]),
        (
            {"seeds": 2, "tune": {"space": {"gain": [2, 3, 4]}, "budget": 5}},
            ["2 runs; trials worth 5 full runs", "about 7 CPU", "2h 00m"],
        ),
        ({"steps": 30, "extend_from": 10}, ["1 run.", "about 2 CPU"]),
    ],
    ids=["rounds", "tuning", "extension"],
)
def test_work_that_follows_from_results(study, settings, expected):
    study.write(models=settings.get("models", ["m"]))
    finish(study, "seeds=1")
    study.write(**settings)
    output = cost(study, "--cores", "8")
    assert [part for part in expected if part not in output] == []


def test_seeds_that_share_a_process_share_its_cost(study):
    script = """for work; do echo '{"step": 10, "return": 1}' > "$work/metrics.jsonl"; done"""
    trainer = {"command": ["sh", "-c", script, "s={seeds}", "{work_dirs}"], "seeds_per_process": 4}
    study.write(trainers={"toy": trainer}, seeds=7)
    finish(study, "seeds=1")
    output = cost(study, "--cores", "1")
    assert "about 2 CPU hours" in output and "rough" in output


def test_a_child_waits_for_its_parent_and_evaluations_count(study):
    play = ["sh", "-c", """echo '{"returns": [3]}' > "$0" """, "{output}", "{episodes}"]
    trainer = TOY | {"parent_args": "--parent {parent}", "evaluate": play, "files": "checkpoint"}
    evaluations = {"again": {"episodes": 1}}
    study.write(trainers={"toy": trainer}, init_from={"env": "P"}, seeds=3, evaluations=evaluations)
    finish(study, "seeds=1")
    output = cost(study, "--cores", "8")
    assert "4 runs; 2 evaluations" in output and "about 2h 00m" in output
