"""The runs of a seed group are started as one, on every backend."""

import shutil

import pytest
from test_generic import GENERIC

from harness import REPOSITORY, wait_until

COMMAND = "python -S {root}/seeds_trainer.py --seeds {seeds} --out {work_dirs} --steps {steps}"


def write(study, most, **settings):
    shutil.copy(REPOSITORY / "tests/seeds_trainer.py", study.root)
    command = [*COMMAND.split(), "--root", str(study.root), "{params}"]
    trainer = {"command": command, "resume": "continue", "seeds_per_process": most}
    study.write(trainers={"toy": trainer}, **settings)


def processes(study):
    return sorted(sorted(start["seeds"]) for start in study.events("start"))


def test_a_cells_seeds_are_gathered_from_beyond_the_window_and_one_fails_alone(study):
    models = {f"m{n}": {"params": {"bonus": n}} for n in range(3)}
    models["m0"]["params"]["silent"] = 1
    write(study, most=18, seeds=36, models=models)
    study.snakemake("--cores", "2", "--retries", "0", code=1)

    assert processes(study) == 3 * [list(range(18))] + 3 * [list(range(18, 36))]
    assert study.states().count("finished") == 107


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["slurm", "batch", "generic"])
def test_a_seed_group_counts_as_one_run_and_one_of_its_seeds_stops_alone(study, request, backend):
    rig = request.getfixturevalue("batch" if backend == "batch" else "slurm")
    profile = {"slurm": ["--profile=profiles/slurm"], "batch": ["--profile=profiles/aws-batch"]}
    resources = {"threads": 2, "runs_per_job": 2}
    write(study, most=3, seeds=6, params={"gate": 5}, resources=resources, checkpoint_every="1s")
    study.commit("seeds_trainer.py")
    driver = study.start(*profile.get(backend, GENERIC))
    study.wait_for("gate", 1 + (backend == "generic"))
    study.rlgrid("stop", "A/m/1")
    wait_until(lambda: [0, 2] in processes(study))
    study.open_gate()

    driver.finish(code=1)
    assert processes(study) == [[0, 1, 2], [0, 2], [3, 4, 5]]
    assert study.states() == ["finished", "interrupted", *["finished"] * 4]
    if backend == "batch":
        assert len(rig.jobs) == 1
    else:
        assert [job["NumCPUs"] for job in rig.jobs(study)] == ["2"] * (1 + (backend == "generic"))
