"""Trainers in their own interpreter or conda environment."""

import json
import shutil
import venv

import pytest

from harness import TOY


def provenance(study):
    return json.loads((study.folders()[0] / "attempts.json").read_text())[-1]["provenance"]


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        ({"command": "python toy_trainer.py"}, "Write {root}/toy_trainer.py."),
        ({"command": "python {root}/toy.py"}, "toy.py does not exist"),
        ({"command": "python toy.py", "cwd": "{root}"}, "toy.py does not exist"),
        ({"command": "pyhton -m x"}, "trainers.toy.command: there is no program pyhton"),
        ({"command": "python -m x", "python": "zoo/bin/python"}, "zoo/bin/python is no program"),
        ({"command": "python -m x", "conda": "envs/x.yaml"}, "envs/x.yaml does not exist"),
        (
            {"command": "x", "container": {"image": "x", "engine": "true", "secrets": "MY_KEY"}},
            "the secret MY_KEY is not set",
        ),
    ],
)
def test_a_command_that_cannot_work_is_refused_before_anything_is_queued(study, trainer, message):
    study.write(trainers={"toy": trainer})
    assert message in study.snakemake(code=1)
    assert not study.folders()


def test_a_trainer_has_its_own_interpreter_and_arguments_for_resuming(study):
    venv.create(study.root / "own", symlinks=True)
    (next(study.root.glob("own/lib/*/site-packages")) / "zoo-1.2.dist-info").mkdir()
    trainer = TOY | {"python": "{root}/own/bin/python", "resume_args": "--load {work_dir}"}
    study.write(params={"crash_at": 8, "crashes": 1}, trainers={"toy": trainer})
    study.snakemake()

    assert provenance(study)["command"][0] == str(study.root / "own/bin/python")
    assert provenance(study)["packages"] == {"zoo": "1.2"}
    first, second = (start["argv"] for start in study.events("start"))
    assert second == [*first, "--load", str(study.folders()[0] / "work")]


@pytest.mark.slow
def test_a_trainer_runs_in_the_shipped_conda_environment(study, slurm, require, tmp_path):
    require(shutil.which("conda"), "conda is not installed")
    check = "import gymnasium, os, sys; sys.exit(sys.prefix != os.environ['CONDA_PREFIX'])"
    command = ["sh", "-c", f'python -c "{check}" && exec "$@"', "-", *TOY["command"].split()]
    trainers = {"toy": {"command": command, "conda": "envs/trainer.yaml"}}
    prefix = ("--conda-prefix", tmp_path / "environments")  # conda dislikes spaces in paths
    for seeds, profile in enumerate([(), ("--profile", "profiles/slurm")], start=1):
        study.write(trainers=trainers, seeds=seeds)
        study.start(*prefix, *profile).finish(seconds=900)

    study.write(trainers=trainers, seeds=4, resources={"runs_per_job": 2})
    study.snakemake(*prefix, *profile, "--jobs=1")

    assert (study.scores(), len(slurm.jobs(study))) == ([10, 11, 12, 13], 2)
    assert provenance(study)["interpreter"].startswith(str(tmp_path / "environments"))
    assert "gymnasium" in provenance(study)["packages"]
    assert "snakemake" not in provenance(study)["packages"]


@pytest.mark.slow
def test_nothing_runs_in_the_place_of_an_absent_conda_environment(study, slurm, require):
    require(shutil.which("conda"), "conda is not installed")
    study.write(trainers={"toy": TOY | {"conda": "absent"}})
    assert "trainers.toy.conda: conda cannot activate absent" in study.snakemake(code=1)
    assert not study.folders()
    # The doctor sends its job all the same, as if only the nodes lacked it.
    for profile in ((), ("--profile", "slurm")):
        output = study.rlgrid("doctor", *profile, code=1)
        assert "Check `trainers.toy.conda`" in output
        assert "its imports are found" not in output
